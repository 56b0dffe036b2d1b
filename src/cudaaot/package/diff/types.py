"""Whether a type still takes the arguments that it took, however it is spelled, and if not where it differs."""

from collections.abc import Sequence
from typing import NamedTuple

from cudaaot.errors import abridged
from cudaaot.signature import Param, Type, describe_map
from ..nested_types import describe_mdspan

_MAX_MEMBERS = 32


class _Difference(NamedTuple):
    path: str  # from the parameter: ".tile.mode"
    old: Type
    new: Type


class TypeComparison:
    """Remembers types by identity, since their parts are shared many times over. They must outlive it."""

    def __init__(self) -> None:
        self._known: dict[tuple[int, int, bool], _Difference | None] = {}

    def of_params(self, old: Sequence[Param], new: Sequence[Param]) -> tuple[str, str] | None:
        """The first part of a parameter that differs, before and after."""
        for was, now in zip(old, new, strict=False):
            if found := self._of(was.type, now.type):
                return (
                    f"{was.name}{found.path}: {_spelled(found.old)}",
                    f"{now.name}{found.path}: {_spelled(found.new)}",
                )
        return None

    def _of(self, old: Type, new: Type, pointee: bool = False) -> _Difference | None:
        if (id(old), id(new), pointee) not in self._known:
            self._known[id(old), id(new), pointee] = self._compare(old, new, pointee)
        return self._known[id(old), id(new), pointee]

    def _compare(self, old: Type, new: Type, pointee: bool) -> _Difference | None:
        if pointee and {old.kind, new.kind} <= {"struct", "union"} and not (old.size and new.size):
            return None  # behind two pointers, the size is recorded only if the code that gave the types used it
        # An enum may gain enumerators.
        if _layout(old) != _layout(new) or not set(old.values) <= set(new.values):
            return _Difference("", old, new)
        if old.mdspan and new.mdspan:  # not every package records that a struct is one
            was_view, now_view = old.mdspan, new.mdspan
            if (
                (was_view.layout, was_view.extents) != (now_view.layout, now_view.extents)
                or self._of(was_view.pointer, now_view.pointer, pointee)
                or self._of(was_view.index, now_view.index, pointee)
            ):
                return _Difference("", old, new)
            return None  # its fields are the toolkit's own
        if (
            old.element
            and new.element
            and (found := self._of(old.element, new.element, pointee or old.kind != "array"))
        ):
            if old.kind == "pointer" and (found.path or (found.old.fields and found.new.fields)):
                return found._replace(path=f"[0]{found.path}")
            return found if old.kind == "array" else _Difference("", old, new)
        if pointee and not (old.fields and new.fields):  # not every package records a pointee's
            return None
        if _places(old, new if pointee else old) != _places(new, old if pointee else new):
            return _Difference("", old, new)
        for was, now in zip(old.fields, new.fields, strict=True):
            if found := self._of(was.type, now.type, pointee):
                return found._replace(path=f"{was.name and '.'}{was.name:.100}{found.path}")
        return None


def _layout(type_: Type) -> object:
    # const matters only behind a pointer or a tensor map, where it lets a read-only array through.
    read_only = type_.element and type_.element.const and type_.kind in ("pointer", "tensor_map")
    # Not every package records an enum's sign, or tells a function from void.
    dtype = None if type_.kind == "enum" else type_.dtype
    kind = "void" if type_.kind == "function" else type_.kind
    return kind, type_.size, dtype, type_.count, type_.swizzle, read_only


def _places(type_: Type, named_by: Type) -> object:
    """Where the fields are, with those of their names that `named_by` has. Records pass under any other names."""
    names = {field.name for field in named_by.fields}
    return [(f.name if f.name in names else "", f.offset, f.bits, f.bit_offset) for f in type_.fields]


def _spelled(type_: Type) -> str:
    if declared := describe_mdspan(type_):
        return declared
    shown = _MAX_MEMBERS + 1
    members = [f"{f.type.name:.100} {f.name:.100}{f' : {f.bits}' if f.bits else ''}" for f in type_.fields[:shown]]
    members += [f"{name:.100} = {value}" for name, value in type_.values[:shown]]
    if members:
        return f"{{{', '.join(abridged(members, _MAX_MEMBERS, '...'))}}} of {type_.size} bytes"
    if declared := describe_map(type_):
        return declared
    if element := type_.element:
        return f"{type_.name:.200}, with elements of {element.dtype or f'{element.size} bytes'}"
    return f"{type_.name:.200}, which is {type_.dtype or f'{type_.size} bytes'}"
