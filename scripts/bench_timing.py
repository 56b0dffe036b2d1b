"""Timing the host's part of a call beside a baseline, for bench_launch.py and bench_calls.py.

Timings drift by half within a run, so each round times the baseline and then one contestant, and a figure is the median
of the rounds' ratios or differences. A *timer* is a function that makes LAUNCHES calls and returns their seconds.
"""

import ctypes
import subprocess
import tempfile
import timeit
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from statistics import median, quantiles
from typing import Any

from cuda.bindings import driver

import cudaaot

SOURCES = Path(__file__).with_name("bench_kernels")
ROUNDS, LAUNCHES = 101, 200
C_LOOP = "cuLaunchKernel in a C loop"

Timer = Callable[[], float]
failures: list[str] = []


@contextmanager
def apart(label: str) -> Iterator[None]:
    """A failure in the block is printed and noted in `failures`, and the other figures are still taken."""
    try:
        yield
    except Exception:
        failures.append(label)
        print(f"FAILED: {label}\n{traceback.format_exc()}", flush=True)


def timer(statement: str, names: dict[str, Any]) -> Timer:
    return partial(timeit.Timer(statement, globals=names).timeit, LAUNCHES)


def c_loop(kernel: cudaaot.Kernel, stream: int, values: Sequence[Any]) -> Timer:
    """Launches from C, on a stream's handle, with ctypes values as the arguments."""
    launch = int(driver.cuGetProcAddress(b"cuLaunchKernel", 4000, 0)[1])
    fixed = [ctypes.c_void_p(address) for address in (launch, kernel._load(0).handle, stream)]
    parameters = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
    loop = _loop_library().loop

    def run(keep: object = values) -> None:
        if status := loop(*fixed, parameters, LAUNCHES):
            raise RuntimeError(f"cuLaunchKernel returned {status}")

    return partial(timeit.timeit, run, number=1)


@cache
def _loop_library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["gcc", "-O2", "-shared", "-fPIC", SOURCES / "loop.c", "-o", f"{folder}/loop.so"], check=True)
        return ctypes.CDLL(f"{folder}/loop.so")


def write_cubin(package: cudaaot.Package, path: Path) -> Path:
    """The package's first image, so that a peer launches the very same code."""
    archive = package._images.file
    path.write_bytes(archive.read(archive.images()[0]))
    return path


def compare(title: str, timers: dict[str, Timer], rounds: int = ROUNDS) -> None:
    """Prints a table, in which the first timer is the baseline."""
    device = cudaaot.Device()
    (baseline_label, baseline), *others = timers.items()
    baseline()
    pairs: dict[str, list[tuple[float, float]]] = {}
    for label, contestant in others:
        with apart(f"{title}: {label}"):
            contestant()
            pairs[label] = []

    def microseconds(each: Timer) -> float:
        device.synchronize()
        return each() / LAUNCHES * 1e6

    for _ in range(rounds):
        for label, times in pairs.items():
            times.append((microseconds(baseline), microseconds(timers[label])))

    print(f"\n{title:<56}{'µs':>7}{'µs more':>9}{'ratio':>7}  quartiles")
    print(f"{baseline_label:<56}{median(base for times in pairs.values() for base, _ in times):7.2f}")
    for label, times in pairs.items():
        low, middle, high = quantiles(time / base for base, time in times)
        whole, more = median(time for _, time in times), median(time - base for base, time in times)
        print(f"{label:<56}{whole:7.2f}{more:9.2f}{middle:7.2f}  {low:.2f}-{high:.2f}", flush=True)
