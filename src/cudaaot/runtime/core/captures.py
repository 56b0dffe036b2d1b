"""What a graph that is being captured must keep alive, whether the capture is ours or another library's.

c/python/captures.c does the same for the launches that it takes.
"""

import ctypes
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

from cudaaot import driver
from . import lifetime
from .lifetime import Resource
from .stream_refs import LEGACY, StreamRef

_ACTIVE = 1
_NO_DESTRUCTOR_SYNC = 1
_MOVE_REFERENCE = 1
_SEMAPHORE_BYTES = 64  # twice sizeof(sem_t)


class CapturedLaunch(NamedTuple):
    node: int  # 0 for an empty grid
    kernel: Any  # a LoadedKernel
    config: tuple[Any, ...]  # the fields of a LaunchConfig
    resources: tuple[Resource, ...]
    owners: tuple[object, ...]  # of other libraries' arrays


class Capture:
    """What one stream capture uses. It is `ours` if `Stream.capture` began it."""

    __slots__ = ("id", "launches", "objects", "resources")
    ours = True

    def __init__(self) -> None:
        self.id = 0
        self.resources: set[Resource] = set()
        self.objects: list[object] = []
        self.launches: list[CapturedLaunch] = []

    def keep(self, resources: Iterable[Resource], *objects: object) -> None:
        self.resources.update(resources)
        self.objects.extend(objects)


class ForeignCapture(Capture):
    """It lasts until another library's graph, and every copy of that, is gone.

    CUDA says so by calling a function, on any thread and perhaps after Python has shut down. So that function is
    sem_post, on memory that Python does not own.
    """

    __slots__ = ("semaphore",)
    ours = False

    def __init__(self, capture_id: int, graph: object) -> None:
        super().__init__()
        libc = _libc()
        self.id, self.semaphore = capture_id, libc.malloc(_SEMAPHORE_BYTES)
        libc.sem_init(ctypes.c_void_p(self.semaphore), 0, 0)
        post = ctypes.cast(libc.sem_post, ctypes.c_void_p).value
        token = driver.call("cuUserObjectCreate", self.semaphore, post, 1, _NO_DESTRUCTOR_SYNC)
        driver.call("cuGraphRetainUserObject", graph, token, 1, _MOVE_REFERENCE)

    def advance(self, wait: bool) -> bool:
        if self.semaphore and _libc().sem_trywait(ctypes.c_void_p(self.semaphore)) == 0:
            semaphore, self.semaphore = self.semaphore, 0
            _libc().free(ctypes.c_void_p(semaphore))
        return not self.semaphore

    def release(self) -> None:
        foreign.pop(self.id, None)
        self.resources, self.objects = set(), []


# By the driver's id. One of ours is here while it is in progress, and another library's while its graph lasts.
ours: dict[int, Capture] = {}
foreign: dict[int, ForeignCapture] = {}


def register(capture: Capture, stream: StreamRef) -> None:
    """Note the capture that we have just begun."""
    capture.id = int(driver.call("cuStreamGetCaptureInfo", stream.handle)[1])
    ours[capture.id] = capture


def unregister(capture: Capture) -> None:
    ours.pop(capture.id, None)


def capture_on(stream: StreamRef, about: str = "") -> Capture | None:
    """The capture that work on this stream goes into, if any. The stream's context must be current."""
    if stream.handle == LEGACY:
        return None
    state, capture_id, graph, *_ = driver.call("cuStreamGetCaptureInfo", stream.handle, about=about)
    if state != _ACTIVE:
        return None
    if known := ours.get(int(capture_id)) or foreign.get(int(capture_id)):
        return known
    capture = ForeignCapture(int(capture_id), graph)
    lifetime.pending.append(capture)
    foreign[capture.id] = capture
    return capture


@cache
def _libc() -> Any:
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    return libc
