"""From the text of a contract's expression to its tree. Python's parser reads it, and nothing runs it."""

import ast
import keyword
import re
import warnings

from cudaaot.contract import MAX_VALUE, MIN_VALUE, OPERATORS, Expression, Operation
from cudaaot.package.contract_checks import TOO_DEEP, count_terms
from cudaaot.package.layout import MAX_EXPRESSION_DEPTH
from .table import suggestion

MAX_CHARS = 1000

_FUNCTIONS = ("min", "max", "cdiv", "round_up")
_SYMBOLS: dict[type[ast.AST], str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**",
    ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=",
    ast.And: "and", ast.Or: "or",
}  # fmt: skip

# C++ allows a parameter named `in` or `from`. Such a word gets a suffix for the parser, which C++ reserves.
_OWN_KEYWORDS = {"and", "or", "not", "if", "else", "is", "None", "True", "False"}
_OTHER_KEYWORD = re.compile(rf"\b({'|'.join(sorted(set(keyword.kwlist) - _OWN_KEYWORDS))})\b")
_ESCAPE = "__keyword"

# What people write from habit, and what to write in its place.
_HABITS = {
    r"#": "an expression cannot hold a comment; put it after the closing quote",
    r"&&": 'write "and" for "&&"',
    r"\|\|": 'write "or" for "||"',
    r"!(?!=)": 'write "not" for "!"',
    r"\?": 'write "a if c else b" for "c ? a : b"',
    r"->": 'write "." for "->"; only a struct that is passed by value has fields here',
    r"::|\bsizeof\b": 'C++ goes in the module\'s constants, as in constants = { ITEM = "sizeof(float)" }',
    r"\{\s*\w+\s*\}": "write the name of a matrix value without braces",
    r"(?<!/)/(?!/)": 'write "//" to divide and round down, or cdiv(a, b) to round up',
    r"<<|>>": 'write "a * 2**b" or "a // 2**b" for a shift',
    r"\^": 'write "**" for a power',
    r"[&|~]": 'there are no bitwise operators; use "and", "or", "not" and "%"',
    r"(?<![=!<>])=(?!=)": 'write "==" to compare',
    r"\b(true|false)\b": "write True or False",
    r"\b(nullptr|NULL)\b": 'write "x is None" or "x is not None"',
    r"\b\d+[uUlL]+\b": "write the integer without its suffix",
    r"\bin\s*[(\[{]": 'write "a == 1 or a == 2" for "a in (1, 2)"',
    r"\w\s*\[": 'there is no indexing; name an axis in the array\'s shape, as in shape = ["rows", "d"]',
}


def parse(text: str) -> Expression:
    """Raises ValueError, with what is wrong and what to write."""
    if len(text) > MAX_CHARS:
        raise ValueError(f"it has {len(text):,} characters, and the limit is {MAX_CHARS:,}")
    if fix := next((fix for habit, fix in _HABITS.items() if re.search(habit, text)), None):
        raise ValueError(fix)
    if not text.strip():
        raise ValueError("it is empty")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(_OTHER_KEYWORD.sub(rf"\1{_ESCAPE}", " ".join(text.split())), mode="eval")
    except SyntaxError as error:
        raise ValueError(f"it is not an expression in Python's syntax ({error.msg})") from None
    except (RecursionError, MemoryError):  # how the parser says that its stack is full
        raise ValueError(TOO_DEEP) from None
    expression = _convert(tree.body, 1)
    count_terms(expression)
    return expression


def integer(value: int) -> int:
    if not MIN_VALUE <= value <= MAX_VALUE:
        raise ValueError("an integer must be from -2**63 to 2**63 - 1")
    return value


def _convert(node: ast.expr, depth: int) -> Expression:
    if depth > MAX_EXPRESSION_DEPTH:
        raise ValueError(TOO_DEEP)

    def apply(operator: str, *operands: ast.expr) -> Operation:
        return Operation(operator, tuple(_convert(operand, depth + 1) for operand in operands))

    match node:
        case ast.Constant(value=int(value)):
            return integer(int(value))
        case ast.Constant(value=float()):
            raise ValueError('there are only integers; write "3 * n // 2" for "1.5 * n", and "10**6" for "1e6"')
        case ast.Constant(value=str()):
            raise ValueError('there is no text; give such variants their own table, with a pattern like "k<float,*>"')
        case ast.Constant(value=None):
            raise ValueError('None can only be tested for, as "x is None" or "x is not None"')
        case ast.Name() | ast.Attribute():
            return _path(node)
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(value))):
            return integer(-value)
        case ast.UnaryOp(op=ast.UAdd()):
            return _convert(node.operand, depth + 1)
        case ast.UnaryOp(op=ast.USub() | ast.Not()):
            return apply("neg" if isinstance(node.op, ast.USub) else "not", node.operand)
        case ast.BinOp() if type(node.op) in _SYMBOLS:
            return apply(_SYMBOLS[type(node.op)], node.left, node.right)
        case ast.BoolOp():
            return apply(_SYMBOLS[type(node.op)], *node.values)
        case ast.IfExp():
            return apply("if", node.test, node.body, node.orelse)
        case ast.Compare(ops=[ast.Is() | ast.IsNot() as test], comparators=[ast.Constant(value=None)]):
            is_none = Operation("is None", (_path(node.left),))
            return is_none if isinstance(test, ast.Is) else Operation("not", (is_none,))
        case ast.Compare():
            if not all(type(each) in _SYMBOLS for each in node.ops):
                raise ValueError('"is" can only test an optional array for None; compare integers with "=="')
            sides = [_convert(side, depth + 1) for side in (node.left, *node.comparators)]
            tests = [Operation(_SYMBOLS[type(each)], (sides[at], sides[at + 1])) for at, each in enumerate(node.ops)]
            return tests[0] if len(tests) == 1 else Operation("and", tuple(tests))
        case ast.Call():
            return apply(_function(node), *node.args)
        case ast.Tuple() | ast.List():
            raise ValueError('it holds several values; write a TOML list, as in ["rows", "d"]')
    raise ValueError(f"it may hold only integers, names, + - * // % **, comparisons, logic and {', '.join(_FUNCTIONS)}")


def _path(node: ast.expr) -> str:
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    if not isinstance(node, ast.Name):
        raise ValueError('only a name can have a field or be None, as in "p.rows" and "bias is None"')
    return ".".join(part.removesuffix(_ESCAPE) for part in (node.id, *reversed(parts)))


def _function(call: ast.Call) -> str:
    name = _path(call.func)
    if name not in _FUNCTIONS:
        raise ValueError(f'there is no function "{name}"; {suggestion(name, _FUNCTIONS)}')
    exactly = OPERATORS[name]
    if call.keywords or len(call.args) < 2 or len(call.args) != (exactly or len(call.args)):
        raise ValueError(f"{name} takes two {'' if exactly else 'or more '}integers")
    return name
