"""What an op's body sees: its `Array`s and its `OpStream`. Each library has a subclass of the stream."""

import math
import operator
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from cudaaot.errors import ArgumentError, BoundsError
from cudaaot.runtime.core import stream_refs
from cudaaot.runtime.core.devices import Device, Shape
from cudaaot.runtime.core.stream_refs import StreamRef
from cudaaot.runtime.memory import foreign
from cudaaot.runtime.memory.array_refs import ArrayRef
from cudaaot.runtime.memory.borrowed import Borrowed, Lender
from cudaaot.runtime.memory.libraries import Library
from cudaaot.runtime.values import scalars
from cudaaot.runtime.values.dtypes import DType, dtype_of
from cudaaot.runtime.values.refusals import Refusal, show
from cudaaot.signature import DTYPE_SIZES

Axes = tuple[int, ...]  # under `torch.compile` they may be symbolic


class Array(Borrowed):
    """An op's argument or new array, whichever library holds it. It lasts for that one call."""

    __slots__ = ("dtype", "ndim", "shape", "size", "strides")

    _stream: "OpStream"
    shape: Axes
    strides: Axes  # in elements
    ndim: int
    size: int
    dtype: DType

    def __init__(self) -> None:
        raise ArgumentError("an Array is not made directly; an op gets them as arguments, and from its stream")

    @property
    def device(self) -> Device:
        """None for PyTorch's meta tensors."""
        return None if self._stream._device is None else Device(self._stream._device)  # type: ignore[return-value]

    def __repr__(self) -> str:
        return f"<cudaaot.Array {self.dtype}{list(self.shape)}>"

    def __getitem__(self, rows: slice) -> "Array":
        """A run of rows, in the same memory."""
        stream = self._stream
        stream._require_open("an Array")
        if not isinstance(rows, slice) or rows.step not in (None, 1) or not self.shape:
            raise BoundsError(f"an Array of shape {self.shape} takes only a slice with step 1, on axis 0")
        return stream._lend(stream._rows(self._value, rows), is_writable=self._is_writable)

    def __iter__(self) -> NoReturn:
        """Python would otherwise index it with 0, and take the BoundsError for the end of its rows."""
        raise ArgumentError("an Array cannot be iterated over; x[at : at + 1] is one of its rows")

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"an Array's {name} cannot be set; allocate it as it should be")

    def __reduce__(self) -> NoReturn:
        raise ArgumentError("an Array belongs to one call of an op, and cannot be pickled or copied")


