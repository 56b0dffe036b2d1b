"""Asking the compiler for the values of expressions and for what types texts are, in a few lines after a source.

Each line takes the address of a function template's instance, whose symbol in the PTX spells the answer. The lines
change no signature, so they ride on the compile that gives those.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from cudaaot.binary.names import plain_name
from cudaaot.signature import builtin_dtype
from . import diagnostics
from .debug_info import known_types

SCOPE = "__cudaaot"  # of all that the lines declare

_FILE = f"{SCOPE}_questions"
_FAILED_LINE = re.compile(rf"{_FILE}[(:](\d+)|line (\d+) of \S*{_FILE}")
_CONSTANT = re.compile(rb"9__cudaaot10__constantILi(\d+)ELi(\d)ELx(n?\d+)E")
_TYPE = re.compile(rb"\b_Z[\w$]*9__cudaaot6__typeILi(\d+)E[\w$]*")
_PROBLEMS = {1: "does not fit in a signed integer of 64 bits", 2: "is no integer"}

_INTEGERS = "".join(
    f"__host__ __device__ constexpr __value __integer({type_} __v) {{ return __checked(__v); }}\n"
    for name in ("int", "long", "long long", "__int128")
    for type_ in (name, f"unsigned {name}")
)
# This is C++11, and every name is a reserved one, which no source defines as a macro.
_FOR_CONSTANTS = f"""
struct __value {{ int __problem; long long __number; }};
template <class _Tp> __host__ __device__ constexpr __value __checked(_Tp __v) {{
    return {{(_Tp)(long long)__v != __v || ((long long)__v > 0) != (__v > 0), (long long)__v}};
}}
{_INTEGERS}
__host__ __device__ constexpr __value __integer(double) {{ return {{2, 0}}; }}
__host__ __device__ constexpr __value __integer(long double) {{ return {{2, 0}}; }}
__host__ __device__ constexpr __value __integer(const volatile void*) {{ return {{2, 0}}; }}
template <class _Tp, bool = __is_enum(_Tp)> struct __base {{}};
template <class _Tp> struct __base<_Tp, true> {{ typedef __underlying_type(_Tp) _Up; }};
template <class _Tp, class _Up = typename __base<_Tp>::_Up> __host__ __device__ constexpr __value __integer(_Tp __v) {{
    return __checked((_Up)__v);
}}
template <int, int, long long> __device__ void __constant() {{}}
"""
_CONSTANT_LINE = (
    "constexpr __value __value_{n} = __integer(({text})); "
    "__device__ void (*__answer_{n})() = __constant<{n}, __value_{n}.__problem, __value_{n}.__number>;\n"
)
# A value or a template in the place of `_Tp` only makes the overload drop out.
_FOR_TYPES = """
template <int, class> __device__ void __type() {}
template <class _Tp> struct __named { typedef _Tp _Up; };
template <class _Tp, class _Dp> __device__ __named<_Tp> __name(_Dp);
"""
_TYPE_LINE = (
    "template <class _Dp> __device__ auto __text_{n}(_Dp __d, int) -> decltype(__name<{text} >(__d)); "
    "__device__ __named<void> __text_{n}(int, long); "
    "__device__ void (*__answer_{n})() = __type<{n}, decltype(__text_{n}(0, 0))::_Up>;\n"
)


class Answers(NamedTuple):
    values: dict[str, int]  # by expression
    problems: dict[str, str]  # of the other expressions
    dtypes: dict[str, str]  # by the texts that are a type of number


class Questions(NamedTuple):
    constants: Sequence[str]  # expressions, each with balanced brackets
    types: Sequence[str]  # names that should be declared, as types or as anything else

    def text(self) -> bytes:
        """What to put after the source."""
        lines = [_CONSTANT_LINE.format(n=n, text=text) for n, text in enumerate(self.constants)]
        lines += [_TYPE_LINE.format(n=n, text=text) for n, text in enumerate(self.types, len(lines))]
        templates = (_FOR_CONSTANTS if self.constants else "") + (_FOR_TYPES if self.types else "")
        head = f'\n\n#line 1 "{SCOPE}_templates"\nnamespace {SCOPE} {{{templates}#line 1 "{_FILE}"\n'
        return f"{head}{''.join(lines)}}}\n".encode() if lines else b""

    def answers(self, ptx: bytes) -> Answers:
        answers = Answers({}, {}, {})
        for number, problem, value in _CONSTANT.findall(ptx) if self.constants else ():
            if int(problem):
                answers.problems[self.constants[int(number)]] = _PROBLEMS[int(problem)]
            else:
                answers.values[self.constants[int(number)]] = int(value.replace(b"n", b"-"))
        symbols = {int(found[1]): found[0].decode() for found in _TYPE.finditer(ptx)} if self.types else {}
        for number, symbol in symbols.items():
            if dtype := _dtype(plain_name(symbol).partition(", ")[2].removesuffix(">")):
                answers.dtypes[self.types[number - len(self.constants)]] = dtype
        return answers

    def errors(self, messages: Sequence[str]) -> tuple[dict[str, str], set[str]]:
        """What a failed compile holds against the constants, each with its first error, and which types it blames."""
        constants: dict[str, str] = {}
        types = set()
        for message in filter(diagnostics.is_error, messages):
            for first, second in _FAILED_LINE.findall(message):
                number = int(first or second) - 1
                if number < len(self.constants):
                    reason = re.sub(rf"^\S*{_FILE}\S* error[^:]*: ", "", message.partition("\n")[0])
                    constants.setdefault(self.constants[number], f"is no integer constant expression there: {reason}")
                elif number < len(self.constants) + len(self.types):
                    types.add(self.types[number - len(self.constants)])
        return constants, types


def _dtype(qualified: str) -> str | None:
    """That of a type as a symbol spells it."""
    name = known_types.without_inline_namespaces(re.sub(r"( const| volatile)+$", "", qualified))
    if name in ("std::byte", "cuda::std::byte"):
        return "byte"
    known = known_types.known_type(name)
    return known.dtype if known and name in known_types.qualified_names(name) else builtin_dtype(name)
