"""Which matrix values to ask the compiler the type of.

The compiler can be asked about any name that is declared, be it a value, a function or a template. But other text is
an error, which costs a compile. So only what may be a declared name of a type of number is asked about.
"""

import os
import re
from collections.abc import Collection
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from cudaaot.signature import builtin_dtype
from cudaaot.toolchain import cxx_text
from cudaaot.toolchain.debug_info.known_types import known_type
from ..job import Job, Tree
from ..sources import OUTSIDE
from .texts import may_declare, own_texts

_QUALIFIERS = re.compile(r"\b(?:const|volatile|typename)\b")
_ARGUMENTS = re.compile(r"<[\w\s:,*+-]*>")
_NAME = re.compile(r"(?:::)?((?:\w+\s*::\s*)*)([A-Za-z_]\w*)")
_MACRO = re.compile(rb"(\w+)(\([^)]*\))?(.*)", re.DOTALL)


def may_be_a_number(job: Job, text: str, expanding: Collection[str] = ()) -> bool:
    text, removed = _QUALIFIERS.sub("", text), 1
    if builtin_dtype(text) or text.strip(" :") in ("size_t", "ptrdiff_t"):  # which NVRTC declares by itself
        return True
    while removed:
        text, removed = _ARGUMENTS.subn("", text)
    if not (named := _NAME.fullmatch(text.strip())):
        return False
    (scopes, name), own = named.groups(), _read(job.tree)
    bodies = [*own.macros.get(name, ()), *(value for macro, value in job.defines if macro == name)]
    if bodies and name not in expanding:
        return all(may_be_a_number(job, body, {name, *expanding}) for body in bodies)
    if not all(may_declare(job, word) for word in re.findall(r"\w+", named[0])):
        return False
    known = known_type(name)
    is_class = name in ("complex", "byte") or (known and known.kind == "scalar")
    if is_class and (scopes or name.startswith("__") or own.uses_namespace):
        return True
    reach = cxx_text.IN_BRACES if scopes else cxx_text.IN_NAMESPACE if own.uses_namespace else cxx_text.GLOBAL
    return name in own.made_by_macros or _is_alias(job.tree, name.encode(), reach)


@lru_cache(maxsize=1024)
def _is_alias(tree: Tree, name: bytes, reach: int) -> bool:
    """CCCL's many aliases are all in its namespaces."""
    headers = (each for each, _ in tree.system if reach != cxx_text.GLOBAL or not each.startswith(f"{OUTSIDE}/cccl/"))
    texts = chain(own_texts(tree).values(), (Path(header).read_bytes() for header in headers))
    declared = re.compile(rb"%b\s*[;=]" % name)
    return any(declared.search(text) and cxx_text.aliases(text).get(name, reach + 1) <= reach for text in texts)


class _Reading(NamedTuple):
    macros: dict[str, list[str]]  # the bodies of the object-like ones
    made_by_macros: set[str]  # the arguments of those that declare an alias
    uses_namespace: bool


@lru_cache(maxsize=1)
def _read(tree: Tree) -> _Reading:
    text = b"\n".join(own_texts(tree).values())
    own = _Reading({}, set(), uses_namespace=bool(re.search(rb"using\s+namespace", text)))
    for kind, rest in cxx_text.directives(text):
        if kind == b"define" and (macro := _MACRO.match(rest)):
            if not macro[2]:
                own.macros.setdefault(os.fsdecode(macro[1]), []).append(os.fsdecode(macro[3]).strip())
            elif re.search(rb"\b(typedef|using)\b", macro[3]):
                calls = b" ".join(re.findall(rb"%b\s*\(([^()]*)" % macro[1], text))
                own.made_by_macros.update(map(os.fsdecode, cxx_text.words(calls) - cxx_text.words(macro[2])))
    return own
