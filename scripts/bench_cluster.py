#!/usr/bin/env python3
"""Two Dask workers of one thread each beside `-j 2`, and what it costs to schedule a job.

The scheduler and the workers run on loopback, on the same cores as the client, and are started beforehand. The
cost of a job is the CPU time of the client and of the scheduler over a build of many small PTX jobs.
"""

import argparse
import resource
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from bench_remote import TARGETS, WORKLOADS, build, checkout, keep_bytecode
from projects import manifest, write_project
from services import Dask

GROUPS = """#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
namespace cg = cooperative_groups;
__global__ void sum(float* x) {
  auto warp = cg::tiled_partition<32>(cg::this_thread_block());
  x[threadIdx.x] = cg::reduce(warp, x[threadIdx.x] * N, cg::plus<float>());
}
"""
PTX = ".version 8.0\n.target sm_80\n.address_size 64\n.visible .entry k{}() {{ ret; }}\n"


def compare(title, project, dask, tools):
    local, images, package = build(project, "-j2", tools=tools)
    remote, _, same = build(project, "--scheduler", dask.address)
    assert same == package
    print(f"{title:32}{images:7}{local:9.1f}{remote:9.1f}{remote / local:8.2f}", flush=True)


def scheduling_cost(folder, dask, jobs):
    def cpu_seconds():
        # The client is the only child that ends, and the only one that this counts.
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), sum(
            psutil.Process(dask.process.pid).cpu_times()[:2]
        )

    files = {f"k{number}.ptx": PTX.format(number) for number in range(jobs // len(TARGETS))}
    files["cudaaot.toml"] = manifest('sources = ["*.ptx"]', f"targets = {TARGETS}")
    project = write_project(folder / "many", files).parent
    before = cpu_seconds()
    seconds, jobs, _ = build(project, "--scheduler", dask.address)
    client, scheduler = ((end - start) / jobs for start, end in zip(before, cpu_seconds(), strict=True))
    print(f"\n{jobs:,} jobs in {seconds:.1f} s. CPU time for each:")
    print(f"  client     {1000 * client:.2f} ms, with its start, the plan, the local cache and the package")
    print(f"  scheduler  {1000 * scheduler:.2f} ms")
    for job_seconds in (0.3, 5):
        workers = job_seconds / max(client, scheduler)
        print(f"estimate: one client keeps {workers:,.0f} workers busy with jobs of {job_seconds} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=200, help="of the reduction; a fifth as many of the other")
    parser.add_argument("--jobs", type=int, default=5000)
    arguments = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        keep_bytecode(folder)
        dask = Dask(folder, stack, {"CUDAAOT_CACHE_DIR": str(folder)})
        for name in ("first", "second"):
            dask.add_worker(name)
        dask.wait_for("first", "second")
        tools = folder / "tools"
        warm_up = checkout(folder, *WORKLOADS["one line, no header"], len(TARGETS))
        build(warm_up, tools=tools)  # links the assembler, for the workers too
        build(warm_up, "--scheduler", dask.address)

        print(f"{'':32}{'images':>7}{'-j 2, s':>9}{'Dask, s':>9}{'ratio':>8}   (goal: 1.2)")
        title = "reduction, cuda_fp16.h"
        compare(title, checkout(folder, *WORKLOADS[title], arguments.images), dask, tools)
        compare("cooperative groups, precompiled", checkout(folder, GROUPS, "", arguments.images // 5), dask, tools)
        scheduling_cost(folder, dask, arguments.jobs)


if __name__ == "__main__":
    main()
