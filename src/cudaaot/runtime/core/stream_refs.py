"""A stream of any library as a device and a handle, and ordering one stream after another."""

import sys
from collections.abc import Callable
from functools import cache, lru_cache
from operator import attrgetter
from typing import Any, NamedTuple, Protocol
from weakref import WeakValueDictionary

from cudaaot import driver
from cudaaot.errors import ArgumentError
from . import contexts

ANY_STREAM = 0  # as a StreamRef's handle: all streams of the device. A user's 0 becomes LEGACY.
LEGACY = 1
PER_THREAD = 2

NO_TIMING = 2  # CU_EVENT_DISABLE_TIMING

_NON_BLOCKING = 1
_MAX_FOREIGN = 128
_TORCH_CUDA = 1  # c10::DeviceType::CUDA


class HasStream(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...


class TorchStream(Protocol):
    @property
    def stream_id(self) -> int: ...


class CuPyStream(Protocol):
    @property
    def ptr(self) -> int: ...


StreamLike = HasStream | TorchStream | CuPyStream | int


class StreamRef(NamedTuple):
    """A stream, with the object that keeps its handle valid, if there is one."""

    device: int
    handle: int
    owner: object = None

    @property
    def key(self) -> int:
        return self.handle << 8 | self.device

    @property
    def handle_is_stable(self) -> bool:
        """Whether the handle is still valid after this call. A destroyed one would crash the driver."""
        return self.owner is not None or self.handle == LEGACY


# The resource behind each of our own streams, by handle. An entry lives as long as its stream.
owned: WeakValueDictionary[int, Any] = WeakValueDictionary()
# Other libraries' streams, by handle. An entry holds the stream's owner, so its handle cannot have been reused.
foreign: dict[int, StreamRef] = {}
# The types, among those seen, whose objects never change their handle.
fixed_handle_types: set[type] = set()
# The types, among those seen, that lack `__cuda_stream__`, each with what gives its handle.
handle_readers: dict[type, Callable[[Any], object]] = {}


def resolve(stream: object, default_device: Callable[[], int] = contexts.current_device) -> StreamRef:
    """Resolve a `stream=` argument. `default_device` is asked only for a default stream."""
    handle, kind = _handle_of(stream), type(stream)
    if kind.__name__ == "Stream" and kind.__module__ in ("torch", "torch.cuda.streams", "cupy.cuda.stream"):
        fixed_handle_types.add(kind)
    if handle <= PER_THREAD:
        device = default_device()
        contexts.check_default_stream(device)
        return StreamRef(device, handle or LEGACY)
    if (resource := owned.get(handle)) is not None:
        return StreamRef(resource.device, handle, resource)
    if ref := foreign.get(handle):
        return ref
    ref = StreamRef(contexts.device_of_stream(handle), handle)
    if _owns_its_handle(stream, handle):
        if len(foreign) >= _MAX_FOREIGN:
            foreign.clear()
        ref = foreign[handle] = ref._replace(owner=stream)
    return ref


def _handle_of(stream: Any) -> int:
    if stream is None:
        raise ArgumentError(
            "stream= is required; pass a cudaaot.Stream, another library's stream such as "
            'torch.cuda.current_stream(), "current" for that of a launch\'s arrays, or 0 for the default stream'
        )
    if isinstance(stream, str) and stream == "current":
        raise ArgumentError('stream="current" is only for launches, whose arrays tell the library; pass the stream')
    if hasattr(stream, "_is_open") and hasattr(stream, "dry"):
        raise ArgumentError("an op's stream takes only kernel launches, and its own calls: an op waits for nothing")
    handle = stream
    if (protocol := getattr(stream, "__cuda_stream__", None)) is not None:
        answer = protocol() if callable(protocol) else protocol  # the protocol's first draft had an attribute
        if not isinstance(answer, tuple) or len(answer) != 2 or answer[0] != 0:
            raise ArgumentError(f"stream= needs __cuda_stream__ to give (0, handle), but it gave {answer!r:.60}")
        handle = answer[1]
    elif not isinstance(stream, int) and (reader := _handle_reader(stream)):
        handle_readers[type(stream)] = reader
        handle = reader(stream)
    if not isinstance(handle, int) or isinstance(handle, bool) or not 0 <= handle < 1 << 56:
        raise ArgumentError(
            "stream= needs a stream of cudaaot, PyTorch or CuPy, an object with __cuda_stream__ or a handle, "
            f"but got {handle!r:.60}"
        )
    return handle


def _handle_reader(stream: object) -> Callable[[Any], object] | None:
    """For the streams of PyTorch 2.9 and CuPy 13, and the `torch.Stream` of any accelerator."""
    bases = {(base.__module__, base.__name__) for base in type(stream).__mro__}
    if ("torch.cuda.streams", "Stream") in bases:
        return attrgetter("cuda_stream")
    if ("torch", "Stream") in bases:
        return lambda stream: _torch_handle(stream.stream_id, stream.device_index, stream.device_type)
    if bases & {("cupy.cuda.stream", "Stream"), ("cupy.cuda.stream", "ExternalStream")}:
        return attrgetter("ptr")
    return None


@lru_cache(maxsize=_MAX_FOREIGN)
def _torch_handle(stream_id: int, device_index: int, device_type: int) -> object:
    """An id names one of PyTorch's own streams, which last, or is itself the handle."""
    if device_type != _TORCH_CUDA:
        raise ArgumentError("stream= needs a CUDA stream, but got a torch.Stream of another kind of device")
    cuda = sys.modules["torch"].cuda
    return cuda.Stream(stream_id=stream_id, device_index=device_index, device_type=device_type).cuda_stream


def _owns_its_handle(stream: Any, handle: int) -> bool:
    """The protocol promises nothing about lifetime, so this is known only of some libraries' streams."""
    if type(stream) not in fixed_handle_types:
        return False
    if type(stream).__module__.startswith("torch"):
        # PyTorch never destroys its own. One that it merely wraps has the handle as its id.
        return bool(stream.stream_id != handle)
    return getattr(stream, "_foreign_stream_ref", None) is None


def create(priority: int = 0) -> int:
    """A new stream of the current context, which does not synchronise with the default stream."""
    return int(driver.call("cuStreamCreateWithPriority", _NON_BLOCKING, priority))


@cache
def idle_stream(device: int) -> int:
    """A stream that is always idle, for pool allocations and frees that must wait for nothing."""
    with contexts.current(device):
        return create()


def is_capturing(ref: StreamRef) -> bool:
    """Whether asking about the stream's work now would break a capture. Its context must be current."""
    if not ref.handle_is_stable:
        # Waiting for the whole device breaks any capture. CUDA cannot list captures, but PyTorch knows its own.
        torch = sys.modules.get("torch")
        return bool(torch and torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())
    status, state = driver.attempt("cuStreamIsCapturing", ref.handle)
    return status == driver.api().CUresult.CUDA_ERROR_STREAM_CAPTURE_IMPLICIT or bool(state)


def record_event(ref: StreamRef) -> int:
    """A new event that completes with the work queued so far. The stream's context must be current."""
    return _event_after(ref.handle if ref.handle_is_stable else ANY_STREAM, ref.device)


def order(first: StreamRef, then: StreamRef) -> None:
    """Make later work on `then` wait for the work now on `first`. Both handles must be valid now."""
    if first[:2] == then[:2]:
        return
    with contexts.current(first.device):
        event = _event_after(first.handle, first.device)
    try:
        with contexts.current(then.device):
            driver.call("cuStreamWaitEvent", then.handle, event, 0)
    finally:
        driver.attempt("cuEventDestroy", event)


def _event_after(handle: int, device: int) -> int:
    event = int(driver.call("cuEventCreate", NO_TIMING))
    try:
        if handle != ANY_STREAM:
            driver.call("cuEventRecord", event, handle)
        elif driver.version() >= (12, 5):
            driver.call("cuCtxRecordEvent", contexts.primary(device), event)
        else:
            driver.call("cuCtxSynchronize")
    except BaseException:
        driver.attempt("cuEventDestroy", event)
        raise
    return event
