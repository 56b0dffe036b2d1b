"""Freeing a driver object once Python has no reference to it and the GPU has finished with it.

Whatever needs the object holds its `Resource`: a buffer and its slices, a bound launch, a graph, a launch in
progress. When the last reference goes, the finalizer frees the object if that takes no waiting. Otherwise it queues a
`_PendingFree` for `collect`, which runs in calls that allocate, synchronise or close.
"""

import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from cudaaot import driver
from cudaaot.errors import ArgumentError, ClosedError, ContextLostError, DriverError
from . import contexts, stream_refs
from .scopes import RLock
from .stream_refs import ANY_STREAM, StreamRef

T = TypeVar("T")
C = TypeVar("C", bound="Closable")

POOL_FREE = "cuMemFreeAsync"

_NEVER_WAIT = (POOL_FREE, "cuStreamDestroy", "cuEventDestroy")  # the other frees may wait for the whole device
MAX_USERS = 64
_MAX_BUSY_CHECKS = 4

pending: deque["Pending"] = deque()
_captures: dict[object, StreamRef] = {}  # ours
# Held while querying or recording on a stream, so that no capture of ours begins between the check and the call.
_capture_lock = RLock()


class Resource:
    """A driver object, with the streams that have used it.

    `free` names the driver function that takes `handle`, and `kept` stays alive until then. Pool memory is freed
    in the order of a stream, so it has a `user` from the start.
    """

    __slots__ = ("__weakref__", "consumers", "device", "handle", "latest", "users")

    def __init__(self, device: int, handle: int, free: str, kept: object = None, user: StreamRef | None = None) -> None:
        self.device, self.handle = device, handle
        self.users: dict[int, StreamRef] = {user.key: user} if user else {}  # by StreamRef.key
        self.latest = user  # one of them, which spares the C launcher a lookup
        self.consumers: dict[int, StreamRef] = {}  # the streams of libraries that it was exported to
        # Unlike __del__, this keeps the streams reachable, so a garbage cycle cannot destroy them first.
        later = _PendingFree(device, handle, free, kept, (self.users, self.consumers))
        weakref.finalize(self, _finalize, later).atexit = False

    def record_use(self, stream: StreamRef) -> None:
        """Call this before queueing work that uses the resource."""
        if stream.key not in self.users:
            if len(self.users) >= MAX_USERS:
                self._forget_streams()
            self.users[stream.key] = stream
        self.latest = stream

    def record_launch(self, stream: object, device: int) -> None:
        """The C launcher calls this with a `stream=` argument."""
        self.record_use(stream_refs.resolve(stream, lambda: device))

    def record_export(self, stream: StreamRef) -> None:
        if not stream.handle_is_stable or len(self.consumers) >= MAX_USERS:
            stream = StreamRef(stream.device, ANY_STREAM)
        self.consumers[stream.key] = stream

    def _forget_streams(self) -> None:
        """Track whole devices instead, so that a long-lived resource does not keep every stream alive."""
        for key, stream in list(self.users.items()):
            if stream.handle != ANY_STREAM:
                whole = StreamRef(stream.device, ANY_STREAM)
                self.users[whole.key] = whole
                self.users.pop(key, None)


class Closable:
    """Closes by `with`, by `close()`, or when collected. Queued work is never disturbed."""

    __slots__ = ()

    def close(self) -> None:
        """Release the resource. It is freed once the work that uses it has finished."""
        self._release()
        collect(thorough=False)

    def __enter__(self: C) -> C:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> str:
        raise ArgumentError(f"a {type(self).__name__} belongs to this process, and cannot be pickled or copied")

    def _release(self) -> None:
        raise NotImplementedError

    def _if_open(self, part: T | None) -> T:
        if part is None:
            raise ClosedError(f"the {type(self).__name__} is closed")
        return part


class Pending(Protocol):
    """What `collect` waits for."""

    def advance(self, wait: bool) -> bool:
        """Take the next step, and say whether the GPU has now finished with it."""

    def release(self) -> None:
        """Drop all that it keeps alive."""


