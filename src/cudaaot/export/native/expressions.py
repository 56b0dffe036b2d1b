"""A contract's expressions and launch keywords as steps. runtime/launch/contracts.py is what they must agree with."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from cudaaot.contract import SHAPE_NAMES, Contract, Expression, Operation, names_in, spell
from .steps import Do, Let, Program, Require, Step, Term, Value, When, apply, may_be_undefined
from .text import printable

# In the order of the runtimes' numbers for them.
KEYWORDS = ("grid", "block", "cluster", "shared_bytes", "cooperative", "dependent")

_FUNCTIONS = {
    "+": "add",
    "-": "sub",
    "*": "mul",
    "//": "quotient",
    "%": "modulo",
    "**": "power",
    "==": "eq",
    "!=": "ne",
    "<": "lt",
    "<=": "le",
    ">": "gt",
    ">=": "ge",
    "min": "least",
    "max": "most",
    "round_up": "align",
}


class Writer:
    """Gathers the steps for one kernel in one image."""

    def __init__(self, contract: Contract, required_cluster: Sequence[int] | None) -> None:
        self._contract, self._cluster = contract, required_cluster or (1, 1, 1)
        self._steps: list[Step] = []
        self._values = 0
        self._settled: set[str] = set()
        self.names = {name: self.keep(apply("constant", at)) for at, (name, _) in enumerate(contract.values)}
        self.unsigned: set[str] = set()  # names whose value may be beyond a signed one
        self.addresses: dict[str, Value] = {}  # by the array's path

    def program(self) -> Program:
        return Program(max(1, self._values), [value for _, value in self._contract.values], self._steps)

    def keep(self, term: Term, undefined: str = "") -> Value:
        """In the next slot."""
        value = Value(self._values)
        self._values += 1
        self._steps.append(Let(value, term, undefined if may_be_undefined(term) else None))
        return value

    def let(self, term: Term, undefined: str = "") -> int | Value:
        return term if isinstance(term, int | Value) else self.keep(term, undefined)

    def require(self, condition: Term, message: str) -> None:
        if not (isinstance(condition, int) and condition):
            self._steps.append(
                Require(self.let(condition, message) if may_be_undefined(condition) else condition, message)
            )

    def do(self, function: str, *operands: Term, message: str | None = None) -> None:
        self._steps.append(Do(function, operands, message))

    @contextmanager
    def when(self, condition: Value | None) -> Iterator[None]:
        """With None, always."""
        outer, self._steps = self._steps, []
        yield
        outer += self._steps if condition is None or not self._steps else [When(condition, self._steps)]
        self._steps = outer

    def value(self, expression: Expression) -> int | Value:
        self.prepare([expression])
        values = self.describe([expression], ", with ")
        return self.let(self._term(expression), f"its contract's {printable(spell(expression))}{values}")

    def prepare(self, expressions: Iterable[Expression]) -> None:
        """Work out the launch's own names that these use. Within `when`, they would be lost to later steps."""
        for name in (name for expression in expressions for name in names_in(expression)):
            if name in self.names:
                continue
            if name in SHAPE_NAMES:
                keyword, axis = name[:-2], "xyz".index(name[-1])
                self.settle(keyword)
                term = apply("keyword", KEYWORDS.index(keyword), axis)
                self.names[name] = self.keep(apply("or", term, self._cluster[axis]) if keyword == "cluster" else term)
                continue
            if name == "resident":
                for keyword in ("block", "shared_bytes", "cluster"):
                    self.settle(keyword)
                self.do("occupy")
            self.names[name] = self.keep(apply(name))

    def settle(self, keyword: str) -> None:
        """Check a launch keyword: the contract's value for it, or else the caller's."""
        if keyword in self._settled:
            return
        self._settled.add(keyword)
        rule = getattr(self._contract, keyword)
        if rule is None:
            return self._take(1 << KEYWORDS.index(keyword))
        is_shape = keyword in KEYWORDS[:3]
        expressions = rule if is_shape else (rule,)
        values = [self.value(each) for each in expressions]
        says = f"; its contract has {keyword} = {equation(expressions, values)}{self.describe(expressions, ', with ')}"
        self.do("settle", KEYWORDS.index(keyword), *[*values, *[int(is_shape)] * 2][:3], message=says)

    def _take(self, keywords: int) -> None:
        """Several in a row are one call, with a bit for each."""
        match self._steps[-1:]:
            case [Do("take", (int(earlier),))]:
                self._steps[-1] = Do("take", (earlier | keywords,))
            case _:
                self.do("take", keywords)

    def describe(self, expressions: Iterable[Expression], prefix: str) -> str:
        """`d = {3}, VEC = 4`"""
        named = (name for each in expressions if isinstance(each, Operation) for name in names_in(each))
        values = [f"{printable(name)} = {shown(self.names[name])}" for name in list(dict.fromkeys(named))[:10]]
        return prefix + ", ".join(values) if values else ""

    def _term(self, expression: Expression) -> Term:
        if isinstance(expression, int):
            return expression
        if isinstance(expression, str):
            return apply("natural", self.names[expression]) if expression in self.unsigned else self.names[expression]
        operator, operands = expression
        if operator == "is None":
            return apply("eq", self.addresses[str(operands[0])], 0)
        if len(operands) > 2 and operator != "if":  # by halves, since compilers limit the nesting
            halves = operands[: len(operands) // 2], operands[len(operands) // 2 :]
            operands = tuple(Operation(operator, half) if len(half) > 1 else half[0] for half in halves)
        terms = list(map(self._term, operands))
        rewritten: Mapping[str, tuple[str, Sequence[Term]]] = {
            "neg": ("sub", [0, *terms]),
            "not": ("eq", [*terms, 0]),
            "and": ("if", [*terms, 0]),
        }
        function, arguments = rewritten.get(operator, (_FUNCTIONS.get(operator, operator), terms))
        return apply(function, *arguments)


def shown(value: int | Value) -> str:
    """As a message has it."""
    return str(value) if isinstance(value, int) else f"{{{value.slot}}}"


def listed(texts: Iterable[str]) -> str:
    items = list(texts)
    return items[0] if len(items) == 1 else f"({', '.join(items)})"


def equation(expressions: Sequence[Expression], values: Sequence[int | Value]) -> str:
    """`(rows, d) = ({2}, {3})`"""
    spelled, numbers = printable(listed(map(spell, expressions))), listed(map(shown, values))
    return numbers if spelled == numbers else f"{spelled} = {numbers}"
