"""The symbols by which a relocatable cubin or PTX is joined to others."""

import re
from typing import NamedTuple

from . import elf, ptx

_TYPES = (0, 1, 2, 13)  # none, a variable, a function, and CUDA's own kind of variable
_GLOBAL, _WEAK = 1, 2
# The linkage, the kind, whatever stands before the name, and the name.
_DECLARATION = re.compile(
    r"\.(visible|weak|common|extern)\s+\.(?:func|entry|global|const)\b"
    r"(?:\s*(?:\.\w+\b|\d\w*\b|\((?:[^()]|\([^()]*\))*\)))*\s*([A-Za-z_$%][\w$]*)"
)


class Linkage(NamedTuple):
    strong: frozenset[str] = frozenset()  # what only one input may define
    weak: frozenset[str] = frozenset()
    undefined: frozenset[str] = frozenset()

    @property
    def defined(self) -> frozenset[str]:
        return self.strong | self.weak


def read_linkage(code: bytes) -> Linkage:
    if not code.startswith(elf.MAGIC):
        declared = _DECLARATION.findall(ptx.without_comments(code))
        return Linkage(
            strong=frozenset(name for linkage, name in declared if linkage == "visible"),
            weak=frozenset(name for linkage, name in declared if linkage in ("weak", "common")),
            undefined=frozenset(name for linkage, name in declared if linkage == "extern"),
        )
    return of_elf(elf.Elf(code))


def of_elf(file: elf.Elf) -> Linkage:
    symbols = file.symbols(_TYPES, with_undefined=True)
    return Linkage(
        strong=frozenset(symbol.name for symbol in symbols if symbol.section and symbol.binding == _GLOBAL),
        weak=frozenset(symbol.name for symbol in symbols if symbol.section and symbol.binding == _WEAK),
        undefined=frozenset(symbol.name for symbol in symbols if not symbol.section and symbol.binding == _GLOBAL),
    )
