"""Ops on CuPy's arrays, on its current stream."""

import sys
from collections.abc import Sequence
from typing import Any

from cudaaot.errors import ArgumentError
from cudaaot.runtime.memory import libraries
from cudaaot.runtime.values import dtypes
from cudaaot.runtime.values.dtypes import DType
from . import eager
from .definition import Definition
from .streams import Axes, OpStream

cupy = sys.modules["cupy"]

_dtypes: dict[str, tuple[DType, Any]] = {}


class _CuPyStream(OpStream):
    """Its device is current for the whole call."""

    __slots__ = ()

    def _allocate(self, shape: Axes, dtype: DType, order: Axes) -> Any:
        theirs = dtypes.to_numpy(dtype)
        if not dtype.is_record:
            _dtypes[str(dtype)] = (dtype, theirs)
        array = cupy.ndarray(tuple(shape[axis] for axis in order), theirs)
        return array if list(order) == sorted(order) else array.transpose([order.index(axis) for axis in sorted(order)])

    def _copy(self, destination: Any, source: Any) -> None:
        cupy.copyto(destination, source)

    def _fill(self, destination: Any, value: Any, element: bytes) -> None:
        if len(element) in (1, 2, 4, 8):  # as bits, since CuPy would take -0.0 for 0
            destination, value = destination.view(f"i{len(element)}"), int.from_bytes(element, "little", signed=True)
        destination.fill(value)

    def _zero(self, destination: Any) -> None:
        destination.data.memset_async(0, destination.nbytes)


def call(definition: Definition, values: Sequence[Any]) -> Any:
    name = definition.schema.name
    first, *others = (value.device for value in values if isinstance(value, cupy.ndarray))
    if other := next((device for device in others if device.id != first.id), None):
        raise ArgumentError(f"{name}: its arrays must be on one device, but got devices {first.id} and {other.id}")
    with first:
        return definition.run(_CuPyStream(name, first.id, libraries.cupy()), definition.checked(values))


eager.frameworks[cupy.ndarray] = eager.Framework(
    _CuPyStream, libraries.cupy(), cupy.ndarray, _dtypes, current_device=cupy.cuda.runtime.getDevice
)
