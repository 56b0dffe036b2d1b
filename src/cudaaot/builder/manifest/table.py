"""Reading values from a TOML table, with errors that name the file, the key and the fix."""

from collections.abc import Collection
from typing import Any, TypeVar

from cudaaot.errors import ManifestError, abridged

T = TypeVar("T")

_MAX_LISTED = 200
_KINDS = {str: "a string", dict: "a table", list: "a list", int: "a whole number", bool: "true or false"}


class Table:
    """Its `title` is "" at the top level, and None where the values are a function's arguments."""

    def __init__(self, file: str, title: str | None, values: dict[str, Any]) -> None:
        self.file, self.title, self.values = file, title, values

    def error(self, problem: str) -> ManifestError:
        return manifest_error(self.file, self.title, problem)

    def allow(self, keys: Collection[str], within: str = "") -> None:
        for key in self.values:
            if key not in keys:
                raise self.error(f'{within}has an unknown key "{key}"; {suggestion(key, keys)}')

    def get(self, key: str, kind: type[T]) -> T | None:
        value = self.values.get(key)
        return None if value is None else self.checked(key, value, kind)

    def checked(self, key: str, value: object, kind: type[T]) -> T:
        if type(value) is not kind:
            raise self.error(f"{key} must be {_KINDS[kind]}, but is {value!r:.60}")
        if kind is str and "\0" in str(value):
            raise self.error(f"{key} holds a NUL character; remove it")
        return value

    def table(self, key: str) -> "Table":
        return Table(self.file, f"{self.title}.{key}".lstrip("."), self.get(key, dict) or {})

    def inline(self, key: str, value: object) -> "Table":
        """A table within this one's `key`, whose errors name this one."""
        return Table(self.file, self.title, self.checked(key, value, dict))

    def items(self, key: str) -> list[Any]:
        """A list, or one value in place of a list."""
        value = self.values.get(key, [])
        return value if isinstance(value, list) else [value]

    def strings(self, key: str) -> list[str]:
        return [self.checked(f"each entry of {key}", item, str) for item in self.items(key)]

    def choice(self, key: str, choices: tuple[str, ...]) -> str | None:
        value = self.get(key, str)
        if value is not None and value.strip().lower() not in choices:
            raise self.error(f'{key} cannot be "{value}"; {suggestion(value, choices)}')
        return value and value.strip().lower()


def manifest_error(file: object, title: str | None, problem: str) -> ManifestError:
    where = "" if title is None else f"[{title}] " if title else "the top level "
    return ManifestError(f"{file}: {where}{problem}")


def suggestion(word: str, choices: Collection[str]) -> str:
    import difflib

    by_lowercase = {choice.lower(): choice for choice in choices}
    if nearest := difflib.get_close_matches(word.lower(), by_lowercase, 1):
        return f'did you mean "{by_lowercase[nearest[0]]}"?'
    return f"use one of: {', '.join(abridged(list(choices), _MAX_LISTED))}"
