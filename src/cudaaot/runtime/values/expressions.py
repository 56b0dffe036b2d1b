"""The value of a contract's expression. c/core/contract.c gives the same values."""

import operator
from collections.abc import Callable

from cudaaot.contract import MAX_VALUE, MIN_VALUE, Expression, Operation, spell


class Undefined(Exception):
    """An expression has no value. The message says which part of it, and why."""


def _cdiv(a: int, b: int) -> int:
    return -(-a // b)


def _power(base: int, exponent: int) -> int:
    if exponent < 0:
        raise ValueError
    return int(base ** (exponent if abs(base) < 2 else min(exponent, 64)))  # 2**64 overflows, like all above it


_FUNCTIONS: dict[str, Callable[..., int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": _power,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "neg": operator.neg,
    "not": operator.not_,
    "min": min,
    "max": max,
    "cdiv": _cdiv,
    "round_up": lambda a, b: _cdiv(a, b) * b,
}


def evaluate(expression: Expression, value_of: Callable[[str], int], is_none: Callable[[str], bool]) -> int:
    def value(part: Expression) -> int:
        number = part if isinstance(part, int) else value_of(part) if isinstance(part, str) else compute(part)
        if not MIN_VALUE <= number <= MAX_VALUE:
            raise Undefined(f"{spell(part)} overflows 64 bits")
        return int(number)

    def compute(part: Operation) -> int:
        name, operands = part
        if name == "is None":
            return is_none(str(operands[0]))
        if name == "if":
            return value(operands[1] if value(operands[0]) else operands[2])
        if name in ("and", "or"):
            for operand in operands:
                if bool(number := value(operand)) == (name == "or"):
                    break
            return number
        numbers = [value(operand) for operand in operands]
        try:
            return _FUNCTIONS[name](*numbers)
        except ZeroDivisionError:
            raise Undefined(f"{spell(part)} divides by zero") from None
        except ValueError:
            raise Undefined(f"{spell(part)} has a negative exponent") from None

    return value(expression)
