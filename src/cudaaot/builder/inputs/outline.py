"""An outline: a job's files with the bodies of their device functions emptied.

Signatures are read from it. It compiles sooner than the whole, and it is the same after an edit to a body, and for
variants and targets that differ only in bodies. A body is emptied only if no declaration outside it can depend on it.
What it alone declares or instantiates is then missing, which the image shows.
"""

import os
import re
from collections.abc import Collection, Iterable
from functools import cache

from cudaaot.toolchain import cxx_text
from cudaaot.toolchain.function_bodies import Function, functions
from ..job import MAY_TEST_ARCH, Job, Pairs, Tree, digest_of
from ..sources import IN_PACKAGES, is_binary
from .macros import Macros, definitions, read_by_headers
from .scanner import Scanner

# The value or the result's type of such a function is known to its callers. A library's macro may hold the keyword.
_SHOWS_ITS_BODY = re.compile(rb"auto|\w*AUTO\w*|decltype|\]|(?i:\w*conste(?:xpr|val)\w*)")
_NO_FUNCTION = {b"struct", b"class", b"union", b"enum", b"namespace", b"requires", b"=", b"[", b";", b"{", b"}"}
_FRIEND = re.compile(rb"friend\s[^;{}()]*?(\w+)\s*\([^;{}]*\{")  # a definition
_LASTING_PRAGMA = re.compile(rb"(?:pack|push_macro|pop_macro)\s*\(")
_READS_LINES = (b"__LINE__", b"__builtin_LINE", b"source_location")
_MAY_DEFINE = re.compile(rb"define\b|\\\s*\n")
_TOKEN = re.compile(rb"[\w$]+|\S")


class Outliner:
    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._outline = cache(self._outline_of)
        self._defined = cache(self._definitions_in)
        self._words = cache(self._words_of)
        self._is_mentioned = cache(self._headers_mention)

    def outlined(self, job: Job) -> Job | None:
        """The job for its outline. None if no body can be emptied. Only `compiler = "nvcc"` lets nvcc compile it."""
        if job.link or job.tree.unfollowed:
            return None
        # Numbers change no body's extent, so most variants share one outline.
        defines = tuple(define for define in job.defines if not define[1].isdigit())
        tree = self._outline(job.tree, defines)
        return tree and self._without_unread_defines(job._replace(tree=tree, is_outline=True))

    def _without_unread_defines(self, job: Job) -> Job:
        """nvcc keeps them all, since it also reads the host's headers, which are in no tree."""
        if job.compiler == "nvcc" or not job.defines or (words := self._words(job.tree)) is None:
            return job
        asked = cxx_text.words(" ".join((*job.kernels, *job.constants, *job.types)).encode())
        names = (name.partition("(")[0].encode() for name, _ in job.defines)
        read = {name for name in names if name in words or name in asked or self._is_mentioned(job.tree.system, name)}
        read |= {name.encode() for name, value in job.defines if value in job.types}  # a parameter may tell its dtype
        return job._replace(defines=read_by_headers(job.defines, read))

    def _outline_of(self, tree: Tree, defines: Pairs) -> Tree | None:
        texts = self._own_texts(tree)
        if _has_stateful_friend(texts.values()):
            return None
        lines = [line for _, digest in _own(tree) if digest in texts for line in self._defined(digest)]
        rules = _Rules(Macros([*lines, *definitions(defines)]), [*texts.values(), *definitions(defines)])
        copied = {digest: texts[digest] for _, digest in tree.files if digest in texts}
        bodies = {digest: rules.bodies_in(text) for digest, text in copied.items()}
        if not any(bodies.values()):
            return None
        emptied = {digest: _emptied(text, bodies.get(digest, []), keep_lines=False) for digest, text in texts.items()}
        if any(word in text for text in (*emptied.values(), *definitions(defines)) for word in _READS_LINES):
            emptied = {
                digest: _emptied(text, bodies.get(digest, []), keep_lines=True) for digest, text in texts.items()
            }
        new = {digest: self._scanner.add_content(emptied[digest]) for digest in bodies if bodies[digest]}
        files = tuple((name, new.get(digest, digest)) for name, digest in tree.files)
        project = (emptied.get(digest, b"") for name, digest in _own(tree) if not name.startswith(IN_PACKAGES))
        tests_arch = tree.tests_arch and any(MAY_TEST_ARCH.search(cxx_text.logical(text)) for text in project)
        digest = digest_of((files, tree.links, tree.folders, tree.system))
        return tree._replace(digest=digest, files=files, tests_arch=tests_arch)

    def _own_texts(self, tree: Tree) -> dict[str, bytes]:
        """Those of the project and its packages, by digest."""
        contents = ((name, digest, self._scanner.content(digest)) for name, digest in _own(tree))
        return {digest: data for name, digest, data in contents if not is_binary(name, data)}

    def _definitions_in(self, digest: str) -> list[bytes]:
        text = self._scanner.content(digest)
        directives = cxx_text.directives(cxx_text.logical(text)) if _MAY_DEFINE.search(text) else []
        return [rest for name, rest in directives if name == b"define"]

    def _words_of(self, tree: Tree) -> set[bytes] | None:
        """None if `##` could make any."""
        texts = self._own_texts(tree).values()
        if any(b"##" in text or b"%:%:" in text for text in texts):
            return None
        return set().union(*map(cxx_text.words, texts))

    def _headers_mention(self, headers: Pairs, name: bytes) -> bool:
        return any(cxx_text.has_word(self._scanner.content(digest), name) for _, digest in headers)


