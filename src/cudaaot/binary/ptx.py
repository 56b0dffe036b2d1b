"""What PTX declares: its target, kernels and variables."""

import hashlib
import math
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import pairwise

from cudaaot.errors import PackageError
from cudaaot.image import Image, KernelInfo, Variable
from cudaaot.signature import Param, Type, untyped
from cudaaot.targets import Target
from . import limits
from .elf import Bytes
from .names import namer

BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_HEADER_BYTES = 64 << 10
_MAX_PARTS = 100

# A string or comment that is never closed runs to the end, so that no search for its end is made twice.
_COMMENT_OR_STRING = rb'//[^\n]*|/\*.*?(?:\*/|\Z)|"[^"\n]*"?'
_DIRECTIVES = rb"(entry|func|global|const|extern|section|pragma)\b"


def _run_of(text: bytes) -> re.Pattern[bytes]:
    """Skips `text`, comments and strings, a few at a time so that the scanner can count its work."""
    return re.compile(rb"(?:%b|%b|/){0,16}" % (text, _COMMENT_OR_STRING), re.DOTALL)


_TO_DIRECTIVE = _run_of(rb'[^./"]+|\.(?!%b)' % _DIRECTIVES)
_TO_HEAD_END = _run_of(rb'[^{;/"]+')
_TO_BRACE = _run_of(rb'[^{}/"]+|\{[^{}/"]{0,200}\}')
_NOISE = re.compile(_COMMENT_OR_STRING, re.DOTALL)
_DIRECTIVE = re.compile(rb"\." + _DIRECTIVES)
_HEADER = re.compile(r"\s*\.version\s+([0-9]{1,2}\.[0-9]{1,2})\s+\.target\s+((?:\w{1,40}\s*,\s*){0,8}\w{1,40})")
_SM = re.compile(r"\b(?:sm|compute)_[1-9][0-9]{1,2}[af]?\b")
_NAME = r"[A-Za-z_$%][\w$]*"
_NUMBER = r"(?:0[xX][0-9a-fA-F]{1,16}|\d{1,20})U?"
_ENTRY = re.compile(rf"\s*({_NAME})\s*(?:\(([^()]*)\))?(.*)", re.DOTALL)
_IDENTIFIER = re.compile(rf"(?<![.:\w]){_NAME}")
_TOKEN = re.compile(r"[.$%]?[\w$]+|\S")
_UNSIZED = re.compile(r"\[\s*\]")
_IN_PARENTHESES = re.compile(r"\([^()]*\)")
_SHAPE = re.compile(
    rf"\.(maxntid|reqntid|reqnctapercluster)\s+({_NUMBER})(?:\s*,\s*({_NUMBER}))?(?:\s*,\s*({_NUMBER}))?"
)
_BASIC_TYPE = re.compile(r"\.([bsu]|b?f)(8|16|32|64|128)(x2)?")
_FLOATS = {".f32": ("float", "float32"), ".f64": ("double", "float64")}
_OPAQUE = (".texref", ".samplerref", ".surfref")


def read_ptx(data: bytes) -> Image:
    header = read_header(data)
    if not header:
        raise PackageError("it does not start with the .version and .target of PTX")
    version, target = header
    definitions = list(_Scanner(data).definitions())
    limits.check("the number of kernels and variables", len(definitions), limits.MAX_PTX_DEFINITIONS)
    limits.check("the number of parameters", sum(head.count(",") for _, head, _ in definitions), limits.MAX_PARAMS)
    name_of = namer()
    kernels: list[KernelInfo] = []
    variables: list[Variable] = []
    for directive, head, initial_values in definitions:
        if directive == "entry":
            kernels.append(_kernel(head, target, name_of))
        else:
            variables += _variables(head, directive, initial_values, name_of)
    sha256 = hashlib.sha256(data).hexdigest()
    return Image(target, len(data), sha256, tuple(kernels), tuple(variables), ptx_version=version)


def read_header(data: Bytes) -> tuple[str, Target] | None:
    """The `.version` and `.target` with which all PTX starts."""
    header = _HEADER.match(without_comments(data[:_HEADER_BYTES].removeprefix(BYTE_ORDER_MARK)))
    sm = header and _SM.search(header[2])
    return (header[1], Target.parse(sm[0]).as_ptx()) if header and sm else None


