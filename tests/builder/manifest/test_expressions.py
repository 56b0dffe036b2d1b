"""An expression's tree means what Python says that its text means."""

import random
import re

import pytest

from cudaaot.builder.manifest.expressions import MAX_CHARS, parse
from cudaaot.contract import Operation, spell

FUNCTIONS = {"cdiv": lambda a, b: -(-a // b), "round_up": lambda a, b: -(-a // b) * b}
FORMS = [
    *(
        f"{{}} {operator} {{}}"
        for operator in ("+", "-", "*", "//", "%", "==", "!=", "<", "<=", ">", ">=", "and", "or")
    ),
    *("({})", "({})", "-{}", "+{}", "(not {})", "(({})**2)", "({} if {} else {})", "({} < {} <= {})"),
    *("min({}, {})", "max({}, {}, {})", "cdiv({}, {})", "round_up({}, {})"),
]
LEAVES = ["a", "b", "0", "3", "-7", "0x10", "1_000", "True", "False", "(x is None)", "(x is not None)"]


def draw(rng, depth):
    if not depth:
        return rng.choice(LEAVES)
    form = rng.choice(FORMS)
    return form.format(*(draw(rng, rng.randrange(depth)) for _ in range(form.count("{}"))))


def value(text, names):
    try:
        return eval(text, {**FUNCTIONS, **names})
    except ZeroDivisionError:
        return None


def test_it_keeps_pythons_meaning():
    rng = random.Random(1)
    for _ in range(1000):
        text = draw(rng, 4)
        names = {"a": rng.randint(-9, 9), "b": rng.randint(-9, 9), "x": rng.choice([None, []])}
        assert value(spell(parse(text)), names) == value(text, names), text


@pytest.mark.parametrize(
    ("text", "tree"),
    [
        (" p.inner.rows\n", "p.inner.rows"),
        ("-9223372036854775808", -(2**63)),
        ("+n", "n"),
        ("a\n  + 1", Operation("+", ("a", 1))),
        ("in is None", Operation("is None", ("in",))),
        ("p.from + lambda", Operation("+", ("p.from", "lambda"))),
        ("0 < n <= 8", Operation("and", (Operation("<", (0, "n")), Operation("<=", ("n", 8))))),
    ],
)
def test_trees(text, tree):
    assert parse(text) == tree


MISTAKES = {
    "n / 4": '"//"',
    "1.5 * n": "only integers",
    "n < 1e6": "10**6",
    "a && b": '"and"',
    "a || b": '"or"',
    "!a": '"not"',
    "a ? b : c": "a if c else b",
    "1 << n": "2**b",
    "2 ^ 31": '"**"',
    "n & 3": "no bitwise",
    "n = 4": '"=="',
    "p->n": '"."',
    "sizeof(float)": "constants",
    "Traits<float>::N": "constants",
    "{VEC} * 4": "without braces",
    "a == true": "True",
    "4u": "suffix",
    "x != nullptr": "is not None",
    "x == None": "is None",
    "a is b": "optional array",
    "1 is None": "only a name",
    "n in (1, 2)": "a == 1 or a == 2",
    "x.shape[0]": "name an axis",
    "T == 'float'": "pattern",
    "n # rows": "comment",
    "a, b": "TOML list",
    "ceildiv(a, b)": 'did you mean "cdiv"?',
    "__import__('os').getcwd()": "only a name",
    "len(x)": "min, max, cdiv, round_up",
    "cdiv(a, b, c)": "two integers",
    "min(a)": "two or more",
    "min(*a, b)": "may hold only",
    "a @ b": "may hold only",
    "a +": "Python's syntax",
    "1) + (2": "Python's syntax",
    "": "empty",
    "9223372036854775808": "2**63 - 1",
}


@pytest.mark.parametrize("text", MISTAKES)
def test_a_mistake_is_told_what_to_write(text):
    with pytest.raises(ValueError, match=re.escape(MISTAKES[text])):
        parse(text)


def test_the_limits_are_exact():
    at_limit = {
        "nested more than 32": lambda more: "-" * (31 + more) + "a",
        "more than 256": lambda more: f"min({'a,' * (255 + more)})",
        "limit is 1,000": lambda more: "a" * (MAX_CHARS + more),
    }
    for message, text in at_limit.items():
        parse(text(0))
        with pytest.raises(ValueError, match=message):
            parse(text(1))


@pytest.mark.parametrize(
    "text",
    [
        "-" * 999 + "1",
        "(" * 499 + "1" + ")" * 499,
        "(-" * 190 + "1" + ")" * 190,
        "2**" * 333 + "1",
        "1+" * 499 + "1",
        "0<(" * 15 + "1" + ")<2" * 15,  # each level has the one within it twice
    ],
)
def test_what_would_exhaust_the_parser_is_refused(text):
    with pytest.raises(ValueError, match=r"limit|nested"):
        parse(text)
