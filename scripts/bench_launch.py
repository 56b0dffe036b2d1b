"""Host time per launch, beside cuLaunchKernel in a C loop, cuda.core, CuPy and Triton, all in one process.

Needs a GPU, gcc, and those libraries with PyTorch. bench_timing.py has the method.
"""

import ctypes
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import cuda.core
import cupy
import numpy
import torch
import triton
import triton.language as tl
from bench_timing import C_LOOP, LAUNCHES, ROUNDS, SOURCES, c_loop, compare, failures, timer, write_cubin

import cudaaot

N = 1024
NUMBERS = (1.5, 2.5, 3.5, 4.5, 5, 6, 7, N)

# Each is a statement, timed in a loop with the names that `prepare` gives.
FOUR_ARGUMENTS = {
    "cudaaot, bind": "bound(stream=ours)",
    "cudaaot, Buffers": "saxpy(2.0, bx, by, 1024, grid=4, block=256, stream=ours)",
    "cudaaot, torch tensors, the current stream": "saxpy(2.0, tx, ty, 1024, grid=4, block=256, stream='current')",
    "cudaaot, torch tensors, torch's stream": "saxpy(2.0, tx, ty, 1024, grid=4, block=256, stream=side)",
    "cudaaot, torch tensors, the default stream": "saxpy(2.0, tx, ty, 1024, grid=4, block=256, stream=default)",
    "cudaaot, torch tensors, our stream": "saxpy(2.0, tx, ty, 1024, grid=4, block=256, stream=ours)",
    "cudaaot, views of torch tensors": "saxpy(2.0, vx, vy, 1024, grid=4, block=256, stream=side)",
    "cudaaot, CuPy arrays, the current stream": "saxpy(2.0, cx, cy, 1024, grid=4, block=256, stream='current')",
    "cudaaot, CuPy arrays, CuPy's stream": "saxpy(2.0, cx, cy, 1024, grid=4, block=256, stream=cupy_stream)",
    "cudaaot without its C launcher, Buffers": "saxpy._launch(2.0, bx, by, 1024, grid=4, block=256, stream=ours)",
    "cuda.core, all prebuilt, raw pointers": "core_launch(core_stream, core_config, core_saxpy, a, px, py, n)",
    "cuda.core, all prebuilt, torch data_ptr()": (
        "core_launch(core_stream, core_config, core_saxpy, a, tx.data_ptr(), ty.data_ptr(), n)"
    ),
    "CuPy RawKernel, prebuilt scalars": "cupy_saxpy((4,), (256,), (a, cx, cy, n))",
    "Triton": "triton_saxpy[(4,)](2.0, tx, ty, 1024, 256)",
}


def eight(form):
    """Arguments written out, as a caller would, since unpacking a list would add to every contestant's time."""
    return ", ".join(form.format(index) for index in range(8))


SIXTEEN_ARGUMENTS = {
    "cudaaot, torch tensors": f"sixteen({eight('t{}')}, {str(NUMBERS)[1:-1]}, grid=4, block=256, stream=side)",
    "cuda.core, all prebuilt, raw pointers": (
        f"core_launch(core_stream, core_config, core_sixteen, {eight('p{}')}, {eight('s{}')})"
    ),
    "cuda.core, all prebuilt, torch data_ptr()": (
        f"core_launch(core_stream, core_config, core_sixteen, {eight('t{}.data_ptr()')}, {eight('s{}')})"
    ),
    "CuPy RawKernel, prebuilt scalars, CuPy arrays": f"cupy_sixteen((4,), (256,), ({eight('c{}')}, {eight('s{}')}))",
    "Triton": f"triton_sixteen[(4,)]({eight('t{}')}, {str(NUMBERS)[1:-1]}, 256)",
}


@triton.jit
def triton_saxpy(a, x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, tl.load(y + i, i < n) + a * tl.load(x + i, i < n), i < n)


