"""A struct that names only some of its fields."""

from typing import Any


class zeroed(dict[str, Any]):
    """`zeroed(**fields)` is a struct with these fields, whose other fields are zero."""

    __slots__ = ()

    def copy(self) -> "zeroed":
        return zeroed(self)

    def __or__(self, other: dict[str, Any]) -> "zeroed":  # type: ignore[override]
        return zeroed({**self, **other}) if isinstance(other, dict) else NotImplemented

    def __repr__(self) -> str:
        return f"cudaaot.zeroed({', '.join(f'{name}={value!r}' for name, value in self.items())})"
