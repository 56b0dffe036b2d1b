"""The headers that a job reads in place. A worker outlives edits to them, so each use checks their state."""

import os
import re
from functools import cached_property, lru_cache
from pathlib import Path

from cudaaot.toolchain import cxx_text
from ..job import Pairs

FileState = tuple[int, int, int]

# An #include, or a __has_include or a macro that wraps one. It matches in comments too.
_NAMED = re.compile(rb'(?:include|INCLUDE)\w*[ \t(]*([<"])([^<>"\n]+)[>"]')


def file_state(path: str) -> FileState | None:
    """Every edit changes this."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ctime_ns, status.st_ino, status.st_size


class ToolkitHeaders:
    """`word in headers` is whether any has that word outside comments and literals."""

    def __init__(self, states: dict[str, tuple[str, FileState | None]]) -> None:
        self.states = states  # by name: the digest that the job expects, and the state before the text was read
        self._found: dict[object, bool] = {}

    @cached_property
    def _texts(self) -> dict[str, bytes]:
        return {name: cxx_text.spliced(Path(name).read_bytes()) for name in self.states}

    def __contains__(self, word: object) -> bool:
        # Splitting megabytes into tokens takes a second, so it is done only where the letters occur.
        if isinstance(word, bytes) and word not in self._found:
            likely = (text for text in self._texts.values() if cxx_text.has_word(text, word))
            self._found[word] = any(word in cxx_text.words(text) for text in likely)
        return self._found.get(word, False)

    @cached_property
    def searched(self) -> set[str]:
        """The names that they may have the compiler look for in the include folders."""
        names = set()
        for header, text in self._texts.items():
            for bracket, spelled in _NAMED.findall(text):
                name = os.fsdecode(spelled)
                if bracket == b"<" or f"{os.path.dirname(header)}/{name}" not in self.states:
                    names.add(name)
        return names


def toolkit_headers(system: Pairs) -> ToolkitHeaders:
    return _in_states(system, tuple(file_state(name) for name, _ in system))


@lru_cache(maxsize=4)
def _in_states(system: Pairs, states: tuple[FileState | None, ...]) -> ToolkitHeaders:
    return ToolkitHeaders({name: (digest, state) for (name, digest), state in zip(system, states, strict=True)})
