"""Where a launch's arrays come from: the device for a default stream, and the library for `stream="current"`."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from cudaaot.errors import ArgumentError
from cudaaot.package.layout import MAX_TYPE_DEPTH
from ..core import contexts, stream_refs
from ..core.stream_refs import StreamRef
from ..memory import dlpack, foreign
from ..memory.array_refs import View
from ..memory.libraries import Library
from .tensor_maps import TensorMap

CURRENT = "current"

Makers = dict[str, tuple[Library, int]]  # by name, the libraries that have a current stream, each with a device


def is_current(stream: object) -> bool:
    return isinstance(stream, str) and stream == CURRENT


def default_device(arguments: Iterable[object]) -> int:
    """That of the first device array, or else of the thread's context."""
    devices = (_device_of(value) for value in _leaves(arguments))
    device = next((device for device in devices if device is not None and device >= 0), None)
    return contexts.current_device() if device is None else device


def makers_of(arguments: Iterable[object]) -> Makers:
    makers: Makers = {}
    for value in _leaves(arguments):
        is_map = isinstance(value, TensorMap)
        if lender := value._array.op if is_map else foreign.lender_of(value):
            lender._require_open("an Array")
            raise ArgumentError(f"the Arrays of {lender._name} can only be launched, and on its own stream=stream")
        if (library := value._array.library if is_map else foreign.library_of(value)) and library.current_stream:
            device = value._device if is_map else value.device.id if library.name == "CuPy" else value.device.index
            makers.setdefault(library.name, (library, device))
    return makers


def current_stream(makers: Makers) -> StreamRef:
    if len(makers) != 1:
        got = f"arrays of both {' and '.join(makers)}" if makers else "none: a Buffer, a host array and JAX's have none"
        raise ArgumentError(
            f'stream="current" needs device arrays of one library that has a current stream, PyTorch or CuPy, but got '
            f"{got}; pass the stream itself"
        )
    ((library, device),) = makers.values()
    assert library.current_stream
    return stream_refs.resolve(library.current_stream(device), lambda: device)


def _leaves(values: Iterable[object], depth: int = 0) -> Iterator[Any]:
    """Those that may be arrays or tensor maps, at any depth of structs."""
    for value in values:
        if isinstance(value, tuple | list | Mapping):
            if depth < MAX_TYPE_DEPTH:
                yield from _leaves(value.values() if isinstance(value, Mapping) else value, depth + 1)
        elif not isinstance(value, int | float | bytes | str | None):
            yield value._parts.array if isinstance(value, View) else value


def _device_of(value: Any) -> int | None:
    if isinstance(value, TensorMap):
        return int(value._array.device)
    try:
        if hasattr(value, "__dlpack_device__") and not foreign.is_a(value, "torch", "Tensor"):
            kind, device = value.__dlpack_device__()  # an export could wait for the array to be computed
            return int(device) if kind == dlpack.CUDA else None
        return foreign.read(value, None).device
    except Exception:
        return None  # if it should have been an array, packing will say what is wrong with it
