"""Which fields of a struct or a union a Python value gives."""

import ctypes
from collections.abc import Mapping
from typing import Any

from cudaaot.errors import abridged
from cudaaot.signature import Field, Type, stands_for_first_member
from ..memory import foreign
from ..values import scalars
from ..values.refusals import Refusal, show
from ..values.zeroed import zeroed

_CTYPES_AGGREGATES = (ctypes.Structure, ctypes.Union, ctypes.Array)
_MAX_NAMES_SHOWN = 100
_REAL_AND_IMAGINARY = (("re", "im"), ("real", "imag"), ("x", "y"), ("r", "i"))


def has_addresses(type_: Type) -> bool:
    """Whether a value of the type can refer to memory."""
    if type_.kind in ("pointer", "tensor_map") or (type_.kind == "untyped" and type_.size >= 8):
        return True
    return any(has_addresses(part) for part in (type_.element, *(field.type for field in type_.fields)) if part)


def bit_field_range(field: Field) -> tuple[int, int]:
    # A bit-field of an enum with no negative value is unsigned in practice, whatever underlies the enum.
    negative = any(number < 0 for _, number in field.type.values) or field.type.kind != "enum"
    signed = negative and (field.type.dtype or "").startswith(("int", "char"))
    low = -(1 << field.bits - 1) if signed else 0
    return low, low + (1 << field.bits) - 1


def bytes_of(value: Any) -> bytes | None:
    """The memory of a NumPy scalar or a ctypes object."""
    if foreign.is_a(value, "numpy", "generic") or _is_record_array(value):
        return bytes(value.tobytes())
    return bytes(value) if isinstance(value, (*_CTYPES_AGGREGATES, ctypes._SimpleCData)) else None


def _is_record_array(value: Any) -> bool:
    return foreign.is_a(value, "numpy", "ndarray") and value.size == 1 and value.dtype.names is not None


def by_name(value: Any) -> Mapping[Any, Any] | None:
    """The members of a dict, a NumPy record or a ctypes object."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, ctypes.Structure | ctypes.Union):
        names = [field[0] for base in type(value).__mro__ for field in vars(base).get("_fields_", ())]
        return {name: getattr(value, name) for name in names}
    if _is_record_array(value):
        value = value.flat[0]
    if foreign.is_a(value, "numpy", "void") and value.dtype.names is not None:
        return {name: value[name] for name in value.dtype.names}
    return None


def field_names(type_: Type) -> list[str]:
    """The members of an anonymous struct or union count as their parent's."""
    return [name for field in type_.fields for name in ([field.name] if field.name else field_names(field.type))]


def match_positions(type_: Type, value: Any) -> list[tuple[Field, Any]] | None:
    """The fields that a sequence or a number gives. None if it gives none."""
    fields, number = type_.fields, scalars.plain(value)
    if type_.kind != "union":
        is_numbers = foreign.is_a(value, "numpy", "ndarray") and value.ndim and not has_addresses(type_)
        if (isinstance(value, tuple | list) or (is_numbers and type_.kind == "struct")) and len(value) == len(fields):
            wraps = len(fields) == 1 and fields[0].type.kind in ("struct", "array")
            if wraps and isinstance(scalars.plain(value[0]), int | float):  # the one element, and not the one member
                return [(fields[0], value)]
            return list(zip(fields, value, strict=True))
        if isinstance(number, complex) and tuple(f.name.strip("_").lower() for f in fields) in _REAL_AND_IMAGINARY:
            return [(fields[0], number.real), (fields[1], number.imag)]
    return [(fields[0], value)] if stands_for_first_member(type_) else None


def match_names(type_: Type, named: Mapping[Any, Any]) -> list[tuple[Field, Any]]:
    names = field_names(type_)
    distinct = set(names)
    if unknown := [name for name in named if name not in distinct]:
        raise Refusal(forms(type_), f"an unknown field {show(unknown[0])}")
    if len(distinct) < len(names):
        raise Refusal("a tuple, since two of its fields share a name", "names")
    given, is_whole = [], not isinstance(named, zeroed)
    for field in type_.fields:
        if not field.name:
            inner = {name: named[name] for name in field_names(field.type) if name in named}
            if inner or (is_whole and type_.kind != "union"):
                given.append((field, inner if is_whole else zeroed(inner)))
        elif field.name in named:
            given.append((field, named[field.name]))
        elif is_whole and type_.kind != "union":
            raise Refusal(forms(type_), f"no {field.name}")
    if type_.kind == "union" and len(given) != 1 and (given or is_whole):
        raise Refusal(forms(type_), f"{len(given)} of them")
    return given


def forms(type_: Type) -> str:
    if not type_.fields:
        return "()" if type_.size <= 1 else f"{type_.size} bytes"
    if type_.kind == "scalar":
        return "a number"
    names = ", ".join(abridged(field_names(type_), _MAX_NAMES_SHOWN, "{:,} more"))
    return f"a dict with one of {names}" if type_.kind == "union" else f"a dict or tuple with the fields {names}"
