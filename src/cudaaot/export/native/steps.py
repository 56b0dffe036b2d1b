"""The steps that check one launch and complete its parameters, and their spelling in either language.

Every value is a 64-bit signed integer, in an array `v`. Every function is one that runtime.c and runtime.rs both have,
and takes the launch in progress, `c`, last. In a message, `{3}` stands for `v[3]`, and `{3x}` for the same in hex.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from cudaaot.contract import MAX_VALUE, MIN_VALUE

# These give 0 where there is no value, and say why in `c`.
_PARTIAL = {"add", "sub", "mul", "quotient", "modulo", "power", "cdiv", "align", "natural"}
_TAKES_CALL = {*_PARTIAL, "load", "constant", "keyword", "sms", "resident"}
_NEVER_REFUSES = {"store", "clear"}
_FOLDED: dict[str, Callable[[int, int], int]] = {
    "add": int.__add__,
    "sub": int.__sub__,
    "mul": int.__mul__,
    "most": max,
    "eq": int.__eq__,
    "le": int.__le__,
    "lt": int.__lt__,
}


@dataclass(frozen=True)
class Value:
    """`v[slot]`, or with `onwards` the rest of `v` from there."""

    slot: int
    onwards: bool = False


@dataclass(frozen=True)
class Apply:
    """A function of the runtime's; or "if" or "or", which skip what they do not need."""

    function: str
    operands: tuple["Term", ...]


Term = int | Value | Apply


class Let(NamedTuple):
    value: Value
    term: Term
    undefined: str | None  # the message, if the term may have no value


class Require(NamedTuple):
    condition: Term
    message: str


class Do(NamedTuple):
    """A function with no result. Where it refuses the launch, its own message ends with this one."""

    function: str
    operands: tuple[Term, ...]
    message: str | None = None


class When(NamedTuple):
    condition: Value
    steps: Sequence["Step"]


Step = Let | Require | Do | When


class Program(NamedTuple):
    """Its constants are data, so that the many variants of a kernel can share one compiled function."""

    values: int
    constants: Sequence[int]
    steps: Sequence[Step]


def apply(function: str, *operands: Term) -> Term:
    """It is worked out here where that is plain, so that the generated code is shorter."""
    match function, operands:
        case "if", (int(condition), then, otherwise):
            return then if condition else otherwise
        case "or", (int(first), second):
            return first or second
        case ("mul", (1, other) | (other, 1)) | ("add", (0, other) | (other, 0)) | ("quotient" | "cdiv", (other, 1)):
            return other
        case _, (int(a), int(b)) if function in _FOLDED and MIN_VALUE <= _FOLDED[function](a, b) <= MAX_VALUE:
            return int(_FOLDED[function](a, b))
    return Apply(function, operands)


def fold(function: str, terms: Sequence[Term]) -> Term:
    return reduce(lambda a, b: apply(function, a, b), terms)


def product(terms: Sequence[Term]) -> Term:
    return fold("mul", [1, *terms])


def every(conditions: Sequence[Term]) -> Term:
    unsettled: list[Term] = [each for each in conditions if each != 1]
    return reduce(lambda rest, first: apply("if", first, rest, 0), reversed(unsettled or [1]))


def may_be_undefined(term: Term) -> bool:
    return isinstance(term, Apply) and (term.function in _PARTIAL or any(map(may_be_undefined, term.operands)))


class Syntax(NamedTuple):
    """How a language spells each piece, as format strings."""

    number: Callable[[int], str]
    string: Callable[[str], str]
    onwards: str
    lazy: Mapping[str, str]  # "if" and "or"
    defined: str
    require: str
    attempt: str
    when: str

    def term(self, term: Term) -> str:
        if isinstance(term, int):
            return self.number(term)
        if isinstance(term, Value):
            return self.onwards.format(term.slot) if term.onwards else f"v[{term.slot}]"
        operands = list(map(self.term, term.operands))
        if term.function in self.lazy:
            return self.lazy[term.function].format(*operands)
        return f"{term.function}({', '.join([*operands, 'c'] if term.function in _TAKES_CALL else operands)})"

    def lines(self, steps: Sequence[Step]) -> Iterator[str]:
        for step in steps:
            match step:
                case Let(value, term, undefined):
                    yield f"{self.term(value)} = {self.term(term)};"
                    if undefined:
                        yield self.defined.format(self.string(undefined))
                case Require(condition, message):
                    yield self.require.format(self.term(condition), self.string(message))
                case Do(function, operands, message):
                    ending = [self.string(message), self.onwards.format(0)] if message else []
                    call = f"{function}({', '.join([*map(self.term, operands), *ending, 'c'])})"
                    yield f"{call};" if function in _NEVER_REFUSES else self.attempt.format(call)
                case When(condition, inner):
                    yield self.when.format(self.term(condition))
                    yield from (f"    {line}" for line in self.lines(inner))
                    yield "}"
