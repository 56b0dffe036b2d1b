"""The sections and symbols of a 64-bit little-endian ELF file.

A library's cubins hold millions of records, too many for pyelftools, so only what is asked for is decoded.
"""

import mmap
import struct
from typing import NamedTuple

from cudaaot.errors import PackageError
from . import limits

Bytes = bytes | mmap.mmap

MAGIC = b"\x7fELF"

_CUDA_MACHINE = 190
_HEADER = struct.Struct("<4sBBxxB7xH22xQI6xHHH")
_SECTION = struct.Struct("<IIQ8xQQII16x")
_SYMBOL = struct.Struct("<IBBH8xQ")
_SYMTAB, _NOBITS, _SYMTAB_SHNDX = 2, 8, 18
_ESCAPE = 0xFFFF  # in place of a section number that does not fit 16 bits


class Section(NamedTuple):
    name_offset: int
    type: int
    flags: int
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
    binding: int


def is_cubin(data: Bytes) -> bool:
    return data[:4] == MAGIC and int.from_bytes(data[18:20], "little") == _CUDA_MACHINE


class Elf:
    """The ELF file in `data[start:end]`."""

    def __init__(self, data: Bytes, start: int = 0, end: int | None = None) -> None:
        self._data, self._start = data, start
        self.size = (len(data) if end is None else end) - start
        if self.size < _HEADER.size or data[start : start + 4] != MAGIC:
            raise PackageError("it has no whole ELF header")
        _, width, order, abi, file_type, table, flags, stride, count, names = _HEADER.unpack_from(data, start)
        self.abi_version: int = abi
        self.file_type: int = file_type
        self.flags: int = flags
        if (width, order) != (2, 1):
            raise PackageError("it is not a 64-bit little-endian ELF file")
        if not table:
            raise PackageError("it has no section table")
        if stride != _SECTION.size or table + stride > self.size:
            raise PackageError("its section table is cut short or malformed")
        first = Section._make(_SECTION.unpack_from(data, start + table))
        count, names = count or first.size, first.link if names == _ESCAPE else names
        limits.check("the number of sections", count, limits.MAX_SECTIONS)
        if table + count * stride > self.size or names >= count:
            raise PackageError("its section table is cut short or malformed")
        rows = _SECTION.iter_unpack(data[start + table : start + table + count * stride])
        self.sections = list(map(Section._make, rows))
        self._section_names = self._string_table(names)

    def extent(self, section: Section) -> tuple[int, int]:
        """Where a section starts and ends in `data`."""
        if section.type == _NOBITS:
            return self._start, self._start
        if section.offset + section.size > self.size:
            raise PackageError("a section lies outside the file")
        return self._start + section.offset, self._start + section.offset + section.size

    def contents(self, section: Section | None) -> bytes:
        start, end = self.extent(section) if section else (0, 0)
        return self._data[start:end]

    def starting_with(self, prefix: str) -> list[Section]:
        """The sections whose names start so."""
        wanted, starts_with = prefix.encode(), self._section_names.startswith
        return [section for section in self.sections if starts_with(wanted, section.name_offset)]

    def named(self, name: str) -> Section | None:
        wanted, starts_with = name.encode() + b"\0", self._section_names.startswith
        if wanted not in self._section_names:
            return None
        return next((section for section in self.sections if starts_with(wanted, section.name_offset)), None)

    def symbols(self, types: tuple[int, ...], with_undefined: bool = False) -> list[Symbol]:
        """The symbols of these types that the file defines. An undefined one has the section 0."""
        table = next((section for section in self.sections if section.type == _SYMTAB), None)
        if table is None:
            return []
        limits.check("the number of symbols", table.size // _SYMBOL.size, limits.MAX_SYMBOLS)
        if table.size % _SYMBOL.size or table.link >= len(self.sections):
            raise PackageError("its symbol table is malformed")
        names = self._string_table(table.link)
        wide = self.contents(next((section for section in self.sections if section.type == _SYMTAB_SHNDX), None))
        # Names may share their tails, so a small table can spell out an enormous amount of text.
        room = min(limits.MAX_NAMES_BYTES, 4 * len(names))
        symbols = []
        for number, (start, info, other, section, size) in enumerate(_SYMBOL.iter_unpack(self.contents(table))):
            if info & 0xF in types and (section or with_undefined):
                stop = names.find(b"\0", start, start + limits.MAX_NAME_BYTES)
                room -= stop - start
                if stop < 0 or room < 0:
                    raise PackageError("a symbol's name is cut short, or the names are too long")
                if section == _ESCAPE:
                    section = int.from_bytes(wide[4 * number : 4 * number + 4], "little")
                name = names[start:stop].decode(errors="replace")
                symbols.append(Symbol(number, name, info & 0xF, other, section, size, info >> 4))
        return symbols

    def _string_table(self, number: int) -> bytes:
        limits.check("the size of a string table", self.sections[number].size, limits.MAX_STRING_TABLE_BYTES)
        return self.contents(self.sections[number])
