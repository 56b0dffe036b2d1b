"""Build times and package sizes beside `nvcc -fatbin` of the same toolkit, on the same cores.

nvcc runs as `make -j` would run it: one process a file or variant, and `--threads` where there are fewer of those
than cores. cudaaot's times include its signatures. "Cold" is an empty cache, apart from the linked nvPTXCompiler.
CPU time is that of all a command's processes.
"""

import argparse
import compileall
import itertools
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from shutil import rmtree
from tempfile import TemporaryDirectory
from typing import NamedTuple

import click
from watch_timing import watching

import cudaaot
from cudaaot.toolchain.discovery import find_toolkit

Variants = Sequence[Sequence[str]]  # the defines of each

FOUR = [80, 90, 100, 120]
SORT = (Path(__file__).parent.parent / "kernels/basics/sort.cu").read_text()
SMALL = """
__global__ void map_{n}(const float* x, float* y, float a, int count) {{
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
    y[i] = fmaf(a, expf(x[i]), {n}.5f);
}}
__global__ void sum_{n}(const float* x, float* total, int count) {{
  float sum = 0;
  for (int i = threadIdx.x; i < count; i += blockDim.x) sum += x[i] * {n};
  for (int offset = 16; offset; offset /= 2) sum += __shfl_down_sync(~0u, sum, offset);
  if (threadIdx.x % 32 == 0) atomicAdd(total, sum);
}}
"""
GROUPS = """#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
namespace cg = cooperative_groups;
__global__ void tile_sums(const float* x, float* sums) {
  auto tile = cg::tiled_partition<TILE_WIDTH>(cg::this_thread_block());
  float sum = 0;
  for (int i = 0; i < PER_THREAD; i++) sum += x[(blockIdx.x * PER_THREAD + i) * blockDim.x + threadIdx.x];
  sum = cg::reduce(tile, sum, cg::plus<float>());
  if (tile.thread_rank() == 0) atomicAdd(sums + blockIdx.x, sum);
}
"""
WIDTHS, COUNTS = [4, 8, 16, 32], [1, 2, 4, 8]
MATRIX = f"""
defines = {{ TILE_WIDTH = "{{W}}", PER_THREAD = "{{N}}" }}
matrix = {{ W = {WIDTHS}, N = {COUNTS} }}
"""
WITH_HOST_CODE = """#include <fstream>
#include <string>
#include <vector>

struct Shape {{ int rows, columns; float scale; }};
struct Particle {{ float3 position; float mass; }};

__global__ void update_{n}({params}) {{
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < {count}; i += gridDim.x * blockDim.x) {{
    float value = {item} * {scale} + 0.5f;
{more}    {item} = value / (1 + expf(-value));
  }}
}}

void run_{n}(const std::string& path, {params}) {{
  std::vector<float> settings(4);
  std::ifstream(path, std::ios::binary).read(reinterpret_cast<char*>(settings.data()), 16);
  update_{n}<<<int(settings[0]), 256>>>({arguments});
}}
"""
PLAIN = {"params": "float* x, float scale, int count", "arguments": "x, scale, count", "more": ""}
PLAIN |= {"count": "count", "item": "x[i]", "scale": "scale"}
STRUCTS = {"params": "Particle* x, Shape shape", "arguments": "x, shape", "more": ""}
STRUCTS |= {"count": "shape.rows * shape.columns", "item": "x[i].mass", "scale": "shape.scale"}
BY_TARGET = STRUCTS | {"more": "#if __CUDA_ARCH__ >= 900\n    value = tanhf(value);\n#endif\n"}


class Cost(NamedTuple):
    wall: float
    cpu: float
    memory: int = 0  # the peak in kB of the largest process


def project(folder: Path, sources: dict[str, str], targets: list[int], more: str = "") -> Path:
    folder.mkdir()
    for name, text in sources.items():
        (folder / name).write_text(text)
    manifest = f'[package]\nname = "bench"\n[modules.all]\nsources = "*.cu"\ntargets = {targets}\n{more}'
    (folder / "cudaaot.toml").write_text(manifest)
    return folder


