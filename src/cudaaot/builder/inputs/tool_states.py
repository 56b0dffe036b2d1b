"""This machine's nvcc, linker and system headers, to compare with those that a result was built with."""

import os
from collections.abc import Iterable

from .scanner import Scanner
from .tools import Tools


class ToolStates:
    """Takes the names in `relies_on` and `Tree.system`, and reads each file once."""

    def __init__(self, tools: Tools, scanner: Scanner) -> None:
        self.tools, self._scanner = tools, scanner
        self._states: dict[str, str | None] = {}

    def state_of(self, name: str) -> str | None:
        """A tool's identity or a header's digest. None if this machine lacks it."""
        if name not in self._states:
            if "/" not in name:
                self._states[name] = self.tools.optional_identity(name)
            else:
                self._states[name] = self._scanner.digest(self.path_of(name))
        return self._states[name]

    def path_of(self, header: str) -> str:
        paths = (
            os.path.join(place.path, header.removeprefix(f"{place.name}/"))
            for place in self.tools.system
            if header.startswith(f"{place.name}/")
        )
        return next(paths, header)

    def differing(self, states: Iterable[tuple[str, str | None]]) -> str | None:
        """The first name whose state differs on this machine."""
        return next((name for name, state in states if self.state_of(name) != state), None)
