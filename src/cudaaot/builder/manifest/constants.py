"""A module's `constants`: C++ expressions, which are put between parentheses after each of its sources."""

import keyword
import re

from cudaaot.image import joined
from ..sources import is_cxx
from . import matrix
from .project import Module
from .table import Table

MAX_CONSTANTS = 100_000  # of a module, counting each distinct text

_NUMBER_OR_LITERAL = re.compile(r"""\b\d[\w.]*(?:'\w[\w.]*)*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""")
# Comments, directives, open literals, raw strings, and the digraphs and trigraphs that spell brackets.
_FORBIDDEN = re.compile(r"""//|/\*|[#\\"']|\b_Pragma\b|<%|%>|%:|<:(?!:[^:>])|:>|[^\S \t]""")
_BEFORE_LITERALS = re.compile(r'\?\?|R"')
_CLOSING = {"(": ")", "[": "]", "{": "}"}


def read_constants(table: Table) -> dict[str, str]:
    constants = {}
    for name, text in (table.get("constants", dict) or {}).items():
        if not (name.isascii() and name.isidentifier()) or keyword.iskeyword(name):
            raise table.error(f'constants: {name!r} cannot name a constant; write constants = {{ ITEM = "sizeof(T)" }}')
        if not isinstance(text, str | int):
            raise table.error(f'constants.{name} must be a C++ expression like "sizeof(T)", but is {text!r:.60}')
        constants[name] = matrix.cxx_text(text)
    return constants


def check_constants(module: Module, table: Table) -> None:
    """Refuse text that would not stay in its place. All else about it is for the compiler to say."""
    sources = [source.name for source in module.sources if is_cxx(source.name)]
    count = 0
    for name, pattern in module.constants.items():
        if not sources:
            raise table.error(
                f"constants.{name} needs a C++ source to be evaluated in, "
                f"but the module has only {joined(source.name for source in module.sources):.200}"
            )
        texts = dict.fromkeys(matrix.filled(pattern, values) for values in module.matrix)
        if (count := count + len(texts)) > MAX_CONSTANTS:
            raise table.error(f"constants has over {MAX_CONSTANTS:,} expressions with its matrix, the limit")
        for text in texts:
            if problem := _problem(text):
                raise table.error(
                    f"constants.{name} must be one C++ expression, to be evaluated in {', '.join(sources):.200}, "
                    f"but {text!r:.200} {problem}"
                )


def _problem(text: str) -> str | None:
    code = _NUMBER_OR_LITERAL.sub("0", text)
    if not code.strip():
        return "is empty"
    if found := _BEFORE_LITERALS.search(text) or re.search(r"[\0\r\n]", text) or _FORBIDDEN.search(code):
        return 'has "//", which starts a comment; C++ divides with "/"' if found[0] == "//" else f"has {found[0]!r}"
    expected: list[str] = []
    for character in code:
        if character in _CLOSING:
            expected.append(_CLOSING[character])
        elif character in ")]}" and (not expected or expected.pop() != character):
            return f"has a {character!r} that closes nothing"
        elif character == ";" and "}" not in expected:
            return "has a ';'"
    return f"lacks a {expected[-1]!r}" if expected else None
