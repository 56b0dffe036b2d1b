"""The libraries that make arrays: how C reads each one's, and which have a current stream."""

import sys
from collections.abc import Callable
from functools import cache
from typing import NamedTuple


class Library(NamedTuple):
    name: str
    current_stream: Callable[[int], object] | None = None  # on a device
    exchange_api: int = 0  # the address of PyTorch's DLPack table. C reads the others' arrays by `__dlpack__`


OTHER = Library("another library")

# The types that C may read, since Python has read an array of each.
array_types: dict[type, Library] = {}


@cache
def pytorch(exchange_api: int) -> Library:
    return Library("PyTorch", lambda device: sys.modules["torch"].cuda.current_stream(device), exchange_api)


@cache
def cupy() -> Library:
    return Library("CuPy", sys.modules["cupy"].cuda.get_current_stream)
