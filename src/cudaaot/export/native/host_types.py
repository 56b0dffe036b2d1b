"""A kernel's C++ types as plain types of the host, with the same sizes and offsets.

None is aligned beyond its numbers, which C99 cannot say. Nor need it be, since the driver copies each parameter.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cudaaot.binary import limits
from cudaaot.package.contract_checks import ARRAY_DTYPE_SIZES
from cudaaot.signature import ARRAY_DTYPE_OF, DTYPE_SIZES, PART_OF_COMPLEX, Field, Mdspan, Type, innermost, is_aliasing
from .. import names

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_SIZES = DTYPE_SIZES | ARRAY_DTYPE_SIZES
_NUMBERS = {"bool", "char", "float32", "float64", *_INTEGERS}
_MAX_BYTES = 1 << 30  # a larger pointee is left as void
_MAX_MEMBERS = 1_000_000  # many structs can share one anonymous member, which is then spelled out in each

# Of the types that are the same in every export.
OWN_NAMES = frozenset([*(_SIZES.keys() - _NUMBERS - {"byte"}), "tensor_map"])


@dataclass(frozen=True)
class Number:
    dtype: str  # or "size", for a length


@dataclass(frozen=True, eq=False)
class Enum:
    name: str
    number: Number
    values: tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class Named:
    """A struct that is known only by name. A package lacks the fields of one that a second pointer leads to."""

    name: str
    size: int


@dataclass(frozen=True)
class Pointer:
    target: "HostType | Named | None"  # None is void
    const: bool


@dataclass(frozen=True)
class Array:
    element: "HostType"
    count: int


class Member(NamedTuple):
    """A bit-field takes `bits` bits, from `bit_offset` above the lowest bit at `offset`."""

    name: str
    type: "HostType"
    offset: int
    bits: int = 0
    bit_offset: int = 0

    @property
    def start(self) -> int:
        """In bits, like `end`."""
        return 8 * self.offset + self.bit_offset

    @property
    def end(self) -> int:
        return self.start + (self.bits or 8 * size_of(self.type))


@dataclass(frozen=True, eq=False)
class Record:
    """A struct, whose members are in order and apart, or a union, whose members are all whole and at its start."""

    name: str
    size: int
    members: tuple[Member, ...]
    is_union: bool
    is_own: bool  # its name is one of OWN_NAMES
    align: int
    is_packed: bool


HostType = Number | Enum | Pointer | Array | Record
BYTE, SIZE, LENGTH = Number("uint8"), Number("int64"), Number("size")


def size_of(type_: HostType) -> int:
    match type_:
        case Number(dtype):
            return _SIZES.get(dtype, 8)
        case Enum():
            return size_of(type_.number)
        case Pointer():
            return 8
        case Array(element, count):
            return count * size_of(element)
    return type_.size


def _align_of(type_: HostType) -> int:
    if isinstance(type_, Array):
        return _align_of(type_.element)
    return type_.align if isinstance(type_, Record) else size_of(type_)


class HostTypes:
    """Equal structs and enums become one object, so types are compared without walking them."""

    def __init__(self) -> None:
        self._declared: dict[object, Enum | Record] = {}
        self._namesakes: dict[Named, list[Record]] = {}
        self._converted: dict[tuple[int, str], tuple[Type, HostType]] = {}  # to hash a type is to walk all of it
        self._members = 0

    @property
    def declared(self) -> list[Enum | Record]:
        """Each comes after those that it holds."""
        return list(self._declared.values())

    def target_of(self, pointer: Pointer) -> HostType | None:
        if not isinstance(pointer.target, Named):
            return pointer.target
        records = self._namesakes.get(pointer.target, [])
        return records[0] if len(records) == 1 else None

    def of_parameter(self, type_: Type, name: str, size: int) -> HostType:
        if type_.size != size or not size or type_.kind == "array":
            return self.opaque(max(1, size))
        if type_.kind == "pointer" and type_.element and size == 8:
            target = innermost(type_.element)
            return Pointer(self.pointee(target, name), target.const)
        return self._of(type_, name)

    def pointee(self, type_: Type, name: str) -> HostType | None:
        is_void = type_.kind in ("void", "function", "untyped") or not 0 < type_.size <= _MAX_BYTES
        return None if is_void else self._of(type_, name)

    def of_dtype(self, dtype: str) -> HostType:
        if dtype in _NUMBERS or dtype == "byte":
            return BYTE if dtype == "byte" else Number(dtype)
        size = _SIZES[dtype]
        if dtype in PART_OF_COMPLEX:
            part = self.of_dtype(PART_OF_COMPLEX[dtype])
            members = [Member("re", part, 0), Member("im", part, size // 2)]
        elif dtype.endswith("int128"):
            members = [Member("low", Number("uint64"), 0), Member("high", Number(dtype.replace("128", "64")), 8)]
        else:
            members = [Member("bits", Number(f"uint{8 * size}"), 0)]
        return self._record(ARRAY_DTYPE_OF.get(dtype, dtype), size, members, is_own=True)

    def opaque(self, size: int) -> Record:
        return self._record(f"bytes{size}", size, [Member("bytes", Array(BYTE, size), 0)])

    def _of(self, type_: Type, place: str) -> HostType:
        """`place` names it, if it has no name."""
        name = type_.name.removeprefix("const ")
        name = names.identifier(place if name.startswith("(unnamed") or not name else name, "Struct")
        if (id(type_), name) not in self._converted:
            self._converted[id(type_), name] = type_, self._convert(type_, name)
        return self._converted[id(type_), name][1]

    def _convert(self, type_: Type, name: str) -> HostType:
        element, size = type_.element, type_.size
        if type_.kind == "enum" and (number := self._integer(type_)):
            bits = 8 * size
            low = -(1 << bits - 1) if number.dtype.startswith("int") else 0
            values = tuple((key, (value - low) % (1 << bits) + low) for key, value in type_.values)
            return self._declared.setdefault((name, number, values), Enum(name, number, values))
        if type_.kind in ("scalar", "enum", "untyped") and type_.dtype and _SIZES[type_.dtype] == size:
            return self.of_dtype(type_.dtype)
        if type_.kind == "pointer" and element and size == 8:
            target = innermost(element)
            if target.kind not in ("struct", "union"):
                return Pointer(self.pointee(target, name), target.const)
            if target.fields:
                self.pointee(target, name)  # so that it is declared
            return Pointer(
                Named(names.identifier(target.name.removeprefix("const "), "Struct"), target.size), target.const
            )
        if type_.kind == "array" and element and size == type_.count * element.size:
            return Array(self._of(element, name), type_.count)
        if type_.kind == "tensor_map" and size == 128:
            return self._record("tensor_map", size, [Member("opaque", Array(Number("uint64"), 16), 0)], is_own=True)
        if type_.mdspan:
            name = _mdspan_name(type_.mdspan) if "<" in type_.name else name
            return self._record(name, size, _apart(self._parts_of(type_.mdspan, name), size))
        if type_.kind == "union":
            members = [self._whole(member, name) for member in self._members_of(type_.fields, name, 0, in_union=True)]
            return self._record(name, size, [member for member in members if member.end <= 8 * size], is_union=True)
        if type_.kind in ("struct", "vector"):
            return self._record(name, size, _apart(list(self._members_of(type_.fields, name, 0)), size))
        return self.opaque(size)

    def _integer(self, type_: Type) -> Number | None:
        dtype = {"bool": "uint8", "byte": "uint8", "char": "int8"}.get(type_.dtype or "", type_.dtype)
        return Number(dtype) if dtype in _INTEGERS and _SIZES[dtype] == type_.size else None

    def _parts_of(self, mdspan: Mdspan, name: str) -> list[Member]:
        index = self._of(mdspan.index, name)
        dynamic = [axis for axis, extent in enumerate(mdspan.extents) if extent is None]
        members = [Member("data", self._of(mdspan.pointer, name), mdspan.pointer_offset)]
        for axis, offset in zip(dynamic, mdspan.extent_offsets, strict=True):
            members.append(Member("size" if mdspan.layout == "span" else f"extent{axis}", index, offset))
        return members + [Member(f"stride{axis}", index, offset) for axis, offset in enumerate(mdspan.stride_offsets)]

    def _members_of(self, fields: Sequence[Field], owner: str, start: int, in_union: bool = False) -> Iterator[Member]:
        """C99 and Rust have no anonymous members. One is spread out where it can be, or named for its first field."""
        self._members += len(fields)
        limits.check("the number of members of structs", self._members, _MAX_MEMBERS)
        for field in fields:
            type_, offset, name = field.type, start + field.offset, field.name
            if _is_empty(type_) or type_.size > _MAX_BYTES:
                continue
            if field.bits:
                if (number := self._bit_field(field)) and field.bit_offset < 8:
                    yield Member(name, number, offset, field.bits, field.bit_offset)
            elif name or not type_.fields:
                yield Member(name, self._of(type_, f"{owner}_{name}"), offset)
            elif (type_.kind == "union") == in_union:
                yield from self._members_of(type_.fields, owner, offset, in_union)
            elif not in_union and is_aliasing(type_) and type_.fields[0].type.size == type_.size:
                yield from self._members_of(type_.fields[:1], owner, offset)
            else:
                name = f"{_first_name(type_)}_{type_.kind}"
                yield Member(name, self._of(type_, f"{owner}_{name}"), offset)

    def _bit_field(self, field: Field) -> Number | None:
        type_, number = field.type, self._integer(field.type)
        if not number or field.bits > 8 * type_.size:
            return None
        if type_.kind == "enum" and all(value >= 0 for _, value in type_.values):  # in practice, it is then unsigned
            return Number(f"uint{8 * type_.size}")
        return Number("bool") if (type_.dtype, field.bits) == ("bool", 1) else number

    def _whole(self, member: Member, owner: str) -> Member:
        """A union's bit-field gets a struct of its own."""
        if not (member.bits or member.offset):
            return member
        name = f"{member.name}_struct"
        return Member(name, self._record(f"{owner}_{names.words(name)}", -(-member.end // 8), [member]), 0)

    def _record(
        self, name: str, size: int, members: Sequence[Member], *, is_union: bool = False, is_own: bool = False
    ) -> Record:
        key = (name, size, tuple(members), is_union, is_own)
        if key not in self._declared:
            aligns = [(member.offset, _align_of(member.type)) for member in members if not member.bits]
            is_packed = any(offset % align or size % align for offset, align in aligns)
            align = 1 if is_packed else max((align for _, align in aligns), default=1)
            self._declared[key] = made = Record(*key, align=align, is_packed=is_packed)
            self._namesakes.setdefault(Named(name, size), []).append(made)
        record = self._declared[key]
        assert isinstance(record, Record)
        return record


def _mdspan_name(mdspan: Mdspan) -> str:
    """`span_float32` or `mdspan_const_float32_right_int32_n_4`. Its C++ name is long, and depends on the compiler."""
    element = mdspan.pointer.element
    assert element
    words = ["const" if element.const else "", element.dtype or element.name.removeprefix("const ")]
    extents = ["n" if extent is None else str(extent) for extent in mdspan.extents]
    if mdspan.layout == "span":
        return names.words(" ".join(["span", *words, *(extents if extents != ["n"] else [])]))
    return names.words(" ".join(["mdspan", *words, mdspan.layout, str(mdspan.index.dtype), *extents]))


def _is_empty(type_: Type) -> bool:
    """Such a member holds nothing, and may share its place with another."""
    if not type_.size:
        return True
    if type_.kind != "struct" or type_.mdspan:
        return False
    return all(_is_empty(field.type) for field in type_.fields) if type_.fields else type_.size == 1


def _first_name(type_: Type) -> str:
    first = type_.fields[0]
    return first.name if first.name or not first.type.fields else _first_name(first.type)


def _apart(members: Sequence[Member], size: int) -> list[Member]:
    """In order. One whose tail holds the next, as `[[no_unique_address]]` allows, is cut short and left as bytes."""
    kept: list[Member] = []
    limit = 8 * size
    for member in sorted(members, key=lambda member: member.start, reverse=True):
        room = limit // 8 - member.offset
        if member.end > limit and (member.bits or room <= 0):
            continue
        kept.append(member if member.end <= limit else member._replace(type=Array(BYTE, room)))
        limit = member.start
    return kept[::-1]


def claim_of(type_: Enum | Record) -> names.Claim:
    """What tells it from a namesake does not depend on the package's other types."""
    if isinstance(type_, Enum):
        return names.Claim(type_.name, (), (type_.name, type_.number.dtype, type_.values))
    members = [(member.name, member.start, member.end, _outline(member.type)) for member in type_.members]
    return names.Claim(type_.name, (), (type_.name, type_.size, members))


def _outline(type_: HostType | Named | None) -> object:
    match type_:
        case Pointer(target, const):
            return [_outline(target), const]
        case Array(element, count):
            return [_outline(element), count]
        case Number(dtype):
            return dtype
    return type_ and type_.name
