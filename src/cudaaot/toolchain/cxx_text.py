"""C++ text up to its tokens. Nothing here parses C++: each reading errs on one side, and says which."""

import re
from collections.abc import Container, Iterator

_SPLICE = re.compile(rb"\\[ \t]*\n")
_GLUE = rb"(?:\\[ \t]*\n)*"
_COMMENT = rb"/%b(?:/(?:\\[ \t]*\n|[^\n])*|\*.*?(?:\*%b/|\Z))" % (_GLUE, _GLUE)
# In the order of precedence. A header's name and a number with digit separators only look like literals.
_COMMENT_OR_LITERAL = re.compile(
    rb"(?P<comment>%b)" % _COMMENT
    + rb"""|(?P<raw>\b(?:u8|[uUL])?R"(?P<mark>[^\s()\\]{0,16})\(.*?(?:\)(?P=mark)"|\Z))"""
    + rb"""|(?P<kept>\#[ \t]*include[ \t]*<[^>\n]*>|\b\d[\w.]*(?:'\w[\w.]*)+)"""
    + rb"""|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""",
    re.DOTALL,
)
_DIRECTIVE = re.compile(rb"^[ \t\f\v]*(?:#|%:)[ \t]*(\w*)((?:\\[ \t]*\n|[^\n])*)", re.MULTILINE)
_WORD = re.compile(rb"[\w$]+")
_TEMPLATE_KERNEL = re.compile(rb"\btemplate\s*<([^;{}]+?)>[^;{}<>]*?\b__global__\b([^;{}]*)\{")
_NOT_A_NAME = re.compile(rb"<[^<>]*>|\b(?:const|volatile|typename|struct|class|union|enum|__grid_constant__)\b")
_BY_VALUE = re.compile(
    rb"[(,]\s*[\w:]+(?:\s*::\s*\w+)*\s+(?!(?:char|short|int|long|double|__int128)\b)(\w+)\s*(?=[,)])"
)
# A __device__ beside a specifier that only functions have, or before a parameter list and a body with a statement.
_OF_A_FUNCTION = re.compile(
    rb"\b(?:__host__|__forceinline__|__noinline__)\s+(?:(?:static|inline|constexpr)\s+)*__device__\b"
    rb"|\b__device__\s+(?:(?:static|inline|constexpr)\s+)*(?:__host__|__forceinline__|__noinline__|void\s+\w+\s*\()"
    rb"|\b__device__\b(?![^;{}(]*\b(?:struct|class|union)\b)[^;{}=#]*\)\s*(?:const\s*)?(?:noexcept\s*)?"
    rb"\{(?=[^{}]*;|\s*(?:\}(?!\s*[;,])|(?:if|for|while|switch|do)\b))"
)
_ALIAS = re.compile(rb"typedef\s[^;{}]*?\b(\w+)\s*;|using\s+(?:(\w+)\s*=|[\w:]*::(\w+)\s*;)")
_SCOPE_OR_ALIAS = re.compile(
    rb"(?P<open>(?:inline\s+namespace\s+\w+|namespace|extern)\s*\{)|(?P<named>namespace\s[\w:\s]+\{)|[{}]|"
    + _ALIAS.pattern
)
GLOBAL, IN_NAMESPACE, IN_BRACES = range(3)


def code_only(text: bytes) -> bytes:
    """The text with its comments and literals made spaces, so that offsets hold."""
    return _COMMENT_OR_LITERAL.sub(lambda match: match["kept"] or _blank(match), text)


def spliced(text: bytes) -> bytes:
    """The text with its continued lines joined."""
    return _SPLICE.sub(b"", text)


def without_nested(pattern: re.Pattern[bytes], text: bytes, gap: bytes = b" ") -> bytes:
    """Put `gap` in place of each match, and then of each that this has uncovered."""
    removed = 1
    while removed:
        text, removed = pattern.subn(gap, text)
    return text


def logical(text: bytes) -> bytes:
    """The text as the preprocessor reads it: continued lines are joined, and each comment is one space."""

    def read(match: re.Match[bytes]) -> bytes:
        return b" " if match["comment"] else b'""' if match["raw"] else match[0]

    return _COMMENT_OR_LITERAL.sub(read, spliced(text))


def directives(text: bytes) -> list[tuple[bytes, bytes]]:
    """The name and the rest of each directive of logical text, whatever `#if` surrounds it."""
    return [(name, rest.strip()) for name, rest in _DIRECTIVE.findall(text)]


def apart_from_directives(text: bytes) -> tuple[bytes, dict[int, tuple[bytes, bytes]]]:
    """The code, in which a directive is a `#` and spaces, and each directive's name and rest by the offset of that."""
    code = _COMMENT_OR_LITERAL.sub(lambda match: match["kept"] or b" " * len(match[0]), text)
    found = {match.start(): (match[1], match[2]) for match in _DIRECTIVE.finditer(code)}
    return _DIRECTIVE.sub(lambda match: b"#".ljust(len(match[0])), code), found