def small_files(count: int) -> dict[str, str]:
    return {f"k{n}.cu": SMALL.format(n=n) for n in range(count)}


def measure(*command: object) -> Cost:
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"failed: {' '.join(map(str, command))}")
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)


def ours(folder: Path, cores: int, *, cold: bool) -> Cost:
    cache = folder.parent / "cache"
    if cold:
        rmtree(cache / "entries", ignore_errors=True)
        rmtree(cache / "records", ignore_errors=True)
    return measure(Path(sys.executable).with_name("cudaaot"), "build", folder, "-j", cores, "--cache-dir", cache)


def theirs(folder: Path, cores: int, targets: list[int], variants: Variants = ((),)) -> Cost:
    runs = [[source, *defines] for source in sorted(folder.glob("*.cu")) for defines in variants]
    command = [find_toolkit().require("nvcc", "the benchmark"), "-fatbin", f"--threads={max(1, cores // len(runs))}"]
    command += [f"-gencode=arch=compute_{sm},code=sm_{sm}" for sm in targets]
    command += ["-Xfatbin=-compress-all", "--compress-mode=size"]
    start = time.perf_counter()
    with ThreadPoolExecutor(cores) as pool:
        costs = list(pool.map(lambda n: measure(*command, *runs[n], "-o", folder / f"{n}.fatbin"), range(len(runs))))
    return Cost(time.perf_counter() - start, sum(cost.cpu for cost in costs))


def medians(rounds: int, *contestants: Callable[[], Cost]) -> list[Cost]:
    """The contestants take turns, so that a drift in the machine's speed meets them alike."""
    costs = [[contestant() for contestant in contestants] for _ in range(rounds)]
    return [Cost(*map(statistics.median, zip(*column, strict=True))) for column in zip(*costs, strict=True)]


def report(title: str, mine: Cost, nvcc: Cost) -> None:
    print(title)
    print(f"  CPU {mine.cpu:.2f} s, nvcc {nvcc.cpu:.2f} s: {mine.cpu / nvcc.cpu:.2f}x its time")
    print(f"  wall {mine.wall:.2f} s, nvcc {nvcc.wall:.2f} s: {mine.wall / nvcc.wall:.2f}x its time", flush=True)


def cold(title: str, folder: Path, targets: list[int], cores: int, rounds: int, variants: Variants = ((),)) -> None:
    costs = medians(rounds, lambda: ours(folder, cores, cold=True), lambda: theirs(folder, cores, targets, variants))
    report(f"cold, {title}", *costs)
    size = (folder / "build/bench.cudaaot").stat().st_size
    fatbins = sum(file.stat().st_size for file in folder.glob("*.fatbin"))
    print(f"  size {size:,} B, fatbins {fatbins:,} B: {size / fatbins:.2f}x", flush=True)


def with_host_code(root: Path, files: int, cores: int, rounds: int) -> None:
    def written(name: str, parts: dict[str, str], targets: list[int]) -> Path:
        sources = {f"k{n}.cu": WITH_HOST_CODE.format(n=n, **parts) for n in range(files)}
        return project(root / f"{name}{files}", sources, targets)

    def after_edits() -> Cost:
        for source in structs.glob("*.cu"):
            source.write_text(source.read_text().replace("+ 0.5", "+ 0.55"))
        return ours(structs, cores, cold=False)

    title, structs = f"{files} file{'s' if files > 1 else ''} with host code", written("structs", STRUCTS, [90])
    cold(f"{title}, plain parameters", written("plain", PLAIN, [90]), [90], cores, rounds)
    cold(f"{title}, structs", structs, [90], cores, rounds)
    report("the same after an edit to each body", *medians(rounds, after_edits, lambda: theirs(structs, cores, [90])))
    cold(f"{title}, structs, 4 targets", written("targets", BY_TARGET, FOUR), FOUR, cores, rounds)


