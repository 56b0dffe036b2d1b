"""The static libraries that a linked module names with `-l`."""

import mmap
import os
from pathlib import Path
from typing import NamedTuple

from cudaaot.errors import PackageError
from cudaaot.toolchain.options import Options
from ..job import Pairs
from .scanner import MAX_FILE_BYTES, Scanner

_ALWAYS_LINKED = "libcudadevrt.a"


class Libraries(NamedTuple):
    usable: Pairs = ()  # each file's name, without its folder, and its digest
    ignored: tuple[str, ...] = ()  # why the others are not, to be said if a symbol stays undefined


def find_libraries(options: Options, folder: Path, scanner: Scanner) -> Libraries:
    """Options that come from a host program's build name its libraries too, so none of them is an error here."""
    usable, ignored = [], []
    for word in dict.fromkeys(options.libraries):
        name = word[1:] if word.startswith(":") else f"lib{word}.a"
        if name == _ALWAYS_LINKED:
            continue
        path = scanner.first_file(os.path.join(folder.absolute(), each, name) for each in options.library_folders)
        if path is None:
            ignored.append(f"-l{word} is ignored, since no folder of -L has {name}")
        elif problem := scanner.recall("library", path, _why_unusable):
            ignored.append(f"-l{word} is ignored, since {path} {problem}")
        else:
            usable.append((name, scanner.digest(path) or ""))
    return Libraries(tuple(usable), tuple(ignored))


def _why_unusable(path: str) -> str | None:
    from cudaaot.binary import host

    try:
        if not (size := os.path.getsize(path)):
            return "is empty"
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            objects = host.objects(data)
    except OSError as error:
        return f"cannot be read: {error.strerror}"
    except PackageError as error:
        return f"cannot be read: {error}"
    if not any(each.relocatable for each in objects):
        return "was compiled without -dc" if any(each.has_device_code for each in objects) else "has no device code"
    return f"is larger than the limit of {MAX_FILE_BYTES >> 20} MiB" if size > MAX_FILE_BYTES else None
