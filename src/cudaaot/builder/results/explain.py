"""Why each job ran, found by comparing it with the last build of the same manifest on this machine."""

import json
import os
from collections.abc import Collection, Sequence
from typing import Any

from cudaaot.errors import abridged
from ..job import digest_of
from ..plan import Plan, Task

_SETTINGS = ("defines", "options", "include", "kernels", "link", "compiler", "constants", "types", "classes")
_MAX_NAMED = 3


def explain(plan: Plan, tasks: Sequence[Task], ran: Collection[str]) -> dict[str, str]:
    """The reason for each task whose key is in `ran`, by label. Leaves this build as the record for the next."""
    keys = {task.label: task.job.key(plan.tools.identity) for task in tasks}
    record = ["build", os.path.abspath(plan.project.manifest)]
    stamp = digest_of(keys).encode()
    old_stamp, _, data = plan.cache.read_record(record).partition(b"\n")
    if stamp == old_stamp and not ran:
        return {}
    now = {
        "toolchain": plan.tools.identity,
        "trees": {
            tree.digest: dict(tree.files + tree.system)
            for tree in {t.job.tree.digest: t.job.tree for t in tasks}.values()
        },
        "jobs": {
            task.label: {
                "tree": task.job.tree.digest,
                "libraries": dict(task.job.libraries),
                **{key: digest_of(getattr(task.job, key))[:8] for key in _SETTINGS},
            }
            for task in tasks
        },
    }
    plan.cache.write_record(record, stamp + b"\n" + json.dumps(now).encode())
    before = json.loads(data or "null")
    return {label: _reason(label, before, now) for label, key in keys.items() if key in ran}


def _library_changes(old: dict[str, str], new: dict[str, str]) -> list[str]:
    changes = [f"{name} changed" for name, digest in new.items() if old.get(name, digest) != digest]
    changes += [f"{name} is a new library" for name in new if name not in old]
    changes += [f"{name} is no longer a library" for name in old if name not in new]
    return changes or (["the order of its libraries changed"] if list(old) != list(new) else [])


def _reason(label: str, before: Any, now: Any) -> str:
    if before is None:
        return "this is the project's first build with this cache"
    if label not in before["jobs"]:
        return "the last build had no such job"
    old, new = before["jobs"][label], now["jobs"][label]
    reasons = [
        f"the {part} changed from {before['toolchain'].get(part)} to {identity}"
        for part, identity in now["toolchain"].items()
        if before["toolchain"].get(part) != identity
    ]
    reasons += [f"its {key} changed" for key in _SETTINGS if old.get(key) != new[key]]
    old_files, new_files = before["trees"][old["tree"]], now["trees"][new["tree"]]
    changes = [f"{name} changed" for name, digest in new_files.items() if old_files.get(name, digest) != digest]
    changes += [f"{name} is newly included" for name in new_files if name not in old_files]
    changes += [f"{name} is no longer included" for name in old_files if name not in new_files]
    changes += _library_changes(old.get("libraries", {}), new["libraries"])
    reasons += abridged(changes, _MAX_NAMED, "{} more files")
    otherwise = "it failed last time, its result left the cache, or nvcc, the linker or a system header changed"
    return "; ".join(reasons) or otherwise
