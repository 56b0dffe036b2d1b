"""Ops on cudaaot's own `Buffer`s."""

from collections.abc import Sequence
from typing import Any

from cudaaot.errors import ArgumentError
from cudaaot.runtime.core import stream_refs
from cudaaot.runtime.memory import allocation, copies
from cudaaot.runtime.memory.buffers import Buffer
from cudaaot.runtime.values.dtypes import DType
from .definition import Definition
from .streams import Axes, OpStream


class _BufferStream(OpStream):
    __slots__ = ()

    def _allocate(self, shape: Axes, dtype: DType, order: Axes) -> Buffer:
        return allocation.from_pool(self._stream_ref(), shape, dtype)  # every Buffer is in C order

    def _copy(self, destination: Buffer, source: Buffer) -> None:
        copies.copy(self._stream_ref(), destination, source)

    def _fill(self, destination: Buffer, value: Any, element: bytes) -> None:
        copies.fill(self._stream_ref(), destination, element)

    def _zero(self, destination: Buffer) -> None:
        copies.fill(self._stream_ref(), destination, bytes(destination.dtype.itemsize))


def call(definition: Definition, values: Sequence[Any], stream: object) -> Any:
    name = definition.schema.name
    if stream is None:
        raise ArgumentError(f"{name}: Buffers have no current stream, so pass stream=")
    devices = [value._device for value in values if isinstance(value, Buffer) and value._device >= 0]
    device = stream_refs.resolve(stream, lambda: devices[0] if devices else 0).device
    if others := [each for each in devices if each != device]:
        raise ArgumentError(f"{name}: its stream is of device {device}, but got a Buffer on device {others[0]}")
    return definition.run(_BufferStream(name, device, stream), definition.checked(values))