def words(text: bytes) -> set[bytes]:
    """The names and numbers outside comments and literals."""
    return set(_WORD.findall(_COMMENT_OR_LITERAL.sub(b" ", spliced(text))))


def has_word(text: bytes, word: bytes) -> bool:
    """Comments and literals count too. The pattern starts with the word, which is far faster than a boundary."""
    return word in text and bool(re.search(rb"%b(?![\w$])(?<![\w$].{%d})" % (re.escape(word), len(word)), text))


def may_be_pasted(name: str, tokens: Container[str]) -> bool:
    """Whether `##` could make the name of these tokens."""
    starts = [0]
    for end in range(1, len(name) + 1):
        if any(name[start:end] in tokens for start in starts):
            starts.append(end)
    return starts[-1] == len(name)


def leading_includes(text: bytes) -> Iterator[tuple[bytes, int]]:
    """Each `#include <header>` that only comments and such includes precede, with the end of its line."""
    end = 0
    line = re.compile(rb"\s*\#[ \t]*include[ \t]*<([^>\n]+)>[ \t]*\n")
    blanked = _COMMENT_OR_LITERAL.sub(lambda match: b" " * len(match[0]) if match["comment"] else match[0], text)
    while include := line.match(blanked, end):
        end = include.end()
        yield include[1], end


def may_declare_device_variable(text: bytes) -> bool:
    """False only if every `__device__` in the text is plainly a function's."""
    code = _DIRECTIVE.sub(rb"\g<0>;", code_only(logical(text)))
    return b"__device__" in _OF_A_FUNCTION.sub(b" ", code)


def aliases(text: bytes) -> dict[bytes, int]:
    """What `typedef` and `using` may declare, each with its outermost scope. All are GLOBAL if braces do not pair."""
    found: dict[bytes, int] = {}
    scopes = [GLOBAL]
    for match in _SCOPE_OR_ALIAS.finditer(code_only(text)):
        if match[0].endswith(b"{"):
            scopes.append(max(scopes[-1], GLOBAL if match["open"] else IN_NAMESPACE if match["named"] else IN_BRACES))
        elif match[0] != b"}":
            name = match[match.lastindex or 0]
            found[name] = min(found.get(name, IN_BRACES), scopes[-1])
        elif len(scopes) == 1:
            break
        else:
            scopes.pop()
    else:
        if len(scopes) == 1:
            return found
    return {b"".join(groups): GLOBAL for groups in _ALIAS.findall(text)}


def _blank(match: re.Match[bytes]) -> bytes:
    return re.sub(rb"[^\n]", b" ", match[0])


def template_kernels(text: bytes) -> list[str]:
    """An example instantiation of each kernel template: `ops::pad<float, 256>`."""
    examples, code = [], code_only(text)
    for template in _TEMPLATE_KERNEL.finditer(code):
        parameters, declaration = template.groups()
        names = [name for name in re.findall(rb"(\w+)\s*\(", declaration) if not name.startswith(b"__")]
        kinds = [part.split()[0] for part in parameters.split(b",") if part.strip()]
        values = ["float" if k in (b"class", b"typename") else "true" if k == b"bool" else "256" for k in kinds]
        scopes = _namespaces(code[: template.start()])
        examples += [f"{b'::'.join([*scopes, name]).decode()}<{', '.join(values)}>" for name in names[:1]]
    return examples


def _namespaces(code: bytes) -> list[bytes]:
    """The named namespaces that are open at the end of this code."""
    scopes: list[bytes | None] = []
    for match in re.finditer(rb"\bnamespace\s+([\w:]+)\s*\{|[{}]", code):
        if match[0] != b"}":
            scopes.append(match[1])
        elif scopes:
            scopes.pop()
    return [scope for scope in scopes if scope]


def with_parameters_used(text: bytes) -> bytes:
    """Start each kernel with a use of its parameters. That declares nothing, and moves no line."""
    if b"__global__" not in text:
        return text
    parts, done = [], 0
    for kernel in re.finditer(rb"\b__global__\b[^;{}]*\{", _DIRECTIVE.sub(_blank, code_only(text))):
        parts += [text[done : kernel.end()], _uses(kernel[0])]
        done = kernel.end()
    return b"".join([*parts, text[done:]]).replace(b"__grid_constant__", b"")


def _uses(head: bytes) -> bytes:
    """A use of each parameter that may be a struct."""
    head = without_nested(_NOT_A_NAME, head)
    return b"".join(b'asm volatile("" :: "l"(__builtin_addressof(%s)));' % name for name in _BY_VALUE.findall(head))
