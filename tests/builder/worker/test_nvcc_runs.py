"""Each run of nvcc reads all of a source's headers again, which for PyTorch's takes ten seconds."""

import pytest
from building import FILL, build, kernels, needs_nvcc

from cudaaot.toolchain.discovery import host_compiler

pytestmark = [needs_nvcc, pytest.mark.slow]

BY_NVCC = 'targets = ["sm_90"]\ncompiler = "nvcc"'
PASTES = "#define JOIN(a, b) a##b\nnamespace parts { int scale_, rows; }\n"
TEMPLATE = "struct Factor { float by; };\ntemplate <class T> __global__ void %s(T* x, Factor f) { *x *= f.by; }\n"
POINTS = "struct Point { float x, y; };\n__global__ void move(Point* p) { p->x = p->y; }\n"


@pytest.fixture
def runs(tmp_path, monkeypatch):
    """How often nvcc has preprocessed a source."""
    log, wrapper = tmp_path / "commands", tmp_path / "g++"
    wrapper.write_text(f'#!/bin/sh\necho "$@" >> {log}\nexec {host_compiler()} "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("NVCC_CCBIN", str(wrapper))
    return lambda source: sum(source in line.split() for line in log.read_text().splitlines())


def test_a_template_that_pasting_could_make_is_not_tried(tmp_path, runs):
    files = {"has.cu": TEMPLATE % "scale_rows", "lacks.cu": PASTES + FILL}
    result = build(tmp_path, None, 'sources = ["*.cu"]\nkernels = ["scale_rows<float>"]', BY_NVCC, files)
    assert set(kernels(result)) == {"scale_rows<float>", "fill"}
    assert runs("lacks.cu") == 1


@pytest.mark.parametrize(("name", "target"), [("k.cu", "sm_90"), ("a b.c.cuh", "sm_90a"), ("-é.cu", "sm_100f")])
def test_a_template_that_pasting_does_make_is_instantiated(tmp_path, name, target):
    module = f'sources = ["{name}"]\nkernels = ["scale_rows<float>"]\ntargets = ["{target}"]'
    result = build(tmp_path, None, module, BY_NVCC, {name: PASTES + TEMPLATE % "JOIN(scale_, rows)"})
    assert kernels(result)["scale_rows<float>"].signature == "scale_rows<float>(float* x, Factor f)"


def test_signatures_do_not_try_a_template_that_the_image_lacked(tmp_path, runs):
    files = {"has.cu": TEMPLATE % "scale", "lacks.cu": POINTS + "namespace other { int scale; }\n"}
    result = build(tmp_path, None, 'sources = ["*.cu"]\nkernels = ["scale<float>"]', BY_NVCC, files)
    assert kernels(result)["move"].signature == "move(Point* p)"
    assert runs("lacks.cu") == 3  # the image's two, and the signatures'


def test_a_matrix_value_that_is_no_type_costs_one_run(tmp_path, runs):
    source = POINTS + "namespace other { typedef int fast; }\nusing namespace std;\n"
    module = 'sources = ["k.cu"]\ndefines = { MODE = "{MODE}" }\nmatrix = { MODE = ["fast"] }'
    (point,) = kernels(build(tmp_path, source, module, BY_NVCC))["move"].params
    assert [field.name for field in point.type.element.fields] == ["x", "y"]
    assert runs("k.cu") == 3
