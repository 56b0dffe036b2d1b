"""nvJitLink: relocatable code from several sources to one cubin, or LTO IR to one PTX."""

import ctypes
import os
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from . import native
from .result import CompilerResult

Form = Literal["cubin", "ptx", "ltoir", "fatbin", "library"]
_INPUT_TYPES = {"cubin": 1, "ptx": 2, "ltoir": 3, "fatbin": 4, "library": 6}
_PROGRESS = re.compile(r"^INFO: .*\n?", re.MULTILINE)
_UNDEFINED = re.compile(r"Undefined reference to '([^']+)'")


class Input(NamedTuple):
    name: str
    form: Form
    code: bytes


def undefined_symbols(log: str) -> set[str]:
    return set(_UNDEFINED.findall(log))


def link(path: str, inputs: Sequence[Input], options: Sequence[str]) -> CompilerResult:
    """With `-ptx` among the options the result is PTX."""
    library, linker = native.load(path), ctypes.c_void_p()
    status = library.nvJitLinkCreate(ctypes.byref(linker), *native.strings([*options, "-no-cache"]))
    if not linker:
        return CompilerResult(None, f"error: nvJitLinkCreate failed with status {status}")
    try:
        for name, form, code in inputs:
            size = ctypes.c_size_t(len(code) + (form == "ptx"))  # PTX counts its terminating NUL
            status = status or library.nvJitLinkAddData(linker, _INPUT_TYPES[form], code, size, os.fsencode(name))
        status = status or library.nvJitLinkComplete(linker)
        log = "\n".join(native.fetch_text(library, f"nvJitLinkGet{kind}Log", linker) for kind in ("Error", "Info"))
        log = _PROGRESS.sub("", log)
        if status:
            return CompilerResult(None, log.strip() or f"error: nvJitLink failed with status {status}")
        if "-ptx" in options:
            return CompilerResult(native.fetch(library, "nvJitLinkGetLinkedPtx", linker).rstrip(b"\0"), log)
        return CompilerResult(native.fetch(library, "nvJitLinkGetLinkedCubin", linker), log)
    finally:
        library.nvJitLinkDestroy(ctypes.byref(linker))
