"""Digests of what a kernel runs, which show a change that leaves its size and resources as they were."""

import hashlib
import re
from collections.abc import Iterable
from typing import NamedTuple

from cudaaot.binary.cubin import kernel_numbers
from cudaaot.binary.elf import Elf, Section, is_cubin
from cudaaot.errors import PackageError

_DIGEST_CHARS = 8
_FUNCTION = 2
# Comments, line information and debug sections, but not what looks like one in a string.
_PTX_NOISE = re.compile(
    rb'("[^"\n]*")|//[^\n]*|/\*.*?(?:\*/|\Z)|\.(?:loc|file|version)\s[^\n]*|\.section\s[^}]*\}?', re.DOTALL
)
_PTX_MARK = re.compile(rb'"[^"\n]*"|\.entry\s+([\w$%]+)|[{}]')
_PTX_NUMBERED = re.compile(rb"(\$L__BB|__local_depot|prototype_)\d+")  # by their place in the file


class CodeDigests(NamedTuple):
    kernels: dict[str, str]  # by symbol
    shared: str  # of the functions and the initial values that any of the kernels may use


def code_digests(image: bytes) -> CodeDigests:
    return _of_cubin(image) if is_cubin(image) else _of_ptx(image)


def _of_cubin(cubin: bytes) -> CodeDigests:
    elf, entries = Elf(cubin), kernel_numbers(cubin)
    homes = {symbol.name: symbol.section for symbol in elf.symbols((_FUNCTION,)) if symbol.name in entries}
    own: dict[int, list[Section]] = {n: elf.sections[n : n + 1] for n in homes.values()}
    code = {section for sections in own.values() for section in sections}
    shared = [section for section in elf.starting_with(".text.") if section not in code]
    shared += [*elf.starting_with(".nv.constant3"), *elf.starting_with(".nv.global.init")]
    for literals in elf.starting_with(".nv.constant2"):
        own.get(literals.info, shared).append(literals)
    if sum(end - start for each in (shared, *own.values()) for start, end in map(elf.extent, each)) > len(cubin):
        raise PackageError("a cubin's sections overlap")
    digests = {number: _digest(map(elf.contents, sections)) for number, sections in own.items()}
    return CodeDigests({name: digests[number] for name, number in homes.items()}, _digest(map(elf.contents, shared)))


def _of_ptx(ptx: bytes) -> CodeDigests:
    text = _PTX_NUMBERED.sub(rb"\1", _PTX_NOISE.sub(lambda match: match[1] or b" ", ptx))
    kernels, shared = {}, []
    symbol, start, depth = None, 0, 0
    for mark in _PTX_MARK.finditer(text):
        depth += (mark[0] == b"{") - (mark[0] == b"}")
        if mark[1] and not depth:
            shared.append(text[start : mark.start()])
            symbol, start = mark[1], mark.end()
        elif symbol and mark[0] == b"}" and not depth:
            # Its parameters and its shared variables are named after it.
            body = text[start : mark.end()].replace(symbol, b"")
            kernels[symbol.decode()] = _digest([b" ".join(body.split())])
            symbol, start = None, mark.end()
    return CodeDigests(kernels, _digest([b" ".join(b" ".join([*shared, text[start:]]).split())]))


def _digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:_DIGEST_CHARS]