class _Rules:
    """Which bodies may be emptied, given all that the project's macros could make of them."""

    def __init__(self, macros: Macros, texts: Iterable[bytes]) -> None:
        self._macros = macros
        self._keywords = {b"__global__", b"__device__", *macros.giving(b"__global__")}
        self._lasting = {b"__COUNTER__", *macros.with_unpaired_brackets()}
        self._may_paste_one = len(self._lasting) > 1
        if any(map(_LASTING_PRAGMA.search, texts)):
            self._lasting.add(b"_Pragma")

    def bodies_in(self, text: bytes) -> list[Function]:
        return list(filter(self._is_closed, functions(text, self._keywords)))

    def _is_closed(self, function: Function) -> bool:
        head, declarator, body = map(self._reach, (function.before + function.head, function.declarator, function.body))
        return not (
            b";" not in body  # an initialiser, or nothing
            or any(map(_SHOWS_ITS_BODY.fullmatch, (head - {b"]"}) | self._reach(function.before)))
            or declarator & _NO_FUNCTION
            or (self._reach(function.head) | body) & self._lasting
            or (self._may_paste_one and b"##" in head | body)
        )

    def _reach(self, code: bytes) -> set[bytes]:
        return self._macros.reach(set(_TOKEN.findall(code)))


def _has_stateful_friend(texts: Collection[bytes]) -> bool:
    """Instantiating a class in a body defines its friends. Later code can tell, if one was declared with no body."""
    for name in {name for text in texts for name in _FRIEND.findall(text)}:
        declared = re.compile(rb"\b(?:auto|constexpr)\s[^;{}()=]*\b%b\s*\([^;{}]*\)\s*(?:noexcept\s*)?;" % name)
        if any(name in text and declared.search(text) for text in texts):
            return True
    return False


def _own(tree: Tree) -> Pairs:
    return (*tree.files, *((name, digest) for name, digest in tree.system if os.path.isabs(name)))


def _emptied(text: bytes, emptied: list[Function], *, keep_lines: bool) -> bytes:
    parts, done = [], 0
    for function in emptied:
        end = function.start + len(function.body)
        parts += [text[done : function.start], b"\n" * text.count(b"\n", function.start, end) if keep_lines else b""]
        done = end
    return b"".join([*parts, text[done:]])
