"""Results computed from files outside the project, reused until `stat` shows that the file changed."""

import json
import os
import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from .local import Cache

# A file system's clock is coarse, so a file that changed just now could change again and look the same.
_MIN_AGE_NS = 2_000_000_000
_MAX_ENTRIES = 50_000


@lru_cache(maxsize=1)
def _in_memory(name: str) -> dict[str, list[Any]]:
    """The entries for this process's builds without a cache, such as those of `--watch --no-cache`."""
    return {}


class StatMemo:
    """Entries are checked by inode and ctime, which every edit changes."""

    def __init__(self, cache: Cache | None = None, name: object = None) -> None:
        self._cache, self._name, self._changed = cache, name, False
        self._entries: dict[str, list[Any]] = {}
        if cache:
            self._entries = json.loads(cache.read_record(name) or "{}")
        elif name:
            self._entries = _in_memory(json.dumps(name))

    def recall(self, kind: str, path: str, status: os.stat_result, compute: Callable[[], Any]) -> Any:
        state = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        known = self._entries.get(f"{kind} {path}")
        if known and known[0] == state:
            return known[1]
        value = compute()
        if time.time_ns() - status.st_ctime_ns > _MIN_AGE_NS:
            self._entries[f"{kind} {path}"] = [state, value]
            self._changed = True
        return value

    def save(self) -> None:
        if self._cache and self._changed:
            entries = self._entries if len(self._entries) <= _MAX_ENTRIES else {}
            self._cache.write_record(self._name, json.dumps(entries).encode())
