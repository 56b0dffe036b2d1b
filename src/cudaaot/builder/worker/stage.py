"""A private copy of a job's files, in which the compilers run.

They see the same relative names on every machine, clean text, and no edit made meanwhile.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from ..cache.stat_memo import StatMemo
from ..inputs.tools import Tools
from ..job import NEVER, Job, States, Tree
from ..sources import INCLUDE, OUTSIDE, clean_text, is_binary

# -G records the working folder's path. It can be overwritten but not resized, so its length is constant.
_FOLDER_CHARS = 200
_RECENT_NS = 24 * 3600 * 10**9  # a file that changed before this did not change after the scan
_DIGESTS = StatMemo()


class Stage:
    """Holds one tree at a time, and is this process's working folder."""

    def __init__(self, scratch: Path, tools: Tools) -> None:
        self.scratch, self.tools, self.system = scratch, tools, tools.system
        self._system_names = [
            (path, place.name)
            for place in sorted(self.system, key=lambda place: -len(place.path))
            for path in (os.path.join(os.path.dirname(place.path), "bin/../include"), place.path)
        ]
        self.folder = ""
        # Each include folder by a path with no link in it, since NVRTC drops "link/.." when it tells headers apart.
        self.include: dict[str, str] = {}
        self._files: list[str] = []
        self._holds: object = None

    def enter(self, job: Job, contents: Mapping[str, bytes]) -> None:
        wanted = job.tree.digest, job.include
        if self._holds == wanted:
            return
        self._holds = None
        top = self.scratch.resolve() / "stage"
        shutil.rmtree(top, ignore_errors=True)
        names = [name for pair in job.tree.folders for name in pair]
        above = "/_" * max(name.split("/").count("..") for name in names)
        self.folder = f"{top}{above}/_"
        self.folder += "_" * (_FOLDER_CHARS - len(os.fsencode(self.folder)))
        os.makedirs(self.folder)
        os.chdir(self.folder)
        for place in self.system:
            os.makedirs(os.path.dirname(place.name), exist_ok=True)
            os.symlink(place.path, place.name)
        for name, target in job.tree.folders:
            os.makedirs(target, exist_ok=True)
            if not os.path.lexists(name):
                os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
                os.symlink(os.path.abspath(target), name)
        links = dict(job.tree.links)
        for name, digest in job.tree.files:
            if name not in links:
                data = contents[digest]
                Path(name).write_bytes(data if is_binary(name, data) else _with_slashes(data))
            elif os.path.isabs(links[name]):
                os.symlink(links[name], name)
            else:
                os.link(links[name], name)
        real = {name: os.path.realpath(name) for name in job.include}
        self.include = {
            name: os.path.relpath(path) if path.startswith(f"{top}/") else name for name, path in real.items()
        }
        self._files = [
            name for name, digest in job.tree.files if name not in links and not is_binary(name, contents[digest])
        ]
        self._holds = wanted

    @contextmanager
    def edited(self, edit: Callable[[bytes], bytes]) -> Iterator[None]:
        """Hold edited copies of the files meanwhile."""
        held, self._holds = self._holds, None
        texts = {name: Path(name).read_bytes() for name in self._files}
        try:
            for name, text in texts.items():
                Path(name).write_bytes(edit(text))
            yield
        finally:
            for name, text in texts.items():
                Path(name).write_bytes(text)
            self._holds = held

    @contextmanager
    def outside(self) -> Iterator[None]:
        """Leave the staged folder. Before CUDA 13.5, an assembler that finds a source records its mtime."""
        os.chdir(self.scratch)
        try:
            yield
        finally:
            os.chdir(self.folder)

    def changed_in_place(self, tree: Tree, read: States, started_ns: int) -> States:
        """The files outside the copy that were not as the key has them for the whole of a compile."""
        changed = {}
        for name, digest in (*tree.system, *(pair for pair in read.items() if "/" in pair[0])):
            age = started_ns - os.stat(name).st_ctime_ns
            if age <= 0 or (age < _RECENT_NS and digest_of_file(name) != digest):
                changed[name] = NEVER
        return changed

    def toolkit_folders(self) -> list[str]:
        """The real path of each, with a final slash."""
        return [os.path.join(os.path.realpath(place.path), "") for place in self.system]

    def relative(self, text: str) -> str:
        """`text` with the stage's and the toolkit's paths as the names that jobs use."""
        for path, name in self._system_names:
            text = text.replace(f"{path}/", f"{name}/")
        text = text.replace(f"{self.folder}/", "")
        for name, path in self.include.items():
            text = text.replace(f"{path}/", f"{name}/") if path.startswith(f"{OUTSIDE}/") else text
        return text


def digest_of_file(path: str) -> str:
    """Most of nvcc's jobs read the same few hundred headers of the host's, so each state of a file is read once."""

    def read() -> str:
        return hashlib.sha256(clean_text(Path(path).read_bytes())).hexdigest()

    return str(_DIGESTS.recall("digest", path, os.stat(path), read))


def _with_slashes(text: bytes) -> bytes:
    """Make the backslashes in included names separators, as the scanner took them."""

    def replaced(include: re.Match[bytes]) -> bytes:
        written = include["header"] or b""
        return include[0].replace(written, written.replace(b"\\", b"/"))

    return INCLUDE.sub(replaced, text)
