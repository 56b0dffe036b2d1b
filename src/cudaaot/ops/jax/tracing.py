"""Running an op's body at trace time, and making one XLA custom call of all that it queues."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy

from cudaaot.errors import ArgumentError
from cudaaot.runtime.memory import array_refs
from cudaaot.runtime.memory.array_refs import ArrayRef
from cudaaot.runtime.values import dtypes
from cudaaot.runtime.values.dtypes import DType
from ..definition import Definition
from ..streams import Array, Axes, OpStream
from . import handler, patches, programs
from .programs import Place

# Where every buffer starts while it is traced. XLA aligns its own to 256 bytes, and promises no more.
_MADE_UP_ADDRESS = (1 << 40) + 256


@dataclass(frozen=True)
class _Traced:
    """What an Array holds. It is always dense in C order."""

    place: Place
    shape: Axes
    dtype: DType

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class _Recorder(OpStream):
    __slots__ = ("_buffers", "_devices", "_steps")

    def __init__(self, name: str, device: int, devices: Sequence[int]) -> None:
        super().__init__(name, device)
        self._devices = devices
        self._buffers: list[_Traced] = []
        self._steps: list[programs.Step] = []

    def _allocate(self, shape: Axes, dtype: DType, order: Axes = ()) -> _Traced:
        self._buffers.append(_Traced(Place(len(self._buffers), 0), shape, dtype))
        return self._buffers[-1]

    def _read(self, value: _Traced) -> ArrayRef:
        address = _MADE_UP_ADDRESS + value.place.offset
        return array_refs.make(address, value.dtype, value.shape, self._device or 0, owner=value.place)

    def _address(self, value: _Traced) -> int:
        """Here each buffer lies apart."""
        return (value.place.buffer << 64) + value.place.offset

    def _rows(self, value: _Traced, rows: slice) -> _Traced:
        (length, *rest), dtype = value.shape, value.dtype
        start, stop, _ = rows.indices(length)
        return _Traced(
            value.place.after(start * math.prod(rest) * dtype.itemsize), (max(0, stop - start), *rest), dtype
        )

    def _copy(self, destination: _Traced, source: _Traced) -> None:
        if destination.nbytes:
            self._steps.append(programs.Copy(destination.place, source.place, destination.nbytes))

    def _fill(self, destination: _Traced, value: Any, element: bytes) -> None:
        if destination.nbytes:
            self._steps += programs.filling(destination.place, destination.nbytes, element)

    def _zero(self, destination: _Traced) -> None:
        self._fill(destination, 0, bytes(destination.dtype.itemsize))

    def _launch(self, kernel: Any, options: Mapping[str, object], arguments: Sequence[object]) -> None:
        self._require_open("this stream")
        launch = kernel._pack(self._device, options, arguments, None, self)
        if not launch.config.is_empty:
            sizes = tuple(param.size for param in launch.kernel.info.params)
            data = launch._data.raw[: sum(sizes)]
            found = patches.find(launch.kernel, options, arguments, data, self)
            digest = handler.digest_of(kernel, launch.kernel, self._devices)
            self._steps.append(programs.Launch(digest, launch.config, sizes, data, found))


def custom_call(
    definition: Definition, values: Sequence[Any], operands: Sequence[Any], device: int, devices: Sequence[int]
) -> tuple[Any, dict[int, Any]]:
    """The op's result, and the new value of each operand that it mutates. An Array's value is its operand's index.

    It is traced for `device`, and can run on those of `devices` that are like it.
    """
    name = definition.schema.name
    handler.register(name)
    stream, lent, mutated = _Recorder(name, device, devices), list(values), set()
    for at, (parameter, index) in enumerate(zip(definition.schema.parameters, values, strict=True)):
        if parameter.kind is Array and index is not None:
            if index == len(stream._buffers):  # or else a Ref is passed twice
                stream._allocate(*_described(f"{name}: {parameter.name}", operands[index]))
            lent[at] = stream._buffers[index]
            if parameter.is_mutated:
                mutated.add(index)
    result = definition.run(stream, lent)

    # Its results are the mutated operands, the op's own results, and then the temporaries as bytes.
    types = {index: jax.ShapeDtypeStruct(operands[index].shape, operands[index].dtype) for index in sorted(mutated)}
    types |= {each.place.buffer: _result_type(name, each) for each in jax.tree.leaves(result)}
    has_outputs = bool(types)
    for index in sorted(programs.buffers_in(stream._steps) - {*types, *range(len(operands))}):
        types[index] = jax.ShapeDtypeStruct((stream._buffers[index].nbytes,), numpy.uint8)
    if stream._steps:
        positions = {index: position for position, index in enumerate([*range(len(operands)), *types])}
        call = jax.ffi.ffi_call(
            handler.TARGET,
            list(types.values()),
            input_output_aliases={index: position for position, index in enumerate(sorted(mutated))},
            has_side_effect=not has_outputs,
            vmap_method="sequential",  # a kernel knows nothing of a batch axis
        )
        program = numpy.frombuffer(programs.encode(stream._steps, positions), numpy.int64)
        made = dict(zip(types, call(*operands, op=name, program=program), strict=True))
    else:  # some releases of XLA refuse a custom call that queues nothing in a command buffer
        made = {index: operands[index] if index in mutated else jax.numpy.zeros_like(types[index]) for index in types}
    return jax.tree.map(lambda each: made[each.place.buffer], result), {index: made[index] for index in mutated}


def _described(what: str, operand: Any) -> tuple[Axes, DType]:
    if not all(isinstance(length, int) for length in operand.shape):
        raise ArgumentError(f"{what} needs a shape that is known when it is traced, but got {operand.shape}")
    if operand.dtype.name not in dtypes.BY_NAME:
        raise ArgumentError(f"{what} has the dtype {operand.dtype}, which cudaaot does not know")
    return operand.shape, dtypes.BY_NAME[operand.dtype.name]


def _result_type(op: str, array: _Traced) -> Any:
    if not hasattr(jax.numpy, array.dtype):
        raise ArgumentError(f"{op}: a result has the dtype {array.dtype}, which JAX lacks")
    dtype = dtypes.to_numpy(array.dtype)
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise ArgumentError(f"{op}: a result has the dtype {array.dtype}, which JAX has only with jax_enable_x64")
    return jax.ShapeDtypeStruct(array.shape, dtype)
