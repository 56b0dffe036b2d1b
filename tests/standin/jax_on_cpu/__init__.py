"""JAX's CPU backend as a GPU. It calls the real XLA handler, which calls the stand-in driver."""

import ctypes
import subprocess
import tempfile
from contextlib import contextmanager
from functools import cache
from itertools import takewhile
from pathlib import Path
from unittest import mock

import jax

import cudaaot
from cudaaot import driver
from cudaaot.runtime import extension
from cudaaot.runtime.core import contexts

jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_cpu_enable_async_dispatch", False)  # or a call could outlast its test's stream


@cache
class Shim:
    """One for the process, since XLA keeps a handler for good."""

    def __init__(self):
        headers = ["-I", jax.ffi.include_dir(), "-I", Path(cudaaot.__file__).parent / "runtime/c/xla"]
        with tempfile.TemporaryDirectory() as folder:
            source, library = Path(__file__).with_name("shim.c"), f"{folder}/shim.so"
            subprocess.run(["gcc", "-shared", "-fPIC", *headers, source, "-o", library], check=True)
            self.library = ctypes.CDLL(library)

    def set(self, name, value):
        ctypes.c_void_p.in_dll(self.library, name).value = value

    def addresses(self):
        """Of the last call's operands, and then its results."""
        return list(takewhile(bool, (ctypes.c_void_p * 64).in_dll(self.library, "addresses")))

    def _connect(self, address_of, connect=extension.native.connect_xla):
        self.set("handler", connect(address_of))
        return ctypes.cast(self.library.shim, ctypes.c_void_p).value


@contextmanager
def as_gpus(stream, devices=(0,)):
    """JAX's first CPU devices pass for these of the stand-in's, and all their work goes to `stream`."""
    jax.config.update("jax_platforms", "cpu")
    shim, gpus = Shim(), dict(zip(jax.devices(), devices, strict=False))
    shim.set("stream", stream.handle)
    shim.set("shift", 0)
    with contexts.current(0):  # the stand-in fills only memory that it knows
        driver.call("cuMemHostRegister", 1, 1 << 56, 0)
    try:
        with (
            mock.patch("cudaaot.ops.jax._gpus", lambda: gpus),
            mock.patch.object(extension.native, "connect_xla", shim._connect),
        ):
            yield shim
    finally:
        with contexts.current(0):
            driver.call("cuMemHostUnregister", 1)
