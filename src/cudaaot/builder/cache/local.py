"""The local cache: files named by their keys, each with a checksum of its own.

Nothing is locked. An entry appears by a rename, and one that is missing or damaged is simply made again.
"""

import hashlib
import os
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cudaaot.files import replacing
from ..job import digest_of

# Pruning and clearing touch these folders alone, whatever else the cache's folder holds.
_FOLDERS = ("entries", "records", "tools")
_OWN_NAME = re.compile(r"[0-9a-f]{64}(\.\w+)?|\.[0-9a-f]{16}\.tmp")
_ABANDONED_S = 3600


class Usage(NamedTuple):
    files: int
    size: int


def add_checksum(data: bytes, key: str = "") -> bytes:
    """Put a checksum before the data. It also covers the key, so an entry under another name fails it."""
    return hashlib.sha256(key.encode() + data).digest() + data


def verified(stored: bytes, key: str = "") -> bytes | None:
    return stored[32:] if add_checksum(stored[32:], key) == stored else None


class Cache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def read_record(self, name: object, key: str = "") -> bytes:
        """What an earlier build on this machine wrote under this name and key. Empty if there is none."""
        path = self._record(name)
        with suppress(OSError):
            return verified(path.read_bytes(), path.name + key) or b""
        return b""

    def write_record(self, name: object, data: bytes, key: str = "") -> None:
        path = self._record(name)
        with suppress(OSError), replacing(path, durable=False) as file:
            file.write(add_checksum(data, path.name + key))

    def tool(self, key: str) -> Path:
        return self.folder / "tools" / f"{key}.so"

    def has(self, key: str) -> bool:
        return os.path.exists(self._entry(key))

    def get(self, key: str) -> bytes | None:
        try:
            with open(self._entry(key), "rb") as file:
                data = verified(file.read(), key)
        except OSError:
            return None
        with suppress(OSError):
            os.utime(self._entry(key))  # pruning goes by last use
        return data

    def put(self, key: str, data: bytes) -> None:
        with replacing(Path(self._entry(key)), durable=False) as file:
            file.write(add_checksum(data, key))

    def usage(self) -> Usage:
        files = self._files()
        return Usage(len(files), sum(size for _, size, _ in files))

    def prune(self, limit: int, *, keep_tools: bool = False) -> Usage:
        """Remove the files that were used longest ago until the rest fit in `limit` bytes. Returns those removed."""
        files = [file for file in self._files() if not (keep_tools and file[2].endswith(".so"))]
        excess = sum(size for _, size, _ in files) - limit
        removed = []
        for used, size, path in sorted(files):
            unfinished = path.endswith(".tmp")
            if time.time() - used > _ABANDONED_S if unfinished else excess > 0:
                with suppress(FileNotFoundError):
                    os.unlink(path)
                removed.append(size)
                excess -= size
        return Usage(len(removed), sum(removed))

    def _record(self, name: object) -> Path:
        return self.folder / "records" / digest_of(name)

    def _entry(self, key: str) -> str:
        return f"{self.folder}/entries/{key[:2]}/{key}"

    def _files(self) -> list[tuple[float, int, str]]:
        files = []
        for part in _FOLDERS:
            for folder, _, names in os.walk(self.folder / part):
                for name in filter(_OWN_NAME.fullmatch, names):
                    with suppress(FileNotFoundError):
                        status = os.stat(path := os.path.join(folder, name))
                        files.append((status.st_mtime, status.st_size, path))
        return files
