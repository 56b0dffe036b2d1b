"""The C launcher where it was built, and what stands in for it where it was not."""

import os
from functools import cache
from typing import TYPE_CHECKING, Any

from cudaaot import driver

# The ways in which C reads an argument, by its exact type. A type that is not here goes to Python, which may add it.
# A PyTorch type maps to the address of its DLPack exchange API instead.
BUFFER, VIEW, TENSOR_MAP, DLPACK = range(4)
readers: dict[type, int] = {}

_FUNCTIONS = (
    ("cuLaunchKernel", 4000),
    ("cuLaunchKernelEx", 11060),
    ("cuStreamIsCapturing", 10000),
    ("cuStreamGetCtx", 9020),
    ("cuCtxGetCurrent", 4000),
    ("cuCtxPushCurrent", 4000),
    ("cuCtxPopCurrent", 4000),
)


class _PythonOnly:
    """Has the C base classes' interface, and hands every call to `_launch`."""

    _plans: dict[int, Any]
    _launch: Any

    def __call__(self, /, *arguments: object, **options: object) -> None:
        self._launch(*arguments, **options)


if TYPE_CHECKING:
    from cudaaot.runtime import _launcher
    from cudaaot.runtime._launcher import BoundBase as BoundBase
    from cudaaot.runtime._launcher import KernelBase as KernelBase

    extension = _launcher
    available: bool
else:
    try:
        from cudaaot.runtime import _launcher as extension
    except ImportError:
        extension = None
    available = extension is not None
    KernelBase = extension.KernelBase if available else _PythonOnly
    BoundBase = extension.BoundBase if available else _PythonOnly


@cache
def connect() -> None:
    """Give C the driver's functions. Until then, and in a forked child, it hands every call to Python."""
    from cudaaot.runtime.streams import Stream

    addresses = tuple(driver.address(*function) for function in _FUNCTIONS)
    extension.connect(addresses, Stream, readers, driver.callback_threads)
    os.register_at_fork(after_in_child=extension.disconnect)
