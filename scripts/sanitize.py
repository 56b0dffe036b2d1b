"""Seeded launches of the examples' kernels under compute-sanitizer: each is refused, or is clean and equals NumPy.

sanitize_cases.py draws them, and says by itself which must be refused. Each array is a PyTorch tensor that ends where
its allocation does. A control overruns one by an element, to show that the sanitizer would see it.
Needs PyTorch and ml_dtypes, and for the GEMMs and the model an H100 or H200 and nvidia-cutlass.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ml_dtypes
import numpy as np
from sanitize_cases import KINDS, Array, Case, Draw

import cudaaot

EXAMPLES = Path(__file__).parent.parent / "kernels"
PROJECTS = {"examples": EXAMPLES, "softmax": EXAMPLES / "app", "gemm": EXAMPLES / "gemm", "model": EXAMPLES / "model"}
SANITIZER = ["compute-sanitizer", "--report-api-errors", "no", "--padding", "256", "--print-limit", "5"]
CLEAN, TALLY = "ERROR SUMMARY: 0 errors", "tally: "
LEAST_ACCEPTED = 0.3


def cases(package: str, names: list[str], count: int, seed: int) -> Iterator[tuple[int, Case]]:
    """This package's share of `count` cases, which go round the kernels of all the packages in `names`."""
    kinds = [(name, kind) for name in names for kind in KINDS[name]]
    for number in range(count):
        name, kind = kinds[number % len(kinds)]
        if name == package:
            yield number, kind(Draw(seed, number))


def refusal(package: cudaaot.Package, case: Case, place: Callable[[Array], Any], stream: Any) -> str | None:
    """Launches the case, with `place` putting each array on the device."""

    def argument(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: argument(each) for name, each in value.items()}
        return place(value) if isinstance(value, Array) else value

    kernel = package.kernel(case.kernel, **case.variant)
    try:
        kernel(*map(argument, case.arguments), **case.keywords, stream=stream)
    except cudaaot.ArgumentError as error:
        return str(error)
    return None


def check(package: cudaaot.Package, case: Case) -> str:
    """Returns "accepted" or "refused". Whole allocations are compared, so a stray write inside one is seen too."""
    import torch

    placed = []

    def place(array: Array) -> torch.Tensor:
        memory = torch.from_numpy(array.memory.view(np.uint8)).cuda()
        placed.append((array, memory))
        return memory.view(getattr(torch, array.dtype)).as_strided(array.shape, array.strides, array.offset)

    error = refusal(package, case, place, "current")
    if case.fits != (error is None):
        raise AssertionError(f"it fits, but was refused: {error}" if error else "it does not fit, but was accepted")
    if case.fits:
        case.compute()
    for array, memory in placed:
        result, expected = (each.view(array.dtype).astype(np.float64) for each in (memory.cpu().numpy(), array.memory))
        step = 0 if array.dtype == "int32" else float(ml_dtypes.finfo(array.dtype).eps)
        np.testing.assert_allclose(result, expected, rtol=max(step, 1e-5) if step else 0, atol=step / 100)
    return "refused" if error else "accepted"


def run_cases(path: str, names: list[str], count: int, seed: int) -> None:
    package, tally = cudaaot.load(path), Counter[str]()
    for number, case in cases(package.name, names, count, seed):
        try:
            tally[check(package, case)] += 1
        except AssertionError as error:
            tally["failed"] += 1
            print(f"case {number} of seed {seed}: {case}\n{error}", flush=True)
        except Exception:
            print(f"case {number} of seed {seed}: {case}", flush=True)
            raise
    print(TALLY + json.dumps(tally), flush=True)


def run_control(path: str) -> None:
    """Gets past saxpy's contract with an array that claims one element more than it has."""
    import torch

    x, y = torch.ones(1001).cuda(), torch.ones(1002).cuda()
    liar = SimpleNamespace(__cuda_array_interface__={**x.__cuda_array_interface__, "shape": (1002,)})
    cudaaot.load(path).kernel("saxpy")(2.0, liar, y, 1002, stream=torch.cuda.current_stream())
    torch.cuda.synchronize()


def sanitized(*arguments: Any) -> str:
    """The output of one of the two functions above, in a process of its own."""
    command = [*SANITIZER, sys.executable, __file__, "--child", json.dumps(arguments)]
    environment = {**os.environ, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    return subprocess.run(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout


def report(paths: dict[str, str], count: int, seed: int) -> bool:
    total, passed = Counter[str](), True
    with ThreadPoolExecutor(len(paths) + 1) as pool:
        control = pool.submit(sanitized, "control", paths["examples"])
        runs = {name: pool.submit(sanitized, "cases", path, list(paths), count, seed) for name, path in paths.items()}
        for name, run in runs.items():
            output = run.result()
            tally = Counter(json.loads(output.partition(TALLY)[2].partition("\n")[0] or "{}"))
            total += tally
            if CLEAN in output and tally and not tally["failed"]:
                print(f"{name}: {tally['accepted']} accepted and {tally['refused']} refused; clean", flush=True)
            else:
                passed = False
                print(f"{name} FAILED:\n{output}", flush=True)
    seen = "Invalid __global__ read of size 4" in control.result()
    print("control: the overrun was seen" if seen else f"control FAILED:\n{control.result()}")
    print(f"{count} launches: {total['accepted']} accepted and equal NumPy, {total['refused']} rightly refused")
    return passed and seen and total["accepted"] >= LEAST_ACCEPTED * count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "packages", nargs="*", help="built beforehand, with that of kernels/ among them; by default all"
    )
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--child", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        {"cases": run_cases, "control": run_control}[options.child[0]](*options.child[1:])
        return

    with tempfile.TemporaryDirectory() as folder:
        built = options.packages or [
            cudaaot.build(project, output=Path(folder, f"{name}.cudaaot"), targets=["native"]).package
            for name, project in PROJECTS.items()
        ]
        paths = {cudaaot.load(path).name: str(path) for path in built}
        if "examples" not in paths or not paths.keys() <= KINDS.keys():
            parser.error(f"needs the package 'examples', and takes {list(KINDS)}, but got {list(paths)}")
        sys.exit(0 if report(paths, options.count, options.seed) else "failed")


if __name__ == "__main__":
    main()