def with_blocks_as_clusters(data: bytes) -> set[str]:
    """The symbols of the kernels whose grid counts clusters."""
    entries = (_ENTRY.match(head) for directive, head, _ in _Scanner(data).definitions() if directive == "entry")
    return {entry[1] for entry in entries if entry and ".blocksareclusters" in entry[3]}


def without_comments(text: bytes) -> str:
    return _NOISE.sub(b" ", text).decode("ascii", errors="replace")


class _Scanner:
    """Walks the top level of PTX, and leaves it to the regex engine to skip everything else."""

    def __init__(self, text: bytes) -> None:
        self.text = text
        self.at = 0
        self.steps = 0

    def definitions(self) -> Iterator[tuple[str, str, int]]:
        """Each kernel and variable: its directive, its text less what is in braces, and how many values those held."""
        while self.skip(_TO_DIRECTIVE):
            found = _DIRECTIVE.match(self.text, self.at)
            assert found, "nothing else stops that pattern"
            directive, self.at = found[1].decode(), found.end()
            if directive in ("global", "const"):
                yield directive, *self.variable()
            elif (head := self.function(directive)) is not None and directive == "entry":
                yield directive, head, 0

    def variable(self) -> tuple[str, int]:
        heads, values = [], 0
        for _ in range(_MAX_PARTS):
            head, end = self.head()
            heads.append(head)
            if end == b";":
                return " ".join(heads), values
            start = self.at
            self.skip_block()
            if _UNSIZED.search(head):
                values = self.text.count(b",", start, self.at) + 1
        raise PackageError(f"a declaration has more than the limit of {_MAX_PARTS} initialisers")

    def function(self, directive: str) -> str | None:
        """The text before a body, or None if there is no body."""
        heads = []
        for _ in range(_MAX_PARTS):
            head, end = self.head()
            heads.append(head)
            if end == b"{":
                self.skip_block()
                return " ".join(heads)
            # An entry's own .pragma stands before its body, and ends with a semicolon too.
            if directive != "entry" or not head.rstrip().endswith(".pragma"):
                return None
        raise PackageError(f"an .entry has more than the limit of {_MAX_PARTS} pragmas")

    def skip(self, run: re.Pattern[bytes]) -> bytes:
        """Move past all that `run` matches, and return the byte that stopped it: none at the end."""
        while (found := run.match(self.text, self.at)) and found.end() > self.at:
            self.at = found.end()
            self.step()
        return self.text[self.at : self.at + 1]

    def step(self) -> None:
        self.steps += 1
        if self.steps > limits.MAX_PTX_STEPS:
            raise PackageError("it has too many blocks and declarations")

    def head(self) -> tuple[str, bytes]:
        """The text up to the next semicolon or brace, and which of the two it was."""
        start = self.at
        end = self.skip(_TO_HEAD_END)
        if not end:
            raise PackageError("it is cut short in a declaration")
        limits.check("the size of a declaration", self.at - start, limits.MAX_DECLARATION_BYTES)
        self.step()
        self.at += 1
        return without_comments(self.text[start : self.at - 1]), end

    def skip_block(self) -> None:
        # A table of numbers can run to megabytes, which bytes.find crosses far faster than a regex.
        close = self.text.find(b"}", self.at)
        if close >= 0 and all(self.text.find(mark, self.at, close) < 0 for mark in b'{/"'):
            self.at = close + 1
            return
        depth = 1
        while depth:
            brace = self.skip(_TO_BRACE)
            if not brace:
                raise PackageError("it is cut short: a brace is never closed")
            depth += 1 if brace == b"{" else -1
            self.step()
            self.at += 1


