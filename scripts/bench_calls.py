"""Host time for the whole of a library's call, beside a PyTorch C++ extension; then what a contract costs.

Needs an H100 or H200, PyTorch, nvcc, g++, ninja and nvidia-cutlass. bench_call_sites.py has our calls,
bench_kernels/calls the kernels and the extension, and bench_timing.py the method. Each call's result is checked first.
"""

import argparse
import ctypes
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, NamedTuple

import bench_call_sites as sites
import torch
from bench_timing import C_LOOP, LAUNCHES, ROUNDS, SOURCES, Timer, apart, c_loop, compare, failures, timer, write_cubin
from torch import Tensor
from torch.nn import functional
from torch.utils import cpp_extension

import cudaaot

EXTENSION = "the extension"
CAPTURE_ROUNDS = 31  # each makes a graph


class Problem(NamedTuple):
    arguments: tuple[Any, ...]
    expected: Tensor  # by PyTorch
    output: Tensor | None = None  # unless the call returns it


def build_extension(folder: Path) -> ModuleType:
    sources = [str(SOURCES / "calls" / name) for name in ("extension.cpp", "launchers.cu")]
    conversions = ["-U__CUDA_NO_HALF_CONVERSIONS__", "-U__CUDA_NO_BFLOAT16_CONVERSIONS__"]
    return cpp_extension.load(
        "bench_extension", sources, ["-O3"], ["-O3", *conversions], build_directory=str(folder), with_cuda=True
    )


def build_package(name: str, folder: Path) -> cudaaot.Package:
    return cudaaot.load(cudaaot.build(SOURCES / name, output=folder / f"{name}.cudaaot", targets=["native"]).package)


def random(*shape: int, dtype: torch.dtype = torch.float16) -> Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda")


def checked_timers(calls: sites.Calls, problem: Problem, captured: bool = False) -> dict[str, Timer]:
    """A timer for each call that gives PyTorch's result, and the first call's."""
    names = {f"argument{number}": value for number, value in enumerate(problem.arguments)}
    timers, results = {}, []
    for label, call in calls.items():
        with apart(label):
            result = result_of(call, problem, captured)
            results.append(result)
            torch.testing.assert_close(result.float(), problem.expected, rtol=1e-2, atol=1e-2)
            torch.testing.assert_close(result, results[0])
            run = timer(f"call({', '.join(names)})", {"call": call, **names})
            frames = capture(partial(python_frames, call, problem))[1] if captured else python_frames(call, problem)
            timers[f"{label} (through Python)" if frames else label] = partial(time_captured, run) if captured else run
    return timers


def result_of(call: Callable[..., Any], problem: Problem, captured: bool) -> Tensor:
    returned = call(*problem.arguments)  # also loads the kernel
    if problem.output is None:
        return returned
    graph = capture(partial(call, *problem.arguments))[0] if captured else None
    problem.output.fill_(0)
    if graph:
        graph.replay()
    else:
        call(*problem.arguments)
    return problem.output.clone()


def python_frames(call: Callable[..., Any], problem: Problem) -> int:
    """How many of cudaaot's Python functions a repeated call runs."""
    modules = []

    def note(frame: FrameType, event: str, _: object) -> None:
        if event == "call":
            modules.append(frame.f_globals.get("__name__", ""))

    call(*problem.arguments)
    sys.setprofile(note)
    try:
        call(*problem.arguments)
    finally:
        sys.setprofile(None)
    return sum(module.startswith("cudaaot") for module in modules)


def capture(work: Callable[[], Any]) -> tuple[torch.cuda.CUDAGraph, Any]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        return graph, work()


def time_captured(run: Timer) -> float:
    return capture(run)[1]


def time_saxpy(package: cudaaot.Package, extension: Future[ModuleType], captured: bool) -> None:
    x, y = random(1024, dtype=torch.float32), random(1024, dtype=torch.float32)
    calls = {EXTENSION: extension.result().saxpy, **sites.saxpy(package)}
    timers = checked_timers(calls, Problem((2.0, x, y), 2 * x, y), captured)
    if captured:
        compare("saxpy inside torch.cuda.graph", timers, CAPTURE_ROUNDS)
    else:
        values = [ctypes.c_float(2), ctypes.c_void_p(x.data_ptr()), ctypes.c_void_p(y.data_ptr()), ctypes.c_int(1024)]
        loop = c_loop(package.kernel("plain/saxpy"), torch.cuda.current_stream().cuda_stream, values)
        compare("saxpy on the current stream", {C_LOOP: loop, **timers})


