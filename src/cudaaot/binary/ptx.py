"""What PTX declares: its target, kernels and variables."""

import hashlib
import math
import re
from collections.abc import Iterator

from cudaaot.binary import limits
from cudaaot.binary.names import plain_name
from cudaaot.errors import PackageError
from cudaaot.image import Image, KernelInfo, Variable
from cudaaot.signature import Param, Type, untyped
from cudaaot.targets import Target

# A string or comment that is never closed runs to the end, so that no search for its end is made twice.
_COMMENT_OR_STRING = re.compile(rb'//[^\n]*|/\*.*?(?:\*/|\Z)|"[^"\n]*"?', re.DOTALL)
_HEADER = re.compile(rb"\s*\.version\s+(\d{1,3}\.\d{1,3})\s+\.target\s+((?:\w{1,40}\s*,\s*){0,8}\w{1,40})")
_SM = re.compile(r"(?:sm|compute)_[1-9][0-9]{1,2}[af]?\b")
_TOP_LEVEL = re.compile(rb"\.(entry|func|global|const|section)\b")
_HEAD_END = re.compile(rb"[{;]")
_NAME = r"[A-Za-z_$%][\w$]*"
_NUMBER = r"(?:0[xX][0-9a-fA-F]{1,16}|\d{1,20})U?"
_ENTRY = re.compile(rf"\s*({_NAME})\s*(?:\(([^()]*)\))?(.*)", re.DOTALL)
_TOKEN = re.compile(rf"\.attribute\s*\([^;]{{0,200}}?\)+|\.\w+(?:::\w+)?|{_NAME}|\w+|\S")
_SHAPE = re.compile(
    rf"\.(maxntid|reqntid|reqnctapercluster)\s+({_NUMBER})(?:\s*,\s*({_NUMBER}))?(?:\s*,\s*({_NUMBER}))?"
)
_BASIC_TYPE = re.compile(r"\.([bsu]|b?f)(8|16|32|64|128)(x2)?")
_FLOATS = {".f32": ("float", "float32"), ".f64": ("double", "float64")}
_OPAQUE = (".texref", ".samplerref", ".surfref")


def read_ptx(data: bytes) -> Image:
    text = _COMMENT_OR_STRING.sub(b" ", data.removeprefix(b"\xef\xbb\xbf"))
    header = _HEADER.match(text)
    sm = header and _SM.search(header[2].decode())
    if not header or not sm:
        raise PackageError("it does not start with the .version and .target of PTX")
    target = Target.parse(sm[0]).as_ptx()
    kernels: list[KernelInfo] = []
    variables: list[Variable] = []
    records = 0
    for directive, head in _definitions(text, header.end()):
        records += 1 + head.count(",")
        limits.check("the number of declarations and parameters", records, limits.MAX_RECORDS)
        if directive == "entry":
            kernels.append(_kernel(head, target))
        elif directive in ("global", "const"):
            variables += _variables(head, directive)
    sha256 = hashlib.sha256(data).hexdigest()
    return Image(target, len(data), sha256, tuple(kernels), tuple(variables), ptx_version=header[1].decode())


def _definitions(text: bytes, at: int) -> Iterator[tuple[str, str]]:
    """Each directive outside functions, with its text less any body or braced initialiser."""
    while start := _TOP_LEVEL.search(text, at):
        directive = start[1].decode()
        is_variable = directive in ("global", "const")
        external = b".extern" in text[max(at, start.start() - 200) : start.start()]
        head, at = b"", start.end()
        while True:
            stop = _HEAD_END.search(text, at, at + limits.MAX_DECLARATION_BYTES - len(head))
            if not stop:
                raise PackageError(f"a .{directive} directive is cut short or too long")
            head += text[at : stop.start()]
            has_body = stop[0] == b"{"
            at = _after_block(text, stop.end()) if has_body else stop.end()
            # A variable's initialiser, and an entry's .pragma with its semicolon, do not end the directive.
            if not (has_body if is_variable else not has_body and b".pragma" in head[-200:].rpartition(b"|")[2]):
                break
            head += b"|"
        defined = not external if is_variable else has_body
        yield directive if defined else "", head.decode(errors="replace").replace("|", " ")


