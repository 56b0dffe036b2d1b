"""A digest of functions and of what they name, which is the same in each process until one of those changes."""

import hashlib
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from cudaaot import __version__
from cudaaot.runtime.kernels import Kernel
from cudaaot.runtime.packages import Package

_VALUES = (type(None), int, float, complex, str, bytes, range, Enum, PurePath)
_NEVER_ENTERED = {"torch", "numpy", "jax", "cupy", "cudaaot", *sys.stdlib_module_names}
_IMPLICIT = ("__wrapped__", "__call__", "__init__", "__getitem__")  # attributes that code uses without naming them


def of(functions: Mapping[str, Callable[..., Any]]) -> str:
    """Code leads to the globals that it names, and an object or a module to the attributes that some code names.

    An installed library that holds none of the functions counts only by its version.
    """
    own = {_package_of(function) for function in functions.values()}
    digest = hashlib.sha256(__version__.encode())
    seen: dict[int, tuple[int, object]] = {}  # it keeps each object, so that no other gets its id
    names = set(_IMPLICIT)
    holders: list[dict[str, Any]] = []  # of each object, the attributes that nothing has named yet
    waiting: list[Any] = sorted(functions.items())
    while waiting:
        value = waiting.pop()
        if isinstance(value, _VALUES):
            text = hex(value) if type(value) is int else repr(value)
        elif id(value) in seen:
            text = f"#{seen[id(value)][0]}"
        else:
            if not isinstance(value, tuple):  # whether equal ones are one object is up to the interpreter
                seen[id(value)] = (len(seen), value)
            is_entered = (package := _package_of(value)) in own or not _is_installed(package)
            parts = list(_parts(value, is_entered))
            text = f"{type(value).__name__} of {len(parts)}"
            waiting += parts
            names.update(value.co_names if isinstance(value, CodeType) else ())
            if is_entered or (package == "types" and not isinstance(value, ModuleType)):  # as a SimpleNamespace is
                holders.append(dict(getattr(value, "__dict__", {})))
        digest.update(text.encode(errors="backslashreplace") + b"\0")
        if not waiting:
            waiting = [(key, holder.pop(key)) for holder in holders for key in list(holder) if key in names]
    return digest.hexdigest()


def _parts(value: Any, is_entered: bool) -> Iterator[object]:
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
    elif isinstance(value, ModuleType) or not is_entered:
        yield getattr(value, "__name__", None) if callable(value) or isinstance(value, ModuleType) else None
        yield str(value) if type(value).__name__ == "dtype" else None
        yield getattr(sys.modules.get(_package_of(value)), "__dict__", {}).get("__version__")
    elif isinstance(value, FunctionType):
        yield from (value.__code__, value.__defaults__, value.__kwdefaults__)
        yield from (value.__globals__.get(name) for name in _names_in(value.__code__))
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # its variable has no value yet
                yield cell.cell_contents
    else:
        yield value.__bases__ if isinstance(value, type) else type(value)


def _package_of(value: Any) -> str:
    module = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", type(value).__module__)
    return str(module).partition(".")[0]


def _is_installed(package: str) -> bool:
    path = str(getattr(sys.modules.get(package), "__file__", ""))
    return package in _NEVER_ENTERED or "site-packages" in path or "dist-packages" in path


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        yield from _names_in(constant) if isinstance(constant, CodeType) else ()
