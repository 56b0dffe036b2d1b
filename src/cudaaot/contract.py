"""A contract: what one kernel needs of its arguments, and how it is launched. It is data, and holds no text to run."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cudaaot.signature import Param, Type, field_path

MIN_VALUE, MAX_VALUE = -(1 << 63), (1 << 63) - 1
MAX_AXES = 16  # of a `shape` or of `strides`

# Each operator's number of operands. None is two or more.
OPERATORS: dict[str, int | None] = {
    **dict.fromkeys(("+", "-", "*", "//", "%", "**", "==", "!=", "<", "<=", ">", ">=", "cdiv", "round_up"), 2),
    **dict.fromkeys(("and", "or", "min", "max"), None),
    "neg": 1,
    "not": 1,
    "is None": 1,  # of the path of an optional array
    "if": 3,  # the condition, the value if it holds, and the value if not
}
SHAPE_NAMES = tuple(f"{keyword}.{axis}" for keyword in ("grid", "block", "cluster") for axis in "xyz")
LAUNCH_NAMES = (*SHAPE_NAMES, "sms", "resident")


class Operation(NamedTuple):
    operator: str
    operands: tuple["Expression", ...]


# A str is a name: one of `Contract.values`, one of LAUNCH_NAMES, the path of an integer parameter or field, or a size.
Expression = int | str | Operation


@dataclass(frozen=True)
class ArrayRule:
    """What a contract says of one pointer, tensor map, span or mdspan."""

    path: str  # "x", or "p.x_ptr" for a field
    length: Expression | None = None
    shape: tuple[Expression, ...] | None = None
    starred: int | None = None  # which item of `shape` is the product of any number of axes
    strides: tuple[Expression, ...] | None = None
    align: Expression | None = None
    dtype: str | None = None
    optional: bool = False
    written: bool = True  # unless the pointee is const
    box: tuple[Expression, ...] | None = None
    swizzle: Expression | None = None


@dataclass(frozen=True)
class Contract:
    """That of one kernel, for one variant and one target. A keyword that is None is left to the caller."""

    arrays: tuple[ArrayRule, ...] = ()  # in the order of the kernel's parameters and fields
    requires: tuple[Expression, ...] = ()
    values: tuple[tuple[str, int], ...] = ()  # the constants and matrix values that its expressions name
    grid: tuple[Expression, ...] | None = None  # these three have one to three items
    block: tuple[Expression, ...] | None = None
    cluster: tuple[Expression, ...] | None = None
    shared_bytes: Expression | None = None
    cooperative: Expression | None = None
    dependent: Expression | None = None

    def expressions(self) -> Iterator[Expression]:
        singles = [self.shared_bytes, self.cooperative, self.dependent]
        lists = [self.requires, self.grid, self.block, self.cluster]
        for rule in self.arrays:
            singles += [rule.length, rule.align, rule.swizzle]
            lists += [rule.shape, rule.strides, rule.box]
        yield from (each for each in singles if each is not None)
        yield from (each for items in lists for each in items or ())


class Source(NamedTuple):
    """The axis that gives a size, or an integer that is passed as `...`."""

    rule: ArrayRule
    item: int  # of the rule's `shape` or `strides`
    is_stride: bool


def sources(contract: Contract, paths: Collection[str] = ()) -> dict[str, Source]:
    """Each name that a required array has alone as an axis or a stride, with the first such place.

    An optional array's strides also give those of the kernel's own `paths` that are left, and are 0 without it.
    """
    found: dict[str, Source] = {}
    known = {*dict(contract.values), *LAUNCH_NAMES}
    for rule in contract.arrays:
        for is_stride, items in ((False, rule.shape), (True, rule.strides)):
            for position, item in enumerate(items or ()):
                if isinstance(item, str) and item not in known and not rule.optional:
                    found.setdefault(item, Source(rule, position, is_stride))
    for rule in contract.arrays:
        for position, item in enumerate(rule.strides or ()):
            if isinstance(item, str) and item in paths:
                found.setdefault(item, Source(rule, position, is_stride=True))
    return found


def names_in(expression: Expression) -> Iterator[str]:
    """The names whose values it may read, with repeats. The array of an `is None` is not among them."""
    if isinstance(expression, str):
        yield expression
    elif isinstance(expression, Operation) and expression.operator != "is None":
        for operand in expression.operands:
            yield from names_in(operand)


class Member(NamedTuple):
    """A parameter, or a field of one."""

    param: int
    offset: int  # within that parameter
    type: Type

    @property
    def is_signed(self) -> bool:
        return (self.type.dtype or "int").startswith(("int", "char")) or self.type.kind == "untyped"


def members(params: Sequence[Param]) -> Iterator[tuple[str, Member]]:
    """Every parameter and field that a contract can name, in order: not a bit-field, nor one in a union or an array."""

    def within(path: str, holder: Member) -> Iterator[tuple[str, Member]]:
        for field in holder.type.fields:
            if not field.bits and (inner := field_path(path, holder.type, field.name)):
                member = Member(holder.param, holder.offset + field.offset, field.type)
                if field.name:
                    yield inner, member
                yield from within(inner, member)

    for index, param in enumerate(params):
        if param.name:
            whole = Member(index, 0, param.type)
            yield param.name, whole
            yield from within(param.name, whole)


_PRECEDENCE = {
    operator: level
    for level, operators in enumerate(
        (["if"], ["or"], ["and"], ["not"], ["==", "!=", "<", "<=", ">", ">=", "is None"], ["+", "-"], ["*", "//", "%"])
    )
    for operator in operators
} | {"neg": 7, "**": 8}


def spell(expression: Expression, at_least: int = 0) -> str:
    """It in Python's syntax, in parentheses if it binds less tightly than `at_least`."""
    if not isinstance(expression, Operation):
        is_negative = isinstance(expression, int) and expression < 0
        return f"({expression})" if is_negative and at_least > _PRECEDENCE["neg"] else str(expression)
    operator, operands = expression
    if operator not in _PRECEDENCE:
        return f"{operator}({', '.join(map(spell, operands))})"
    level = _PRECEDENCE[operator]
    if operator == "if":
        text = f"{spell(operands[1], 1)} if {spell(operands[0], 1)} else {spell(operands[2])}"
    elif operator == "is None":
        text = f"{operands[0]} is None"
    elif operator == "not" and isinstance(test := operands[0], Operation) and test.operator == "is None":
        text = f"{test.operands[0]} is not None"
    elif operator in ("neg", "not"):
        text = ("-" if operator == "neg" else "not ") + spell(operands[0], level)
    elif operator == "**":
        text = f"{spell(operands[0], level + 1)}**{spell(operands[1], level - 1)}"
    else:
        first = spell(operands[0], level + 1 if level == _PRECEDENCE["=="] else level)
        text = f" {operator} ".join([first, *(spell(operand, level + 1) for operand in operands[1:])])
    return f"({text})" if level < at_least else text
