"""A digest of functions and of what they name, which is the same in each process until one of those changes."""

import hashlib
import sys
from collections.abc import Iterator, Mapping
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from cudaaot import __version__
from cudaaot.runtime.kernels import Kernel
from cudaaot.runtime.packages import Package

_VALUES = (type(None), int, float, complex, str, bytes, range, Enum, PurePath)
# PyTorch's caches have its own version in their keys, and the rest does not decide a graph.
_OPAQUE = {"torch", "numpy", "jax", "cupy", "cudaaot", *sys.stdlib_module_names} - {"__main__"}


def of(root: object) -> str:
    """Code leads to the globals that it names, and an object or a module to the attributes that some code names."""
    digest = hashlib.sha256(__version__.encode())
    seen: dict[int, tuple[int, object]] = {}  # it keeps each object, so that no other gets its id
    names: set[str] = set()
    holders: list[dict[str, Any]] = []  # of each object, the attributes that nothing has named yet
    waiting = [root]
    while waiting:
        value = waiting.pop()
        if isinstance(value, _VALUES):
            text = hex(value) if type(value) is int else repr(value)
        elif id(value) in seen:
            text = f"#{seen[id(value)][0]}"
        else:
            seen[id(value)] = (len(seen), value)
            parts = list(_parts(value))
            text = f"{type(value).__name__} of {len(parts)}"
            waiting += parts
            names.update(value.co_names if isinstance(value, CodeType) else ())
            if not _is_opaque(value) and isinstance(attributes := getattr(value, "__dict__", None), Mapping):
                holders.append(dict(attributes))
        digest.update(text.encode(errors="backslashreplace") + b"\0")
        if not waiting:
            for holder in holders:
                waiting += [(key, holder.pop(key)) for key in list(holder) if key in names or key in _IMPLICIT]
    return digest.hexdigest()


_IMPLICIT = ("__wrapped__", "__call__", "__init__", "__getitem__")


def _parts(value: Any) -> Iterator[object]:
    if isinstance(value, CodeType):
        yield from (value.co_code, value.co_consts, value.co_names, value.co_varnames)
    elif isinstance(value, tuple | list):
        yield from value
    elif isinstance(value, set | frozenset):
        yield from sorted(repr(each) for each in value if isinstance(each, _VALUES))
    elif isinstance(value, dict):
        yield from list(value.items())
    elif isinstance(value, partial):
        yield from (value.func, value.args, value.keywords)
    elif isinstance(value, MethodType | staticmethod | classmethod):
        yield from (value.__func__, getattr(value, "__self__", None))
    elif isinstance(value, property):
        yield value.fget
    elif isinstance(value, Package | Kernel):
        file = value._images._file
        yield file and [member.CRC for member in file._zip.infolist()]
    elif isinstance(value, ModuleType):
        yield value.__name__
    elif _is_opaque(value):
        yield getattr(value, "__qualname__", None) if callable(value) else None
    elif isinstance(value, FunctionType):
        yield from (value.__code__, value.__defaults__, value.__kwdefaults__)
        yield from (value.__globals__.get(name) for name in _names_in(value.__code__))
        yield from (_contents(cell) for cell in value.__closure__ or ())
    else:
        yield value.__bases__ if isinstance(value, type) else type(value)


def _is_opaque(value: Any) -> bool:
    if isinstance(value, ModuleType):
        return value.__name__.partition(".")[0] in _OPAQUE
    return str(getattr(value, "__module__", None)).partition(".")[0] in _OPAQUE


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        yield from _names_in(constant) if isinstance(constant, CodeType) else ()


def _contents(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # its variable has no value yet
        return None
