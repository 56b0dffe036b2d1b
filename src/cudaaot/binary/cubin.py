"""What a cubin records about its kernels and variables."""

import hashlib
import math
import re
import struct
from collections.abc import Iterator
from functools import lru_cache

from cudaaot.binary import limits
from cudaaot.binary.elf import Elf, Symbol, is_cubin
from cudaaot.binary.names import plain_name
from cudaaot.errors import PackageError
from cudaaot.image import Image, KernelInfo, Variable
from cudaaot.signature import Param, untyped
from cudaaot.targets import Target

# Attributes of .nv.info, each a symbol's number and a value.
_STACK, _FRAME, _REGISTERS = 0x12, 0x11, 0x2F
# Attributes of .nv.info.KERNEL.
_MAX_THREADS, _REQUIRED_BLOCK, _PARAM, _CLUSTER, _LARGE_PARAM, _ANNOTATIONS = 0x05, 0x10, 0x17, 0x3D, 0x45, 0x55
_CUDA_VERSION, _BARRIERS = 0x37, 0x4C
# An attribute of .nv.compat.
_ARCH_SPECIFIC = 9

_RECORD = struct.Struct("<BBH")
_SIZED = 4  # the format of a record whose last field is the length of what follows
_PARAM_RECORD = struct.Struct("<xB6xHHI")  # attribute, position, offset, and a word with the size
_PARAM_RECORDS = re.compile(rb"(?:\x04[\x17\x45]\x0c\0.{12}){1,256}", re.DOTALL)
_UNBOUNDED = 0xFFFFFFFF

_RELOCATABLE = 1
_OBJECT, _FUNCTION, _CUDA_OBJECT = 1, 2, 13
_ENTRY = 0x10
_RESERVED_SHARED = 1024
_FIRST_TO_MARK_SPILLS = 126  # CUDA 12.6


def read_cubin(data: bytes) -> Image:
    if not is_cubin(data):
        raise PackageError("it is not a cubin")
    elf = Elf(data)
    symbols = elf.symbols((_OBJECT, _FUNCTION, _CUDA_OBJECT))
    try:
        target = _target(elf)
        kernels = tuple(_kernels(elf, target, [s for s in symbols if s.type == _FUNCTION and s.other & _ENTRY]))
    except struct.error:
        raise PackageError("an attribute of a kernel is cut short") from None
    return Image(target, len(data), hashlib.sha256(data).hexdigest(), kernels, tuple(_variables(elf, symbols)))


def kernel_numbers(data: bytes) -> dict[str, int]:
    """Each kernel's number in the symbol table, by which NVIDIA's tools select it."""
    return {symbol.name: symbol.number for symbol in Elf(data).symbols((_FUNCTION,)) if symbol.other & _ENTRY}


def _target(elf: Elf) -> Target:
    if elf.abi_version <= 7:
        sm, specific = elf.flags & 0xFF, bool(elf.flags & 0x800)
    else:
        sm, specific = elf.flags >> 8 & 0xFF, bool(elf.flags & 0x8)
        compat = dict(_records(elf.contents(elf.named(".nv.compat")), limits.MAX_RECORDS))
        specific = specific or compat.get(_ARCH_SPECIFIC, b"").startswith(b"\1")
    if sm < 10:
        raise PackageError("it names no SM")
    # Only the assembler's note of its own command line tells a family target from a plain one.
    family = re.search(rb"-arch[ =]sm_%df\b" % sm, elf.contents(elf.named(".note.nv.tkinfo")))
    return Target(sm, "a" if specific else "f" if family else "")


def _records(data: bytes, most: int) -> list[tuple[int, bytes]]:
    """Each record's attribute and value, except that a run of parameters comes whole, as one `_PARAM`."""
    records: list[tuple[int, bytes]] = []
    at, end = 0, len(data)
    for _ in range(most + 1):
        if at >= end:
            return records
        form, attribute, length = _RECORD.unpack_from(data, at)
        if form != _SIZED:
            start, at = at + 2, at + 4
        elif attribute not in (_PARAM, _LARGE_PARAM):
            start, at = at + 4, at + 4 + length
        elif run := _PARAM_RECORDS.match(data, at):
            attribute, start, at = _PARAM, at, run.end()
        else:
            raise PackageError("a kernel's parameter is malformed")
        records.append((attribute, data[start:at]))
    raise PackageError(f"it has more than the limit of {limits.MAX_RECORDS:,} attributes")


