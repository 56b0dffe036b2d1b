"""Which files a source may read, found by following its includes without compiling it.

NVRTC can list what it read only through a tracing option that changes the PTX. So every `#include` and
`__has_include` is followed here, whatever `#if` surrounds it and whatever its macros may expand to. The compiler then
gets a copy of just these files, and so cannot read a project file that the cache key misses.
"""

import hashlib
import os
import stat
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

from cudaaot.errors import BuildError
from cudaaot.toolchain import cxx_text
from ..cache.stat_memo import StatMemo
from ..job import MAY_TEST_ARCH, Pairs, Tree
from ..sources import Place, clean_text, is_binary
from .found import FileScan, Found, Lookup, Node
from .includes import Directives, computed_headers, literal_headers
from .layout import Step
from .macros import Macros, Unforeseeable, definitions

MAX_FILE_BYTES = 256 << 20
MAX_FILES = 50_000

# GCC defines these unless an option says otherwise.
_UNRESERVED_MACROS = (b"linux 1", b"unix 1")


class Scanner:
    """Reads each file at most once in a build, so that every job sees one state of it."""

    def __init__(self, memo: StatMemo, system: Sequence[Place], root: str = ".") -> None:
        self._real = cache(os.path.realpath)
        self._subfolder = cache(self._find_subfolder)
        self._look_up = cache(self._search)
        self._directives = cache(self._directives_of)
        self._scan_of = cache(self._recalled_scan)
        self._memo = memo
        self._root = self._real(root)
        self._system = tuple(Node(self._real(folder.path), folder.name) for folder in system)
        self._contents: dict[str, bytes] = {}
        self._paths: dict[str, str] = {}  # by digest
        self._scans: dict[str, FileScan] = {}  # by path
        self.trees: dict[object, Tree] = {}
        self.read: set[str] = set()  # the path of every file in a tree
        self.missed: set[str] = set()  # paths outside the toolkit where a header was looked for and not found

    def content(self, digest: str) -> bytes:
        # The memo may have spared reading it.
        if digest not in self._contents and self._load(self._paths[digest]) != digest:
            raise BuildError(f"{self._paths[digest]} changed during the build; build again")
        return self._contents[digest]

    def add_content(self, data: bytes) -> str:
        """Hold a text that is in no file, and return its digest."""
        digest = hashlib.sha256(data).hexdigest()
        self._contents[digest] = data
        return digest

    def digest(self, path: str) -> str | None:
        """The digest of a file, if it exists."""
        scan = self._scan_of(Node(path))
        return scan and scan.digest

    def first_file(self, paths: Iterable[str]) -> str | None:
        """The first of these that is a file. A change to it, or a new file before it, changes the build."""
        for path in paths:
            if os.path.isfile(path := os.path.join(self._real(os.path.dirname(path)), os.path.basename(path))):
                self.read.add(path)
                return path
            self.missed.add(path)
        return None

    def recall(self, kind: str, path: str, compute: Callable[[str], Any]) -> Any:
        """What `compute` gives for a file, from an earlier build if the file has not changed since."""
        return self._memo.recall(kind, path, os.stat(path), lambda: compute(path))

    def tree(
        self, sources: tuple[Place, ...], include: tuple[Place, ...], forced: tuple[str, ...], defines: Pairs
    ) -> Tree:
        """All that `sources` may read, with the headers in `forced`. Most trees are the same for any `defines`."""
        probing = any("__has_" in value for _, value in defines)
        key = (sources, include, forced, probing)
        if key not in self.trees and (key, defines) not in self.trees:
            found = self._start(sources, include, forced)
            self._follow(found)
            if computed := probing or any(scan.computed for file, scan in found.files.items() if file.is_own):
                self._follow_macros(found, defines)
            self.read.update(file.path for file in found.files)
            self.trees[(key, defines) if computed else key] = found.as_tree(self._root, self._real)
        return self.trees.get(key) or self.trees[key, defines]

    def _start(self, sources: tuple[Place, ...], include: tuple[Place, ...], forced: tuple[str, ...]) -> Found:
        system = {folder.path: folder for folder in self._system}
        folders = [Place(name, self._real(path)) for name, path in include]
        found = Found((*(system.get(f.path, Node(f.path)) for f in folders), *self._system))
        found.aliases = [(f.name, system[f.path].in_place or "") for f in folders if f.path in system]
        homes = [Place(os.path.dirname(name) or ".", self._real(os.path.dirname(path))) for name, path in sources]
        for name, path in (*homes, *(folder for folder in folders if folder.path not in system)):
            steps = self._steps(self._root, name)
            if (steps[-1].end if steps else self._root) == path:
                found.steps.update(dict.fromkeys(steps))
            else:
                found.entries.append(Place(name, path))
        for home, source in zip(homes, sources, strict=True):
            found.spelled.update(self._steps(self._root, home.name))
            found.sources.append(Node(os.path.join(home.path, os.path.basename(source.name))))
        found.waiting += found.sources
        for header in forced:
            beside = (Node(self._root), *(Node(home.path) for home in homes))
            found.add(self._look_up(header, (*beside, *found.search) if header[0] == '"' else found.search, True))
        return found

    def _follow(self, found: Found) -> None:
        while found.waiting:
            if (file := found.waiting.pop()) in found.files:
                continue
            if (scan := self._scan_of(file)) is None:
                raise BuildError(f"{file.path} is not a file that can be read")
            found.files[file] = scan
            if len(found.files) > MAX_FILES:
                raise BuildError(f"{found.sources[0].path} includes more than the limit of {MAX_FILES:,} files")
            self._ask(found, file, scan.included, scan.probed)

    def _follow_macros(self, found: Found, defines: Pairs) -> None:
        """Add the headers that macros may name, until those bring no further definitions."""
        count = 0
        while count < len(found.files):
            count, read = len(found.files), {file: self._directives(file) for file in found.files}
            every = [directive for directives in read.values() for directive in directives]
            undefined = {rest for name, rest in every if name == b"undef"}
            macros = Macros(
                [*(rest for name, rest in every if name == b"define"), *definitions(defines), *_UNRESERVED_MACROS],
                certain={name.encode() for name, _ in defines} - undefined,
            )
            for file in (file for file in read if file.is_own):
                try:
                    self._ask(found, file, *computed_headers(read[file], macros))
                except Unforeseeable as error:
                    found.unfollowed = file, str(error)
            self._follow(found)

    def _ask(self, found: Found, file: Node, included: Iterable[str], probed: Sequence[str]) -> None:
        beside, every = (file.folder, *found.search), found.files[file].has_include_next
        for header in (*included, *probed):
            lookup = self._look_up(header, beside if header[0] == '"' else found.search, every)
            found.add(lookup)
            if file.is_own and header in probed and all(each.is_shim for each in lookup.files):
                found.host_probes.add(header[1:-1])

    def _search(self, header: str, folders: tuple[Node, ...], every: bool) -> Lookup:
        """The file that `header` names, or with `every` all that it could name."""
        lookup, name = Lookup([], [], []), header[1:-1]
        inside, last = os.path.split(name)
        if "\0" in name:
            return lookup
        for folder in (Node("/", "/"),) if os.path.isabs(name) else folders:
            home, has_home = self._subfolder(folder.path, inside)
            if not (has_home or folder.is_own):
                continue
            path = os.path.join(home, last)
            in_place = folder.in_place and os.path.normpath(os.path.join(folder.in_place, name))
            file = Node(path, path if in_place and folder.is_own else in_place)
            exists = has_home and self._scan_of(file) is not None
            # A path through ".." that leads to no file must lead to none in the copy either.
            if folder.is_own and (exists or ".." in inside.split("/")):
                (lookup.steps_in_place if in_place else lookup.steps).extend(self._steps(folder.path, inside))
            if exists:
                lookup.files.append(file)
                if not every and not file.is_shim:  # nvcc has no shims, and reads the header that one replaces
                    break
            elif folder.is_own:
                self.missed.add(path)
        return lookup

    def _find_subfolder(self, folder: str, inside: str) -> tuple[str, bool]:
        """Its real path, and whether it exists."""
        path = os.path.join(folder, inside)
        return self._real(path), os.path.isdir(path)

    def _steps(self, start: str, path: str) -> list[Step]:
        """As far as the path leads to folders."""
        steps = []
        for part in path.split("/"):
            if not os.path.isdir(end := self._real(os.path.join(start, part))):
                break
            if part not in ("", "."):
                steps.append(Step(start, part, end))
            start = end
        return steps

    def _recalled_scan(self, file: Node) -> FileScan | None:
        try:
            status = os.stat(file.path)
        except OSError:
            return None
        if not stat.S_ISREG(status.st_mode):
            return None
        if file.path not in self._scans:
            # Libraries have thousands of headers that seldom change. The project's own are always read.
            if file.path.startswith(f"{self._root}/") and "/site-packages/" not in file.path.removeprefix(self._root):
                scan = self._scan(file)
            else:
                scan = FileScan(*self._memo.recall("scan", file.path, status, lambda: list(self._scan(file))))
            self._scans[file.path], self._paths[scan.digest] = scan, file.path
        return self._scans[file.path]

    def _scan(self, file: Node) -> FileScan:
        digest = self._load(file.path)
        text = _logical(file, self._contents[digest])
        included, probed, computed = literal_headers(cxx_text.directives(text))
        return FileScan(
            digest,
            included,
            probed,
            computed=computed,
            has_include_next=b"include_next" in text,
            tests_arch=bool(MAY_TEST_ARCH.search(text)),
        )

    def _directives_of(self, file: Node) -> Directives:
        return cxx_text.directives(_logical(file, self.content(self._scans[file.path].digest)))

    def _load(self, path: str) -> str:
        try:
            with open(path, "rb") as file:
                data = file.read() if os.fstat(file.fileno()).st_size <= MAX_FILE_BYTES else None
        except OSError as error:
            raise BuildError(f"{path}: {error.strerror}") from None
        if data is None:
            raise BuildError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        try:
            data = data if is_binary(path, data) else clean_text(data)
        except UnicodeError as error:
            raise BuildError(f"{path} is neither UTF-8 nor whole UTF-16: {error}") from None
        return self.add_content(data)


def _logical(file: Node, data: bytes) -> bytes:
    return b"" if is_binary(file.path, data) or file.path.endswith(".ptx") else cxx_text.logical(data)
