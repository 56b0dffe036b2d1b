"""A package as a C header and a C source."""

import codecs
import re
from collections.abc import Iterable, Iterator, Sequence
from importlib import resources

from cudaaot.contract import MAX_VALUE, MIN_VALUE
from cudaaot.errors import BuildError
from .. import names
from ..subset import Subset
from .host_types import OWN_NAMES, Array, Enum, HostType, Number, Pointer, Record, claim_of
from .launchers import Launcher, Library, describe
from .steps import Syntax
from .text import MARK, global_names, local_names

_MARK = f"/* {MARK} */\n".encode()

# The keywords of C23 and C++26, and the macros of GCC and the C library that a user could not do without.
_RESERVED = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class co_await
    co_return co_yield compl concept const const_cast consteval constexpr constinit continue contract_assert decltype
    default delete do double dynamic_cast else enum explicit export extern false float for friend goto if inline int
    long mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register
    reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast struct switch
    template this thread_local throw true try typedef typeid typename typeof typeof_unqual union unsigned using virtual
    void volatile wchar_t while xor xor_eq
    EOF INFINITY NAN NULL complex errno h_errno imaginary linux math_errhandling noreturn offsetof sa_handler
    sa_sigaction sched_priority st_atime st_ctime st_mtime stderr stdin stdout unix
    int8_t int16_t int32_t int64_t ptrdiff_t size_t uint8_t uint16_t uint32_t uint64_t
"""
# With its folder on the include path, the export's header would hide one of these.
_SYSTEM_HEADERS = """
    alloca assert complex ctype cuda cuda_runtime dlfcn endian errno features fenv float inttypes limits locale math
    pthread sched setjmp signal stdarg stdatomic stdbool stddef stdint stdio stdlib string strings threads time unistd
    wchar wctype
