"""What a launch knows of an op's arrays and of its stream. `ops/` has the public classes."""

from collections.abc import Mapping, Sequence
from typing import Any

from cudaaot.errors import ClosedError
from .. import extension
from .array_refs import ArrayRef


class Lender(extension.Allocator):
    """The stream of one call of an op."""

    __slots__ = ("_device", "_is_open", "_name", "_target")
    dry = False

    _name: str  # the op's
    _device: int | None
    _is_open: bool
    # Where C may launch: a stream, or a Library for its current one. None if it may not, as after the call.
    _target: object

    def _launch(self, kernel: Any, options: Mapping[str, object], arguments: Sequence[object]) -> None:
        raise NotImplementedError

    def _read(self, value: Any) -> ArrayRef:
        """Describe the library's own array that one of its Arrays holds."""
        raise NotImplementedError

    def _require_open(self, what: str) -> None:
        if not self._is_open:
            raise ClosedError(f"{what} is from a call of {self._name} that has returned, and cannot be kept after it")


class Borrowed:
    """An array that is lent to an op for one call."""

    __slots__ = ("_described", "_is_new", "_is_writable", "_stream", "_value")

    _stream: Lender
    _value: Any  # the library's own array
    _described: bytes  # set if C made it: the C ArrayRef, so that each launch need not ask the library
    _is_new: bool  # the stream made it, so it may be a result
    _is_writable: bool

    def _ref(self) -> ArrayRef:
        self._stream._require_open("an Array")
        array = self._stream._read(self._value)
        return array._replace(writable=array.writable and self._is_writable, op=self._stream)
