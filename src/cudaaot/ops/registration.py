"""Making each op an operator of PyTorch as soon as both exist, whichever of the two comes first."""

import sys
import threading
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from cudaaot.errors import ArgumentError, StateError
from . import imports
from .definition import Definition

_lock = threading.RLock()
_waiting: dict[Definition, tuple[Any, dict[str, Any]]] = {}  # in the order of definition
_failures: dict[Definition, Exception] = {}


def add(definition: Definition, front: Any, names: dict[str, Any]) -> None:
    """See `pytorch.register`. A clash raises here if PyTorch is there, and else when the op is given tensors."""
    with _lock:
        _waiting[definition] = (front, names)
        _watch()
    if isinstance(sys.modules.get("torch"), ModuleType):
        _register_all()
        if isinstance(_failures.get(definition), ArgumentError):
            raise _failures.pop(definition)


def refresh_gradient(definition: Definition) -> None:
    with _lock:
        if definition not in _waiting and definition not in _failures:
            import_module(".pytorch", __package__).refresh_gradient(definition)


def require(definition: Definition) -> None:
    if definition in _waiting:
        _register_all()
    if failure := _failures.get(definition):
        raise type(failure)(*failure.args) from failure.__cause__


@cache
def _watch() -> None:
    if sys.modules.get("torch") is None:
        imports.after_import("torch", _register_all)


def _register_all() -> None:
    """It raises nothing, since neither `import torch` nor a program that uses another library is at fault."""
    import_module("torch")  # without the lock, as this waits for another thread's import, which ends here too
    with _lock:
        for definition, (front, names) in list(_waiting.items()):
            try:
                import_module(".pytorch", __package__).register(definition, front, names)
            except Exception as error:
                _failures[definition] = _failure(definition, error)
                names["__call__"] = names["__in_python__"]  # C would not refuse
            del _waiting[definition]


def _failure(definition: Definition, error: Exception) -> Exception:
    if isinstance(error, ArgumentError):
        return error
    failure = StateError(f"{definition.schema.name}: this PyTorch cannot take it as an operator ({error!r:.300})")
    failure.__cause__ = error
    return failure
