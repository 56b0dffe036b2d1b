"""Object files and static libraries, as a vendor makes them with nvcc and ar."""

import subprocess
import tempfile
from functools import cache
from pathlib import Path

import pytest

from cudaaot.targets import Target
from cudaaot.toolchain import nvfatbin
from cudaaot.toolchain.discovery import find_toolkit

CALLER = "__device__ int by(int); __global__ void twice(int* d) { d[threadIdx.x] = by(d[threadIdx.x]); }\n"
BY = "__device__ int factor(); __device__ int by(int value) { return factor() * value; }\n"
FACTOR = "__device__ int two = 2; __device__ int factor() { return two; } __global__ void reset() { two = 2; }\n"
SPARE = "__device__ int spare_count; __device__ int absent(); __global__ void spare() { spare_count = absent(); }\n"


def _output(command, files):
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        subprocess.run(command, cwd=folder, check=True)
        return Path(folder, "out").read_bytes()


@cache
def nvcc(source, options="-dc -arch=sm_80"):
    program = find_toolkit().parts.get("nvcc") or pytest.skip("this toolkit has no nvcc")
    return _output([program, *options.split(), "unit.cu", "-o", "out"], {"unit.cu": source.encode()})


@cache
def host_object(source="int on_the_host(void) { return 1; }"):
    return _output(["gcc", "-c", "unit.c", "-o", "out"], {"unit.c": source.encode()})


def bundle(*held):
    """A fatbin of these targets and their code."""
    library = find_toolkit().parts.get("nvfatbin") or pytest.skip("this toolkit has no nvFatbin")
    return nvfatbin.bundle(library, [(Target.parse(target), code) for target, code in held])


def holding(fatbin):
    """An object file with this relocatable code, for toolkits with no nvcc."""
    command = ["objcopy", "--add-section", "__nv_relfatbin=code", "host.o", "out"]
    return _output(command, {"host.o": host_object(), "code": fatbin})


def archive(flags="rcsD", **members):
    files = {f"{name}.o": content for name, content in members.items()}
    return _output(["ar", flags, "out", *files], files)
