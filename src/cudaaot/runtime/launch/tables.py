"""A kernel's signature as the C core's table of `Member`s. Each key of a row is a field in c/core/core.h."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

from cudaaot.signature import Field, Param, Type, field_path, stands_for_first_member
from ..values import dtypes, pointees, scalars
from ..values.pointees import Pointee
from . import mdspans, structs, tensor_maps
from .arguments import pack_value
from .members import Members, under_rule
from .tensor_maps import DeclaredMap

if TYPE_CHECKING:
    from cudaaot.contract import ArrayRule

Row = dict[str, object]

_MAX_MEMBERS = 10_000
_MAX_ARRAYS = 1 << 16
_ALIGN = 8
_MDSPAN_KINDS = {"span": "SPAN", "right": "MDSPAN_RIGHT", "left": "MDSPAN_LEFT", "stride": "MDSPAN_STRIDE"}


class Reader(NamedTuple):
    """The Python objects that C needs for one member."""

    encode: Callable[[Any], bytes] | None = None  # for a value that C does not know, if it can hold no address
    names: tuple[str | None, ...] | dict[str, int] | None = None  # a struct's fields, or an enum's enumerators


class MemberTable:
    """It raises OverflowError for a signature that is beyond C, whose launches then all run in Python."""

    def __init__(self, params: Sequence[Param], device: int, members: Members | None, variables: Sequence[str]) -> None:
        self._device, self._members = device, members
        self._rules = members.rules if members else {}
        self._rule_numbers = {path: number for number, path in enumerate(self._rules, 1)}
        self._variable_numbers = {name: number for number, name in enumerate(variables, 1)}
        self.rows: list[Row] = []
        self.readers: list[Reader] = []
        self.max_arrays = 0
        *self.offsets, self.data_bytes = parameter_offsets(params)
        self._reserve(len(params))
        for index, (param, offset) in enumerate(zip(params, self.offsets, strict=True)):
            if param.type.size != param.size:
                raise OverflowError
            self._fill(index, param.type, offset, param.name, copies=1)

    def _reserve(self, count: int) -> int:
        first = len(self.rows)
        if first + count > _MAX_MEMBERS:
            raise OverflowError
        self.rows += [{} for _ in range(count)]
        self.readers += [Reader()] * count
        return first

    def _fill(self, index: int, type_: Type, offset: int, path: str, copies: int) -> None:
        """`copies` is how many of the member a launch can pass, as the arrays around it multiply it."""
        rule = self._rules.get(path)
        is_opened = bool(self._members and path in self._members.structs)
        is_number = type_.kind in ("pointer", "enum") or (type_.kind == "scalar" and not type_.fields)
        is_named = bool(rule or is_opened or path in self._variable_numbers)
        row: Row = {"size": type_.size, "offset": offset, "takes_bytes": not (is_number or is_named)}
        names: tuple[str | None, ...] | dict[str, int] | None = None
        if type_.mdspan or type_.kind in ("pointer", "tensor_map") or (type_.kind == "untyped" and type_.size >= 8):
            row |= self._of_array(type_, rule, path)
            self.max_arrays += copies
            if self.max_arrays > _MAX_ARRAYS:
                raise OverflowError
        elif type_.kind in ("scalar", "enum", "untyped"):
            row |= _of_number(type_)
            names = dict(type_.values) or None
        elif type_.kind in ("array", "vector") and type_.element and not is_opened:
            if type_.count * type_.element.size > type_.size:
                raise OverflowError
            first = self._reserve(1)
            row |= {"kind": "KIND_ARRAY", "first": first, "count": type_.count}
            self._fill(first, type_.element, 0, "", copies * type_.count)
        elif _has_fields(type_):
            row |= self._of_struct(type_, path, copies)
            every = structs.field_names(type_)
            if len(set(every)) == len(every) and all(field.name or _has_fields(field.type) for field in type_.fields):
                names = tuple(sys.intern(field.name) if field.name else None for field in type_.fields)
        if path in self._variable_numbers:
            if row.get("kind") != "KIND_INTEGER":
                raise OverflowError
            row["variable"] = self._variable_numbers[path]
        is_plain = not (is_opened or structs.has_addresses(type_))
        self.rows[index] = row
        self.readers[index] = Reader(partial(pack_value, self._device, type_) if is_plain else None, names)

    def _of_struct(self, type_: Type, path: str, copies: int) -> Row:
        first = self._reserve(len(type_.fields))
        for index, field in enumerate(type_.fields, first):
            if field.bits:
                self.rows[index] = _of_bit_field(field)
                self.readers[index] = Reader(names=dict(field.type.values) or None)
            else:
                self._fill(index, field.type, field.offset, field_path(path, type_, field.name), copies)
        kind = "KIND_UNION" if type_.kind == "union" else "KIND_STRUCT"
        return {"kind": kind, "first": first, "count": len(type_.fields), "wraps": stands_for_first_member(type_)}

    def _of_array(self, type_: Type, rule: ArrayRule | None, path: str) -> Row:
        """For what takes an array. Eight untyped bytes may be a pointer or an integer, and 128 a tensor map."""
        row: Row = {"rule": self._rule_numbers.get(path, 0)}
        pointee = pointees.UNKNOWN
        if type_.mdspan:
            row, pointee = row | self._of_mdspan(type_), pointees.pointee_of(type_.mdspan.pointer)
        elif type_.size == 8 and path in self._variable_numbers:
            return _of_number(type_)
        elif type_.size == 8 and type_.kind != "tensor_map":
            low, high = (0, (1 << 64) - 1) if type_.kind == "pointer" else scalars.range_of(type_)
            row |= {"kind": "KIND_POINTER", "min": low, "max": high}
            pointee = pointees.pointee_of(type_) if type_.kind == "pointer" else pointee
        elif type_.size != tensor_maps.SIZE or type_.kind == "pointer":
            return {}
        elif type_.kind == "tensor_map" and type_.element:
            declared = DeclaredMap.by(type_)
            row |= {"kind": "KIND_TENSOR_MAP", "element_size": declared.itemsize, "map.rank": len(declared.box)}
            row |= {"map.box": declared.box, "map.swizzle": declared.swizzle}
            pointee = declared.pointee._replace(align=1, records=())
            if not declared.box:
                raise OverflowError
        else:
            row, pointee = row | {"kind": "KIND_TENSOR_MAP"}, tensor_maps.UNDECLARED
        any_strides = row["kind"] != "KIND_POINTER" or bool(rule and rule.strides is not None)
        return row | _of_pointee(under_rule(pointee, rule)) | {"pointee.any_strides": any_strides}

    def _of_mdspan(self, type_: Type) -> Row:
        mdspan = type_.mdspan
        assert mdspan
        index = {"size": mdspan.index.size, "max": mdspan.max_index}
        offsets = iter(mdspan.extent_offsets)
        parts: list[Row] = [{"offset": mdspan.pointer_offset}]
        parts += [{**index, "offset": next(offsets)} if n is None else {"min": n, "max": n} for n in mdspan.extents]
        parts += [{**index, "offset": offset} for offset in mdspan.stride_offsets]
        first = self._reserve(len(parts))
        self.rows[first:] = parts
        row: Row = {"kind": f"KIND_{_MDSPAN_KINDS[mdspan.layout]}", "first": first, "count": len(mdspan.extents)}
        return row | {"max": index["max"], "element_size": mdspans.element_size(mdspan)}


def parameter_offsets(params: Sequence[Param]) -> list[int]:
    """Where C packs each, and then the end of the last."""
    return list(accumulate((-(-param.size // _ALIGN) * _ALIGN for param in params), initial=0))


def _has_fields(type_: Type) -> bool:
    """Whether it is a struct or a union whose fields are known and lie within it, whatever a package says."""
    ends = (f.offset + ((f.bit_offset + f.bits + 7) // 8 if f.bits else f.type.size) for f in type_.fields)
    is_known = (
        type_.kind in ("struct", "union", "vector") and not type_.mdspan and (bool(type_.fields) or type_.size <= 1)
    )
    return is_known and all(end <= type_.size for end in ends)


def _of_number(type_: Type) -> Row:
    dtype = type_.dtype or ""
    if 0 < type_.size <= 8 and (type_.kind == "untyped" or scalars.integer_range(dtype)):
        low, high = scalars.range_of(type_)
        return {"kind": "KIND_INTEGER", "min": low, "max": high, "is_untyped": type_.kind == "untyped"}
    if type_.kind == "scalar" and dtype in scalars.NARROW:
        return {"kind": "KIND_REAL", **{f"format.{key}": n or 0 for key, n in scalars.NARROW[dtype]._asdict().items()}}
    return {"kind": "KIND_REAL"} if type_.kind == "scalar" and dtype in ("float32", "float64") else {}


def _of_bit_field(field: Field) -> Row:
    row: Any = _of_number(field.type)
    if row.get("kind") != "KIND_INTEGER" or field.bits > 8 * field.type.size:
        return {}
    low, high = structs.bit_field_range(field)
    place = {"offset": field.offset, "bits": field.bits, "bit_offset": field.bit_offset}
    return {"kind": "KIND_INTEGER", "min": max(low, row["min"]), "max": min(high, row["max"]), **place}


def _of_pointee(pointee: Pointee) -> Row:
    numbers = [dtypes.BY_NAME[name].code for name in pointee.dtypes]
    records = [record.code for record in pointee.records if record.code != dtypes.UNNUMBERED_RECORD]
    return {
        "pointee.align": pointee.align,
        "pointee.written": pointee.written,
        "pointee.any_dtype": pointee.element is None,
        "pointee.takes_records": bool(pointee.records),
        "pointee.dtypes": (*numbers[:2], *records, *numbers[2:]),  # the likeliest first
    }
