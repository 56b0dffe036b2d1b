"""The C extension, if it was built. Without it, each base class goes straight to the method that C falls back on."""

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


try:
    from . import _launcher as native
    from ._launcher import Encodable, Finder, Launchable
except ImportError:
    native = None  # type: ignore[assignment]
    Encodable, Finder, Launchable = _PythonEncodable, _PythonFinder, _PythonLaunchable  # type: ignore[assignment, misc]

available = native is not None

__all__ = ["Encodable", "Finder", "Launchable", "available", "native"]
