"""The parameters and fields that a kernel's contract names, and what one launch passes for them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from cudaaot.signature import Param
from ..memory.array_refs import ArrayRef
from ..values import pointees, scalars
from ..values.dtypes import BY_NAME
from ..values.pointees import Pointee

if TYPE_CHECKING:
    from cudaaot.contract import ArrayRule, Contract, Member


class Members:
    """A contract, with its names found in a signature."""

    def __init__(self, contract: Contract, params: Sequence[Param]) -> None:
        from cudaaot import contract as contracts  # a program with none starts sooner without it

        self.contract = contract
        self.rules = {rule.path: rule for rule in contract.arrays}
        named = {name for expression in contract.expressions() for name in contracts.names_in(expression)}
        every = dict(contracts.members(params))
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


def range_of(member: Member) -> tuple[int, int]:
    """What an array may give it. A `char` is signed on some hosts, so the kernel might not see a larger one."""
    low, high = scalars.range_of(member.type)
    return low, 127 if member.type.dtype == "char" else high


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
