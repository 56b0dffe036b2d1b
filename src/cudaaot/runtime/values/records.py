"""Where the members of a C++ struct or a NumPy record lie, and whether a record's bytes mean the same as a struct's."""

import math
from bisect import bisect_right
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from cudaaot.signature import DTYPE_SIZES, PART_OF_COMPLEX, Type, is_aliasing
from .refusals import Refusal

# Every struct of an array is laid out alike, so a few show any difference.
_ELEMENTS_COMPARED = 4
_MAX_MEMBERS = 200_000
_SAME_BYTES = {"bool": "int8", "char": "int8", "byte": "int8"}


class Member(NamedTuple):
    """A run of numbers of one type. One with no `dtype` has only a place: a struct, a union or raw bytes."""

    path: str  # "pair[1].mass"
    offset: int
    dtype: str = ""  # an integer's is the signed one of its width
    length: int = 0

    @property
    def end(self) -> int:
        return self.offset + self.length * DTYPE_SIZES[self.dtype]


Members = tuple[Member, ...]


def of_struct(type_: Type, *, vectors_as_arrays: bool = False) -> Members:
    """`vectors_as_arrays` describes a `float3` member as NumPy's `("pos", "f4", 3)` does, and not by x, y and z."""

    def walk(part: Type, path: str, offset: int, typed: bool) -> Iterator[Member]:
        count = 1
        while part.element and (part.kind == "array" or (part.kind == "vector" and path and vectors_as_arrays)):
            count, part = count * part.count, part.element
        if part.kind not in ("struct", "union", "vector"):
            dtype = "int64" if part.kind == "pointer" else part.dtype
            yield _run(path, offset, dtype or "", count) if typed else Member(path, offset)
            return
        yield Member(path, offset)
        typed = typed and (part.kind != "union" or is_aliasing(part))
        for at in range(min(count, _ELEMENTS_COMPARED)):
            prefix, start = f"{path}[{at}]" if count > 1 else path, offset + at * part.size
            for field in part.fields:
                if not field.bits:
                    yield from walk(field.type, joined(prefix, field.name), start + field.offset, typed)

    return _gathered(walk(type_, "", 0, True))


def of_numpy(dtype: Any) -> Members:
    def walk(part: Any, path: str, offset: int) -> Iterator[Member]:
        count = 1
        while part.subdtype:
            count, part = count * math.prod(part.shape), part.subdtype[0]
        if part.names is None:
            yield _run(path, offset, "int64" if part.kind in "mM" else part.name, count)
            return
        yield Member(path, offset)
        for at in range(min(count, _ELEMENTS_COMPARED)):
            prefix, start = f"{path}[{at}]" if count > 1 else path, offset + at * part.itemsize
            for name in part.names:
                inner, inner_offset, *_ = part.fields[name]
                yield from walk(inner, joined(prefix, name), start + inner_offset)

    return _gathered(walk(dtype, "", 0))


def require_same(wanted: Members, size: int, given: Members, given_size: int) -> None:
    """Refuse records that put a field of the struct elsewhere, or give its bytes another type.

    The names need not be the struct's, and a record may name the padding or leave fields out.
    """
    offsets: dict[str, list[int]] = {}
    for member in wanted:
        offsets.setdefault(member.path, []).append(member.offset)
    runs = sorted((member for member in wanted if member.dtype), key=lambda member: member.end)
    ends = [run.end for run in runs]
    fix = "make the records with the struct's fields in order, and numpy.dtype(..., align=True)"
    for member in given:
        if member.offset not in offsets.get(member.path, [member.offset]):
            needs = f"records with {member.path} at offset {offsets[member.path][0]}"
            raise Refusal(needs, f"ones with it at {member.offset}", fix)
    for member in (member for member in given if member.dtype):
        for at in range(bisect_right(ends, member.offset), len(runs)):
            if runs[at].offset >= member.end:
                break
            if not _agree(runs[at], member):
                raise Refusal(f"records with {_described(runs[at])}", f"ones with {_described(member)}", fix)
    if size != given_size:
        cut = next((f", with {_described(run)}" for run in runs if run.end > given_size), "")
        raise Refusal(f"records of {size} bytes{cut}", f"ones of {given_size}", fix)


def _run(path: str, offset: int, dtype: str, count: int) -> Member:
    if dtype in PART_OF_COMPLEX:
        dtype, count = PART_OF_COMPLEX[dtype], 2 * count
    dtype = _SAME_BYTES.get(dtype, dtype).removeprefix("u")
    is_raw = dtype not in DTYPE_SIZES or dtype == "int128" or (dtype == "int8" and count > 1)
    return Member(path, offset) if is_raw or not count else Member(path, offset, dtype, count)


def joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path and name else path or name


def _gathered(members: Iterator[Member]) -> Members:
    return tuple(member for member in islice(members, _MAX_MEMBERS) if member.path)


def _agree(one: Member, other: Member) -> bool:
    width = DTYPE_SIZES[one.dtype]
    if width != DTYPE_SIZES[other.dtype] or (one.offset - other.offset) % width:
        return False
    # The narrow floats are often held as their bits, since NumPy and C++ each lack some of them.
    return one.dtype == other.dtype or (width < 4 and "int" in one.dtype + other.dtype)


def _described(member: Member) -> str:
    kind = f"{member.dtype[3:]}-bit integer" if member.dtype.startswith("int") else member.dtype
    return f"the {kind} field {member.path} at offset {member.offset}"
