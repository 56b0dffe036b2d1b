"""Whole files: writing one so that no reader ever sees half of it, and hashing one."""

import hashlib
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    """Yield a new file that takes the place of `path` only if the block succeeds.

    `durable=False` skips the fsync, for files whose readers check them and can make them again.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "x+b") as file:
            yield file
            file.flush()
            if durable:
                os.fsync(file.fileno())
        os.replace(temporary, path)
    except BaseException as error:
        with suppress(OSError):
            temporary.unlink()
        if isinstance(error, OSError) and error.filename in (None, str(temporary)):
            error.filename, error.filename2 = str(path), None
        raise


def sha256_of(file: BinaryIO | io.RawIOBase, end: int | None = None) -> str:
    """The digest of a file, or of its first `end` bytes. Leaves the file there."""
    end = file.seek(0, os.SEEK_END) if end is None else end
    digest = hashlib.sha256()
    file.seek(0)
    for start in range(0, end, 1 << 20):
        digest.update(file.read(min(1 << 20, end - start)))
    return digest.hexdigest()