class OpStream(Lender):
    """The stream of one call of an op. Launch on it, and allocate from it: the memory is the caller's library's."""

    __slots__ = ("_framework", "_like")  # `_like` is the first argument, for allocating beside it

    if TYPE_CHECKING:  # the base class does these, in C where it can

        def empty(self, shape: Shape, dtype: Any) -> Array: ...

        def zeros(self, shape: Shape, dtype: Any) -> Array: ...

        def empty_like(self, array: Array, dtype: Any = None, shape: Shape | None = None) -> Array: ...

        def dense(self, array: Array) -> Array: ...

    def __init__(self, name: str, device: int | None, target: object = None) -> None:
        if type(self) is OpStream:
            raise ArgumentError("an OpStream is not made directly; an op gets one for each call")
        self._name, self._device, self._target, self._is_open = name, device, target, True

    def _empty(self, shape: Shape, dtype: Any) -> Array:
        lengths = self._lengths(shape)
        return self._new(lengths, dtype, range(len(lengths)))

    def _empty_like(self, array: Array, dtype: Any = None, shape: Shape | None = None) -> Array:
        self._require_own("empty_like", array)
        lengths = array.shape if shape is None else self._lengths(shape)
        keeps_order = not self._is_dense(array) if shape is None else len(lengths) == array.ndim
        order = _order_of(array, lengths) if keeps_order else range(len(lengths))
        return self._new(lengths, array.dtype if dtype is None else dtype, order)

    def _zeros(self, shape: Shape, dtype: Any) -> Array:
        array = self.empty(shape, dtype)
        self._zero(array._value)
        return array

    def _dense(self, array: Array) -> Array:
        self._require_own("dense", array)
        if self._is_dense(array):
            return array
        copy = self.empty(array.shape, array.dtype)
        self._copy(copy._value, array._value)
        return copy

    _empty.__qualname__, _empty_like.__qualname__ = "OpStream.empty", "OpStream.empty_like"
    _zeros.__qualname__, _dense.__qualname__ = "OpStream.zeros", "OpStream.dense"

    def copy(self, destination: Array, source: Array) -> None:
        """Queue a copy between arrays of one shape and dtype, with any strides. They may overlap."""
        self._require_own("copy", source)
        self._require_writable("copy", destination)
        if destination.dtype != source.dtype or destination.shape != source.shape:
            raise ArgumentError(f"{self._name}: copy needs one dtype and shape, but got {destination} and {source}")
        if destination._value is source._value:  # as when `dense` has made no copy
            return
        if not self.dry and source.size and self._overlap(destination, source):
            spare = self.empty_like(source)
            self._copy(spare._value, source._value)
            source = spare
        self._copy(destination._value, source._value)

    def fill(self, destination: Array, value: bool | int | float | complex) -> None:
        """Queue setting every element to `value`."""
        self._require_writable("fill", destination)
        if self.dry:  # there the value may be symbolic
            return
        dtype, value = destination.dtype, scalars.plain(value)  # type: ignore[assignment]
        try:
            if dtype not in DTYPE_SIZES and not (isinstance(value, int) and value == 0):
                raise Refusal(f"0, since an element of {dtype} is not one number", show(value))
            element = scalars.encode(dtype, value) if dtype in DTYPE_SIZES else bytes(dtype.itemsize)
        except Refusal as refusal:
            raise refusal.as_error(f"{self._name}: fill") from None
        self._fill(destination._value, value, element)

    def __reduce__(self) -> NoReturn:
        raise ArgumentError("an OpStream belongs to one call of an op, and cannot be pickled or copied")

    def _lend(self, value: Any, *, is_writable: bool, is_new: bool = False) -> Array:
        array, (shape, strides, dtype) = Array.__new__(Array), self._describe(value)
        lent = {"_stream": self, "_value": value, "_is_writable": is_writable, "_is_new": is_new}
        shown = {"shape": shape, "strides": strides, "dtype": dtype, "ndim": len(shape), "size": math.prod(shape)}
        for name, each in (lent | shown).items():
            object.__setattr__(array, name, each)
        return array

    def _overlap(self, first: Array, second: Array) -> bool:
        """Whether the bytes that they span do. Neither is empty."""
        starts, ends = [], []
        for array in (first, second):
            address, size = self._address(array._value), array.dtype.itemsize
            steps = [(length - 1) * stride * size for length, stride in zip(array.shape, array.strides, strict=True)]
            starts.append(address + sum(step for step in steps if step < 0))
            ends.append(address + sum(step for step in steps if step > 0) + size)
        return max(starts) < min(ends)

    def _close(self) -> None:
        self._is_open, self._target, self._like = False, None, None

    def _lengths(self, shape: Shape) -> Axes:
        return tuple(map(self._length, shape if isinstance(shape, tuple | list) else (shape,)))

    def _new(self, shape: Axes, dtype: Any, order: Sequence[int]) -> Array:
        self._require_open("this stream")
        return self._lend(self._allocate(shape, dtype_of(dtype), tuple(order)), is_writable=True, is_new=True)

    def _require_own(self, action: str, array: object) -> None:
        self._require_open("this stream")
        if not isinstance(array, Array):
            raise ArgumentError(f"{self._name}: {action} needs one of the op's Arrays, but got {show(array)}")
        array._stream._require_open("an Array")
        if array._stream is not self:
            raise ArgumentError(f"{self._name}: {action} got an Array of another call, of {array._stream._name}")

    def _require_writable(self, action: str, array: Array) -> None:
        self._require_own(action, array)
        if not array._is_writable:
            raise ArgumentError(f"{self._name}: {action} would write an argument that is not in the op's mutates=[...]")

    # What follows suits real memory. A library's subclass has the rest, and replaces what it must.

    def _length(self, given: Any) -> int:
        try:
            if (length := operator.index(given)) >= 0:
                return length
        except TypeError:
            pass
        raise ArgumentError(f"{self._name}: a shape is integers that are not negative, but one is {show(given)}")

    def _is_dense(self, array: Array) -> bool:
        steps = zip(array.shape, array.strides, strides_in_order(array.shape, range(array.ndim)), strict=True)
        return array.size == 0 or all(length == 1 or stride == packed for length, stride, packed in steps)

    def _describe(self, value: Any) -> tuple[Axes, Axes, DType]:
        """The shape, the strides in elements, and the dtype."""
        try:
            array = self._read(value)
            if any(stride % array.itemsize for stride in array.strides):
                raise Refusal("strides that are whole elements", f"strides of {array.strides} bytes")
        except Refusal as refusal:
            raise refusal.as_error(self._name) from None
        return array.shape, tuple(stride // array.itemsize for stride in array.strides), array.dtype

    def _read(self, value: Any) -> ArrayRef:
        return foreign.read(value, None)

    def _address(self, value: Any) -> int:
        return self._read(value).address

    def _rows(self, value: Any, rows: slice) -> Any:
        return value[rows]

    def _stream_ref(self) -> StreamRef:
        target, device = self._target, self._device or 0
        if isinstance(target, Library) and target.current_stream:
            target = target.current_stream(device)
        return stream_refs.resolve(target, lambda: device)

    def _launch(self, kernel: Any, options: Mapping[str, object], arguments: Sequence[object]) -> None:
        self._require_open("this stream")
        if not self.dry:
            kernel._submit(self._stream_ref(), options, arguments, self)

    def _allocate(self, shape: Axes, dtype: DType, order: Axes) -> Any:
        """A dense array whose axes lie in memory in that order, the outermost first."""
        raise NotImplementedError

    def _copy(self, destination: Any, source: Any) -> None:
        """They do not overlap."""
        raise NotImplementedError

    def _fill(self, destination: Any, value: Any, element: bytes) -> None:
        """`element` is the value's bytes."""
        raise NotImplementedError

    def _zero(self, destination: Any) -> None:
        raise NotImplementedError


def strides_in_order(shape: Axes, order: Sequence[int]) -> Axes:
    """Those of a dense array whose axes lie in memory in that order."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)


def _order_of(array: Array, lengths: Axes) -> Sequence[int]:
    """Its axes from the outermost in memory, for a new array of these lengths. A broadcast axis has no place."""
    if any(stride == 0 and length != 1 for length, stride in zip(lengths, array.strides, strict=True)):
        return range(array.ndim)
    return sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
