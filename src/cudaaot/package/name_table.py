"""The table that says which metadata file holds a name. Its rows are sorted, and only likely ones are parsed."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from cudaaot.binary import limits
from cudaaot.image import Image, Variant
from . import layout
from .metadata import decode_variant, json_bytes, parse_json
from .names import canonical, stem

_FEW_ROWS = 100


class Name(NamedTuple):
    """A row of the name table: metadata file `number` has a kernel or variable of this canonical name."""

    name: str
    kind: str
    number: int
    variant: Variant
    dtypes: Variant = ()  # by the keys whose values are a type of number


def rows_for(number: int, images: Sequence[Image]) -> Iterator[bytes]:
    """A row for every name by which something in these images can be found."""
    named = set()
    for image in images:
        named |= {("variable", variable.name, image.variant) for variable in image.variables}
        for kernel in image.kernels:
            named |= {("kernel", alias.name, alias.variant) for alias in kernel.aliases}
            variants = {alias.variant for alias in kernel.aliases} or {image.variant}
            named |= {("kernel", kernel.name, variant) for variant in variants}
    asked = [set(image.dtypes) for image in images if image.dtypes is not None]
    on_all_targets = {(key, value): dtype for key, value, dtype in set.intersection(*asked or [set()])}
    for kind, name, variant in named:
        spelling = canonical(name)
        row: list[object] = [stem(spelling), spelling, kind, number, dict(variant)]
        if dtypes := {key: on_all_targets[key, value] for key, value in variant if (key, value) in on_all_targets}:
            row.append(dtypes)
        yield json_bytes(row) + b"\n"


def search(table: bytes, stem: str | None, mentioning: Sequence[str]) -> list[Name]:
    """All rows or those of one stem, less those whose text lacks one of `mentioning`."""
    lines = _lines(table, *_extent(table, stem), [json.dumps(text)[1:-1].encode() for text in mentioning if text])
    return [_name(row) for row in parse_json(b"[%b]" % b",".join(lines))]


def _extent(table: bytes, stem: str | None) -> tuple[int, int]:
    """Where the rows of a stem start and end."""
    if stem is None:
        return 0, len(table)
    opening = f"[{json.dumps(stem)},".encode()
    start = 0 if table.startswith(opening) else table.find(b"\n" + opening) + 1
    if not table.startswith(opening, start):
        return 0, 0
    last = max(start, table.rfind(b"\n" + opening, start) + 1)
    return start, table.find(b"\n", last) + 1 or len(table)


def _lines(table: bytes, start: int, end: int, needles: list[bytes]) -> list[bytes]:
    """The lines in a part of the table that hold every needle."""
    # One template can have thousands of rows, and to search for something rare is quicker than to split them.
    rare = (_few_lines(table, start, end, needle) for needle in needles)
    lines = next((found for found in rare if found is not None), None)
    if lines is None:
        limits.check("the number of rows", table.count(b"\n", start, end), layout.MAX_NAMES)
        lines = table[start:end].split(b"\n")
    return [line for line in lines if line and all(needle in line for needle in needles)]


def _few_lines(table: bytes, start: int, end: int, needle: bytes) -> list[bytes] | None:
    """The lines that hold the needle, or None if they are many."""
    lines: list[bytes] = []
    while (at := table.find(needle, start, end)) >= 0:
        if len(lines) == _FEW_ROWS:
            return None
        start = table.find(b"\n", at) + 1 or end
        lines.append(table[table.rfind(b"\n", 0, at) + 1 : start])
    return lines


def _name(row: Any) -> Name:
    match row:
        case [_, str(name), str(kind), int(number), dict(variant), *more] if _are_texts(variant):
            dtypes = decode_variant(more[0]) if more and _are_texts(more[0]) else ()
            return Name(name, kind, number, decode_variant(variant), dtypes)
    raise ValueError("a row is malformed")


def _are_texts(values: object) -> bool:
    return isinstance(values, dict) and all(type(value) is str for value in values.values())