def _kernel(head: str, target: Target, name_of: Callable[[str], str]) -> KernelInfo:
    entry = _ENTRY.match(head)
    if not entry:
        raise PackageError("an .entry has no name")
    symbol, declarations, directives = entry.groups("")
    limits.check("the size of a name", len(symbol), limits.MAX_NAME_BYTES)
    params = []
    offset = 0
    for position, declaration in enumerate(declarations.split(",") if declarations.strip() else ()):
        before, name, after = _split_at_name(declaration)
        type_ = _param_type(before + after)
        is_unnamed = not name or name.endswith(f"_param_{position}")  # as compilers call them
        offset += -offset % type_.align
        params.append(Param(f"arg{position}" if is_unnamed else name, type_, offset, type_.size))
        offset += type_.size
    shapes = {name: (_number(x), _number(y or "1"), _number(z or "1")) for name, x, y, z in _SHAPE.findall(directives)}
    return KernelInfo(
        name_of(symbol),
        symbol,
        tuple(params),
        target,
        max_threads=math.prod(shapes["maxntid"]) if "maxntid" in shapes else None,
        required_block=shapes.get("reqntid"),
        required_cluster=shapes.get("reqnctapercluster"),
    )


@lru_cache(maxsize=1024)
def _param_type(declaration: str) -> Type:
    """The type that a parameter's declaration, less its name, gives it."""
    tokens = _tokens(declaration)
    if any(token in _OPAQUE for token in tokens):
        return Type("8 bytes", "untyped", 8, 8, dtype="uint64")
    basic, width, lanes = _element(tokens)
    width *= lanes
    align = max(1, _number(tokens[tokens.index(".align") + 1])) if ".align" in tokens[:-1] else None
    if ".ptr" in tokens:
        # After .ptr, .align describes what is pointed to. PTX says nothing else of that, not even whether it is const.
        return Type("void*", "pointer", width, width, element=Type("void", "untyped", 0, align or 1))
    align = max(align or 1, width)
    if "[" in tokens or lanes > 1:
        return untyped(width * _length(tokens), align)
    if basic in _FLOATS:
        name, dtype = _FLOATS[basic]
        return Type(name, "scalar", width, align, dtype=dtype)
    if basic[1] in "bsu" and basic[2].isdigit():
        return Type(untyped(width).name, "untyped", width, align, dtype=f"uint{8 * width}")
    return untyped(width, align)


def _variables(head: str, directive: str, initial_values: int, name_of: Callable[[str], str]) -> Iterator[Variable]:
    declarations = [part.partition("=")[0] for part in _IN_PARENTHESES.sub("", head).split(",")]
    first = _tokens(declarations[0])
    if any(token in _OPAQUE for token in first):
        return
    _, width, lanes = _element(first)
    for _, symbol, extents in map(_split_at_name, declarations):
        # "$" starts the compiler's own data, such as string literals.
        if symbol and not symbol.startswith("$"):
            size = width * (lanes * _length(_tokens(extents)) or initial_values)
            yield Variable(name_of(symbol), symbol, "constant" if directive == "const" else "global", size)


def _tokens(declaration: str) -> list[str]:
    limits.check("the size of a declaration", len(declaration.strip()), 2 * limits.MAX_NAME_BYTES)
    return _TOKEN.findall(declaration)


def _split_at_name(declaration: str) -> tuple[str, str, str]:
    name = _IDENTIFIER.search(declaration)
    if not name:
        return declaration, "", ""
    limits.check("the size of a name", len(name[0]), limits.MAX_NAME_BYTES)
    return declaration[: name.start()], name[0], declaration[name.end() :]


def _element(tokens: list[str]) -> tuple[str, int, int]:
    """A declaration's basic type, the size of that, and the length of its vector."""
    lanes = next((int(token[2]) for token in tokens if token in (".v2", ".v4", ".v8")), 1)
    for token in tokens:
        if match := _BASIC_TYPE.fullmatch(token):
            return token, int(match[2]) // 8 * (2 if match[3] else 1), lanes
    raise PackageError(f"the declaration {' '.join(tokens)[:80]!r} has no type")


def _length(tokens: list[str]) -> int:
    """The number of elements of a declaration: 0 where only its initialiser tells."""
    length = 1
    for bracket, token in pairwise(tokens):
        if bracket == "[":
            length *= 0 if token == "]" else _number(token)
            limits.check("the length of an array", length, 1 << 48)
    return length


def _number(text: str) -> int:
    if not re.fullmatch(_NUMBER, text, re.ASCII):
        raise PackageError(f"{text[:40]!r} stands where a number should")
    digits = text.removesuffix("U")
    return int(digits, 8 if re.fullmatch("0[0-7]+", digits) else 16 if "x" in digits.lower() else 10)
