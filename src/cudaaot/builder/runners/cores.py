"""How many compilers fit this machine."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

_BYTES_PER_JOB = 2 << 30


def default_jobs(root: Path = Path("/")) -> int:
    """How many compilers this machine, or its container, can run at once."""
    cores = len(os.sched_getaffinity(0))
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for folder in _control_groups(root):
        quota = _numbers(folder / "cpu.max") or _numbers(folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us")
        if len(quota) == 2:
            cores = min(cores, math.ceil(quota[0] / quota[1]))
        memory = min([memory, *_numbers(folder / "memory.max"), *_numbers(folder / "memory.limit_in_bytes")])
    return max(1, min(cores, memory // _BYTES_PER_JOB))


def _control_groups(root: Path) -> Iterator[Path]:
    """This process's cgroups, v1 and v2, and their ancestors, whose limits hold too."""
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            yield root / "sys/fs/cgroup" / controllers / level


def _numbers(*files: Path) -> list[int]:
    """The numbers in these files, or none if one is absent or says that there is no limit."""
    try:
        words = [word for file in files for word in file.read_text().split()]
    except OSError:
        return []
    return [int(word) for word in words] if all(word.isdigit() for word in words) else []
