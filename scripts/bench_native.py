"""The C and Rust exports beside the bare driver: a launch under a contract, and a process's time to its first result.

Needs a GPU and gcc. Rust is timed if there is cargo, or with a library that `--build-rust` made elsewhere.
bench_timing.py has the method for launches.
"""

import argparse
import ctypes
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path
from statistics import median, quantiles

from bench_timing import C_LOOP, LAUNCHES, ROUNDS, SOURCES, Timer, apart, compare, failures, write_cubin
from cuda.bindings import driver

import cudaaot
from cudaaot.export.formats import export

HERE = SOURCES / "native"
N = 1024
CRATE = """\
[package]
name = "loops"
edition = "2021"
[lib]
path = "loops.rs"
crate-type = ["cdylib"]
[dependencies]
native = { path = "native" }
[workspace]
"""


def gcc(folder: Path, output: str, *arguments: object) -> Path:
    command = ["gcc", "-O2", "-I.", *map(str, arguments), "-o", output, "-pthread", "-ldl"]
    subprocess.run(command, check=True, cwd=folder)
    return folder / output


def build_rust(package: Path, folder: Path) -> Path:
    export(package, "rust", folder)
    shutil.copy(HERE / "loops.rs", folder)
    (folder / "Cargo.toml").write_text(CRATE)
    subprocess.run(
        ["cargo", "build", "--release", "--offline", "--quiet", "--target-dir=target"], check=True, cwd=folder
    )
    return folder / "target/release/libloops.so"


def loop(library: Path, name: str, *pointers: int) -> Timer:
    function, arguments = getattr(ctypes.CDLL(str(library)), name), [*map(ctypes.c_void_p, pointers), N, LAUNCHES]

    def run() -> None:
        if status := function(*arguments):
            raise RuntimeError(f"{name} returned {status}")

    return partial(timeit.timeit, run, number=1)


def time_launches(package: cudaaot.Package, libraries: dict[str, Path]) -> None:
    stream = cudaaot.Stream()
    x, y = stream.zeros(4 * N, "float32"), stream.zeros(4 * N, "float32")
    launch = int(driver.cuGetProcAddress(b"cuLaunchKernel", 4000, 0)[1])
    driver.cuCtxPushCurrent(driver.cuDevicePrimaryCtxRetain(0)[1])
    for name in ("saxpy", "rmsnorm"):
        for where, handle in (("a stream", stream.handle), ("the default stream", 0)):
            arguments = handle, x.pointer, y.pointer
            bare = loop(libraries["C"], f"bare_{name}", launch, package.kernel(name)._load(0).handle, *arguments)
            ours = {f"the {language} export": loop(path, name, *arguments) for language, path in libraries.items()}
            compare(f"{name} under its contract, on {where}", {C_LOOP: bare, **ours})


def time_starts(package: cudaaot.Package, folder: Path, rounds: int) -> None:
    """The driver's own start varies by more than all the rest takes, so the time after it is given too."""
    cubin, symbol = write_cubin(package, folder / "native.cubin"), package.kernel("saxpy").info().symbol
    commands = {
        "a bare driver program": [gcc(folder, "bare", "-DBARE", HERE / "start.c"), cubin, symbol],
        "the C export": [gcc(folder, "ours", HERE / "start.c", "native.c")],
    }
    times: dict[str, list[tuple[float, float]]] = {label: [] for label in commands}
    for number in range(rounds):
        for label in sorted(commands, reverse=number % 2 == 1):
            start = time.monotonic()
            ready, end, value = map(float, subprocess.check_output(commands[label]).split())
            times[label].append((1e3 * (end - start), 1e3 * (end - ready)))
            if value != 9:
                failures.append(f"{label} gave {value}")
    for at, title in enumerate(("From the process's start to its first result", "From its context to that result")):
        bare, ours = ([pair[at] for pair in times[label]] for label in commands)
        low, middle, high = quantiles(after - before for before, after in zip(bare, ours, strict=True))
        print(f"\n{f'{title}, {rounds} rounds':<56}{'ms':>7}{'ms more':>9}  quartiles")
        print(f"{'a bare driver program':<56}{median(bare):7.2f}")
        print(f"{'the C export':<56}{median(ours):7.2f}{middle:9.2f}  {low:.2f} to {high:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="native")
    parser.add_argument("--build-rust", type=Path, metavar="LIBRARY", help="only build the Rust loops, with no GPU")
    parser.add_argument("--rust", type=Path, metavar="LIBRARY", help="time these Rust loops")
    parser.add_argument("--starts", type=int, default=15, help="how many processes of each kind to time")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        path = cudaaot.build(HERE, output=folder / "native.cudaaot", targets=[options.target]).package
        if options.build_rust:
            shutil.copy(build_rust(path, folder), options.build_rust)
            return
        export(path, "c", folder)
        libraries = {"C": gcc(folder, "loops.so", "-shared", "-fPIC", HERE / "loops.c", "native.c")}
        if options.rust or shutil.which("cargo"):
            libraries["Rust"] = options.rust.resolve() if options.rust else build_rust(path, folder)
        package = cudaaot.load(path)
        print(f"{cudaaot.Device().name}; {ROUNDS} rounds of {LAUNCHES} launches")
        with apart("launches"):
            time_launches(package, libraries)
        with apart("starts"):
            time_starts(package, folder, options.starts)
    sys.exit(f"failed: {sorted(set(failures))}" if failures else 0)


if __name__ == "__main__":
    main()
