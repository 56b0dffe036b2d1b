"""Finding the fatbins in shared libraries, executables, object files and static libraries."""

from collections.abc import Iterator
from typing import NamedTuple

from cudaaot.errors import PackageError
from . import elf, fatbin
from .elf import Bytes

ARCHIVE_MAGIC = b"!<arch>\n"

_THIN_ARCHIVE_MAGIC = b"!<thin>\n"
_MEMBER_HEADER = 60
_MAX_MEMBERS = 200_000


class Object(NamedTuple):
    """An object file, by itself or as the member of a static library."""

    member: str | None
    file: elf.Elf
    relocatable: list[list[fatbin.Entry]]  # for each translation unit that nvcc -dc compiled
    has_device_code: bool


def objects(data: Bytes) -> list[Object]:
    """The object file, or those of a static library."""
    start = data[: len(ARCHIVE_MAGIC)]
    if start == _THIN_ARCHIVE_MAGIC:
        raise PackageError("it is a thin archive, which only names its members; make it without ar's T")
    if elf.is_cubin(data):
        raise PackageError("it is a cubin; give it a name that ends in .cubin")
    if start != ARCHIVE_MAGIC and not start.startswith(elf.MAGIC):
        raise PackageError("it is neither an ELF object file nor a static library")
    found = []
    for member, first, last in _objects(data) if start == ARCHIVE_MAGIC else [(None, 0, len(data))]:
        try:
            file = elf.Elf(data, first, last)
            section = file.named("__nv_relfatbin")
            relocatable = fatbin.parts(data, *file.extent(section)) if section else []
        except PackageError as error:
            raise PackageError(f"its member {member}: {error}" if member else str(error)) from None
        found.append(Object(member, file, relocatable, has_device_code=bool(relocatable or file.named(".nv_fatbin"))))
    return found


def fatbin_entries(data: Bytes) -> Iterator[tuple[str | None, fatbin.Entry]]:
    """Each entry of each fatbin, with the name of the static library's member that holds it, if any."""
    is_archive = data[: len(ARCHIVE_MAGIC)] == ARCHIVE_MAGIC
    for member, start, end in _objects(data) if is_archive else [(None, 0, len(data))]:
        file = elf.Elf(data, start, end)
        # Relocatable device code stays in the file after the linker has made the real thing from it.
        section = file.named(".nv_fatbin") or file.named("__nv_relfatbin")
        if section:
            for entry in fatbin.entries(data, *file.extent(section)):
                yield member, entry


def _objects(data: Bytes) -> Iterator[tuple[str, int, int]]:
    """The name and extent of each ELF file in an `ar` archive."""
    long_names = range(0)
    at = len(ARCHIVE_MAGIC)
    for _ in range(_MAX_MEMBERS):
        if at >= len(data):
            return
        header = data[at : at + _MEMBER_HEADER]
        name, size = header[:16].rstrip(), header[48:58].rstrip()
        if header[58:] != b"`\n" or not size.isdigit() or at + _MEMBER_HEADER + int(size) > len(data):
            raise PackageError("a member of the archive is cut short or malformed")
        start = at + _MEMBER_HEADER
        end = start + int(size)
        if name == b"//":
            long_names = range(start, end)
        elif data[start : start + len(elf.MAGIC)] == elf.MAGIC:
            if name.startswith(b"/") and name[1:].isdigit():
                rest = long_names[int(name[1:]) :][:4096]
                name = data[rest.start : rest.stop].partition(b"\n")[0]
            yield name.removesuffix(b"/").decode(errors="replace"), start, end
        at = end + end % 2
    raise PackageError(f"it has more than the limit of {_MAX_MEMBERS:,} members")
