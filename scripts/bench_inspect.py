#!/usr/bin/env python3
"""Check `cudaaot inspect` against `cuobjdump -res-usage` on every kernel of a library, and time the two.

pip install nvidia-cusparse nvidia-cuda-cuobjdump
python scripts/bench_inspect.py .venv/lib/python3*/site-packages/nvidia/cu13/lib/libcusparse.so.12
"""

import argparse
import json
import os
import re
import resource
import statistics
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

RESERVED_SHARED = 1024  # from sm_90 on, cuobjdump counts the system's share


def cuobjdump():
    found = (path for root in sys.path if root for path in Path(root).glob("nvidia/*/bin/cuobjdump"))
    return str(next(found, "cuobjdump"))


def dumped(command):
    kernels = Counter()
    for image in subprocess.check_output(command, text=True).split("\narch = sm_")[1:]:
        sm = int(re.match(r"\d+", image)[0])
        # Functions that are no kernels have no bank of parameters.
        pattern = r"Function (\S+):\s+REG:(\d+) STACK:(\w+) SHARED:(\d+) .*CONSTANT\[0\]"
        for symbol, registers, stack, shared in re.findall(pattern, image):
            own = int(shared) - RESERVED_SHARED * (sm >= 90 and int(shared) > 0)
            kernels[sm, symbol, int(registers), None if stack == "UNKNOWN" else int(stack), own] += 1
    return kernels


def inspected(command):
    return Counter(
        (int(re.search(r"\d+", image["target"])[0]), k["symbol"], k["registers"], k["stack_bytes"], k["shared_bytes"])
        for image in json.loads(subprocess.check_output(command))["images"]
        if image["kind"] == "cubin"
        for k in image["kernels"]
    )


def timed(command):
    """Seconds on the clock, and of CPU."""
    start, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("library")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    inspect = [sys.executable, "-m", "cudaaot", "inspect", options.library]
    commands = {
        "cuobjdump -res-usage": [cuobjdump(), "-res-usage", options.library],
        "cudaaot inspect": inspect,
        "cudaaot inspect --json": [*inspect, "--json"],
    }
    theirs, ours = dumped(commands["cuobjdump -res-usage"]), inspected(commands["cudaaot inspect --json"])
    print(f"{(theirs & ours).total():,} kernels agree, of cuobjdump's {theirs.total():,} and our {ours.total():,}")

    rounds = [{name: timed(command) for name, command in commands.items()} for _ in range(options.rounds)]
    print(f"{f'medians, {len(os.sched_getaffinity(0))} cores':24}{'s':>7}{'CPU s':>7}{'ratio':>7}")
    for name in commands:
        clock, cpu = (statistics.median(times[name][which] for times in rounds) for which in (0, 1))
        ratio = statistics.median(times[name][0] / times["cuobjdump -res-usage"][0] for times in rounds)
        print(f"{name:24}{clock:7.2f}{cpu:7.2f}{ratio:7.2f}")
    return theirs != ours


if __name__ == "__main__":
    sys.exit(main())