"""
_NUMBERS = {"bool": "bool", "char": "char", "float32": "float", "float64": "double", "size": "size_t"}
_ESCAPES = [bytes([n]) if 32 <= n < 127 and n not in b'"\\?' else b"\\%03o" % n for n in range(256)]  # ? for trigraphs
_BYTES_IN_LINE = 512


def _escaped(data: bytes) -> bytes:
    return codecs.charmap_encode(data.decode("latin-1"), "strict", _ESCAPES)[0]


def _string(text: str | bytes) -> str:
    return f'"{_escaped(text.encode() if isinstance(text, str) else text).decode()}"'


def _comment(text: str) -> str:
    """The text is printable."""
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", text)


def _number(value: int) -> str:
    return f"({value + 1} - 1)" if value == MIN_VALUE else f"{value}u" if value > MAX_VALUE else str(value)


def _braced(numbers: Iterable[int]) -> str:
    return f"{{{', '.join(map(_number, numbers))}}}"


_SYNTAX = Syntax(
    number=_number,
    string=_string,
    onwards="v + {}",
    lazy={"if": "({} ? {} : {})", "or": "(__extension__({} ?: {}))"},
    defined="if (c->undefined) return undefined({}, v, c);",
    require="if (!{}) return refuse({}, v, c);",
    attempt="TRY({});",
    when="if ({}) {{",
)


def c_files(subset: Subset) -> dict[str, bytes]:
    package = names.of_c_files(subset.file.name)
    if package in _SYSTEM_HEADERS.split():
        raise BuildError(
            f"{subset.file.label} would be exported as {package}.h, which is a system header's name; "
            "change [package]'s name in its manifest and rebuild"
        )
    export = _Export(package, describe(subset))
    return {f"{package}.h": _MARK + export.header().encode(), f"{package}.c": b"".join([_MARK, *export.source()])}


class _Export:
    def __init__(self, package: str, library: Library) -> None:
        self._package, self._library = package, library
        self._fixed_header, self._fixed_source = (
            re.sub(r"\bPACKAGE_", f"{package}_", (resources.files(__package__) / name).read_text(encoding="ascii"))
            for name in ("runtime.h", "runtime.c")
        )
        self._locals: set[str] = set()

        prefix = f"{package}_"
        taken = {*_RESERVED.split(), *re.findall(r"\w+", self._fixed_header + self._fixed_source)}
        reserved = {name.removeprefix(prefix) for name in taken if name.startswith(prefix)} | OWN_NAMES
        declared = library.types.declared
        others = [type_ for type_ in declared if isinstance(type_, Enum) or not type_.is_own]
        kernels = [names.Claim(launcher.name, (), ()) for launcher in library.launchers]
        functions, types = global_names([kernels, [claim_of(type_) for type_ in others]], reserved)
        self._functions = [prefix + name for name in functions]
        self._types = {type_: prefix + type_.name for type_ in declared}
        self._types |= {type_: prefix + name for type_, name in zip(others, types, strict=True)}

        # Each is named for its enum or its kernel.
        owners: list[tuple[str, Sequence[tuple[str, int]]]]
        owners = [(name, type_.values) for type_, name in zip(others, types, strict=True) if isinstance(type_, Enum)]
        owners += [(name, launcher.constants) for launcher, name in zip(library.launchers, functions, strict=True)]
        claims = [
            names.Claim(f"{owner}_{names.words(key)}", (), (owner, key))
            for owner, values in owners
            for key, _ in values
        ]
        settled = iter(global_names([claims], reserved)[0])
        self._values = {prefix + owner: [(prefix + next(settled), n) for _, n in values] for owner, values in owners}
        self._reserved = {*_RESERVED.split(), *(prefix + name for name in reserved)}

    def header(self) -> str:
        library, guard = self._library, f"CUDAAOT_{self._package}_H"
        records = [type_ for type_ in library.types.declared if isinstance(type_, Record)]
        lines = [f"typedef {self._tag(record)} {self._types[record]};" for record in records]
        for type_ in library.types.declared:
            lines += ["", *self._enum(type_)] if isinstance(type_, Enum) else []
        for record in records:
            lines += ["", *self._record(record)]
        for launcher, function in zip(library.launchers, self._functions, strict=True):
            lines += ["", *self._prototype(launcher, function)]

        # A program may well have a macro named N or I.
        shielded = sorted(name for name in self._locals if name[0].isupper())
        before = [line for name in shielded for line in (f'#pragma push_macro("{name}")', f"#undef {name}")]
        before.append("#define CUDAAOT_ASSERT(name, condition) typedef char cudaaot_##name[(condition) ? 1 : -1]")
        after = ["#undef CUDAAOT_ASSERT", *(f'#pragma pop_macro("{name}")' for name in shielded)]
        body = self._fixed_header.replace("/* DECLARATIONS */", "\n".join([*before, "", *lines, "", *after]))
        return f"#ifndef {guard}\n#define {guard}\n\n{body}\n#endif\n"

    def _tag(self, record: Record) -> str:
        return f"{'union' if record.is_union else 'struct'} {self._types[record]}"

    def _local_names(self, texts: Sequence[str], fallback: str) -> list[str]:
        settled = local_names(texts, fallback, self._reserved)
        self._locals.update(settled)
        return settled

    def _declare(self, type_: HostType | None, declarator: str, const: bool = False) -> str:
        qualifier = "const " if const else ""
        match type_:
            case Pointer():
                return self._declare(self._library.types.target_of(type_), f"*{qualifier}{declarator}", type_.const)
            case Array(element, count):
                return self._declare(element, f"{declarator}[{count}]", const)
            case Number(dtype):
                name = _NUMBERS.get(dtype, f"{dtype}_t")
            case _:
                name = self._types[type_] if type_ else "void"
        return f"{qualifier}{name} {declarator}"

    def _enum(self, enum: Enum) -> Iterator[str]:
        """A C enum has no size of its choosing, and its values are ints."""
        name = self._types[enum]
        yield f"typedef {self._declare(enum.number, name)};"
        if not all(-(1 << 31) <= value < 1 << 31 for _, value in enum.values):
            yield from (f"#define {key} (({name}){_number(value)})" for key, value in self._values[name])
        elif enum.values:
            yield "enum {"
            yield ",\n".join(f"    {key} = {value}" for key, value in self._values[name])
            yield "};"

    def _record(self, record: Record) -> Iterator[str]:
        """Under `#pragma pack`, a bit-field starts at the very next bit."""
        name, members = self._types[record], record.members
        fields = self._local_names([member.name for member in members], "field")
        is_packed = record.is_packed or any(member.bits for member in members)
        yield from ["#pragma pack(push, 1)"] if is_packed else []
        yield f"{self._tag(record)} {{"
        end = 0
        for member, field in zip(members, fields, strict=True):
            yield from _padding(end, member.start)
            yield f"    {self._declare(member.type, field)}{f' : {member.bits}' if member.bits else ''};"
            end = max(end, member.end)
        if end < 8 * record.size:
            yield from _padding(0 if record.is_union else end, 8 * record.size)
        yield "};"
        yield from ["#pragma pack(pop)"] if is_packed else []
        yield f"CUDAAOT_ASSERT(size_of_{name}, sizeof({name}) == {record.size});"
        for at, (member, field) in enumerate(zip(members, fields, strict=True)):
            if member.offset and not member.bits:
                yield f"CUDAAOT_ASSERT(offset_{at}_of_{name}, offsetof({name}, {field}) == {member.offset});"

    def _prototype(self, launcher: Launcher, function: str) -> Iterator[str]:
        parameters = launcher.signature.parameters
        spelled = self._local_names(["launch", *(parameter.name for parameter in parameters)], "arg")
        yield "/* " + "\n * ".join(map(_comment, [launcher.declaration, *launcher.notes])) + " */"
        yield f"{self._head(launcher, function, spelled)};"
        yield from (f"#define {key} ({_number(value)})" for key, value in self._values[function])

    def _head(self, launcher: Launcher, function: str, spelled: Sequence[str]) -> str:
        pairs = zip(launcher.signature.parameters, spelled[1:], strict=True)
        parameters = [f"const {self._package}_launch *{spelled[0]}", *(self._declare(p.type, n) for p, n in pairs)]
        return f"{self._package}_status {function}({', '.join(parameters)})"

    def source(self) -> Iterator[bytes]:
        """No name in it is the package's, but those that the header declares."""
        library = self._library
        yield self._fixed_source.replace('#include "runtime.h"', f'#include "{self._package}.h"').encode()
        checks: dict[str, int] = {}
        tables = []
        for number, (launcher, function) in enumerate(zip(library.launchers, self._functions, strict=True)):
            tables += ["", *self._kernel(launcher, number, checks), *self._function(launcher, function, number)]
        for body_text, check in checks.items():
            yield f"\nstatic Status check{check}(Call *c) {{\n{body_text}    return {self._package}_ok;\n}}\n".encode()
        yield from self._images()
        yield "".join(f"{line}\n" for line in tables).encode()

    def _kernel(self, launcher: Launcher, number: int, checks: dict[str, int]) -> Iterator[str]:
        """`checks` gathers the bodies of the functions that it names, each with its number."""
        rows = []
        for at, entry in enumerate(launcher.entries):
            program, constants = entry.program, f"constants{number}x{at}" if entry.program.constants else "0"
            body = [f"__attribute__((unused)) int64_t v[{program.values}] = {{0}};", *_SYNTAX.lines(program.steps)]
            check = checks.setdefault("".join(f"    {line}\n" for line in body), len(checks))
            if program.constants:
                yield f"static const int64_t {constants}[] = {_braced(program.constants)};"
            shapes = (
                f"{_braced(entry.required_block)}, {_braced(entry.required_cluster)}, {entry.blocks_are_clusters:d}"
            )
            rows.append(
                f"    {{&images[{entry.image}], {_string(entry.symbol)}, {shapes}, check{check}, {constants}}},"
            )
        yield from (f"static const Entry entries{number}[] = {{", *rows, "};")
        labels = f"{_string(launcher.label)}, {_string(launcher.targets)}"
        yield f"static Kernel kernel{number} = {{{labels}, entries{number}, {len(rows)}, 0}};"

    def _images(self) -> Iterator[bytes]:
        numbers = {sha256: number for number, sha256 in enumerate(self._library.contents)}
        for number, data in enumerate(self._library.contents.values()):
            yield b'\n__attribute__((aligned(64))) static const char code%d[] = ""' % number
            for start in range(0, len(data), _BYTES_IN_LINE):
                yield b'\n"%s"' % _escaped(data[start : start + _BYTES_IN_LINE])
            yield b";\n"
        rows = [
            f"    {{code{numbers[image.sha256]}, {{{', '.join(f'{word:#x}u' for word in image.sms)}}}, "
            f"{str(image.is_ptx).lower()}, {image.release}, 0}},\n"
            for image in self._library.images
        ]
        yield f"\nstatic Image images[] = {{\n{''.join(rows)}}};\n".encode() if rows else b""

    def _function(self, launcher: Launcher, function: str, number: int) -> Iterator[str]:
        signature = launcher.signature
        spelled = ["launch", *(f"a{parameter.argument}" for parameter in signature.parameters)]
        yield f"{self._head(launcher, function, spelled)} {{"
        yield from (f"    unsigned char a{argument}[{size}] = {{0}};" for argument, size in signature.made)
        pointers = ", ".join(f"(void *)&a{argument}" for argument in range(signature.arguments))
        yield f"    void *arguments[] = {{{pointers or 0}}};"
        yield f"    return run(&kernel{number}, launch, arguments);"
        yield "}"


def _padding(start: int, end: int) -> Iterator[str]:
    """From one bit to another."""
    first, last = min(-(-start // 8) * 8, end), end // 8 * 8
    if start < first:
        yield f"    unsigned _bit{start} : {first - start};"
    if first < last:
        yield f"    uint8_t _pad{first // 8}[{(last - first) // 8}];"
    if start < end and first <= last < end:
        yield f"    unsigned _bit{last} : {end - last};"
