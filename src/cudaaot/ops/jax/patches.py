"""Finding the addresses of arrays in a launch's parameters.

A number can have the same bytes as an address, so their values tell nothing. The arguments are packed a second time
instead, with a mark for each array and zeros for all else.
"""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

from cudaaot.contract import ArrayRule
from cudaaot.runtime.launch.arguments import Packer
from cudaaot.runtime.launch.contracts import Checker
from cudaaot.runtime.launch.loaded_kernel import LoadedKernel
from cudaaot.runtime.launch.members import under_rule
from cudaaot.runtime.memory.array_refs import ArrayRef
from cudaaot.runtime.values import pointees
from cudaaot.runtime.values.refusals import Refusal
from cudaaot.signature import Type
from .programs import Patch, Place

_MARK = re.compile(rb"\xff(.{7})", re.DOTALL)  # and the array's number
_MAP_ALIGN = 16


class _Marker(Packer):
    """Each array's `owner` is its Place."""

    def __init__(self, kernel: LoadedKernel, op: object) -> None:
        super().__init__(kernel.device, None, kernel.members, op)
        self.marked: list[tuple[Place, bool, ArrayRule | None]] = []  # with whether it is a tensor map
        self._used: ArrayRef | None = None

    def pack(self, type_: Type, value: Any, path: str = "") -> bytes:
        count = len(self.marked)
        data = super().pack(type_, value, path)
        if len(self.marked) > count:
            return data
        if type_.kind == "tensor_map" and any(data):
            raise Refusal("an array or a cudaaot.TensorMap", "a map's bytes", "in JAX its address is set at each run")
        return bytes(len(data))

    def _use(self, array: ArrayRef) -> int:
        self._used = array
        return super()._use(array)

    def _pointer(self, pointee: pointees.Pointee, value: Any, rule: ArrayRule | None = None) -> bytes:
        return self._mark(super()._pointer(pointee, value, rule), 0, under_rule(pointee, rule).align, rule)

    def _mdspan(self, type_: Type, value: Any, rule: ArrayRule | None = None) -> bytes:
        assert type_.mdspan
        align = under_rule(pointees.pointee_of(type_.mdspan.pointer), rule).align
        return self._mark(super()._mdspan(type_, value, rule), type_.mdspan.pointer_offset, align, rule)

    def _tensor_map(self, type_: Type, value: Any, rule: ArrayRule | None = None) -> bytes:
        return self._mark(super()._tensor_map(type_, value, rule), 0, _MAP_ALIGN, rule, is_map=True)

    def _mark(self, data: bytes, at: int, align: int, rule: ArrayRule | None, is_map: bool = False) -> bytes:
        array, self._used = self._used, None
        if not array or not array.address:
            return bytes(len(data))
        assert isinstance(array.owner, Place)
        self.marked.append((array.owner.after(0, align), is_map, rule))
        return (bytes(at) + b"\xff" + (len(self.marked) - 1).to_bytes(7, "little")).ljust(len(data), b"\0")


def find(
    kernel: LoadedKernel, options: Mapping[str, object], arguments: Sequence[object], data: bytes, op: object
) -> tuple[Patch, ...]:
    """`data` is all the parameters of a launch that has accepted these arguments."""
    marker = _Marker(kernel, op)
    parts = marker.arguments(kernel.name, kernel.info, arguments)
    aligns = {}
    if rules := [(rule.path, rule.align) for _, _, rule in marker.marked if rule and rule.align is not None]:
        packed = [bytearray(data[start:end]) for start, end in pairwise(accumulate(map(len, parts), initial=0))]
        checker = Checker(kernel, marker.passed, packed, options)
        checker.check()
        aligns = {path: checker._value(align) for path, align in rules}
    patches = []
    for mark in _MARK.finditer(b"".join(parts)):
        place, is_map, rule = marker.marked[int.from_bytes(mark[1], "little")]
        align = math.lcm(place.align, aligns.get(rule.path, 1) if rule else 1)
        patches.append(Patch(place.after(0, align), mark.start(), is_map))
    return tuple(patches)
