"""What a pointer parameter needs of an array: its dtype, its alignment and write access."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from cudaaot.signature import PART_OF_COMPLEX, Field, Type, innermost
from . import dtypes, records
from .dtypes import BY_NAME, BYTE_TYPES, DType
from .refusals import Refusal, with_article

_COMPLEX_OF_PART = {part: whole for whole, part in PART_OF_COMPLEX.items()}
_BYTES = ("uint8", "int8")
_COMMON = ("uint8", "float32", "float16", "bfloat16", "int32", "int64", "float64")


class Pointee(NamedTuple):
    dtypes: tuple[str, ...]  # of numbers, the pointee's own first
    align: int
    written: bool
    element: Type | None = None  # what lies under the pointee's arrays; None if it takes any dtype
    records: tuple[DType, ...] = ()  # spellings of the element as a record, if it has fields


class _Number(NamedTuple):
    """A number in a struct, or the first of an array of them."""

    path: str
    type: Type
    is_raw: bool  # in an array of unsigned integers or a uint4, which are storage for anything


UNKNOWN = Pointee((), 1, False)


@lru_cache(maxsize=1024)
def pointee_of(pointer: Type) -> Pointee:
    target = pointer.element
    assert target
    element = innermost(target)
    const = element.const or target.kind == "untyped"  # PTX does not say what a kernel writes
    align = max(1, target.align & -target.align)  # a power of two, whatever a package says
    taken = _dtypes_of(element, is_bare=element is target)
    if taken is None:
        return Pointee((), align, not const)
    layouts = [records.of_struct(element, vectors_as_arrays=each) for each in (False, True) if element.fields]
    spellings = tuple(dtypes.record(element.size, members=members) for members in dict.fromkeys(layouts))
    return Pointee(taken, align, not const, element, spellings)


def of_dtype(name: str, pointee: Pointee) -> Pointee:
    """The pointee, for a contract that names its one dtype."""
    return pointee._replace(dtypes=(name,), element=Type(name, "scalar", BY_NAME[name].itemsize), records=())


def require_dtype(pointee: Pointee, dtype: DType) -> None:
    element = pointee.element
    if element is None or str(dtype) in pointee.dtypes:
        return
    got = with_article(f"{dtype} array")
    if _is_function(element):
        raise Refusal("the address of a device function, or None", got, "read it from a variable that holds it")
    if dtype.is_record and pointee.records:
        _require_records(element, pointee.records[0], dtype)
    elif element.kind in ("struct", "union"):
        number = _first_other(element, dtype)
        field = f", whose field {number.path} is {number.type.name:.100}" if number else ""
        fix = 'pass records with its fields, or the bytes with cudaaot.view(array, dtype="uint8")'
        raise Refusal(f"data laid out as {element.name:.200}{field}", got, fix)
    else:
        fix = f'convert it, or pass its bytes with cudaaot.view(array, dtype="{pointee.dtypes[0]}")'
        raise Refusal(f"{pointee.dtypes[0]} data", got, fix)


def _require_records(struct: Type, wanted: DType, given: DType) -> None:
    # A struct that only wraps several others takes their records too.
    inner = struct
    while inner.size > given.itemsize and (part := _only_part(inner)):
        inner = part
    if inner is not struct and inner.fields and inner.size == given.itemsize:
        records.require_same(records.of_struct(inner), inner.size, given.members, given.itemsize)
    elif given.members or (struct.size % given.itemsize and given.itemsize % struct.size):
        records.require_same(wanted.members, struct.size, given.members, given.itemsize)


def _only_part(type_: Type) -> Type | None:
    return type_.element if type_.kind == "array" else type_.fields[0].type if len(type_.fields) == 1 else None


def _is_function(type_: Type) -> bool:
    return type_.kind == "function" or (type_.kind, type_.name) == ("void", "function")  # as older packages say


def _dtypes_of(element: Type, is_bare: bool) -> tuple[str, ...] | None:
    """None if any will do."""
    if _is_function(element):
        return ()
    if element.kind in ("struct", "union"):
        return _dtypes_of_struct(element) if element.fields and element.size else None
    number = element.element if element.kind == "vector" and element.element else element
    name = "uint64" if number.kind == "pointer" else number.dtype or ""
    if number is not element or not is_bare:  # only a bare `char*` is for any data: char4 is four small integers
        name = BYTE_TYPES.get(name, name)
    taken = _dtypes_of_number(name)
    if taken and number.kind == "scalar" and number.fields:  # a class of PyTorch's takes its bits too
        widths = (number.size, *(field.type.size for field in number.fields), 1)
        parts = [PART_OF_COMPLEX[name]] if name in PART_OF_COMPLEX else []
        taken = tuple(dict.fromkeys([*taken, *parts, *(each for width in widths for each in _integers(width))]))
    return taken or None


def _dtypes_of_number(name: str) -> tuple[str, ...]:
    if name.startswith("float4_"):
        return ("float4_e2m1fn_x2", *_BYTES)
    if name.startswith("float6_"):
        return _BYTES
    if name not in BY_NAME:  # no array has such a dtype
        return ()
    if "int" in name:
        return (name, name[1:] if name.startswith("u") else f"u{name}")
    return (name, _COMPLEX_OF_PART[name]) if name in _COMPLEX_OF_PART else (name,)


def _dtypes_of_struct(struct: Type) -> tuple[str, ...]:
    """Numbers that every field can hold, bytes, and integers as wide as a field or as the struct."""
    numbers = list(_numbers(struct, ""))
    widths = {1, struct.size, *(number.type.size for number in numbers)}
    taken = {name for width in widths for name in _integers(width)}
    taken |= {name for name, dtype in BY_NAME.items() if not _first_other(struct, dtype)}
    likeliest_first = (*(number.type.dtype or "" for number in numbers), *_COMMON, *BY_NAME)
    return tuple(name for name in dict.fromkeys(likeliest_first) if name in taken)


def _integers(width: int) -> tuple[str, ...]:
    return (f"uint{8 * width}", f"int{8 * width}") if width in (1, 2, 4, 8) else ()


def _first_other(struct: Type, dtype: DType) -> _Number | None:
    """The field that shows a struct not to be made of such numbers. In a union, one member of them is enough."""
    name = PART_OF_COMPLEX.get(dtype, str(dtype))
    width = BY_NAME[name].itemsize if name in BY_NAME else dtype.itemsize

    def is_same(number: _Number) -> bool:
        own = number.type.dtype or ""
        return name in _dtypes_of_number(PART_OF_COMPLEX.get(own, own))

    def fits(number: _Number, beside_same: bool) -> bool:
        own = number.type.dtype or ""
        is_storage = number.is_raw or number.type.kind == "untyped" or own.endswith("int128")
        is_bits = own.startswith("uint") and number.type.size >= width
        return is_same(number) or is_storage or is_bits or (beside_same and "int" in own and number.type.size == width)

    def first(type_: Type, path: str) -> _Number | None:
        while type_.element and type_.kind == "array" and type_.element.kind in ("array", "struct", "union"):
            type_ = type_.element
        if type_.kind not in ("struct", "union"):
            return next((number for number in _numbers(type_, path) if not fits(number, beside_same)), None)
        found = [first(field.type, records.joined(path, field.name)) for field in _distinct(type_)]
        return None if type_.kind == "union" and None in found else next(filter(None, found), None)

    beside_same = any(map(is_same, _numbers(struct, "")))
    return first(struct, "")


def _numbers(type_: Type, path: str) -> Iterator[_Number]:
    holder = type_
    while type_.element and type_.kind in ("array", "vector"):
        holder, type_ = type_, type_.element
    if type_.kind in ("struct", "union"):
        for field in _distinct(type_):
            yield from _numbers(field.type, records.joined(path, field.name))
    else:
        is_unsigned = (type_.dtype or "").startswith(("uint", "char", "byte"))
        yield _Number(
            path, type_, is_unsigned and (holder.kind == "array" or (holder.kind, type_.size) == ("vector", 4))
        )


def _distinct(struct: Type) -> Iterable[Field]:
    """The first field of each type."""
    fields: dict[int, Field] = {}
    for field in struct.fields:
        fields.setdefault(id(field.type), field)
    return fields.values()
