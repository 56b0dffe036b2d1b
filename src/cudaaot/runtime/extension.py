"""The C extension, if it was built. Without it, each base class goes straight to the method that C falls back on."""

from collections.abc import Callable, Mapping
from typing import Any


class _PythonLaunchable:
    _fast_paths: dict[int, Any]
    _launch: Any

    def __call__(self, /, *arguments: object, **options: object) -> None:
        self._launch(*arguments, **options)


class _PythonEncodable:
    __slots__ = ()
    _encode: Any

    def __init__(self, *arguments: object, **options: object) -> None:
        self._encode(*arguments, **options)


class _PythonFinder:
    _find: Any

    def kernel(self, name: str, /, **variant: object) -> Any:
        return self._find(name, **variant)


class _PythonAllocator:
    __slots__ = ()
    _empty: Any
    _zeros: Any
    _empty_like: Any
    _dense: Any

    def empty(self, shape: object, dtype: object) -> Any:
        return self._empty(shape, dtype)

    def zeros(self, shape: object, dtype: object) -> Any:
        return self._zeros(shape, dtype)

    def empty_like(self, array: object, dtype: object = None, shape: object = None) -> Any:
        return self._empty_like(array, dtype, shape)

    def dense(self, array: object) -> Any:
        return self._dense(array)


def locator(types: Mapping[str, Any]) -> Callable[[str, str], object]:
    """For C to find a field by the names of its type and itself: a NamedTuple's index, or a slot's descriptor."""

    def locate(type_name: str, field: str) -> object:
        kind = types[type_name]
        return kind._fields.index(field) if issubclass(kind, tuple) else getattr(kind, field)

    return locate


try:
    from . import _launcher as native
    from ._launcher import Allocator, Encodable, Finder, Launchable
except ImportError:
    native, Allocator = None, _PythonAllocator  # type: ignore[assignment, misc]
    Encodable, Finder, Launchable = _PythonEncodable, _PythonFinder, _PythonLaunchable  # type: ignore[assignment, misc]

available = native is not None

__all__ = ["Allocator", "Encodable", "Finder", "Launchable", "available", "locator", "native"]
