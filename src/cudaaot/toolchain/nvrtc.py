"""NVRTC: CUDA C++ to PTX or LTO IR."""

import ctypes
import os
from collections.abc import Sequence

from cudaaot.errors import ToolchainError
from . import native
from .discovery import Toolkit
from .result import CompilerResult

# The file in which NVRTC says that an error in a name expression is.
NAME_EXPRESSIONS = "__nv_name_map"
_PCH_HEAP_BYTES = 1 << 30  # the default is too small for CCCL


def _library(toolkit: Toolkit) -> ctypes.CDLL:
    path = toolkit.parts["nvrtc"]
    # NVRTC opens its builtins by bare name, which finds only a library that is loaded or on the search path.
    native.load(os.path.join(os.path.dirname(path), f"libnvrtc-builtins.so.{toolkit.version}"))
    return native.load(path)


def supported_sms(toolkit: Toolkit) -> list[int]:
    library, count = _library(toolkit), ctypes.c_int()
    library.nvrtcGetNumSupportedArchs(ctypes.byref(count))
    sms = (ctypes.c_int * count.value)()
    library.nvrtcGetSupportedArchs(sms)
    return list(sms)


def compile_source(
    toolkit: Toolkit, name: str, text: bytes, options: Sequence[str], kernels: Sequence[str]
) -> CompilerResult:
    """Compile `text` as the file `name`, and instantiate the templates in `kernels`."""
    library, program = _library(toolkit), ctypes.c_void_p()
    # The default execution space lets unannotated functions through, which CuTe needs.
    options = [*options, "--device-as-default-execution-space", "--device-int128"]
    options.append("--no-cache")  # its own cache loads the driver
    if "--pch" in options:
        library.nvrtcSetPCHHeapSize(ctypes.c_size_t(_PCH_HEAP_BYTES))
    program_name = os.fsencode(f"./{name}" if name.startswith("-") else name)
    if status := library.nvrtcCreateProgram(ctypes.byref(program), text, program_name, 0, None, None):
        raise ToolchainError(f"nvrtcCreateProgram failed with status {status}")
    try:
        for kernel in kernels:
            library.nvrtcAddNameExpression(program, kernel.encode())
        status = library.nvrtcCompileProgram(program, *native.strings(options))
        log = native.fetch_text(library, "nvrtcGetProgramLog", program)
        if status:
            library.nvrtcGetErrorString.restype = ctypes.c_char_p
            return CompilerResult(None, log or f"error: {library.nvrtcGetErrorString(status).decode()}")
        symbols = {}
        for kernel in kernels:
            symbol = ctypes.c_char_p()
            library.nvrtcGetLoweredName(program, kernel.encode(), ctypes.byref(symbol))
            if symbol.value:
                symbols[kernel] = symbol.value.decode()
        if "-dlto" in options:
            return CompilerResult(native.fetch(library, "nvrtcGetLTOIR", program), log, symbols)
        return CompilerResult(native.fetch(library, "nvrtcGetPTX", program).rstrip(b"\0"), log, symbols)
    finally:
        library.nvrtcDestroyProgram(ctypes.byref(program))
