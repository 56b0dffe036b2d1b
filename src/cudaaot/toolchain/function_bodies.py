"""Finding the bodies of device functions in text that is not yet preprocessed. One that is in doubt is passed over."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from . import cxx_text

_UNREAD = re.compile(rb"<%|%>|\\")  # digraphs, and a line that continues outside a directive
_HEAD = re.compile(rb"[^;{}#]*\)\s*(?:(?:const|noexcept|override|final)\s*)*\{")
_BRACE_OR_DIRECTIVE = re.compile(rb"[{}#]")
_PRAGMA_OF_A_LOOP = re.compile(rb"\s*(?:unroll|nounroll)\b")
_PARENTHESES = re.compile(rb"\([^()]*\)")


class Function(NamedTuple):
    """Its parts are code with no comment, literal or directive."""

    before: bytes  # from the end of the last declaration to the keyword
    head: bytes  # from the keyword to the body
    body: bytes
    start: int  # of the body, after its brace

    @property
    def declarator(self) -> bytes:
        """The head, less all that is in parentheses."""
        return cxx_text.without_nested(_PARENTHESES, self.head)


def functions(text: bytes, keywords: Collection[bytes]) -> Iterator[Function]:
    """Those that have one of `keywords`, and whose braces pair alike under every `#if`."""
    if not any(keyword in text for keyword in keywords):
        return
    code, directives = cxx_text.apart_from_directives(text)
    if _UNREAD.search(code):
        return
    counted = depth = done = 0
    for keyword in re.finditer(rb"\b(?:%b)\b" % b"|".join(map(re.escape, keywords)), code):
        at = keyword.start()
        depth, counted = depth + _open_parentheses(code[counted:at]), at
        if at < done or depth or not (head := _HEAD.match(code, at)) or _open_parentheses(head[0]):
            continue
        if end := _closing_brace(code, head.end(), directives):
            before = code[max(done, *(code.rfind(mark, done, at) for mark in b";{}")) : at]
            done = end
            if not _open_parentheses(before):
                yield Function(before, head[0][:-1], code[head.end() : end], head.end())


def _open_parentheses(code: bytes) -> int:
    return code.count(b"(") - code.count(b")")


def _closing_brace(code: bytes, start: int, directives: dict[int, tuple[bytes, bytes]]) -> int | None:
    """None if a directive on the way could have an effect after it, or could move it."""
    depth, conditions = 1, list[int]()  # the depth at each open #if
    for mark in _BRACE_OR_DIRECTIVE.finditer(code, start):
        if mark[0] != b"#":
            depth += 1 if mark[0] == b"{" else -1
            if not depth:
                return None if conditions else mark.start()
            continue
        name, rest = directives.get(mark.start(), (b"", b""))
        if name in (b"if", b"ifdef", b"ifndef"):
            conditions.append(depth)
        elif name in (b"elif", b"else", b"endif") and conditions[-1:] == [depth]:
            if name == b"endif":
                conditions.pop()
        elif name != b"pragma" or not _PRAGMA_OF_A_LOOP.match(rest):
            return None
    return None
