"""The C++ types of kernel parameters and device variables."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

Kind = Literal[
    "scalar",  # one number of `dtype`; a class of PyTorch's also has its `fields`
    "enum",  # an integer of `dtype`, with named `values`
    "pointer",  # to `element`; a struct or union has its fields, unless a second pointer leads to it
    "vector",  # `count` scalars of `element`, named by `fields`: float4, __half2, dim3
    "array",  # `count` times `element`
    "struct",  # `fields`, with those of base classes first
    "union",  # `fields`, which overlap
    "tensor_map",  # CUtensorMap; one that is declared as TensorMapOf has its box, an array, in `element`
    "void",
    "function",  # what a function pointer points to
    # No C++ type is known, only `size`. Where PTX declares an integer, `dtype` is one of that width,
    # but PTX says neither its sign nor whether eight bytes are a pointer.
    "untyped",
]

# Spelled as NumPy, ml_dtypes and PyTorch do. "char" (plain char) and "byte" (std::byte) are int8 and
# uint8 by value, but a pointer to them takes data of any dtype.
DTYPE_SIZES = {
    "bool": 1,
    "char": 1,
    "byte": 1,
    **{f"{sign}int{bits}": bits // 8 for sign in ("", "u") for bits in (8, 16, 32, 64, 128)},
    "float4_e2m1fn": 1,  # a pointer to it is to packed data, two values a byte
    "float6_e2m3fn": 1,
    "float6_e3m2fn": 1,
    "float8_e4m3fn": 1,
    "float8_e4m3fnuz": 1,
    "float8_e5m2": 1,
    "float8_e5m2fnuz": 1,
    "float8_e8m0fnu": 1,
    "float16": 2,
    "bfloat16": 2,
    "float32": 4,
    "float64": 8,
    "complex32": 4,
    "complex64": 8,
    "complex128": 16,
}
# The dtype of an array of a C++ type, where the two differ.
ARRAY_DTYPE_OF = {"char": "int8", "byte": "uint8", "float4_e2m1fn": "float4_e2m1fn_x2"}
PART_OF_COMPLEX = {"complex32": "float16", "complex64": "float32", "complex128": "float64"}

_BUILTIN_DTYPES = {
    "bool": "bool",
    "char": "char",
    "char signed": "int8",
    "char unsigned": "uint8",
    "float": "float32",
    "double": "float64",
    **{
        " ".join(sorted(f"{sign} {name}".split())): f"{'uint' if sign == 'unsigned' else 'int'}{bits}"
        for bits, names in {
            16: ("short", "short int"),
            32: ("int", ""),
            64: ("long", "long int", "long long", "long long int"),
            128: ("__int128",),
        }.items()
        for name in names
        for sign in ("", "signed", "unsigned")
        if sign or name
    },
}

MAX_RANK = 64  # of an mdspan, as of a NumPy array
_INDEX_DTYPES = {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}


@dataclass(frozen=True)
class Type:
    """A type with its layout. Typedefs are resolved, but `name` is spelled as the source declares it."""

    name: str
    kind: Kind
    size: int
    align: int = 1
    const: bool = False
    dtype: str | None = None
    element: "Type | None" = None
    count: int = 0
    fields: tuple["Field", ...] = ()
    values: tuple[tuple[str, int], ...] = ()
    swizzle: int = 0  # of a tensor map's box, in bytes
    mdspan: "Mdspan | None" = None  # of a struct that is a `cuda::std::mdspan` or `span`


@dataclass(frozen=True)
class Mdspan:
    """Where a span or an mdspan holds its array. Offsets are from its start, and all its other bytes may be zero."""

    layout: Literal["span", "right", "left", "stride"]
    pointer: Type
    pointer_offset: int
    index: Type  # the integer of every extent and stride
    extents: tuple[int | None, ...]  # None for a dynamic one. A span has one
    extent_offsets: tuple[int, ...]  # of the dynamic ones
    stride_offsets: tuple[int, ...] = ()  # for the layout "stride"

    @property
    def max_index(self) -> int:
        is_unsigned = (self.index.dtype or "").startswith("uint")
        return (1 << 8 * self.index.size - (0 if is_unsigned else 1)) - 1

    def fits(self, size: int) -> bool:
        """Whether it has each part that its layout needs, and these lie apart within a struct of this size."""
        rank, offsets = len(self.extents), (*self.extent_offsets, *self.stride_offsets)
        parts = sorted([(self.pointer_offset, self.pointer.size), *((at, self.index.size) for at in offsets)])
        return (
            (self.pointer.kind, self.pointer.size) == ("pointer", 8)
            and self.index.kind == "scalar"
            and self.index.dtype in _INDEX_DTYPES
            and (rank == 1 if self.layout == "span" else rank <= MAX_RANK)
            and len(self.extent_offsets) == self.extents.count(None)
            and len(self.stride_offsets) == (rank if self.layout == "stride" else 0)
            and all(at + length <= end for (at, length), (end, _) in pairwise([*parts, (size, 0)]))
        )


@dataclass(frozen=True)
class Field:
    """A member. A bit-field takes `bits` bits, from `bit_offset` above the lowest bit at `offset`.

    An anonymous struct or union has the name "".
    """

    name: str
    type: Type
    offset: int
    bits: int = 0
    bit_offset: int = 0


@dataclass(frozen=True)
class Param:
    """A kernel parameter. One with no name in the source is `arg0`, `arg1`, ... by its position."""

    name: str
    type: Type
    offset: int
    size: int

    def __str__(self) -> str:
        return f"{self.type.name} {self.name}"


def describe_map(type_: Type) -> str | None:
    """What a tensor map declares, if the type is one that does."""
    if type_.kind == "tensor_map" and type_.element:
        return f"a map with the box {type_.element.name:.200} and swizzle {type_.swizzle}"
    return None


def declared_box(tensor_map: Type) -> tuple[int, ...]:
    """Empty for a plain CUtensorMap."""
    box, element = [], tensor_map.element
    while element and element.kind == "array":
        box.append(element.count)
        element = element.element
    return tuple(box)


def innermost(type_: Type) -> Type:
    """What lies under a type's arrays. It is const if any of them is."""
    const = type_.const
    while type_.kind == "array" and type_.element:
        type_ = type_.element
        const = const or type_.const
    return type_ if const == type_.const else replace(type_, const=const)


