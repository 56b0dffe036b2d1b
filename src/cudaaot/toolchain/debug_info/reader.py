"""From DWARF entries to types."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from cudaaot.signature import DTYPE_SIZES, Field, Kind, Type, constant, pointer_to, untyped
from . import dwarf, known_types, mdspans
from .dwarf import DIE, DebugInfo, attribute, name_of
from .spellings import is_unnamed

# How many pointers lead to a type. The first pointee has its fields. Later ones have none, since a list is endless.
VALUE, POINTEE, BEYOND = range(3)

_VOID = Type("void", "void", 0)
_ENCODINGS = {2: "bool", 4: "float", 5: "int", 6: "int", 7: "uint", 8: "uint", 16: "uint"}
_TUPLE_PART = re.compile(r"(?:\w+::)*_Tuple_impl<")
_PADDING = re.compile(r"__nv_no_debug_dummy\w*|__dummy")  # members that the front end makes up


class Answer(NamedTuple):
    """What the compiler says of a class or an enum when it is asked."""

    qualified_name: str
    align: int  # 0 if the class is incomplete
    unsigned: bool
    reader: "TypeReader"  # of the compile that asked
    entry: DIE  # there, with the members that the first compile may have left out


class TypeReader:
    """`toolkit` lists the folders of the toolkit's headers, each with a final slash."""

    def __init__(self, debug: DebugInfo, toolkit: Sequence[str]) -> None:
        self.debug, self.toolkit = debug, toolkit
        self._answers: dict[int, Answer] = {}
        self._types: dict[tuple[int, int], Type] = {}
        self._with_virtual_base: set[int] = set()

    def learn(self, entry: DIE, answer: Answer) -> None:
        self._answers[entry.offset] = answer
        self._types.clear()

    def has_answer(self, entry: DIE) -> bool:
        return entry.offset in self._answers

    def type_of(self, owner: DIE, depth: int = VALUE) -> Type:
        """The type of a variable, a parameter or a member."""
        entry = dwarf.type_entry(owner)
        return _VOID if entry is None else self.read(entry, depth)

    def read(self, entry: DIE, depth: int) -> Type:
        if (entry.offset, depth) not in self._types:
            self._types[entry.offset, depth] = self._read(entry, depth)
        return self._types[entry.offset, depth]

    def library_type(self, entry: DIE) -> Type | None:
        """What a class stands for, if it is known to be a library's."""
        name = name_of(entry)
        known = known_types.known_type(name)
        if not known or attribute(entry, "byte_size") not in (0, known.size):
            return None
        if known_types.is_library_header(name, self.debug.file(entry), self.toolkit):
            return known
        answer = self._answers.get(entry.offset)
        if not answer or attribute(answer.entry, "byte_size") not in (0, known.size):
            return None
        members = [name_of(member) for member in dwarf.members(answer.entry)]
        return known if known_types.is_library_class(answer.qualified_name, members) else None

    def may_be_mdspan(self, entry: DIE) -> bool:
        return mdspans.may_be_one(name_of(entry), self.debug.file(entry))

    def _read(self, entry: DIE, depth: int) -> Type:
        tag, name, size = entry.tag, name_of(entry), attribute(entry, "byte_size")
        if tag == "DW_TAG_base_type":
            return _base_type(name, attribute(entry, "encoding"), size)
        if tag == "DW_TAG_typedef":
            return replace(self.type_of(entry, depth), name=name)
        if tag == "DW_TAG_const_type":
            return constant(self.type_of(entry, depth))
        if tag in ("DW_TAG_volatile_type", "DW_TAG_restrict_type"):
            return self.type_of(entry, depth)
        if tag in dwarf.POINTERS:
            target = self.type_of(entry, min(depth + 1, BEYOND))
            return pointer_to(target, "*" if tag == "DW_TAG_pointer_type" else "&")
        if tag == "DW_TAG_array_type":
            return self._array(entry, depth)
        if tag == dwarf.ENUM:
            return _enum(entry, name, size, self._answers.get(entry.offset))
        if tag in dwarf.RECORDS:
            return self._class(entry, depth)
        if tag == "DW_TAG_subroutine_type":
            return Type("function", "function", 0)
        return _VOID if name == "void" else untyped(size or 8)

    def _array(self, entry: DIE, depth: int) -> Type:
        array = self.type_of(entry, depth)
        base, extents = array.name, ""
        for child in reversed(list(entry.iter_children())):
            count = attribute(child, "count") or attribute(child, "upper_bound", -1) + 1
            extents = f"[{count}]{extents}"
            array = Type(base + extents, "array", array.size * count, array.align, array.const, None, array, count)
        return array

    def _class(self, entry: DIE, depth: int) -> Type:
        known, answer = self.library_type(entry), self._answers.get(entry.offset)
        if known and not known_types.keeps_fields(known.name):
            return known
        if answer and not attribute(entry, "byte_size"):
            record = answer.reader._record(answer.entry, depth)
        else:
            record = self._record(entry, depth)
        if known:
            return replace(known, fields=record.fields or self._record(entry, VALUE).fields)
        if answer and depth == VALUE and self.may_be_mdspan(entry):
            record = replace(record, mdspan=mdspans.describe(answer.qualified_name, record))
        return replace(record, align=answer.align) if answer and answer.align else record

    def _record(self, entry: DIE, depth: int) -> Type:
        name, size = name_of(entry), attribute(entry, "byte_size")
        kind: Kind = "union" if entry.tag == "DW_TAG_union_type" else "struct"
        record = Type(f"(unnamed {kind})" if is_unnamed(name) else name, kind, size)
        if depth == BEYOND:
            self._types[entry.offset, depth] = record  # what a member that points back here sees meanwhile
        members = dwarf.members(entry)
        if _TUPLE_PART.match(name):
            # libstdc++ derives a tuple from the rest of its elements and then from the first.
            members.sort(key=lambda member: bool(_TUPLE_PART.match(self.type_of(member, depth).name)))
        fields = tuple(field for member in members for field in self._fields(member, depth))
        if tensor_map := known_types.declared_tensor_map(name, [field.type for field in fields]):
            return tensor_map
        # DWARF records no alignment. A packed struct shows itself by where its members are.
        natural = max((field.type.align for field in fields), default=1)
        packed = size % natural or any(field.offset % field.type.align for field in fields if not field.bits)
        if any(map(self._has_virtual_base, members)):
            # Code finds such a base through a table that only a constructor can point to.
            self._with_virtual_base.add(entry.offset)
            return replace(record, align=8)
        return replace(record, align=1 if packed else natural, fields=() if depth == BEYOND else fields)

    def _has_virtual_base(self, member: DIE) -> bool:
        if not dwarf.is_base(member):
            return False
        return dwarf.is_virtual_base(member) or list(dwarf.layers(member))[-1].offset in self._with_virtual_base

    def _fields(self, member: DIE, depth: int) -> list[Field]:
        if dwarf.is_virtual_base(member):
            return []
        name, type_, offset = name_of(member), self.type_of(member, depth), dwarf.member_offset(member)
        if dwarf.is_base(member):
            by_fields = type_.kind in ("struct", "vector") or (type_.kind == "scalar" and type_.fields)
            if by_fields and depth != BEYOND:
                return [replace(field, offset=offset + field.offset) for field in type_.fields]
            return [Field(type_.name, type_, offset)]
        if "DW_AT_bit_size" in member.attributes:
            bits, unit = attribute(member, "bit_size"), attribute(member, "byte_size", type_.size)
            if "DW_AT_data_bit_offset" in member.attributes:  # from sm_100 on: bits from the start of the struct
                low = attribute(member, "data_bit_offset")
            else:  # DWARF 2 counts from the highest bit of the storage unit
                low = 8 * (offset + unit) - _signed(attribute(member, "bit_offset"), 64) - bits
            return [Field(name, type_, low // 8, bits, low % 8)] if name else []
        return [] if _PADDING.fullmatch(name) else [Field(name, type_, offset)]


def _signed(value: int, bits: int) -> int:
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def _base_type(name: str, encoding: int, size: int) -> Type:
    family = _ENCODINGS.get(encoding)
    if name.startswith("**128-BIT"):
        name = "unsigned __int128" if family == "uint" else "__int128"
    dtype = name if name in ("char", "bool") else f"{family}{8 * size}"
    if dtype not in DTYPE_SIZES:
        return Type(name, "untyped", size, max(1, size))
    return Type(name, "scalar", size, size, dtype=dtype)


def _enum(entry: DIE, name: str, size: int, answer: Answer | None) -> Type:
    values = [(name_of(child).rpartition("::")[2], attribute(child, "const_value")) for child in entry.iter_children()]
    bits = 8 * size
    # The underlying type is not recorded. Of an enum that the compiler could not be asked about, the values tell most.
    unsigned = answer.unsigned if answer else any(value >= 1 << bits - 1 for _, value in values)
    return Type(
        "(unnamed enum)" if is_unnamed(name) else name,
        "enum",
        size,
        size,
        dtype=f"{'uint' if unsigned else 'int'}{bits}",
        values=tuple((key, value % (1 << bits) if unsigned else _signed(value, bits)) for key, value in values),
    )
