#!/usr/bin/env python3
"""A fresh checkout with a warm S3 cache, beside a cold build. SeaweedFS runs on loopback, on the same cores.

A warm build of the same sources takes one request; after an edit it would take one for each job.
Each build is a new process, on a new copy of the project, with a local cache that holds no results. Only the
cold ones are given the linked assembler, which favours them. Run scripts/install-services first.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from projects import ROOT, manifest, write_project
from services import BUCKET, S3, Relay, s3_environment, why_no_s3

TARGETS = [80, 90, 100, 120]
WORKLOADS = {
    "reduction, cuda_fp16.h": (
        (ROOT / "kernels/basics/reduce.cu").read_text().replace("float sum = 0;", "float sum = N;"),
        'kernels = ["reduce<float, 256>", "reduce<__half, 256>"]',
    ),
    "one line, no header": ("__global__ void k(int* p) { *p = N; }", ""),
}
_numbers = itertools.count()


def keep_bytecode(folder):
    """Have Python keep what it compiles, as pip does at install time. Without that, s3fs and Dask start slowly."""
    os.environ.update(PYTHONDONTWRITEBYTECODE="", PYTHONPYCACHEPREFIX=str(folder / "bytecode"))


def checkout(parent, source, keys, images):
    values = list(range(images // len(TARGETS)))
    module = f'sources = ["k.cu"]\ndefines = {{ N = "{{N}}" }}\nmatrix = {{ N = {values} }}\n{keys}'
    files = {"cudaaot.toml": manifest(module, f"targets = {TARGETS}"), "k.cu": source}
    return write_project(parent / str(next(_numbers)), files).parent


def build(project, *options, environment=None, tools=None):
    """Seconds, the count of compiled images and the package. `tools` is a folder for the linked assembler."""
    cache = project / f"cache-{next(_numbers)}"
    cache.mkdir()
    if tools:
        tools.mkdir(exist_ok=True)
        (cache / "tools").symlink_to(tools)
    command = [sys.executable, "-m", "cudaaot", "build", project, "--json", "--cache-dir", cache, *options]
    environment = {**os.environ, "CUDAAOT_REMOTE_CACHE": "", **(environment or {})}
    start = time.perf_counter()
    process = subprocess.run(command, capture_output=True, text=True, env=environment)
    seconds = time.perf_counter() - start
    if process.returncode or "warning" in process.stderr:
        sys.exit(process.stderr)
    result = json.loads(process.stdout)
    return seconds, result["compiled"], Path(result["package"]).read_bytes()


def compare(folder, title, images, s3, slow):
    def fresh():
        return checkout(folder, *WORKLOADS[title], images)

    remote = ["--remote-cache", f"s3://{BUCKET}/{next(_numbers)}"]
    cold, _, package = build(fresh(), tools=folder / "tools")
    filling, _, same = build(fresh(), *remote, environment=s3_environment(slow.port), tools=folder / "tools")
    assert same == package
    row = f"{title:24}{cold:8.1f}{filling:11.1f}"
    for port in (s3.port, slow.port):
        runs = [build(fresh(), *remote, environment=s3_environment(port)) for _ in range(3)]
        assert all(run[1:] == (0, package) for run in runs)
        warm = statistics.median(run[0] for run in runs)
        row += f"{warm:9.2f}{cold / warm:6.1f}x"
    print(row, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=200)
    images = parser.parse_args().images
    if why_not := why_no_s3():
        sys.exit(why_not)
    print(f"{images} images on {len(os.sched_getaffinity(0))} cores, in seconds (goal: 10x)")
    print(f"{'':24}{'cold':>8}{'+ uploads':>11}{'warm':>16}{'warm, +50 ms':>16}")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        s3 = S3(folder, stack)
        slow = Relay(s3.port, 0.05, stack)
        keep_bytecode(folder)
        warm_up = checkout(folder, *WORKLOADS["one line, no header"], len(TARGETS))
        build(warm_up, "--remote-cache", f"s3://{BUCKET}", environment=s3_environment(s3.port), tools=folder / "tools")
        for title in WORKLOADS:
            compare(folder, title, images, s3, slow)


if __name__ == "__main__":
    main()