def has_named_fields(type_: Type) -> bool:
    """Whether a contract can name its fields."""
    return type_.kind in ("struct", "vector") and not type_.mdspan


def field_path(path: str, struct: Type, name: str) -> str:
    """What a contract calls a field of the struct at `path`. Empty where it can name nothing."""
    if not path or not has_named_fields(struct):
        return ""
    return f"{path}.{name}" if name else path


def is_aliasing(union: Type) -> bool:
    """Whether a union only gives several names to the same numbers, as glm's x, r and s."""
    dtypes = set()
    pending = [union]
    while pending:
        part = pending.pop()
        if part.kind in ("struct", "union"):
            pending += [field.type for field in part.fields]
        elif part.kind not in ("array", "vector") or not part.element:
            dtypes.add(part.dtype)
        elif part.element.dtype != "char":  # which stands in for a swizzle, or pads
            pending.append(part.element)
    return len(dtypes) == 1 and None not in dtypes


def stands_for_first_member(type_: Type) -> bool:
    """Whether a struct or union takes what its first member does, as a wrapper of an array takes a sequence."""
    if type_.kind == "union":
        return is_aliasing(type_)
    if type_.kind != "struct" or len(type_.fields) != 1:
        return False
    # A lone integer may stand for another number, as in fixed point.
    only = type_.fields[0].type
    is_real = only.kind == "scalar" and ("float" in (only.dtype or "") or "complex" in (only.dtype or ""))
    return is_real or only.kind in ("struct", "union", "array", "vector")


def builtin_dtype(spelling: str) -> str | None:
    """That of one of C++'s own types on 64-bit Linux, with its words in any order."""
    return _BUILTIN_DTYPES.get(" ".join(sorted(spelling.split())))


def constant(type_: Type) -> Type:
    spelled = f"{type_.name} const" if type_.name.endswith("*") else f"const {type_.name}"
    return replace(type_, name=type_.name if type_.const else spelled, const=True)


def pointer_to(type_: Type, mark: str = "*") -> Type:
    return Type(type_.name + mark, "pointer", 8, 8, element=type_)


def untyped(size: int, align: int = 1) -> Type:
    """The type of something of which only the size is recorded."""
    return Type("1 byte" if size == 1 else f"{size} bytes", "untyped", size, align)