@dataclass(eq=False)
class _PendingFree:
    """A free, or the release of `kept`, that waits for the work on some streams."""

    device: int
    handle: int
    free: str
    kept: object
    users: tuple[dict[int, StreamRef], ...] = ()
    events: list[int] = field(default_factory=list)

    def streams(self) -> list[StreamRef]:
        return list({key: stream for users in self.users for key, stream in users.items()}.values())

    def free_at_once(self) -> bool:
        """Free it now if no stream used it, or in stream order if only one did."""
        users = self.streams()
        if self.free not in _NEVER_WAIT or len(users) > 1:
            return False
        if users and not (users[0].handle_is_stable and users[0].device == self.device):
            return False
        with contexts.current(self.device):
            if users and stream_refs.is_capturing(users[0]):
                return False
            self._free(*(stream.handle for stream in users))
        return True

    def advance(self, wait: bool) -> bool:
        with _capture_lock:
            if _captures:
                return False
            if self.users and self.free_at_once():
                return True
            if not self._record_events():
                return False
        while self.events:
            if wait:
                driver.call("cuEventSynchronize", self.events[-1])
            elif not driver.is_done("cuEventQuery", self.events[-1]):
                return False
            driver.call("cuEventDestroy", self.events.pop())
        with contexts.current(self.device):
            if self.free == POOL_FREE:
                self._free(stream_refs.idle_stream(self.device))
                driver.call("cuStreamSynchronize", stream_refs.idle_stream(self.device))
            elif self.free:
                self._free()
        return True

    def release(self) -> None:
        self.kept, self.users = None, ()

    def _free(self, *arguments: int) -> None:
        function, self.free = self.free, ""  # once only, even if it fails
        driver.call(function, self.handle, *arguments)

    def _record_events(self) -> bool:
        """Record an event on each busy stream, and wait for those from now on, so that later work delays nothing."""
        users = self.streams()
        for stream in users:
            with contexts.current(stream.device):
                if stream_refs.is_capturing(stream):
                    return False
        for stream in users:
            with contexts.current(stream.device):
                if not (stream.handle_is_stable and driver.is_done("cuStreamQuery", stream.handle)):
                    self.events.append(stream_refs.record_event(stream))
        self.users = ()
        return True


def hold(kept: object, *users: StreamRef) -> None:
    """Keep an object until the work now on these streams has finished."""
    if users:
        pending.append(_PendingFree(users[0].device, 0, "", kept, ({stream.key: stream for stream in users},)))


def collect(*, thorough: bool = True, wait: bool = False) -> None:
    """Free what the GPU has finished with. Unless `thorough`, take constant time however much is pending."""
    if not pending or not driver.usable() or (_captures and (not thorough or _any_capture_is_open())):
        return
    busy: list[Pending] = []
    try:
        with contexts.relaxed():
            while thorough or len(busy) < _MAX_BUSY_CHECKS:
                try:
                    first = pending.popleft()
                except IndexError:
                    break
                busy.append(first)
                try:
                    if not first.advance(wait):
                        continue
                except ContextLostError:
                    pass  # nothing runs any more, and the caller's own call will say so
                except DriverError:
                    continue  # it may still be in use, so try again later
                busy.pop()
                first.release()  # which may add to what is pending
    finally:
        pending.extend(busy)


def begin_capture(key: object, stream: StreamRef, begin: Callable[[], object]) -> None:
    """Nothing is freed from when `begin` starts a capture of ours until that has ended."""
    with _capture_lock:
        _captures[key] = stream
        begin()


def end_capture(key: object) -> None:
    _captures.pop(key, None)


def _any_capture_is_open() -> bool:
    """The driver is asked, since a capture that failed to begin or was interrupted may have had no `end_capture`."""
    with _capture_lock:
        for key, stream in list(_captures.items()):
            if not stream_refs.is_capturing(stream):
                end_capture(key)
        return bool(_captures)


def _finalize(free: _PendingFree) -> None:
    if free.free in _NEVER_WAIT and driver.usable():
        acquired: list[bool] = []
        try:
            acquired.extend(map(_capture_lock.acquire, [False]))  # in one step: see scopes.py
            if acquired[0] and not _captures:
                with suppress(DriverError), contexts.relaxed():
                    if free.free_at_once():
                        return
        finally:
            if acquired == [True]:
                _capture_lock.release()
    pending.append(free)
