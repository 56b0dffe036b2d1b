"""Asking the compiler what DWARF leaves out, by compiling a source again with a few lines after it.

DWARF has no alignment, no namespace of a class, no underlying type of an enum, and no members of a class that the
code only points to. Each line instantiates a function for one type. Its symbol spells the answer, and its parameter
points to the whole class.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from cudaaot.binary.names import param_types, plain_name
from . import dwarf, known_types, mdspans
from .dwarf import DIE, DebugInfo, attribute, name_of
from .reader import BEYOND, POINTEE, VALUE, Answer, TypeReader
from .spellings import is_unnamed

# Compiles the source with more text after it, and gives the PTX, or the diagnostics if that fails.
Compile = Callable[[bytes], bytes | str]

_MAX_SPELLINGS = 16  # of one type
_FILE = "__cudaaot_probe"
_FAILED_LINE = re.compile(rf"{_FILE}[(:](\d+)|line (\d+) of \S*{_FILE}")
_ANSWER = re.compile(rb"\.func\s[^;{]*?([\w$]*9__cudaaot8__answerILi[\w$]*)")
_NUMBERS = re.compile(r"8__answerILi(\d+)ELm(\d+)ELb([01])E")
_QUALIFIED_NAME = re.compile(r".*?__answer<\w+, \w+, \w+, (.*)>")
# This is C++11, and every name is a reserved one, which no source defines as a macro.
_TEMPLATES = """

