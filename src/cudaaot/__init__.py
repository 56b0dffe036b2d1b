"""Compile CUDA kernels ahead of time, and launch them with checked arguments.

This module is the whole public API. All but the errors load on first use, so that the command line does not pay
for the runtime, nor a deployed app for the builder.
"""

from importlib import import_module

from cudaaot import errors as _errors
from cudaaot.errors import *  # noqa: F403

TYPE_CHECKING = False  # importing typing would cost more than the rest of this module

__version__ = "0.1.0"

if TYPE_CHECKING:
    from cudaaot.builder.build import BuildResult as BuildResult
    from cudaaot.builder.build import build as build
    from cudaaot.jit import compile as compile
    from cudaaot.ops.decorator import op as op
    from cudaaot.ops.streams import Array as Array
    from cudaaot.ops.streams import OpStream as OpStream
    from cudaaot.runtime.core.devices import Device as Device
    from cudaaot.runtime.core.devices import devices as devices
    from cudaaot.runtime.core.stream_refs import StreamLike as StreamLike
    from cudaaot.runtime.events import Event as Event
    from cudaaot.runtime.graphs import Graph as Graph
    from cudaaot.runtime.kernels import BoundLaunch as BoundLaunch
    from cudaaot.runtime.kernels import Kernel as Kernel
    from cudaaot.runtime.launch.tensor_maps import TensorMap as TensorMap
    from cudaaot.runtime.memory.allocation import pin as pin
    from cudaaot.runtime.memory.allocation import pinned as pinned
    from cudaaot.runtime.memory.array_refs import View as View
    from cudaaot.runtime.memory.array_refs import view as view
    from cudaaot.runtime.memory.buffers import Buffer as Buffer
    from cudaaot.runtime.packages import Package as Package
    from cudaaot.runtime.packages import load as load
    from cudaaot.runtime.profiling import NvtxRange as NvtxRange
    from cudaaot.runtime.profiling import start_profiler as start_profiler
    from cudaaot.runtime.profiling import stop_profiler as stop_profiler
    from cudaaot.runtime.streams import Stream as Stream
    from cudaaot.runtime.tuning import tune as tune
    from cudaaot.runtime.values.zeroed import zeroed as zeroed

_HOMES = {
    "builder.build": ("BuildResult", "build"),
    "jit": ("compile",),
    "ops.decorator": ("op",),
    "ops.streams": ("Array", "OpStream"),
    "runtime.memory.array_refs": ("View", "view"),
    "runtime.memory.buffers": ("Buffer",),
    "runtime.core.devices": ("Device", "devices"),
    "runtime.events": ("Event",),
    "runtime.graphs": ("Graph",),
    "runtime.kernels": ("BoundLaunch", "Kernel"),
    "runtime.memory.allocation": ("pin", "pinned"),
    "runtime.packages": ("Package", "load"),
    "runtime.profiling": ("NvtxRange", "start_profiler", "stop_profiler"),
    "runtime.core.stream_refs": ("StreamLike",),
    "runtime.streams": ("Stream",),
    "runtime.launch.tensor_maps": ("TensorMap",),
    "runtime.tuning": ("tune",),
    "runtime.values.zeroed": ("zeroed",),
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted([*_HOME_OF, *_errors.__all__])

    def __getattr__(name: str) -> object:
        if name not in _HOME_OF:
            raise AttributeError(f"module 'cudaaot' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"cudaaot.{_HOME_OF[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
