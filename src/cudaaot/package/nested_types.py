"""Types as users see them. A layout is a row of the package's `types`, with rows in place of their numbers."""

from cudaaot.signature import Mdspan, Type
from .metadata import Json

# Rows share rows, so a small table can stand for gigabytes of nested text. Types are measured before they are nested.
MAX_LAYOUT_CHARS = 4 << 20
_CHARS_BESIDE_A_NAME = 40


class Layouts:
    """Gives layouts of about `room` characters in all. It remembers types by identity, so they must outlive it."""

    def __init__(self, room: int = MAX_LAYOUT_CHARS) -> None:
        self._room = room
        self._chars: dict[tuple[int, int], int] = {}

    def of(self, type_: Type) -> Json | None:
        """None if the type is not recorded, or is too large."""
        chars = self._measure(type_, 0)
        if type_.kind == "untyped" or chars > min(self._room, MAX_LAYOUT_CHARS):
            return None
        self._room -= chars
        return _nested(type_, 0)

    def _measure(self, type_: Type, pointers: int) -> int:
        """About how long its JSON is, behind that many pointers."""
        if (id(type_), pointers) not in self._chars:
            fields = type_.fields if _shows_fields(type_, pointers) else ()
            names = [type_.name, *(field.name for field in fields), *(name for name, _ in type_.values)]
            parts = [field.type for field in fields]
            if type_.mdspan:
                parts += [type_.mdspan.pointer, type_.mdspan.index]
            chars = sum(len(name) + _CHARS_BESIDE_A_NAME for name in names)
            chars += sum(self._measure(part, pointers) for part in parts)
            if type_.element:
                chars += self._measure(type_.element, _behind(type_, pointers))
            self._chars[id(type_), pointers] = chars
        return self._chars[id(type_), pointers]


def describe_mdspan(type_: Type) -> str | None:
    """The array that a span or an mdspan takes, if the type is one."""
    view = type_.mdspan
    if not (view and view.pointer.element):
        return None
    element = f"{view.pointer.element.name:.200}"
    extents = "".join(f"[{'?' if extent is None else extent}]" for extent in view.extents)
    if view.layout == "span":
        return f"a span of {element}{extents}"
    return f"an mdspan of {element}{extents}, layout_{view.layout}, {view.index.dtype} indices"


def _behind(type_: Type, pointers: int) -> int:
    """How many pointers lead to its element, of which two are as good as any more."""
    return min(2, pointers + (type_.kind == "pointer"))


def _shows_fields(type_: Type, pointers: int) -> bool:
    return pointers < 2 or type_.kind not in ("struct", "union")


def _nested(type_: Type, pointers: int) -> Json:
    fields = type_.fields if _shows_fields(type_, pointers) else ()
    others = {
        "const": type_.const,
        "dtype": type_.dtype,
        "element": type_.element and _nested(type_.element, _behind(type_, pointers)),
        "count": type_.count,
        "fields": [[f.name, _nested(f.type, pointers), f.offset, f.bits, f.bit_offset] for f in fields],
        "values": [list(pair) for pair in type_.values],
        "swizzle": type_.swizzle,
        "mdspan": type_.mdspan and _mdspan(type_.mdspan, pointers),
    }
    always = {"name": type_.name, "kind": type_.kind, "size": type_.size, "align": type_.align}
    return always | {key: value for key, value in others.items() if value}


def _mdspan(mdspan: Mdspan, pointers: int) -> Json:
    types = {"pointer": _nested(mdspan.pointer, pointers), "index": _nested(mdspan.index, pointers)}
    row = {key: list(value) if isinstance(value, tuple) else value for key, value in vars(mdspan).items()}
    return {key: value for key, value in (row | types).items() if value != []}
