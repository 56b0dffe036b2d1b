#!/usr/bin/env python3
"""Compare the builds of generated projects with each other and with nvcc, for longer than the tests do.

    python scripts/differential.py --projects 300 --edits 2000

It tests the cudaaot that Python imports, so PYTHONPATH can point it at another checkout. Each difference is printed
with its kind (another program, a wrong type, a stale cache), its seed, and a folder that holds the project and the
packages. To run one case again, give its --seed with `--projects 1`, or with `--edits 10`.
"""

import argparse
import os
import resource
import shutil
import sys
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from differential import checks, oracle

EDITS_PER_PROJECT = 10
MAX_BYTES = 3 << 30  # for each process, so that a build that runs away fails its case and spares the machine


class Case(NamedTuple):
    seed: int
    edits: int  # 0 to compare the project with nvcc

    def __str__(self):
        return f"{'edits' if self.edits else 'project'}-{self.seed}"


def plan_cases(options):
    """Projects and edits advance together, so that a time limit cuts both alike."""
    projects = [Case(options.seed + n, 0) for n in range(options.projects)]
    starts = range(0, options.edits, EDITS_PER_PROJECT)
    edits = [Case(options.seed + n, min(EDITS_PER_PROJECT, options.edits - done)) for n, done in enumerate(starts)]
    return sorted(
        projects + edits, key=lambda case: (case.seed - options.seed) / len(edits if case.edits else projects)
    )


def run_case(case, out, deadline, keep):
    if time.monotonic() > deadline:
        return None
    folder = out / str(case)
    try:
        if case.edits:
            report = checks.check_edits(case.seed, folder, out / "cache", case.edits)
        else:
            report = checks.check_project(case.seed, folder, out / "cache")
    except Exception:  # in cudaaot, or in this test
        report = checks.Report([checks.Difference("crash", traceback.format_exc(limit=-4))])
    if report.differences:
        (folder / "differences.txt").write_text("".join(f"{k}: {text}\n" for k, text in report.differences), "utf-8")
    elif not keep:
        shutil.rmtree(folder)
    return report


def run_cases(options, out):
    """Each case that started in time, with its report."""
    deadline = time.monotonic() + options.seconds
    limit = (resource.RLIMIT_DATA, (MAX_BYTES, MAX_BYTES))
    pool = ProcessPoolExecutor(options.processes, initializer=resource.setrlimit, initargs=limit)
    try:
        cases = {pool.submit(run_case, case, out, deadline, options.keep): case for case in plan_cases(options)}
        for future in as_completed(cases):
            if report := future.result():
                yield cases[future], report
    finally:
        pool.shutdown(cancel_futures=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--projects", type=int, default=0, help="how many to compare with nvcc")
    parser.add_argument("--edits", type=int, default=0, help="how many to compare with a clean build")
    parser.add_argument("--seed", type=int, default=0, help="the first case's; the others count up from it")
    parser.add_argument("--processes", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no case after this time")
    parser.add_argument("--out", type=Path, default=Path("build/differential"), help="gets a new folder for each run")
    parser.add_argument("--keep", action="store_true", help="keep the folders of cases with no difference too")
    options = parser.parse_args()
    if options.projects <= 0 and options.edits <= 0:
        parser.error("give --projects, --edits or both")
    if not oracle.NVCC:
        parser.error("this needs nvcc, and the toolkit has none")

    options.out.mkdir(parents=True, exist_ok=True)
    out = Path(tempfile.mkdtemp(prefix="run", dir=options.out)).resolve()
    start, counts, kinds = time.monotonic(), Counter(), Counter()
    for case, report in run_cases(options, out):
        counts += report.counts
        for kind, text in dict(reversed(report.differences)).items():
            kinds[kind] += 1
            print(f"{kind}: seed {case.seed}, in {out / str(case)}\n    {text}", flush=True)
        progress = f"{counts['projects']} projects, {counts['edits']} edits, {kinds.total()} differences"
        print(f"[{time.monotonic() - start:.0f} s] {progress}", end="\r" if sys.stdout.isatty() else "\n", flush=True)
    shutil.rmtree(out / "cache", ignore_errors=True)

    print()
    for what, number in sorted(counts.items()):
        print(f"{number:6} {what}")
    print(f"{kinds.total():6} differences", *(f"({kind}: {number})" for kind, number in sorted(kinds.items())))
    print(f"{sum(os.times()[:4]):6.0f} s of CPU time")
    return 1 if kinds else 0


if __name__ == "__main__":
    sys.exit(main())
