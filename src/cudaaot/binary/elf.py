"""The sections and symbols of a 64-bit little-endian ELF file.

pyelftools takes about 50 microseconds a record, and a library's cubins hold millions of them.
"""

import mmap
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from cudaaot.binary import limits
from cudaaot.errors import PackageError

Bytes = bytes | mmap.mmap

MAGIC = b"\x7fELF"
CUDA_MACHINE = 190

_HEADER = struct.Struct("<4sBBxxB7xHH20xQI6xHHH")
_SECTION = struct.Struct("<II16xQQII16x")
_SYMBOL = struct.Struct("<IBBH8xQ")
_SYMTAB, _NOBITS, _SYMTAB_SHNDX = 2, 8, 18
_ESCAPE = 0xFFFF  # in place of a section number that does not fit 16 bits


class Section(NamedTuple):
    type: int
    offset: int
    size: int
    link: int
    info: int


class Symbol(NamedTuple):
    number: int
    name: str
    type: int
    other: int
    section: int
    size: int


@dataclass(frozen=True)
class Elf:
    """Offsets count from the start of `data`, in which the ELF file may be only one part."""

    data: Bytes
    abi_version: int
    file_type: int
    machine: int
    flags: int
    sections: list[Section]
    named: dict[str, Section]

    def contents(self, section: Section | None) -> bytes:
        if section is None or section.type == _NOBITS:
            return b""
        return self.data[section.offset : section.offset + section.size]

    def symbols(self, types: tuple[int, ...]) -> list[Symbol]:
        """The symbols of these types that the file defines."""
        table = next((section for section in self.sections if section.type == _SYMTAB), None)
        if table is None:
            return []
        limits.check("the number of symbols", table.size // _SYMBOL.size, limits.MAX_SYMBOLS)
        if table.size % _SYMBOL.size or table.link >= len(self.sections):
            raise PackageError("its symbol table is malformed")
        rows = [
            (number, *row)
            for number, row in enumerate(_SYMBOL.iter_unpack(self.contents(table)))
            if row[1] & 0xF in types and row[3]
        ]
        names = _strings(self.data, self.sections[table.link], (row[1] for row in rows))
        wide = self.contents(next((section for section in self.sections if section.type == _SYMTAB_SHNDX), None))
        symbols = []
        for name, (number, _, info, other, section, size) in zip(names, rows, strict=True):
            if section == _ESCAPE:
                section = int.from_bytes(wide[4 * number : 4 * number + 4], "little")
            symbols.append(Symbol(number, name, info & 0xF, other, section, size))
        return symbols


def read_elf(data: Bytes, start: int = 0, end: int | None = None) -> Elf:
    """Read the ELF file that lies in `data[start:end]`."""
    size = (len(data) if end is None else end) - start
    if size < _HEADER.size or data[start : start + 4] != MAGIC:
        raise PackageError("it has no whole ELF header")
    _, width, order, abi, file_type, machine, table, flags, stride, count, names = _HEADER.unpack_from(data, start)
    if (width, order) != (2, 1):
        raise PackageError("it is not a 64-bit little-endian ELF file")
    if not table:
        raise PackageError("it has no section table")
    if stride != _SECTION.size or table + max(count, 1) * stride > size:
        raise PackageError("its section table is cut short or malformed")
    first = Section._make(_SECTION.unpack_from(data, start + table)[1:])
    count, names = count or first.size, first.link if names == _ESCAPE else names
    limits.check("the number of sections", count, limits.MAX_SECTIONS)
    if table + count * stride > size or names >= count:
        raise PackageError("its section table is cut short or malformed")

    rows = list(_SECTION.iter_unpack(data[start + table : start + table + count * stride]))
    sections = [Section(kind, start + offset, length, link, info) for _, kind, offset, length, link, info in rows]
    # Cubins have section types of their own that take no room in the file, so only ordinary ones are held to it.
    if any(row[2] + row[3] > size for row in rows if 0 < row[1] < 0x70000001 and row[1] != _NOBITS):
        raise PackageError("a section lies outside the file")
    named = dict(zip(_strings(data, sections[names], (row[0] for row in rows)), sections, strict=True))
    return Elf(data, abi, file_type, machine, flags, sections, named)


def _strings(data: Bytes, table: Section, offsets: Iterable[int]) -> list[str]:
    strings = []
    end = min(table.offset + table.size, len(data))
    # Names may share their tails, so a small table can spell out an enormous amount of text.
    room = limits.MAX_NAMES_BYTES
    for offset in offsets:
        start = min(table.offset + offset, end)
        stop = data.find(b"\0", start, min(end, start + limits.MAX_NAME_BYTES))
        room -= stop - start
        if stop < 0 or room < 0:
            raise PackageError("a name is cut short, or the names are too long")
        strings.append(data[start:stop].decode(errors="replace"))
    return strings
