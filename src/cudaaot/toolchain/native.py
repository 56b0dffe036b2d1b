"""The calling conventions that NVIDIA's compiler libraries share."""

import ctypes
import os
from collections.abc import Sequence
from functools import cache
from typing import Any

from cudaaot.errors import ToolchainError


@cache
def load(path: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(path)
    except OSError as error:
        raise ToolchainError(f"cannot load {path}: {error}; reinstall the CUDA toolkit") from None


def strings(texts: Sequence[str]) -> tuple[int, Any]:
    """An argc and an argv."""
    return len(texts), (ctypes.c_char_p * len(texts))(*map(os.fsencode, texts))


def fetch(library: ctypes.CDLL, getter: str, handle: ctypes.c_void_p) -> bytes:
    """Call `getter`Size, then `getter` with a buffer of that size."""
    size = ctypes.c_size_t()
    if library[f"{getter}Size"](handle, ctypes.byref(size)) or not size.value:
        return b""
    buffer = ctypes.create_string_buffer(size.value + 1)
    if status := library[getter](handle, buffer):
        raise ToolchainError(f"{getter} failed with status {status}")
    return buffer.raw[: size.value]


def fetch_text(library: ctypes.CDLL, getter: str, handle: ctypes.c_void_p) -> str:
    return fetch(library, getter, handle).rstrip(b"\0").decode(errors="replace")
