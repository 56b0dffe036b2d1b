"""The `.gpu` file: device code as nvcc's front end has lowered it to C, in the compile that makes the image.

It has each kernel's parameters with their names and typedefs. But it spells some enums as integers, references as
pointers and so on, so a parameter counts only if it is what the kernel's symbol says.
"""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from cudaaot.binary.names import param_types, plain_name
from cudaaot.image import KernelInfo
from cudaaot.signature import DTYPE_SIZES, Param, Type, builtin_dtype, constant, pointer_to
from .debug_info import known_types
from .debug_info.spellings import is_unnamed, real_path

# The toolkit marks these typedefs `__device_builtin__`, and the file has only the integers that they stand for.
RESOLVED_TYPEDEFS = ("cudaGraphConditionalHandle", "cudaLogIterator", "cudaSurfaceObject_t", "cudaTextureObject_t")

_MARKER = re.compile(r"^#.*\n", re.MULTILINE)
_KERNEL = re.compile(r"\b__global__ [^;{\n]*?\bvoid ([\w$]+)\(([^;{}]*)\)\s*\{")
_ASSIGNED = re.compile(r"\b__val_param\((\w+)\)")  # a parameter that the kernel changes
_TYPEDEF = re.compile(r"^typedef ([\w *]+?)\s*\b(\w+);$", re.MULTILINE | re.ASCII)
_TAG = re.compile(r'^# \d+ "(.*)"(.*)\n(struct|union|enum) (\w+)(?:;| \{)', re.MULTILINE)
_RECORD = re.compile(r"^(?:struct|union) (\w+) \{([^{}]*)", re.MULTILINE)
_PARAM = re.compile(r"\s*([\w *]+?)\s*\b(?!__)(\w+)\s*", re.ASCII)  # a name that the front end made up starts with __
_STUB = re.compile(r"\b__device_stub_(_Z[\w$]+)\(")
_QUALIFIERS = ("const", "volatile", "__restrict__")
_BUILTIN_NAMES = {"unsigned": "unsigned int", "__nv_bool": "bool"}
_BUILTIN_NAMES |= {f"signed {name}": name for name in ("short", "int", "long", "long long")}


class GpuFile:
    """`text` ends with nvcc's stub file. `toolkit` lists the folders of the toolkit's headers."""

    def __init__(self, text: str, toolkit: Sequence[str]) -> None:
        self._toolkit = toolkit
        self._tags = {name: (kind, path, flags) for path, flags, kind, name in _TAG.findall(text)}
        self._code = _MARKER.sub("", text)
        self._kernels: dict[str, str] = dict(_KERNEL.findall(_ASSIGNED.sub(r"\1", self._code)))
        self._typedefs = {name: type_ for type_, name in reversed(_TYPEDEF.findall(self._code))}
        # An extern "C" kernel's own symbol spells no types, but that of its stub does.
        self._stubs: dict[str, list[str]] = {}
        for symbol in set(_STUB.findall(text)) - set(self._kernels):
            self._stubs.setdefault(plain_name(symbol).rpartition("::")[2], []).append(symbol)

    def params(self, kernel: KernelInfo) -> tuple[Param, ...] | None:
        """As debug information has them, if they are numbers, the toolkit's own types and pointers to those."""
        symbol, *others = self._stubs.get(kernel.symbol, [kernel.symbol])
        spellings, listed = param_types(symbol), self._kernels.get(kernel.symbol)
        if others or spellings is None or listed is None:
            return None
        declarations = [] if listed.strip() in ("", "void") else listed.split(",")
        if not len(declarations) == len(spellings) == len(kernel.params):
            return None
        params = []
        for declaration, spelling, param in zip(declarations, spellings, kernel.params, strict=True):
            named = _PARAM.fullmatch(declaration)
            if not named or not (type_ := self._type(named[1])):
                return None
            if type_.size != param.size or self._resolved(named[1]) != _unqualified(spelling):
                return None
            params.append(Param(named[2], replace(type_, align=param.type.align), param.offset, param.size))
        return tuple(params)

    def incomplete_in_dwarf(self) -> list[str]:
        """The names of the project's enums, and of the classes that its kernels' parameters point to."""
        records = dict(_RECORD.findall(self._code))
        seen: set[tuple[str, int]] = set()

        def pointees(declarations: str, depth: int) -> Iterator[str]:
            for declaration in re.split("[,;]", declarations):
                pointers = depth + declaration.count("*")
                for word in re.findall(r"\w+", declaration):
                    if pointers < 2 and (word, pointers) not in seen:
                        seen.add((word, pointers))
                        yield from [word] if pointers and word in self._tags else []
                        yield from pointees(self._typedefs.get(word, ""), pointers)
                        yield from () if pointers else pointees(records.get(word, ""), 0)

        enums = (name for name, (kind, _, is_system) in self._tags.items() if kind == "enum" and not is_system)
        tags = {*pointees(",".join(self._kernels.values()), 0), *filter(self._is_the_projects, enums)}
        names = (plain_name(tag) for tag in tags if not tag.startswith("_ZZ") and not self._library_type(tag))
        return sorted(name for name in names if not is_unnamed(name))

    def _type(self, declaration: str) -> Type | None:
        base, *pointers = (part.split() for part in declaration.split("*"))
        if not (type_ := self._base([word for word in base if word not in _QUALIFIERS])):
            return None
        type_ = constant(type_) if "const" in base else type_
        for qualifiers in pointers:
            type_ = constant(pointer_to(type_)) if "const" in qualifiers else pointer_to(type_)
        return type_

    def _base(self, words: list[str]) -> Type | None:
        name = _BUILTIN_NAMES.get(" ".join(words), " ".join(words))
        if dtype := builtin_dtype(name):
            return Type(name, "scalar", DTYPE_SIZES[dtype], DTYPE_SIZES[dtype], dtype=dtype)
        if name == "void":
            return Type("void", "void", 0)
        if name.startswith("struct "):
            return self._library_type(words[-1])
        alias = plain_name(name).rpartition("::")[2]
        named = self._type(self._typedefs[name]) if name in self._typedefs and alias.isidentifier() else None
        return named and replace(named, name=alias)

    def _resolved(self, declaration: str) -> str:
        """The type with no typedef and no qualifier, as a symbol spells it."""
        name = " ".join(word for word in declaration.partition("*")[0].split() if word not in (*_QUALIFIERS, "struct"))
        is_alias = name in self._typedefs and name not in _BUILTIN_NAMES and "struct" not in declaration.split()
        base = self._resolved(self._typedefs[name]) if is_alias else _BUILTIN_NAMES.get(name, name)
        return base + "*" * declaration.count("*")

    def _library_type(self, tag: str) -> Type | None:
        """The front end declares the vector types by itself."""
        known = known_types.known_type(tag)
        return known if known and tag in known_types.qualified_names(tag) and not self._is_the_projects(tag) else None

    def _is_the_projects(self, tag: str) -> bool:
        return tag in self._tags and not real_path(os.fsencode(self._tags[tag][1])).startswith(tuple(self._toolkit))


def _unqualified(spelling: str) -> str:
    return re.sub(r" (?:const|volatile|restrict)\b", "", spelling)