def _after_block(text: bytes, at: int) -> int:
    depth = 1
    while depth:
        close = text.find(b"}", at)
        if close < 0:
            raise PackageError("it is cut short: a brace is never closed")
        depth += text.count(b"{", at, close) - 1
        at = close + 1
    return at


def _kernel(head: str, target: Target) -> KernelInfo:
    entry = _ENTRY.match(head)
    if not entry:
        raise PackageError("an .entry has no name")
    symbol, declarations, directives = entry.groups("")
    params = []
    offset = 0
    for position, declaration in enumerate(declarations.split(",") if declarations.strip() else ()):
        type_ = _param_type(_TOKEN.findall(declaration))
        offset += -offset % type_.align
        params.append(Param(f"arg{position}", type_, offset, type_.size))
        offset += type_.size
    shapes = {name: (_number(x), _number(y or "1"), _number(z or "1")) for name, x, y, z in _SHAPE.findall(directives)}
    return KernelInfo(
        plain_name(symbol),
        symbol,
        tuple(params),
        target,
        max_threads=math.prod(shapes["maxntid"]) if "maxntid" in shapes else None,
        required_block=shapes.get("reqntid"),
        required_cluster=shapes.get("reqnctapercluster"),
    )


def _param_type(tokens: list[str]) -> Type:
    if any(token in _OPAQUE for token in tokens):
        return Type("8 bytes", "untyped", 8, 8, dtype="uint64")
    basic, width = _element(tokens)
    align = max(1, _number(tokens[tokens.index(".align") + 1])) if ".align" in tokens[:-1] else None
    if ".ptr" in tokens:
        # After .ptr, .align describes what is pointed to.
        return Type("void*", "pointer", width, width, element=Type("void", "void", 0, align or 1))
    align = max(align or 1, width)
    if "[" in tokens:
        return untyped(width * _length(tokens), align)
    if basic in _FLOATS:
        name, dtype = _FLOATS[basic]
        return Type(name, "scalar", width, align, dtype=dtype)
    if basic[1] in "bsu" and basic[2].isdigit():
        return Type(untyped(width).name, "untyped", width, align, dtype=f"uint{8 * width}")
    return untyped(width, align)


def _variables(head: str, directive: str) -> Iterator[Variable]:
    first, *others = (_TOKEN.findall(part.partition("=")[0]) for part in re.sub(r"\([^()]*\)", "", head).split(","))
    if any(token in _OPAQUE for token in first):
        return
    _, width = _element(first)
    for tokens in (first, *others):
        symbol = next((token for token in tokens if re.fullmatch(_NAME, token)), None)
        # "$" starts the compiler's own data, such as string literals.
        if symbol and not symbol.startswith("$"):
            size = width * _length(tokens)
            yield Variable(plain_name(symbol), symbol, "constant" if directive == "const" else "global", size)


def _element(tokens: list[str]) -> tuple[str, int]:
    """A declaration's type, and the size of one element."""
    lanes = next((int(token[2]) for token in tokens if token in (".v2", ".v4", ".v8")), 1)
    for token in tokens:
        if match := _BASIC_TYPE.fullmatch(token):
            return token if lanes == 1 else ".vector", int(match[2]) // 8 * (2 if match[3] else 1) * lanes
    raise PackageError(f"the declaration {' '.join(tokens)[:80]!r} has no type")


def _length(tokens: list[str]) -> int:
    """The number of elements of a declaration: 0 where only its initialiser tells."""
    length = 1
    for bracket, token in zip(tokens, tokens[1:], strict=False):
        if bracket == "[":
            length *= 0 if token == "]" else _number(token)
            limits.check("the length of an array", length, 1 << 48)
    return length


def _number(text: str) -> int:
    if not re.fullmatch(_NUMBER, text, re.ASCII):
        raise PackageError(f"{text[:40]!r} stands where a number should")
    digits = text.removesuffix("U")
    return int(digits, 8 if re.fullmatch("0[0-7]+", digits) else 16 if "x" in digits.lower() else 10)
