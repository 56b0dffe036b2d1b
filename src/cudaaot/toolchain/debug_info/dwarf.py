"""The DWARF entries in PTX."""

import inspect
import io
import re
from collections.abc import Collection, Iterator
from functools import cache
from typing import Any

from elftools.dwarf.dwarfinfo import DebugSectionDescriptor, DwarfConfig, DWARFInfo

from cudaaot.binary.names import plain_name
from .spellings import real_path

DIE = Any  # a debugging information entry of pyelftools

RECORDS = ("DW_TAG_structure_type", "DW_TAG_class_type", "DW_TAG_union_type")
POINTERS = ("DW_TAG_pointer_type", "DW_TAG_reference_type", "DW_TAG_rvalue_reference_type")
ENUM = "DW_TAG_enumeration_type"

_FILE = re.compile(rb'^\s*\.file\s+(\d+)\s+"([^"]*)"', re.MULTILINE)


class DebugInfo:
    """Finds entries by their symbols and reads those alone: a full parse of CUTLASS takes half a minute."""

    def __init__(self, ptx: bytes, symbols: Collection[str]) -> None:
        self._info = _section(ptx, b".debug_info")
        self._entries: dict[str, int] = {}
        self._real_path = cache(real_path)
        if not self._info:
            return
        self._files = {int(number): path for number, path in _FILE.findall(ptx)}
        sections = dict.fromkeys(list(inspect.signature(DWARFInfo).parameters)[1:])
        for name, data in (("debug_info", self._info), ("debug_abbrev", _section(ptx, b".debug_abbrev"))):
            sections[f"{name}_sec"] = DebugSectionDescriptor(io.BytesIO(data), name, 0, len(data), 0)
        self._unit = next(DWARFInfo(DwarfConfig(True, "x64", 8), **sections).iter_CUs())
        self._symbols = set(symbols)
        self._entries = dict(self._index())

    def entry(self, symbol: str) -> DIE | None:
        """That of a variable or a function."""
        return self._unit.get_DIE_from_refaddr(self._entries[symbol]) if symbol in self._entries else None

    def parameters(self, symbol: str) -> list[DIE] | None:
        entry = self.entry(symbol)
        if entry is None:
            return None
        if "DW_AT_abstract_origin" in entry.attributes:
            entry = entry.get_DIE_from_attribute("DW_AT_abstract_origin")
        return [child for child in entry.iter_children() if child.tag == "DW_TAG_formal_parameter"]

    def file(self, entry: DIE) -> str | None:
        """Where something is declared. None if the compiler declares it by itself."""
        path = self._files.get(attribute(entry, "decl_file"))
        return None if path is None else self._real_path(path)

    def _index(self) -> list[tuple[str, int]]:
        """Where each wanted symbol's entry is. Only the sizes of the other entries are worked out."""
        info, table = self._info, self._unit.get_abbrev_table()
        layouts: dict[int, list[tuple[bool, int | str]]] = {}
        found, at = [], self._unit.cu_die_offset
        while at < len(info):
            start = at
            code, at = _leb128(info, at)
            if not code:
                continue
            if code not in layouts:
                layouts[code] = [
                    (name in ("DW_AT_MIPS_linkage_name", "DW_AT_linkage_name"), _FORM_SIZES.get(form, form))
                    for name, form in table.get_abbrev(code).iter_attr_specs()
                ]
            for is_symbol, size in layouts[code]:
                if isinstance(size, int):
                    at += size
                elif size == "DW_FORM_string":
                    end = info.index(0, at)
                    if is_symbol and (symbol := info[at:end].decode()) in self._symbols:
                        found.append((symbol, start))
                    at = end + 1
                elif size in _BLOCK_LENGTH_SIZES:
                    width = _BLOCK_LENGTH_SIZES[size]
                    at += width + int.from_bytes(info[at : at + width], "little")
                else:
                    value, at = _leb128(info, at)
                    at += value if size in ("DW_FORM_block", "DW_FORM_exprloc") else 0
        return found


def attribute(entry: DIE, name: str, default: int = 0) -> int:
    found = entry.attributes.get(f"DW_AT_{name}")
    return default if found is None else int(found.value)


def name_of(entry: DIE) -> str:
    """An enum's has its namespace. Since CUDA 13 a class's has none."""
    found = entry.attributes.get("DW_AT_name")
    name: str = found.value.decode(errors="replace") if found else ""
    name = re.sub("^__SO__", "_Z", name)  # before CUDA 13.5, a base class without its final padding
    return plain_name(name) if name.startswith("_Z") else name


def type_entry(owner: DIE) -> DIE | None:
    return owner.get_DIE_from_attribute("DW_AT_type") if "DW_AT_type" in owner.attributes else None


def layers(owner: DIE) -> Iterator[DIE]:
    """The type of something, then what lies under each typedef, qualifier, pointer and array."""
    while (owner := type_entry(owner)) is not None:
        yield owner
        if owner.tag in (*RECORDS, ENUM, "DW_TAG_subroutine_type"):
            return


def members(record: DIE) -> list[DIE]:
    """The bases and the data members that are not static."""
    return [
        child
        for child in record.iter_children()
        if child.tag in ("DW_TAG_member", "DW_TAG_inheritance")
        and ("DW_AT_data_member_location" in child.attributes or record.tag == "DW_TAG_union_type")
    ]


def is_base(member: DIE) -> bool:
    """Before CUDA 13.5 a base is a member with a made-up name."""
    return member.tag == "DW_TAG_inheritance" or name_of(member).startswith("__b_") or is_virtual_base(member)


def is_virtual_base(member: DIE) -> bool:
    made_up = name_of(member).startswith("__v_") and "DW_AT_decl_line" not in member.attributes
    return made_up or "DW_AT_virtuality" in member.attributes


def member_offset(member: DIE) -> int:
    location = member.attributes.get("DW_AT_data_member_location")
    if location is None or isinstance(location.value, int):
        return 0 if location is None else location.value
    return _leb128(bytes(location.value), 1)[0]  # after DW_OP_plus_uconst


_FORM_SIZES = {
    "DW_FORM_flag_present": 0,
    "DW_FORM_flag": 1,
    "DW_FORM_addr": 8,
    "DW_FORM_ref_addr": 8,
    "DW_FORM_strp": 4,
    "DW_FORM_sec_offset": 4,
    **{f"DW_FORM_{form}{size}": size for form in ("data", "ref") for size in (1, 2, 4, 8)},
}
_BLOCK_LENGTH_SIZES = {f"DW_FORM_block{size}": size for size in (1, 2, 4)}


def _section(ptx: bytes, name: bytes) -> bytes:
    """Assemble a section's data directives. Labels become zero, since no address is needed."""
    header = re.search(rb"\.section\s+" + re.escape(name) + rb"\s*\{", ptx)
    if not header:
        return b""
    data = bytearray()
    for bits, values in re.findall(rb"\.b(\d+)[ \t]+([^\n/]*)", ptx[header.end() : ptx.index(b"}", header.end())]):
        if bits == b"8":
            data += bytes([int(value) & 0xFF for value in values.split(b",")])
            continue
        for value in values.split(b","):
            number = int(value) if value.strip().lstrip(b"-").isdigit() else 0
            data += (number % (1 << int(bits))).to_bytes(int(bits) // 8, "little")
    return bytes(data)


def _leb128(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        value |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 0x80:
            return value, at
