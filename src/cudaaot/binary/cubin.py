"""What a cubin records about its kernels and variables."""

import hashlib
import math
import re
import struct
from collections.abc import Container, Iterator
from functools import lru_cache

from cudaaot.errors import PackageError
from cudaaot.image import Image, KernelInfo, Variable
from cudaaot.signature import Param, untyped
from cudaaot.targets import Target
from . import limits
from .elf import Elf, Section, Symbol, is_cubin
from .names import namer

# Attributes of .nv.info, each a symbol's number and a value.
_STACK, _FRAME, _REGISTERS = _FIGURES = 0x12, 0x11, 0x2F
# Attributes of .nv.info.KERNEL.
_MAX_THREADS, _REQUIRED_BLOCK, _CLUSTER, _BARRIERS = 0x05, 0x10, 0x3D, 0x4C
_PARAM, _LARGE_PARAM, _CUDA_VERSION, _ANNOTATIONS = 0x17, 0x45, 0x37, 0x55
_OF_A_KERNEL = {_MAX_THREADS, _REQUIRED_BLOCK, _CLUSTER, _BARRIERS, _PARAM, _LARGE_PARAM, _CUDA_VERSION, _ANNOTATIONS}
_BLOCKS_ARE_CLUSTERS = 0x5B
# An attribute of .nv.compat.
_ARCH_SPECIFIC = 9

_RECORD = struct.Struct("<BBH")
_SIZED = 4  # the format of a record whose last field is the length of what follows
_FIGURE = struct.Struct("<II")
_PARAM_RECORD = struct.Struct("<xB6xHHI")  # attribute, position, offset, and a word with the size
_PARAM_RECORDS = re.compile(rb"(?:\x04[\x17\x45]\x0c\0.{12}){1,256}", re.DOTALL)
_UNBOUNDED = 0xFFFFFFFF

_RELOCATABLE = 1
_OBJECT, _FUNCTION, _CUDA_OBJECT = 1, 2, 13
_ENTRY = 0x10
_RESERVED_SHARED = 1024
_FIRST_TO_MARK_SPILLS = 126  # CUDA 12.6


def read_cubin(data: bytes, *, hashed: bool = True) -> Image:
    if not is_cubin(data):
        raise PackageError("it is not a cubin")
    elf = Elf(data)
    symbols = elf.symbols((_OBJECT, _FUNCTION, _CUDA_OBJECT))
    try:
        target = _target(elf)
        kernels = tuple(_kernels(elf, target, [s for s in symbols if s.type == _FUNCTION and s.other & _ENTRY]))
    except struct.error:
        raise PackageError("an attribute of a kernel is cut short") from None
    sha256 = hashlib.sha256(data).hexdigest() if hashed else ""
    return Image(target, len(data), sha256, kernels, tuple(_variables(elf, symbols)))


def is_relocatable(data: bytes) -> bool:
    return Elf(data).file_type == _RELOCATABLE


def kernel_numbers(data: bytes) -> dict[str, int]:
    """Each kernel's number in the symbol table, by which NVIDIA's tools select it."""
    return {symbol.name: symbol.number for symbol in Elf(data).symbols((_FUNCTION,)) if symbol.other & _ENTRY}


def with_blocks_as_clusters(data: bytes) -> set[str]:
    """The symbols of the kernels whose grid counts clusters."""
    elf = Elf(data)
    infos = elf.starting_with(".nv.info.")
    marked = {section.info for section in infos if any(_records(elf, section, {_BLOCKS_ARE_CLUSTERS}))}
    return {symbol.name for symbol in elf.symbols((_FUNCTION,)) if symbol.section in marked}


def _target(elf: Elf) -> Target:
    if elf.abi_version <= 7:
        sm, specific = elf.flags & 0xFF, bool(elf.flags & 0x800)
    else:
        sm, specific = elf.flags >> 8 & 0xFF, bool(elf.flags & 0x8)
        compat = dict(_records(elf, elf.named(".nv.compat"), {_ARCH_SPECIFIC}))
        specific = specific or compat.get(_ARCH_SPECIFIC, b"").startswith(b"\1")
    if sm < 10:
        raise PackageError("it names no SM")
    # Only the assembler's note of its own command line tells a family target from a plain one.
    family = re.search(rb"-arch[ =]sm_%df\b" % sm, elf.contents(elf.named(".note.nv.tkinfo")))
    return Target(sm, "a" if specific else "f" if family else "")


def _records(elf: Elf, section: Section | None, wanted: Container[int]) -> Iterator[tuple[int, bytes]]:
    """Each wanted attribute with its value, except that a run of parameters comes whole, as one `_PARAM`."""
    data = elf.contents(section)
    at, end = 0, len(data)
    limits.check("the size of its attributes", end, limits.MAX_ATTRIBUTES_BYTES)
    while at < end:
        form, attribute, length = _RECORD.unpack_from(data, at)
        start = at
        at += 4 + length if form == _SIZED else 4
        if attribute not in wanted:
            continue
        if attribute not in (_PARAM, _LARGE_PARAM):
            yield attribute, data[start + (4 if form == _SIZED else 2) : at]
        elif run := _PARAM_RECORDS.match(data, start):
            at = run.end()
            yield _PARAM, run[0]
        else:
            raise PackageError("a kernel's parameter is malformed")


def _kernels(elf: Elf, target: Target, entries: list[Symbol]) -> Iterator[KernelInfo]:
    # A kernel's own sections hold the number of the section with its code.
    infos = {section.info: section for section in elf.starting_with(".nv.info.")}
    shared = {section.info: section.size for section in elf.starting_with(".nv.shared.")}
    limits.check("the number of kernels", len(entries), limits.MAX_KERNELS)
    size = sum(infos[entry.section].size for entry in entries if entry.section in infos)
    limits.check("the size of its kernels' attributes", size, min(elf.size, limits.MAX_ATTRIBUTES_BYTES))
    figures, numbers = {}, {entry.number for entry in entries}
    for attribute, value in _records(elf, elf.named(".nv.info"), _FIGURES):
        number, figure = _FIGURE.unpack(value)
        if number in numbers:
            figures[attribute, number] = figure

    name_of, param_count = namer(), 0
    for entry in entries:
        if entry.section >= len(elf.sections):
            raise PackageError("a kernel has no code")
        code = elf.sections[entry.section]
        attributes, params = {}, bytearray()
        for attribute, value in _records(elf, infos.get(entry.section), _OF_A_KERNEL):
            attributes[attribute] = value
            if attribute == _PARAM:
                params += value
        param_count += len(params) // _PARAM_RECORD.size
        limits.check("the number of parameters", param_count, limits.MAX_PARAMS)
        stack = figures.get((_STACK, entry.number), figures.get((_FRAME, entry.number)))
        bounds = _shape(attributes.get(_MAX_THREADS))
        yield KernelInfo(
            name_of(entry.name),
            entry.name,
            _params(bytes(params)),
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
    name_of = namer()
    constant = elf.named(".nv.constant3")
    homes = (elf.named(".nv.global"), elf.named(".nv.global.init"), constant)
    for symbol in symbols:
        # "$" starts the compiler's own data, such as string literals.
        if symbol.type != _FUNCTION and symbol.section < len(elf.sections) and not symbol.name.startswith("$"):
            home = elf.sections[symbol.section]
            if home in homes:
                name = name_of(symbol.name)
                yield Variable(name, symbol.name, "constant" if home == constant else "global", symbol.size)
