import re
import sys

import pytest
from building import FILL, TOOLKIT, build
from projects import write_project

import cudaaot
from cudaaot.builder.manifest.project import Project
from cudaaot.builder.results.header_hints import header_hint


@pytest.mark.parametrize(
    ("path", "header"),
    [
        ("site/some_torch/include/ATen/Nothing.h", "ATen/Nothing.h"),
        ("site/nvidia/some_library/include/some_library.h", "some_library.h"),
        ("site/some_numpy/_core/include/some/half.h", "some/half.h"),
        ("project/lib/my headers/ops/own.h", "ops/own.h"),
    ],
)
def test_the_entry_that_the_error_names_makes_the_source_build(tmp_path, monkeypatch, path, header):
    write_project(tmp_path, {path: "", "site/nvidia/__init__.py": ""})  # as CUDA 12's wheels have, which it hides
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.delitem(sys.modules, "nvidia", raising=False)
    source = f"#include <{header}>\n{FILL}"
    with pytest.raises(cudaaot.CompileError) as caught:
        build(tmp_path / "project", source, compiler="nvrtc")
    (entry,) = re.findall("add (.*) to the module's include", str(caught.value))
    assert build(tmp_path / "project", source, f'sources = "k.cu"\ninclude = [{entry}]').compiled == 1


@pytest.mark.parametrize(
    ("header", "words"),
    [
        ("curand_kernel.h", f"pip install 'cuda-toolkit[curand]=={TOOLKIT.version}.*'"),
        ("c10/util/Half.h", 'pip install torch\n  and add { package = "torch", path = "include" }'),
        ("cute/tensor.hpp", "pip install nvidia-cutlass"),
        ("nccl.h", f"pip install nvidia-nccl-cu{TOOLKIT.release[0]}"),
        ("c10/cuda/impl/cuda_cmake_macros.h", "add C10_CUDA_NO_CMAKE_CONFIGURE_FILE = true to defines"),
        ("mine.h", None),
    ],
)
def test_a_header_that_is_not_installed_names_its_wheel(tmp_path, monkeypatch, header, words):
    monkeypatch.setattr(sys, "path", [folder for folder in sys.path if "-packages" not in folder])
    hint = header_hint(header, Project(tmp_path / "cudaaot.toml", tmp_path, "demo", None, ()), TOOLKIT)
    assert words in hint if words else hint is None
