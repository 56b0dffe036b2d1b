"""`cuda::std::mdspan` and `cuda::std::span`, which take an array.

DWARF has their members' offsets, but garbles their template arguments. Those come from the compiler's spelling of the
whole name. Each release of CCCL nests the members differently, and all keep the dynamic extents before the strides.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, cast

from cudaaot.signature import DTYPE_SIZES, Mdspan, Type, builtin_dtype
from .known_types import without_inline_namespaces

_DYNAMIC = (1 << 64) - 1
_CLASS = re.compile(r"(?:\w+::)*(?:span|(?:device_|managed_|restrict_)?mdspan)<")
_HEADER = re.compile(r"/cuda/(?:std/|__mdspan/).*span(?:\.h)?$")
_SPAN = re.compile(r"cuda::std::span<(?P<element>.+)(?P<extents>, \d+ul)>")
_MDSPAN = re.compile(
    r"cuda::(?:std::|device_|managed_|restrict_)mdspan<(?P<element>.+), "
    r"cuda::std::extents<(?P<index>[a-z ]+)(?P<extents>(?:, \d+ul)*)>, "
    r"cuda::std::layout_(?P<layout>right|left|stride), "
    r"(?:cuda::__(?:device|managed|restrict)_accessor<)*cuda::std::default_accessor<(?P=element)>+"
)


def may_be_one(name: str, file: str | None) -> bool:
    """By DWARF's name for a class, and the header that declares it. A project may have its own copy of CCCL."""
    return bool(_CLASS.match(name) and _HEADER.search(file or ""))


def is_one(qualified_name: str) -> bool:
    return _parse(qualified_name) is not None


def describe(qualified_name: str, record: Type) -> Mdspan | None:
    """None for a layout or an accessor of another's, and for any members but those that are expected."""
    if not (named := _parse(qualified_name)):
        return None
    index_name = named.groupdict().get("index", "unsigned long")
    if not (dtype := builtin_dtype(index_name)):
        return None
    extents = tuple(None if n == _DYNAMIC else n for n in map(int, re.findall(r"\d+", named["extents"])))
    leaves = sorted(_leaves(record, 0), key=lambda leaf: leaf[0])
    if not leaves or any(type_.dtype != dtype for _, type_ in leaves[1:]) or max(filter(None, (1, *extents))) >> 63:
        return None
    (pointer_offset, pointer), offsets = leaves[0], tuple(offset for offset, _ in leaves[1:])
    mdspan = Mdspan(
        layout=cast(Literal["span", "right", "left", "stride"], named.groupdict().get("layout", "span")),
        pointer=_named(pointer, named["element"]),
        pointer_offset=pointer_offset,
        index=Type(index_name, "scalar", DTYPE_SIZES[dtype], DTYPE_SIZES[dtype], dtype=dtype),
        extents=extents,
        extent_offsets=offsets[: extents.count(None)],
        stride_offsets=offsets[extents.count(None) :],
    )
    return mdspan if mdspan.fits(record.size) else None


def _parse(qualified_name: str) -> re.Match[str] | None:
    name = without_inline_namespaces(qualified_name)
    return _SPAN.fullmatch(name) or _MDSPAN.fullmatch(name)


def _leaves(type_: Type, offset: int) -> Iterator[tuple[int, Type]]:
    if type_.kind == "struct":
        for field in type_.fields:
            yield from _leaves(field.type, offset + field.offset)
    elif type_.kind == "array" and type_.element:
        for at in range(type_.count):
            yield from _leaves(type_.element, offset + at * type_.element.size)
    elif type_.dtype != "char":  # which pads an array of no strides, in CUDA 12
        yield offset, type_


def _named(pointer: Type, spelling: str) -> Type:
    """The pointer by its element's own name, and not by CCCL's typedefs."""
    if not (element := pointer.element):
        return pointer
    name = re.sub(r"( const| volatile)+$", "", spelling).replace("(anonymous namespace)::", "")
    if name in ("std::byte", "cuda::std::byte"):
        element = replace(element, dtype="byte")
    if element.const:
        name = f"{name} const" if name.endswith("*") else f"const {name}"
    return replace(pointer, name=f"{name}*", element=replace(element, name=name))
