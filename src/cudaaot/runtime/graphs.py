"""Capturing a stream's work once, and replaying it."""

import ctypes
import weakref
from collections.abc import Callable
from functools import partial

from cudaaot import driver
from cudaaot.errors import ArgumentError, BoundsError, ClosedError, StateError
from .core import captures, contexts, lifetime, stream_refs
from .core.captures import Capture
from .core.lifetime import Resource
from .core.scopes import RLock, Scope, as_exit, entry
from .core.stream_refs import StreamLike, StreamRef
from .launch import loaded_kernel
from .launch.config import Extent, LaunchConfig, set_shape
from .launch.packed import PackedLaunch
from .memory import torch_tensors
from .memory.torch_tensors import TensorAlias
from .values.refusals import show

_MODES = ("global", "thread_local", "relaxed")


class Graph(lifetime.Closable):
    """Captured work. It keeps alive the kernels, arrays and callbacks that it uses."""

    def __init__(self) -> None:
        self._ready: tuple[Resource, Capture] | None = None
        self._not_ready: tuple[type[Exception], str] = (StateError, "the Graph is ready only after its with block")
        self._lock = RLock()  # the driver's graph objects are not thread-safe
        self._unregister: Callable[[], object] = lambda: None  # also runs if an interrupt skips the capture's end
        self._aliases: tuple[TensorAlias, ...] | None = None  # of its tensors, gathered at a replay

    @property
    def launches(self) -> tuple[str, ...]:
        """The names of the kernels that cudaaot launched in the capture, in order. `update` counts these."""
        return tuple(launch.kernel.name for launch in self._parts()[1].launches)

    def launch(self, *, stream: StreamLike) -> None:
        """Queue one replay."""
        executable, capture = self._parts()
        ref = stream_refs.resolve(stream, lambda: executable.device)
        if ref.device != executable.device:
            raise ArgumentError(f"the graph is of device {executable.device}, and the stream of device {ref.device}")
        with self._lock:
            self._check_tensors(capture)
            if ref.key not in executable.users:
                launched = [resource for launch in capture.launches for resource in launch.resources]
                for resource in {executable, *capture.resources, *launched}:
                    resource.record_use(ref)
            if ref.handle > stream_refs.PER_THREAD:  # a real stream brings its own context
                driver.call("cuGraphLaunch", executable.handle, ref.handle)
            else:
                with contexts.current(ref.device):
                    driver.call("cuGraphLaunch", executable.handle, ref.handle)

    def update(
        self,
        index: int,
        /,
        *arguments: object,
        grid: Extent | None = None,
        block: Extent | None = None,
        shared_bytes: int | None = None,
    ) -> None:
        """Give one launch new arguments, for replays queued from now on. Keywords left out stay as they are."""
        executable, capture = self._parts()
        with self._lock:
            count = len(capture.launches)
            if not isinstance(index, int) or not -count <= index < count:
                raise BoundsError(f"the graph has {count} launches, numbered from 0, but got {show(index)}")
            earlier = capture.launches[index]
            kernel, kept = earlier.kernel, LaunchConfig(*earlier.config)
            given = {"grid": grid, "block": block, "shared_bytes": shared_bytes}
            options = {key: value for key, value in kept._asdict().items() if not kernel.sets(key)}
            options |= {key: value for key, value in given.items() if value is not None}
            launch = PackedLaunch(kernel, options, arguments, None)
            _require_same_node(kernel.name, kept, launch.config)
            _set_node(executable.handle, earlier.node, launch)
            capture.launches[index] = launch.captured(earlier.node)
            if launch.owners or earlier.owners:
                self._aliases = None
            users = list(executable.users.values())
            for resource in launch.resources:
                for ref in users:
                    resource.record_use(ref)
            lifetime.hold(earlier, *users)  # for replays that are already queued
        lifetime.collect(thorough=False)

    def _check_tensors(self, capture: Capture) -> None:
        if self._aliases is None:
            owners = [owner for launch in capture.launches for owner in launch.owners]
            self._aliases = torch_tensors.aliases_among([*owners, *capture.objects])
        if self._aliases and not torch_tensors.are_unmoved(self._aliases):
            torch_tensors.require_unmoved(self._aliases, "the graph", "the capture", "capture it again, or update it")

    def _parts(self) -> tuple[Resource, Capture]:
        if (ready := self._ready) is None:
            kind, message = self._not_ready
            raise kind(message)
        return ready

    def _release(self) -> None:
        self._not_ready = (ClosedError, "the Graph is closed")
        self._ready = self._aliases = None


class Capturing(Scope):
    """The `with` block of `Stream.capture`. Only the capture's end makes the stream usable again."""

    def __init__(self, stream: StreamRef, mode: str) -> None:
        if mode not in _MODES:
            raise ArgumentError(f'mode needs "global", "thread_local" or "relaxed", but got {show(mode)}')
        self._stream, self._graph, self._capture = stream, Graph(), Capture()
        self._entered = False
        self._graph._unregister = weakref.finalize(self._graph, captures.unregister, self._capture)
        nodes = ctypes.c_void_p()
        finish = partial(_instantiate, self._graph, self._capture, stream.device, nodes)
        end = as_exit("cuStreamEndCapture", 10000, stream.handle, ctypes.byref(nodes), then=finish)
        super().__init__(entry("cuStreamBeginCapture", 10010, 2), (stream.handle, _MODES.index(mode)), end)

    def _enter(self, statuses: list[int]) -> Graph:
        if self._entered:
            raise StateError("each with block needs its own call of stream.capture()")
        self._entered = True
        with contexts.current(self._stream.device):
            lifetime.begin_capture(self._graph, self._stream, partial(super()._enter, statuses))
        captures.register(self._capture, self._stream)
        return self._graph


def _instantiate(
    graph: Graph, capture: Capture, device: int, handle: ctypes.c_void_p, status: int, raised: bool
) -> None:
    """What follows cuStreamEndCapture, which gave this handle and status."""
    graph._not_ready = (StateError, "the Graph's capture failed")
    nodes = Resource(device, handle.value or 0, "cuGraphDestroy") if status == driver.SUCCESS else None
    lifetime.end_capture(graph)
    graph._unregister()
    if raised:
        return
    if nodes is None:
        raise driver.failure(status, "cuStreamEndCapture")
    with contexts.current(device), contexts.relaxed():
        executable = int(driver.call("cuGraphInstantiate", nodes.handle, 0))
    graph._ready = (Resource(device, executable, "cuGraphExecDestroy", kept=(nodes, capture)), capture)
    lifetime.collect(thorough=False)


def _require_same_node(kernel: str, captured: LaunchConfig, new: LaunchConfig) -> None:
    """CUDA updates only a node's grid, block, shared memory and parameters."""
    if captured.is_empty or new.is_empty:
        raise ArgumentError(f"{kernel}: an empty grid is no part of a graph; capture it again")
    for keyword in ("cluster", "cooperative", "dependent"):
        if (was := getattr(captured, keyword)) != (now := getattr(new, keyword)):
            raise ArgumentError(
                f"{kernel}: its contract gives {keyword}={now} for these arguments, but the graph has {was}; "
                "capture it again"
            )


def _set_node(executable: int, node: int, launch: PackedLaunch) -> None:
    kernel = launch.kernel
    parameters = driver.api().CUDA_KERNEL_NODE_PARAMS()
    set_shape(parameters, launch.config)
    parameters.kernelParams = launch.parameters
    with contexts.current(kernel.device):
        parameters.func = loaded_kernel.in_context(kernel)
        driver.call("cuGraphExecKernelNodeSetParams", executable, node, parameters, about=kernel.name)