@triton.jit
def triton_sixteen(x0, x1, x2, x3, x4, x5, x6, y, a0, a1, a2, a3, b0, b1, b2, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = a0 * tl.load(x0 + i) + a1 * tl.load(x1 + i) + a2 * tl.load(x2 + i) + a3 * tl.load(x3 + i)
    total += b0 * tl.load(x4 + i) + b1 * tl.load(x5 + i) + b2 * tl.load(x6 + i)
    tl.store(y + i, tl.load(y + i) + total, i < n)


def prepare(folder):
    """The names that the statements use. Every library launches the same cubin, except Triton, which makes its own."""
    path = cudaaot.build(SOURCES / "cudaaot.toml", output=folder / "bench.cudaaot", targets=["native"]).package
    package = cudaaot.load(path)
    cubin = write_cubin(package, folder / "bench.cubin")
    names = SimpleNamespace(triton_saxpy=triton_saxpy, triton_sixteen=triton_sixteen)

    names.a, names.n = numpy.float32(2), numpy.int32(N)

    def name_each(prefix, values):
        vars(names).update({f"{prefix}{index}": value for index, value in enumerate(values)})

    name_each("s", [*map(numpy.float32, NUMBERS[:4]), *map(numpy.int32, NUMBERS[4:])])

    names.ours, names.saxpy, names.sixteen = cudaaot.Stream(), package.kernel("saxpy"), package.kernel("sixteen")
    names.bx, names.by = names.ours.zeros(N, "float32"), names.ours.zeros(N, "float32")
    names.px, names.py = names.bx.pointer, names.by.pointer
    names.bound = names.saxpy.bind(2.0, names.bx, names.by, N, grid=4, block=256)

    names.side, names.default = torch.cuda.Stream(), torch.cuda.default_stream()
    torch.cuda.set_stream(names.side)
    tensors = [torch.zeros(N, device="cuda") for _ in range(8)]
    names.tx, *_, names.ty = tensors
    names.vx, names.vy = cudaaot.view(names.tx, strided=True), cudaaot.view(names.ty, dtype="float32")
    names.pointers = [tensor.data_ptr() for tensor in tensors]
    name_each("t", tensors)
    name_each("p", names.pointers)

    names.cupy_stream = cupy.cuda.Stream(non_blocking=True).use()
    arrays = [cupy.zeros(N, "float32") for _ in range(8)]
    names.cx, *_, names.cy = arrays
    name_each("c", arrays)
    module = cupy.RawModule(path=str(cubin))
    names.cupy_saxpy, names.cupy_sixteen = module.get_function("saxpy"), module.get_function("sixteen")

    device = cuda.core.Device()
    device.set_current()
    names.core_code = cuda.core.ObjectCode.from_cubin(str(cubin))
    names.core_saxpy, names.core_sixteen = names.core_code.get_kernel("saxpy"), names.core_code.get_kernel("sixteen")
    names.core_launch, names.core_stream = cuda.core.launch, device.create_stream()
    names.core_config = cuda.core.LaunchConfig(grid=4, block=256)
    return names


def race(title, kernel, values, contestants, names):
    timers = {label: timer(statement, vars(names)) for label, statement in contestants.items()}
    compare(title, {C_LOOP: c_loop(kernel, names.ours.handle, values), **timers})


def main():
    with tempfile.TemporaryDirectory() as folder:
        names = prepare(Path(folder))
    versions = ", ".join(f"{module.__name__} {module.__version__}" for module in (torch, cupy, triton, cuda.core))
    print(f"{cudaaot.Device().name}; {versions}; {ROUNDS} rounds of {LAUNCHES} launches")

    four = [ctypes.c_float(2), ctypes.c_void_p(names.px), ctypes.c_void_p(names.py), ctypes.c_int(N)]
    race("Four arguments", names.saxpy, four, FOUR_ARGUMENTS, names)
    sixteen = [ctypes.c_void_p(pointer) for pointer in names.pointers]
    sixteen += [ctypes.c_float(each) if isinstance(each, float) else ctypes.c_int(each) for each in NUMBERS]
    race("Sixteen arguments, eight of them arrays", names.sixteen, sixteen, SIXTEEN_ARGUMENTS, names)
    sys.exit(f"failed: {failures}" if failures else 0)


if __name__ == "__main__":
    main()
