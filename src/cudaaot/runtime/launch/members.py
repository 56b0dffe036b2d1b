"""The parameters and fields that a kernel's contract names, and what one launch passes for them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from cudaaot.signature import Param, Type
from ..memory.array_refs import ArrayRef
from ..values import pointees, scalars
from ..values.dtypes import BY_NAME
from ..values.pointees import Pointee

if TYPE_CHECKING:
    from cudaaot.contract import ArrayRule, Contract


class Member(NamedTuple):
    param: int
    offset: int  # within that parameter
    type: Type

    @property
    def is_signed(self) -> bool:
        return (self.type.dtype or "int").startswith(("int", "char")) or self.type.kind == "untyped"

    @property
    def range(self) -> tuple[int, int]:
        """What an array may give it. A `char` is signed on some hosts, so the kernel might not see a larger one."""
        low, high = scalars.range_of(self.type)
        return low, 127 if self.type.dtype == "char" else high


class Members:
    """A contract, with its names found in a signature."""

    def __init__(self, contract: Contract, params: Sequence[Param]) -> None:
        from cudaaot import contract as contracts  # a program with none starts sooner without it

        self.contract = contract
        self.rules = {rule.path: rule for rule in contract.arrays}
        named = {name for expression in contract.expressions() for name in contracts.names_in(expression)}
        every = {
            path: Member(index, offset, type_)
            for index, param in enumerate(params)
            for path, offset, type_ in _within(param.name, 0, param.type)
        }
        named -= {*dict(contract.values), *contracts.LAUNCH_NAMES}
        self.arrays = {path: every[path] for path in self.rules}
        self.integers = {path: member for path, member in every.items() if path in named}
        self.sources = contracts.sources(contract, self.integers)
        paths = [path.split(".") for path in (*self.arrays, *self.integers)]
        self.structs = {".".join(parts[:end]) for parts in paths for end in range(1, len(parts))}

    def unit(self, rule: ArrayRule) -> int:
        """The bytes of one of what its `length` counts."""
        type_ = self.arrays[rule.path].type
        element = (type_.mdspan.pointer if type_.mdspan else type_).element
        while type_.kind == "tensor_map" and element and element.element:
            element = element.element
        if element and element.size and element.kind not in ("void", "untyped"):
            return element.size
        return BY_NAME[rule.dtype].itemsize if rule.dtype else 1


class Passed:
    """By path. What is in none of these was None, `...` or left out of `zeroed`."""

    def __init__(self) -> None:
        self.integers: set[str] = set()
        self.arrays: dict[str, ArrayRef] = {}
        self.maps: dict[str, tuple[tuple[int, ...], int]] = {}  # a TensorMap's box and swizzle


def under_rule(pointee: Pointee, rule: ArrayRule | None) -> Pointee:
    if rule is None:
        return pointee
    pointee = pointee._replace(written=pointee.written and rule.written)
    if rule.dtype:
        return pointees.of_dtype(rule.dtype, pointee)
    element, counts_items = pointee.element, rule.shape is not None or rule.strides is not None
    if counts_items and element and element.kind == "scalar":
        # Bytes for a `c10::Half*` would have the right shape and half the memory.
        return pointee._replace(dtypes=tuple(name for name in pointee.dtypes if BY_NAME[name].itemsize == element.size))
    return pointee


def field_path(path: str, struct: Type, name: str) -> str:
    """Empty where a contract can name nothing."""
    if not path or struct.kind not in ("struct", "vector") or struct.mdspan:
        return ""
    return f"{path}.{name}" if name else path


def _within(path: str, offset: int, type_: Type, is_named: bool = True) -> Iterator[tuple[str, int, Type]]:
    if is_named:
        yield path, offset, type_
    for each in type_.fields:
        if not each.bits and (inner := field_path(path, type_, each.name)):
            yield from _within(inner, offset + each.offset, each.type, bool(each.name))