def watched(title: str, folder: Path, cores: int, rounds: int) -> None:
    (source,) = folder.glob("*.cu")
    text, edits = source.read_text(), itertools.count(1)
    with watching(folder, "-j", cores, "--cache-dir", folder.parent / "cache") as save:

        def edit() -> Cost:
            return Cost(save(source, text.replace("INT_MAX", f"INT_MAX - {next(edits)}")), 0)

        mine, nvcc = (cost.wall for cost in medians(3 * rounds, edit, lambda: theirs(folder, cores, [90])))
    print(f"--watch, {title}\n  wall {mine:.2f} s, nvcc {nvcc:.2f} s: {mine / nvcc:.2f}x its time", flush=True)


def unchanged(root: Path, cores: int) -> None:
    folder = project(root / "unchanged", small_files(25), FOUR)
    ours(folder, cores, cold=True)
    costs = medians(21, lambda: ours(folder, cores, cold=False), lambda: measure(sys.executable, "-c", "import click"))
    mine, floor = (cost.wall for cost in costs)
    print(f"nothing changed, 100 images: {mine * 1e3:.0f} ms, import click {floor * 1e3:.0f} ms: {mine / floor:.2f}x")


def growth(root: Path, cores: int) -> None:
    folders = [project(root / f"growth{count}", small_files(count), FOUR) for count in (25, 250)]
    few, many = ([ours(folder, cores, cold=is_cold) for is_cold in (True, False)] for folder in folders)
    for title, small, large in zip(("cold", "nothing changed"), few, many, strict=True):
        print(
            f"1,000 images against 100, {title}: {large.wall:.2f} s and {small.wall:.2f} s: "
            f"{large.wall / small.wall:.1f}x; {large.memory / 1e3:.0f} MB and {small.memory / 1e3:.0f} MB: "
            f"{large.memory / small.memory:.1f}x"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", default=["host", "small", "variants", "cub", "watch", "unchanged", "growth"]
    )
    parser.add_argument("--cores", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    cores, rounds = arguments.cores, arguments.rounds
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    os.environ.pop("CUDAAOT_REMOTE_CACHE", None)
    for package in (cudaaot, click):  # as pip does on install; an editable one may have no bytecode
        compileall.compile_dir(package.__path__[0], quiet=1)
    print(f"CUDA {find_toolkit().version}, {cores} cores, medians of {rounds}")
    with TemporaryDirectory() as name:
        root = Path(name)
        ours(project(root / "first", small_files(1), [90]), cores, cold=True)  # links nvPTXCompiler
        for files in (8, 1) if "host" in arguments.parts else ():
            with_host_code(root, files, cores, rounds)
        if "small" in arguments.parts:
            cold("24 small files x 4 targets", project(root / "small", small_files(24), FOUR), FOUR, cores, rounds)
        if "variants" in arguments.parts:
            variants = [[f"-DTILE_WIDTH={width}", f"-DPER_THREAD={count}"] for width in WIDTHS for count in COUNTS]
            folder = project(root / "variants", {"k.cu": GROUPS}, [80, 90], MATRIX)
            cold("16 cooperative-groups variants x 2 targets", folder, [80, 90], cores, rounds, variants)
        if "cub" in arguments.parts:
            cold("one CUB file x 4 targets", project(root / "cub", {"k.cu": SORT}, FOUR), FOUR, cores, rounds)
        if "watch" in arguments.parts:
            watched("a CUB file", project(root / "watch", {"k.cu": SORT}, [90]), cores, rounds)
            whole = re.sub(r"(#include .*\n)+", "#include <cub/cub.cuh>\n", SORT)
            watched("the same with <cub/cub.cuh>", project(root / "whole", {"k.cu": whole}, [90]), cores, rounds)
        if "unchanged" in arguments.parts:
            unchanged(root, cores)
        if "growth" in arguments.parts:
            growth(root, cores)


if __name__ == "__main__":
    main()
