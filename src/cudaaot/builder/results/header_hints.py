"""Where to get a header that a compiler could not find."""

import glob
import json
import os
import re
import sys
import sysconfig
from collections.abc import Iterator
from itertools import islice

from cudaaot.toolchain.discovery import INSTALL, Toolkit
from ..manifest.globs import own_files
from ..manifest.project import Project

# How the names of headers start, and the extra of cuda-toolkit that has them.
_IN_TOOLKIT = {
    "cublas": "cublas",
    "cufft(?!dx)": "cufft",
    "cufile": "cufile",
    "cupti": "cupti",
    "curand(?!dx)": "curand",
    "cusolver(?!dx)": "cusolver",
    "cusparse(?!Lt)": "cusparse",
    r"npp\w*\.h": "npp",
    "nvjpeg": "nvjpeg",
    "nvml": "nvml",
    "nvtx3/|nvToolsExt": "nvtx",
    "cuda_profiler_api|cudaProfiler": "profiler",
}
# The same for other wheels: the wheel, its import name, and its include folder.
_IN_WHEELS = {
    r"torch/(torch|all|types)\.h": ("torch", "torch", "include/torch/csrc/api/include"),
    "torch/|ATen/|c10/": ("torch", "torch", "include"),
    "cutlass/util/": ("nvidia-cutlass", "cutlass_library", "source/tools/util/include"),
    "cutlass/|cute/": ("nvidia-cutlass", "cutlass_library", "source/include"),
    "pybind11/": ("pybind11", "pybind11", "include"),
    r"cu(blas|fft|rand|solver)dx\b": ("nvidia-mathdx", "nvidia.mathdx", "include"),
    "cudnn": ("nvidia-cudnn-cu{major}", "nvidia.cudnn", "include"),
    "nccl": ("nvidia-nccl-cu{major}", "nvidia.nccl", "include"),
    "nvshmem": ("nvidia-nvshmem-cu{major}", "nvidia.nvshmem", "include"),
}
_INCLUDE_FOLDERS = ("*/include", "*/*/include")
_MAX_FILES_SEARCHED = 20_000


def header_hint(header: str, project: Project, toolkit: Toolkit) -> str | None:
    """A note that names the `include` entry or the wheel with this header, if one is known."""
    if os.path.isabs(header) or ".." in header.split("/"):
        return None
    if entry := next(_entries(header, project, toolkit), None):
        return f"note: to find {header}, add {entry} to the module's include"
    if header == "c10/cuda/impl/cuda_cmake_macros.h":
        return f"note: PyTorch's CPU build lacks {header}; add C10_CUDA_NO_CMAKE_CONFIGURE_FILE = true to defines"
    major = toolkit.release[0]
    for start, (wheel, package, path) in _IN_WHEELS.items():
        if re.match(start, header) and not any(_installed(f"{package.replace('.', '/')}/{path}")):
            return (
                f"note: {header} comes with a wheel; run: pip install {wheel.format(major=major)}\n"
                f"  and add {_in_package(package, path)} to the module's include"
            )
    for start, extra in _IN_TOOLKIT.items():
        if re.match(start, header):
            command = INSTALL.format(extras=extra, release=toolkit.version)
            hint = f"note: {header} is an optional part of the CUDA toolkit; run: {command}"
            # CUDA 13's wheels share one include folder, which is searched anyway.
            if os.path.basename(os.path.dirname(toolkit.parts["cudart"])) == f"cu{major}":
                return hint
            return f"{hint}\n  and build again, to be told the include entry for it"
    return None


def _entries(header: str, project: Project, toolkit: Toolkit) -> Iterator[str]:
    """Entries of `include` that have the header: the project's folders, then those of installed packages."""
    for name in islice(own_files(project.folder), _MAX_FILES_SEARCHED):
        if f"/{name}".endswith(f"/{header}"):
            yield json.dumps(name.removesuffix(header).rstrip("/") or ".", ensure_ascii=False)
    known = (
        f"{package.replace('.', '/')}/{path}" for s, (_, package, path) in _IN_WHEELS.items() if re.match(s, header)
    )
    for folder in (*known, *_INCLUDE_FOLDERS):
        for found in _installed(f"{folder}/{glob.escape(header)}"):
            top, *inner = found.removesuffix(f"/{header}").split("/")
            if top == "nvidia" and re.fullmatch(r"cu\d+", inner[0]) and inner[0] != f"cu{toolkit.release[0]}":
                continue
            package = f"nvidia.{inner.pop(0)}" if top == "nvidia" and len(inner) > 1 else top
            if top.isidentifier():
                yield _in_package(package, "/".join(inner))
    if os.path.isfile(os.path.join(pythons := sysconfig.get_path("include"), header)):
        yield json.dumps(pythons, ensure_ascii=False)


def _installed(pattern: str) -> Iterator[str]:
    for folder in filter(os.path.isdir, sys.path):
        yield from sorted(glob.glob(pattern, root_dir=folder))


def _in_package(package: str, path: str) -> str:
    return f'{{ package = "{package}", path = "{path}" }}'
