"""A private toolkit with the real compilers and headers that a test may edit."""

from pathlib import Path

from building import TOOLKIT
from projects import write_project

from cudaaot.builder.inputs.pch_family import MIN_HEADERS_FOR_PCH

# <lib/all.h> has enough files to be precompiled, and yet takes no time. It gives VALUE.
LIBRARY = {
    "lib/all.h": "#pragma once\n#include <lib/value.h>\n"
    + "".join(f'#include "part{n}.h"\n' for n in range(MIN_HEADERS_FOR_PCH)),
    **{f"lib/part{n}.h": f"constexpr int part{n} = {n};\n" for n in range(MIN_HEADERS_FOR_PCH)},
    "cccl/lib/value.h": "#define VALUE 1\n",
}


def private_toolkit(folder, monkeypatch, headers=()):
    """Returns its include folder, which is searched before the `cccl` in it. It has no nvcc."""
    marks = {"cccl/cub/.keep": "", "crt/.keep": "", "cuda_fp16.h": ""}
    write_project(folder / "include", {**marks, **LIBRARY, **dict(headers)})
    (folder / "lib").symlink_to(Path(TOOLKIT.parts["nvrtc"]).parent)
    (folder / "bin").mkdir()
    (folder / "bin/ptxas").symlink_to(TOOLKIT.parts["ptxas"])
    monkeypatch.setenv("CUDAAOT_TOOLKIT", str(folder))
    return folder / "include"


def precompiled(scratch):
    """The precompiled headers of the workers whose temporary folder is `scratch`."""
    return set(scratch.glob("cudaaot-*/precompiled-*/*.pch"))
