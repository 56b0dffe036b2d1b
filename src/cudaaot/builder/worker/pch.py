"""Precompiled headers, for sources that start with the same toolkit includes, and for edits of one source.

NVRTC uses a precompiled header only in the process that made it, and only with the same options. So a define that no
toolkit header mentions becomes a `#define` after the includes. NVRTC does not check the files that went into one. So
only toolkit headers go in, and this module drops a precompiled header when any of them changes.
"""

import os
import shutil
import tempfile
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..inputs.macros import read_by_headers
from ..inputs.pch_family import Family, leading_headers
from ..job import Job, Pairs
from ..sources import OUTSIDE
from .toolkit_headers import ToolkitHeaders, file_state, toolkit_headers

_OPTIONS = (
    "--pch",
    "--pch-messages=false",
    "--instantiate-templates-in-pch=false",  # that would change their order in the PTX, and so the cubin's bytes
    "--diag-suppress=20283",  # the warning that nothing after our #line can be precompiled
)
_CLOCK_TICK_NS = 20_000_000  # by which a file's time may lag


class _Key(NamedTuple):
    family: Family
    defines: Pairs  # those that the headers may read
    working_folder: str  # which -G records
    sources: tuple[str, ...]  # only if the headers ask for the source's name


@dataclass
class _Precompiled:
    folder: str
    made_from: ToolkitHeaders  # all that its first job could read, which is more than went in
    made_ns: int
    warns: bool = False  # NVRTC gives the headers' warnings only when it reads their text

    def holds_for(self, headers: ToolkitHeaders) -> bool:
        """Whether the same includes would read the same text now."""
        for name, (digest, state) in self.made_from.states.items():
            if (headers.states.get(name) or (digest, file_state(name))) != (digest, state):
                return False
        # A header that was not there may shadow one that was, or answer a __has_include. Its folder is then newer.
        others = headers.states.keys() - self.made_from.states.keys()
        folders = {folder for name in others for folder in Path(name).parents if len(folder.parts) > 1}
        states = (file_state(str(folder)) for folder in folders if not folder.is_absolute())
        return all(state and state[0] < self.made_ns - _CLOCK_TICK_NS for state in states)


class Store:
    """This process's precompiled headers. Each takes about 300 MB of disk."""

    def __init__(self) -> None:
        self._capacity = 1
        self._kept: dict[_Key, _Precompiled] = {}  # the last used comes last
        self._defines: dict[Family, Pairs] = {}  # with which each family has had one in this build
        self._new: _Precompiled | None = None  # made by this job

    def start_build(self, capacity: int) -> None:
        self._capacity = capacity
        self._defines.clear()

    def folder(self, key: _Key, headers: ToolkitHeaders, scratch: Path) -> str | None:
        """Where NVRTC finds the precompiled header, or is to make it. None to do without."""
        if key in self._kept and not self._kept[key].holds_for(headers):
            self._drop(key)
        elif key not in self._kept and self._defines.get(key.family, key.defines) != key.defines:
            return None  # the headers mention a define that varies, so no variant could reuse this
        if key not in self._kept:
            while len(self._kept) >= self._capacity:
                self._drop(next(iter(self._kept)))
            folder = tempfile.mkdtemp(prefix="precompiled-", dir=scratch)
            self._kept[key] = self._new = _Precompiled(folder, headers, time.time_ns())
        self._defines[key.family] = key.defines
        precompiled = self._kept[key] = self._kept.pop(key)
        return None if precompiled.warns else precompiled.folder

    def end_job(self, messages: Iterable[str]) -> None:
        if self._new:
            self._new.warns = any(message.removeprefix("./").startswith(f"{OUTSIDE}/") for message in messages)
        self._new = None
        # NVRTC adds a file whenever it declines those that are there, as it does after a change of its options.
        while sum(len(os.listdir(each.folder)) for each in self._kept.values()) > self._capacity + 1:
            self._drop(next(iter(self._kept)))

    def _drop(self, key: _Key) -> None:
        shutil.rmtree(self._kept.pop(key).folder, ignore_errors=True)


store = Store()


def arrange(job: Job, text: bytes, scratch: Path) -> tuple[bytes, Pairs, list[str]]:
    """The text, the defines and the options with which NVRTC precompiles, or reuses, the leading includes."""
    leading, end = leading_headers(text, job.tree)
    if not leading:
        return text, job.defines, []
    headers = toolkit_headers(job.tree.system)
    early = read_by_headers(job.defines, headers)
    # A define may hold the name of a header of the project's, for a toolkit header to include.
    may_name_a_header = any(os.path.basename(name) in value for _, value in early for name, _ in job.tree.files)
    if may_name_a_header or _is_shadowed(job, {*leading, *headers.searched}):
        return text, job.defines, []
    key = _Key(Family.of(job, leading), early, os.getcwd(), job.sources if b"__BASE_FILE__" in headers else ())
    if (folder := store.folder(key, headers, scratch)) is None:
        return text, job.defines, []
    late = "".join(f"#define {name} {value}\n" for name, value in job.defines if (name, value) not in early)
    line = text.count(b"\n", 0, end) + 1
    text = b"%s#pragma nv_hdrstop\n%s#line %d\n%s" % (text[:end], late.encode(), line, text[end:])
    return text, early, [*_OPTIONS, f"--pch-dir={folder}"]


def _is_shadowed(job: Job, names: set[str]) -> bool:
    """Whether the compiler may find a file of the project's by one of these names."""
    for folder in {".", *job.include, *(os.path.dirname(source) or "." for source in job.sources)}:
        starts = {".", "..", *os.listdir(folder)}
        if any(name.partition("/")[0] in starts and os.path.isfile(os.path.join(folder, name)) for name in names):
            return True
    return False