def _kernels(elf: Elf, target: Target, entries: list[Symbol]) -> Iterator[KernelInfo]:
    # A kernel's own sections hold the number of the section with its code.
    infos = {section.info: section for section in elf.starting_with(".nv.info.")}
    shared = {section.info: section.size for section in elf.starting_with(".nv.shared.")}
    common = _records(elf.contents(elf.named(".nv.info")), limits.MAX_RECORDS)
    room = limits.MAX_RECORDS - len(common)
    figures = {}
    for attribute, value in common:
        if attribute in (_STACK, _FRAME, _REGISTERS):
            number, figure = struct.unpack("<II", value)
            figures[attribute, number] = figure

    limits.check("the number of kernels", len(entries), limits.MAX_KERNELS)
    if sum(infos[entry.section].size for entry in entries if entry.section in infos) > elf.size:
        raise PackageError("its kernels' attributes overlap")
    for entry in entries:
        if entry.section >= len(elf.sections):
            raise PackageError("a kernel has no code")
        code = elf.sections[entry.section]
        records = _records(elf.contents(infos.get(entry.section)), room)
        params = b"".join([value for attribute, value in records if attribute == _PARAM])
        room -= len(records) + len(params) // _PARAM_RECORD.size
        limits.check("the number of attributes", limits.MAX_RECORDS - room, limits.MAX_RECORDS)
        attributes = dict(records)
        stack = figures.get((_STACK, entry.number), figures.get((_FRAME, entry.number)))
        bounds = _shape(attributes.get(_MAX_THREADS))
        yield KernelInfo(
            plain_name(entry.name),
            entry.name,
            _params(params),
            target,
            # Older cubins count registers and barriers in the header of the kernel's code.
            registers=figures.get((_REGISTERS, entry.number), code.info >> 24 or None),
            barriers=int.from_bytes(attributes.get(_BARRIERS, b"")[:1], "little") or code.flags >> 20 & 0x1F,
            shared_bytes=_without_reserved(elf, target, shared.get(entry.section, 0)),
            stack_bytes=None if stack == _UNBOUNDED else stack,
            spill_bytes=0 if _shows_no_spills(attributes, stack) else None,
            marks_spills=_ANNOTATIONS in attributes,
            code_bytes=code.size,
            max_threads=bounds and math.prod(bounds),
            required_block=_shape(attributes.get(_REQUIRED_BLOCK)),
            required_cluster=_shape(attributes.get(_CLUSTER)),
        )


# The kernels of a library share few parameter layouts, across all its targets.
@lru_cache(maxsize=1024)
def _params(records: bytes) -> tuple[Param, ...]:
    params = {}
    for attribute, position, offset, word in _PARAM_RECORD.iter_unpack(records):
        params[position] = _param(position, offset, word >> 18 if attribute == _PARAM else word & 0xFFFF)
    return tuple(params[position] for position in sorted(params))


@lru_cache(maxsize=4096)
def _param(position: int, offset: int, size: int) -> Param:
    return Param(f"arg{position}", untyped(size), offset, size)


def _shows_no_spills(attributes: dict[int, bytes], stack: int | None) -> bool:
    would_mark = int.from_bytes(attributes.get(_CUDA_VERSION, b""), "little") >= _FIRST_TO_MARK_SPILLS
    return _ANNOTATIONS not in attributes and (would_mark or stack == 0)


def _shape(value: bytes | None) -> tuple[int, int, int] | None:
    return None if value is None else struct.unpack("<III", value)


def _without_reserved(elf: Elf, target: Target, shared: int) -> int:
    """From sm_90 on, linking puts the system's own shared memory at the start of each kernel's."""
    reserves = target.sm >= 90 and elf.file_type != _RELOCATABLE and shared >= _RESERVED_SHARED
    return shared - _RESERVED_SHARED * reserves


def _variables(elf: Elf, symbols: list[Symbol]) -> Iterator[Variable]:
    constant = elf.named(".nv.constant3")
    homes = (elf.named(".nv.global"), elf.named(".nv.global.init"), constant)
    for symbol in symbols:
        # "$" starts the compiler's own data, such as string literals.
        if symbol.type != _FUNCTION and symbol.section < len(elf.sections) and not symbol.name.startswith("$"):
            home = elf.sections[symbol.section]
            if home in homes:
                name = plain_name(symbol.name)
                yield Variable(name, symbol.name, "constant" if home == constant else "global", symbol.size)