def time_struct(package: cudaaot.Package, extension: Future[ModuleType]) -> None:
    x, gate, residual, hidden, out = (random(2, 8, 256) for _ in range(5))
    weight, bias, row_scale = random(256), random(256), random(2, 8, dtype=torch.float32)
    product = functional.silu(gate.float()) * (x.float() * weight.float() + bias.float())
    expected = 0.5 * row_scale[..., None] * product + 2 * residual.float()
    problem = Problem((x, gate, residual, weight, bias, row_scale, hidden, out, 0.5, 2.0), expected, out)
    calls = {EXTENSION: extension.result().gated, **sites.gated(package)}
    compare("A struct of 30 fields, 8 of them arrays", checked_timers(calls, problem))


def time_gemm(gemms: Future[cudaaot.Package], extension: Future[ModuleType], folder: Path) -> None:
    package = gemms.result()
    kernels = [package.kernel("plain/gemm", T=dtype) for dtype in ("float16", "bfloat16")]
    resident, cubin = kernels[0].occupancy(256).grid, write_cubin(package, folder / "gemm.cubin")
    extension.result().load_gemms(str(cubin), *(kernel.info().symbol for kernel in kernels), resident)
    a, b, c = (random(128, 128, dtype=torch.bfloat16) for _ in range(3))
    problem = Problem((a, b, c, 0.5), 0.5 * (a.float() @ b.float().T), c)
    calls = {EXTENSION: extension.result().gemm, **sites.gemm(package, resident)}
    compare("A GEMM of 128³, with three tensor maps", checked_timers(calls, problem))


def time_rmsnorm(package: cudaaot.Package, extension: Future[ModuleType]) -> None:
    x, w = random(8, 512), random(512)
    problem = Problem((x, w, None, 1e-6), functional.rms_norm(x.float(), (512,), w.float(), 1e-6))
    calls = {EXTENSION: extension.result().rmsnorm, **sites.rmsnorm(package)}
    compare("rmsnorm: allocate, look up by dtype, launch", checked_timers(calls, problem))


def time_contract(package: cudaaot.Package, d: int) -> None:
    x, w, out = random(8, d), random(d), random(8, d)
    problem = Problem((x, w, None, out, 1e-6), functional.rms_norm(x.float(), (d,), w.float(), 1e-6), out)
    compare(f"rmsnorm's launch alone, d = {d}", checked_timers(sites.rmsnorm_alone(package, x.dtype, 8, d), problem))


def run(folder: Path, gemm_path: Path | None) -> None:
    torch.cuda.set_stream(torch.cuda.Stream())
    print(f"{cudaaot.Device().name}; torch {torch.__version__}; {ROUNDS} rounds of {LAUNCHES} calls", flush=True)
    with ThreadPoolExecutor() as pool:  # its exit waits, so nothing is timed beside a compiler
        extension = pool.submit(build_extension, folder)
        package = build_package("calls", folder)
        gemms = pool.submit(cudaaot.load, gemm_path) if gemm_path else pool.submit(build_package, "gemm", folder)

    parts = {
        "saxpy": partial(time_saxpy, package, extension, captured=False),
        "struct": partial(time_struct, package, extension),
        "rmsnorm": partial(time_rmsnorm, package, extension),
        "contract, first choice": partial(time_contract, package, 512),
        "contract, second choice": partial(time_contract, package, 510),
        "capture": partial(time_saxpy, package, extension, captured=True),
        "GEMM": partial(time_gemm, gemms, extension, folder),
    }
    for name, part in parts.items():
        with apart(name):
            part()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gemm", type=Path, help="bench_kernels/gemm, built beforehand; CUTLASS is then not needed")
    parser.add_argument("--folder", type=Path, help="where to build, so that another run finds the extension built")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        run(folder, options.gemm)
    sys.exit(f"failed: {failures}" if failures else 0)


if __name__ == "__main__":
    main()
