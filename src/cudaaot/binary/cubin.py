"""What a cubin records about its kernels and variables."""

import hashlib
import math
import re
import struct
from collections.abc import Iterator
from functools import lru_cache

from cudaaot.binary import limits
from cudaaot.binary.elf import CUDA_MACHINE, Elf, Symbol, read_elf
from cudaaot.binary.names import plain_name
from cudaaot.errors import PackageError
from cudaaot.image import Image, KernelInfo, Variable
from cudaaot.signature import Param, untyped
from cudaaot.targets import Target

# Attributes of .nv.info, each a symbol's number and a value.
_STACK, _FRAME, _REGISTERS = 0x12, 0x11, 0x2F
# Attributes of .nv.info.KERNEL.
_MAX_THREADS, _REQUIRED_BLOCK, _PARAM, _CLUSTER, _LARGE_PARAM, _ANNOTATIONS = 0x05, 0x10, 0x17, 0x3D, 0x45, 0x55
# An attribute of .nv.compat.
_ARCH_SPECIFIC = 9

_RECORD = struct.Struct("<BBH")
_SIZED = 4  # the format of a record whose last field is the length of what follows
_UNBOUNDED = 0xFFFFFFFF

_RELOCATABLE = 1
_OBJECT, _FUNCTION, _CUDA_OBJECT = 1, 2, 13
_ENTRY = 0x10
_RESERVED_SHARED = 1024


def read_cubin(data: bytes) -> Image:
    elf = read_elf(data)
    if elf.machine != CUDA_MACHINE:
        raise PackageError("it is an ELF file, but not a cubin")
    symbols = elf.symbols((_OBJECT, _FUNCTION, _CUDA_OBJECT))
    try:
        target = _target(elf)
        kernels = tuple(_kernels(elf, target, [s for s in symbols if s.type == _FUNCTION and s.other & _ENTRY]))
    except struct.error:
        raise PackageError("an attribute of a kernel is cut short") from None
    return Image(target, len(data), hashlib.sha256(data).hexdigest(), kernels, tuple(_variables(elf, symbols)))


def _target(elf: Elf) -> Target:
    if elf.abi_version <= 7:
        sm, specific = elf.flags & 0xFF, bool(elf.flags & 0x800)
    else:
        sm, specific = elf.flags >> 8 & 0xFF, bool(elf.flags & 0x8)
        compat = _records(elf.contents(elf.named.get(".nv.compat")), limits.MAX_RECORDS)
        specific = specific or any(attribute == _ARCH_SPECIFIC and value[:1] == b"\1" for attribute, value in compat)
    if sm < 10:
        raise PackageError("it names no SM")
    # Only the assembler's note of its own command line tells a family target from a plain one.
    family = re.search(rb"-arch[ =]sm_%df\b" % sm, elf.contents(elf.named.get(".note.nv.tkinfo")))
    return Target(sm, "a" if specific else "f" if family else "")


def _records(data: bytes, most: int) -> list[tuple[int, bytes]]:
    """Each record's attribute and value."""
    records = []
    at, end = 0, len(data)
    for _ in range(most + 1):
        if at >= end:
            return records
        form, attribute, length = _RECORD.unpack_from(data, at)
        start, at = (at + 4, at + 4 + length) if form == _SIZED else (at + 2, at + 4)
        records.append((attribute, data[start:at]))
    raise PackageError(f"it has more than the limit of {limits.MAX_RECORDS:,} attributes")


def _kernels(elf: Elf, target: Target, entries: list[Symbol]) -> Iterator[KernelInfo]:
    sections = [elf.named.get(f".nv.info.{entry.name}") for entry in entries]
    if sum(section.size for section in sections if section) > len(elf.data):
        raise PackageError("its kernels' attributes overlap")
    common = _records(elf.contents(elf.named.get(".nv.info")), limits.MAX_RECORDS)
    room = limits.MAX_RECORDS - len(common)
    figures = {}
    for attribute, value in common:
        if attribute in (_STACK, _FRAME, _REGISTERS):
            number, figure = struct.unpack("<II", value)
            figures[attribute, number] = figure

    for entry, section in zip(entries, sections, strict=True):
        records = _records(elf.contents(section), room)
        room -= len(records)
        attributes = dict(records)
        code = elf.named.get(f".text.{entry.name}")
        stack = figures.get((_STACK, entry.number), figures.get((_FRAME, entry.number)))
        bounds = _shape(attributes.get(_MAX_THREADS))
        yield KernelInfo(
            plain_name(entry.name),
            entry.name,
            _params(tuple(record for record in records if record[0] in (_PARAM, _LARGE_PARAM))),
            target,
            # Old cubins keep the count only in the header of the kernel's code.
            registers=figures.get((_REGISTERS, entry.number), (code and code.info >> 24) or None),
            shared_bytes=_shared_bytes(elf, target, entry),
            stack_bytes=None if stack == _UNBOUNDED else stack,
            spill_bytes=None if _ANNOTATIONS in attributes else 0,
            code_bytes=code.size if code else entry.size,
            max_threads=bounds and math.prod(bounds),
            required_block=_shape(attributes.get(_REQUIRED_BLOCK)),
            required_cluster=_shape(attributes.get(_CLUSTER)),
        )


# The kernels of a library share few parameter layouts, across all its targets.
@lru_cache(maxsize=1024)
def _params(records: tuple[tuple[int, bytes], ...]) -> tuple[Param, ...]:
    params = {}
    for attribute, value in records:
        _, position, offset, word = struct.unpack("<IHHI", value)
        size = word >> 18 if attribute == _PARAM else word & 0xFFFF
        params[position] = Param(f"arg{position}", untyped(size), offset, size)
    return tuple(params[position] for position in sorted(params))


def _shape(value: bytes | None) -> tuple[int, int, int] | None:
    return None if value is None else struct.unpack("<III", value)


def _shared_bytes(elf: Elf, target: Target, entry: Symbol) -> int:
    section = elf.named.get(f".nv.shared.{entry.name}")
    if section is None:
        return 0
    # From sm_90 on, linking puts the system's own shared memory at the start of each kernel's.
    reserves = target.sm >= 90 and elf.file_type != _RELOCATABLE and section.size >= _RESERVED_SHARED
    return section.size - _RESERVED_SHARED * reserves


def _variables(elf: Elf, symbols: list[Symbol]) -> Iterator[Variable]:
    constant = elf.named.get(".nv.constant3")
    homes = (elf.named.get(".nv.global"), elf.named.get(".nv.global.init"), constant)
    for symbol in symbols:
        # "$" starts the compiler's own data, such as string literals.
        if symbol.type != _FUNCTION and symbol.section < len(elf.sections) and not symbol.name.startswith("$"):
            home = elf.sections[symbol.section]
            if home in homes:
                name = plain_name(symbol.name)
                yield Variable(name, symbol.name, "constant" if home == constant else "global", symbol.size)