#line 1 "__cudaaot_templates"
namespace __cudaaot {
template <class _Tp> struct __is { typedef _Tp __type; };
template <class _Tp> struct __plain : __is<_Tp> {};
template <class _Tp> struct __plain<const _Tp> : __is<_Tp> {};
template <class _Tp> struct __plain<volatile _Tp> : __is<_Tp> {};
template <class _Tp> struct __plain<const volatile _Tp> : __is<_Tp> {};

// The class or enum under any qualifiers, pointers and arrays.
template <class _Tp> struct __under : __is<_Tp> {};
template <class _Tp> struct __core : __under<typename __plain<_Tp>::__type> {};
template <class _Tp> struct __under<_Tp*> : __core<_Tp> {};
template <class _Tp> struct __under<_Tp* __restrict__> : __core<_Tp> {};
template <class _Tp> struct __under<_Tp&> : __core<_Tp> {};
template <class _Tp> struct __under<_Tp&&> : __core<_Tp> {};
template <class _Tp> struct __under<_Tp[]> : __core<_Tp> {};
template <class _Tp, unsigned long _Np> struct __under<_Tp[_Np]> : __core<_Tp> {};

template <int _Np, class _Fn> struct __param;
template <class _Tp, class... _Ts> struct __param<0, void(_Tp, _Ts...)> : __is<_Tp> {};
template <int _Np, class _Tp, class... _Ts> struct __param<_Np, void(_Tp, _Ts...)> : __param<_Np - 1, void(_Ts...)> {};

template <unsigned long _Np> struct __number { static const unsigned long __value = _Np; };
template <class _Tp, class = __number<1>> struct __alignment : __number<0> {};
template <class _Tp> struct __alignment<_Tp, __number<(sizeof(_Tp) > 0)>> : __number<alignof(_Tp)> {};

// An enum that declares no underlying type may have an unsigned one, yet computes as an int and counts as one.
template <class _Tp, class = int> struct __as_int : __number<0> {};
template <class _Tp> struct __as_int<_Tp, decltype(+_Tp())> : __number<sizeof(_Tp) == sizeof(int)> {};
template <class _Tp, bool = __is_enum(_Tp)> struct __no_sign : __number<0> {};
template <class _Tp> struct __no_sign<_Tp, true> {
    typedef __underlying_type(_Tp) _Up;
    static const bool __value = _Up(-1) > _Up(0) && !__as_int<_Tp>::__value;
};

// Arithmetic on a pointer makes the compiler describe the members.
template <class _Tp> __device__ _Tp* __next(_Tp* __p, __number<1>) { return __p + 1; }
template <class _Tp> __device__ _Tp* __next(_Tp* __p, __number<0>) { return __p; }
template <int, unsigned long _Align, bool, class _Tp> __device__ void* __answer(_Tp* __p) {
    return __cudaaot::__next(__p, __number<_Align != 0>());
}
template <int _Np, class _Tp> __device__ void* __ask() {
    typedef typename __core<_Tp>::__type _Up;
    void* (*__f)(_Up*) = __answer<_Np, __alignment<_Up>::__value, __no_sign<_Up>::__value, _Up>;
    return (void*)__f;
}
}
"""


class _Question(NamedTuple):
    entry: DIE
    spelling: str  # C++ that may name the type, or pointers to it
    is_guess: bool  # whether it could as well name another


def text(spellings: Iterable[str]) -> bytes:
    """The lines that ask about these types. An explicit instantiation may name private members."""
    lines = "".join(f"template __device__ void* __cudaaot::__ask<{n}, {each}>();\n" for n, each in enumerate(spellings))
    return f'{_TEMPLATES}#line 1 "{_FILE}"\n{lines}'.encode() if lines else b""


def answer_symbols(ptx: bytes) -> list[str]:
    return [symbol.decode() for symbol in dict.fromkeys(_ANSWER.findall(ptx))] if b"8__answerI" in ptx else []


def settle(
    reader: TypeReader, kernels: Iterable[str], variables: Iterable[str], answered: Iterable[str], compile_: Compile
) -> bool:
    """Teach the reader what it lacks for these symbols, and say whether it then knows the members of every class.

    Numbers and the toolkit's own types need no compile, nor do those of the `answer_symbols` of the reader's own.
    """
    finder = _Finder(reader)
    for symbol in kernels:
        params, spelled = reader.debug.parameters(symbol) or [], param_types(symbol) or ()
        for at, param in enumerate(params):
            by_position = f"__cudaaot::__param<{at}, decltype({plain_name(symbol)})>::__type"
            finder.visit(param, spelled[at] if len(spelled) == len(params) else by_position, VALUE)
    for symbol in variables:
        # NVRTC emits the toolkit's constants as variables, which no image keeps.
        entry = reader.debug.entry(symbol)
        if entry is not None and not (reader.debug.file(entry) or "").startswith(tuple(reader.toolkit)):
            finder.visit(entry, f"decltype({plain_name(symbol)})", POINTEE)
    for _, answer in _read_answers(reader, answered):
        if answer.entry.offset in finder.open:
            reader.learn(answer.entry, answer)
    return _ask(reader, finder.open, compile_)


class _Finder:
    """Gathers the types of which DWARF says too little, each with its possible spellings, the likeliest first."""

    def __init__(self, reader: TypeReader) -> None:
        self.reader = reader
        self.open: dict[int, list[_Question]] = {}
        self._seen: set[tuple[int, int, bool]] = set()

    def visit(self, owner: DIE, spelling: str, depth: int) -> None:
        """`spelling` is that of the owner's type."""
        layers = list(dwarf.layers(owner))
        pointers = sum(layer.tag in dwarf.POINTERS for layer in layers)
        depth += pointers
        if not layers or depth >= BEYOND or layers[-1].tag not in (*dwarf.RECORDS, dwarf.ENUM):
            return
        entry = layers[-1]
        if 0 < len(self.open.get(entry.offset, ())) < _MAX_SPELLINGS:
            self.open[entry.offset].append(_Question(entry, spelling, False))
        if (entry.offset, depth, bool(pointers)) in self._seen or self.reader.library_type(entry):
            return
        self._seen.add((entry.offset, depth, bool(pointers)))
        # Neither `alignas` nor packing need show in a pointee's size or offsets.
        is_open = pointers or entry.tag == dwarf.ENUM or known_types.known_type(name_of(entry))
        is_mdspan = self.reader.may_be_mdspan(entry)
        if is_mdspan and depth == VALUE and not dwarf.is_base(owner):
            if mdspans.is_one(name := spelling.removesuffix(" const")):  # as a kernel's symbol has it
                self.reader.learn(entry, Answer(name, 0, False, self.reader, entry))
            else:
                is_open = True
        if is_open and entry.offset not in self.open:
            self.open[entry.offset] = _questions(layers, spelling)
        if is_mdspan:  # several of whose members have one name
            for pointer in _pointers_in(entry):
                self.visit(pointer, f"__cudaaot::__core<{spelling}>::__type::element_type", depth)
        elif entry.tag != dwarf.ENUM:
            self.visit_members(entry, spelling, depth)

    def visit_members(self, record: DIE, spelling: str, depth: int) -> None:
        for member in dwarf.members(record):
            if dwarf.is_base(member) or not name_of(member):  # its members are named through this class
                self.visit(member, spelling, depth)
            else:
                self.visit(member, f"decltype(__cudaaot::__core<{spelling}>::__type::{name_of(member)})", depth)


