"""All that macros could expand to, with every `#define` of a name taken as possible, whatever `#if` surrounds it."""

import re
from collections.abc import Container, Iterable, Iterator
from itertools import product
from typing import NamedTuple

from cudaaot.toolchain import cxx_text
from ..job import Pairs

MAX_STEPS = 5000

_TOKEN = re.compile(rb"""(\s*)("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\.?\d[\w.]*|[\w$]+|\#\#|\.\.\.|\S)""")
_DEFINITION = re.compile(rb"([\w$]+)(?:\(([^)]*)\))?(.*)", re.DOTALL)
_BRACKET = re.compile(rb""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|([(){}]|<%|%>)""")
_EMPTY_PAIR = re.compile(rb"\(\)|\{\}")
# The toolkit's headers paste names together, and those begin like its other macros.
_OF_TOOLKIT = re.compile(r"_|NV|CUDA|CUB_|CCCL|THRUST|LIBCU|NDEBUG$")
_RESERVED = re.compile(rb"__[A-Z]\w*")


class Unforeseeable(Exception):
    """The expansions cannot be listed. The argument says why."""


class Token(NamedTuple):
    text: bytes
    spaced: bool = False  # whether white space precedes it
    hidden: frozenset[bytes] = frozenset()  # the macros that gave it, which it does not expand again


Tokens = tuple[Token, ...]


class Macro(NamedTuple):
    params: tuple[bytes, ...] | None  # None if it is object-like
    is_variadic: bool
    body: Tokens


def definitions(defines: Iterable[tuple[str, str]]) -> list[bytes]:
    """What would follow each `#define`."""
    return [f"{name} {value}".encode() for name, value in defines]


def tokens_of(text: bytes) -> Tokens:
    return tuple(Token(token, bool(space)) for space, token in _TOKEN.findall(text.strip()))


def spelled(tokens: Iterable[Token]) -> bytes:
    return b"".join(b" " * token.spaced + token.text for token in tokens).strip()


def arguments(tokens: Tokens) -> tuple[list[Tokens], int] | None:
    """The arguments of the call that starts at the first token, and the index of its ")"."""
    if not tokens or tokens[0].text != b"(":
        return None
    found, start, depth = [], 1, 0
    for at, token in enumerate(tokens):
        depth += (token.text == b"(") - (token.text == b")")
        if depth == 0 or (depth == 1 and token.text == b","):
            found.append(tokens[start:at])
            start = at + 1
        if depth == 0:
            return found, at
    return None


class Macros:
    """`lines` are what follows each `#define`. The names in `certain` are never undefined."""

    def __init__(self, lines: Iterable[bytes], certain: Iterable[bytes] = ()) -> None:
        self._definitions: dict[bytes, dict[tuple[bytes | None, bytes], None]] = {}
        for definition in filter(None, map(_DEFINITION.match, lines)):
            self._definitions.setdefault(definition[1], {})[definition[2], definition[3].strip()] = None
        self._certain = set(certain)
        self._steps = 0

    def reach(self, words: Iterable[bytes]) -> set[bytes]:
        """These tokens, and those in the bodies of all the macros that they may expand."""
        found, waiting = set(), list(words)
        while waiting:
            if (word := waiting.pop()) not in found:
                found.add(word)
                for macro in self._macros(word):
                    waiting += {token.text for token in macro.body}.difference(macro.params or ())
        return found

    def giving(self, word: bytes) -> set[bytes]:
        """The object-like macros that may have this word in their own body."""
        bodies = ((name, body) for name, each in self._definitions.items() for params, body in each if params is None)
        return {name for name, body in bodies if word in body}

    def with_unpaired_brackets(self) -> set[bytes]:
        """The macros that may close a brace or a parenthesis that they did not open, or leave one open."""
        return {name for name, each in self._definitions.items() for _, body in each if not _is_paired(body)}

    def expansions(self, tokens: Tokens) -> set[bytes]:
        self._steps = 0
        try:
            return set(map(spelled, self._expand(tokens)))
        except RecursionError:
            raise Unforeseeable("its macros nest too deeply") from None

    def _macros(self, name: bytes) -> Iterator[Macro]:
        for params, body in self._definitions.get(name, ()):
            names = tuple(param.strip(b" \t.") or b"__VA_ARGS__" for param in (params or b"").split(b","))
            yield Macro(None if params is None else names, b"..." in (params or b""), tokens_of(body))

    def _expand(self, tokens: Tokens) -> Iterator[Tokens]:
        self._steps += 1
        if self._steps > MAX_STEPS:
            raise Unforeseeable("its macros have too many possible values")
        for at, token in enumerate(tokens):
            if token.text not in self._definitions:
                if _RESERVED.fullmatch(token.text):
                    raise Unforeseeable(f"only the compiler knows {token.text.decode()}")
            elif token.text not in token.hidden and (arguments(tokens[at + 1 :]) or self._is_object_like(token.text)):
                for rest in self._replacements(token, tokens[at + 1 :]):
                    yield from (tokens[:at] + expanded for expanded in self._expand(rest))
                return
        yield tokens

    def _is_object_like(self, name: bytes) -> bool:
        return any(params is None for params, _ in self._definitions[name])

    def _replacements(self, name: Token, rest: Tokens) -> Iterator[Tokens]:
        """The name and what follows it, after each way to replace it once, or to leave it."""
        call, is_replaced = arguments(rest), False
        for macro in self._macros(name.text):
            if macro.params is None:
                bodies, hidden, after = self._substituted(macro, []), name.hidden, rest
            elif call:
                values, end = call
                if macro.is_variadic and len(values) > len(macro.params):
                    start = sum(len(value) + 1 for value in values[: len(macro.params) - 1]) + 1
                    values = [*values[: len(macro.params) - 1], rest[start:end]]
                bodies, hidden, after = (
                    self._substituted(macro, values),
                    name.hidden & rest[end].hidden,
                    rest[end + 1 :],
                )
            else:
                continue
            is_replaced = is_replaced or macro.params is not None or name.text in self._certain
            for body in bodies:
                marked = (token._replace(hidden=token.hidden | hidden | {name.text}) for token in body)
                yield _spaced_like(name, tuple(marked)) + after
        if not is_replaced:
            yield (name._replace(hidden=name.hidden | {name.text}), *rest)

    def _substituted(self, macro: Macro, values: list[Tokens]) -> Iterator[Tokens]:
        """The macro's body with its arguments put in, stringified and pasted."""
        given = dict.fromkeys(macro.params or (), ()) | dict(zip(macro.params or (), values, strict=False))
        texts = [b"", *(token.text for token in macro.body), b""]
        choices: list[list[Tokens | None]] = []  # None is a ##
        for token, before, after in zip(macro.body, texts, texts[2:], strict=False):
            if token.text == b"##":
                choices.append([None])
            elif token.text not in given:
                choices += [] if token.text == b"#" and after in given else [[(token,)]]
            elif before == b"#":
                choices.append([(Token(b'"%b"' % spelled(given[token.text])),)])
            elif b"##" in (before, after):
                choices.append([_spaced_like(token, given[token.text]) or (Token(b""),)])
            else:
                choices.append([_spaced_like(token, each) for each in self._expand(given[token.text])])
        return map(_pasted, product(*choices))


def read_by_headers(defines: Pairs, mentioned: Container[bytes]) -> Pairs:
    """The defines that text with these words may expand, by themselves or through another."""
    names = [name.partition("(")[0] for name, _ in defines]
    macros = Macros(definitions(defines))
    reached = macros.reach(name.encode() for name in names if name.encode() in mentioned or _OF_TOOLKIT.match(name))
    if b"##" in reached:
        return defines
    return tuple(define for name, define in zip(names, defines, strict=True) if name.encode() in reached)


def _is_paired(body: bytes) -> bool:
    return not cxx_text.without_nested(_EMPTY_PAIR, b"".join(_BRACKET.findall(body)), gap=b"")


def _spaced_like(model: Token, tokens: Tokens) -> Tokens:
    return tokens and (tokens[0]._replace(spaced=model.spaced), *tokens[1:])


def _pasted(parts: Iterable[Tokens | None]) -> Tokens:
    tokens: list[Token] = []
    pasting = False
    for part in parts:
        if part and pasting and tokens:
            left = tokens.pop()
            part = (*_spaced_like(left, tokens_of(left.text + part[0].text) or (left,)), *part[1:])
        tokens += part or ()
        pasting = part is None
    return tuple(token for token in tokens if token.text)
