"""Registering c/xla/handler.c with JAX, and telling it the kernels that programs name."""

import ctypes
import hashlib
import threading
from collections.abc import Sequence

import jax

from cudaaot import driver
from cudaaot.errors import StateError
from cudaaot.runtime import extension
from cudaaot.runtime.core import contexts
from cudaaot.runtime.core.devices import limits_of
from cudaaot.runtime.core.lifetime import Resource
from cudaaot.runtime.kernels import Choice, Kernel
from cudaaot.runtime.launch.loaded_kernel import LoadedKernel

TARGET = "cudaaot_op"

_lock = threading.Lock()
_is_registered = False
# By their image's SHA-256. XLA does not say when an executable is gone, so these stay loaded, also if they are closed.
_libraries: dict[str, list[Resource]] = {}
_digests: dict[tuple[int, int], bytes] = {}  # by CUkernel and device


def register(op: str) -> None:
    global _is_registered
    if not extension.available:
        raise StateError(f"{op}: ops in JAX need cudaaot's C extension; install a C compiler, and then cudaaot again")
    with _lock:
        if not _is_registered:
            handler = jax.ffi.pycapsule(ctypes.c_void_p(extension.native.connect_xla(driver.address)))
            for platform in ("CUDA", "cpu"):  # on the CPU it only says what is wrong
                jax.ffi.register_ffi_target(TARGET, handler, platform=platform)
            _is_registered = True


def digest_of(kernel: Kernel, loaded: LoadedKernel, devices: Sequence[int]) -> bytes:
    """The name by which the handler finds the kernel, on each of these devices that is like the one it is loaded on.

    A trace does not know where it will run, and the handler cannot load. The digest is the same in another process.
    """
    with _lock:
        if (loaded.handle, loaded.device) not in _digests:
            if isinstance(kernel, Choice):  # it has none only if its package has since been closed, and `_add` says so
                chosen = (each for each in kernel._kernels if each._loaded.get(loaded.device) is loaded)
                kernel = next(chosen, kernel._kernels[0])
            _add(kernel, loaded, [device for device in devices if _kind(device) == _kind(loaded.device)])
        return _digests[loaded.handle, loaded.device]


def _add(kernel: Kernel, loaded: LoadedKernel, devices: Sequence[int]) -> None:
    _, image, _ = kernel._images.load(kernel.name, kernel._match.holders, loaded.device)
    copies = _libraries.setdefault(image.sha256, [])  # each of which has its own variables
    if loaded.library not in copies:
        copies.append(loaded.library)
    name = repr((image.sha256, copies.index(loaded.library), loaded.info.symbol, _kind(loaded.device)))
    digest = hashlib.sha256(name.encode()).digest()[:16]
    for each in [kernel._load(device) for device in devices]:
        extension.native.add_xla_kernel(digest, contexts.primary(each.device), each.handle)
        _digests[each.handle, each.device] = digest


def _kind(device: int) -> tuple[int, int]:
    """What the choice of an image and a contract's values depend on."""
    return driver.capability(device), limits_of(device).multiprocessors