def _pointers_in(record: DIE) -> Iterator[DIE]:
    for member in dwarf.members(record):
        layers = list(dwarf.layers(member))
        if any(layer.tag in dwarf.POINTERS for layer in layers):
            yield member
        elif layers and layers[-1].tag in dwarf.RECORDS:
            yield from _pointers_in(layers[-1])


def _questions(layers: Sequence[DIE], spelling: str) -> list[_Question]:
    """A kernel's symbol may not name it, as for `extern "C"` in a namespace, so the type's own names are tried too."""
    entry, name = layers[-1], name_of(layers[-1])
    guesses = known_types.qualified_names(name) if known_types.known_type(name) else []
    guesses += [name_of(layer) for layer in layers if layer.tag == "DW_TAG_typedef"]
    if "<" not in name or attribute(entry, "byte_size"):  # DWARF drops the namespaces of a template's arguments
        guesses.append(name)
    questions = [_Question(entry, guess, True) for guess in dict.fromkeys(guesses) if not is_unnamed(guess)]
    if entry.tag == dwarf.ENUM and not is_unnamed(name):
        return [_Question(entry, name, False), _Question(entry, spelling, False), *questions[:-1]]
    return [_Question(entry, spelling, False), *questions]


def _ask(reader: TypeReader, open_: dict[int, list[_Question]], compile_: Compile) -> bool:
    """A wrong spelling costs a compile, so the less likely ones are tried only for what is still open."""
    is_whole = True
    for part in (slice(1), slice(1, None)):
        questions = [q for each in open_.values() if not reader.has_answer(each[0].entry) for q in each[part]]
        finder = None
        for question, answer in _answers(reader, questions, compile_):
            if not reader.has_answer(question.entry):
                reader.learn(question.entry, answer)
                if not attribute(question.entry, "byte_size") and not reader.library_type(question.entry):
                    finder = finder or _Finder(answer.reader)
                    finder.visit_members(answer.entry, question.spelling, POINTEE)
        if finder:  # members that are new to us can raise questions of their own
            is_whole &= _ask(finder.reader, finder.open, compile_)
    entries = (each[0].entry for each in open_.values())
    return is_whole and all(reader.has_answer(entry) or attribute(entry, "byte_size") for entry in entries)


def _answers(reader: TypeReader, questions: list[_Question], compile_: Compile) -> Iterator[tuple[_Question, Answer]]:
    ptx: bytes | str = ""
    while questions and isinstance(ptx := compile_(text(each.spelling for each in questions)), str):
        failed = {int(first or second) for first, second in _FAILED_LINE.findall(ptx)}
        rest = [question for line, question in enumerate(questions, 1) if line not in failed]
        questions = rest if len(rest) < len(questions) else []
    if isinstance(ptx, str):
        return
    symbols = answer_symbols(ptx)
    probed = TypeReader(DebugInfo(ptx, symbols), reader.toolkit)
    for number, answer in _read_answers(probed, symbols):
        if _is_same(reader.debug, questions[number], probed.debug, answer.entry):
            yield questions[number], answer


def _read_answers(reader: TypeReader, symbols: Iterable[str]) -> Iterator[tuple[int, Answer]]:
    """Each with the number of its line."""
    for symbol in symbols:
        ((number, align, unsigned),) = _NUMBERS.findall(symbol)
        for param in reader.debug.parameters(symbol) or ():
            *_, entry = dwarf.layers(param)
            name = _QUALIFIED_NAME.fullmatch(plain_name(symbol))
            yield int(number), Answer(name[1] if name else "", int(align), unsigned == "1", reader, entry)


def _is_same(first: DebugInfo, question: _Question, second: DebugInfo, found: DIE) -> bool:
    """Whether a spelling found the type that was meant, and not a namesake or a member that hides it."""
    meant = question.entry
    return (
        (meant.tag == dwarf.ENUM) == (found.tag == dwarf.ENUM)
        and (first.file(meant), attribute(meant, "decl_line")) == (second.file(found), attribute(found, "decl_line"))
        and attribute(meant, "byte_size") in (0, attribute(found, "byte_size"))
        and (not question.is_guess or name_of(meant) == name_of(found))
    )
