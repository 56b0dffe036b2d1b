"""The tools of one machine, and how a cache key names them."""

import hashlib
import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import cudaaot
from cudaaot.errors import ToolchainError
from cudaaot.toolchain.discovery import Toolkit, find_linker, find_toolkit, host_compiler
from ..cache.local import Cache
from ..cache.stat_memo import StatMemo
from ..job import digest_of
from ..sources import OUTSIDE, Place

if TYPE_CHECKING:
    from ..cache.assembler import Library

SHIMS = f"{OUTSIDE}/shims"  # our own standard headers, since NVRTC has none
PRELUDE = "cudaaot/prelude.h"

_HOME = os.path.dirname(cudaaot.__file__)
_NOT_IN_REVISION = ("cli", "export", "runtime")


class Tools(NamedTuple):
    toolkit: Toolkit
    sms: list[int]  # those that NVRTC supports
    nvptxcompiler: Path | None  # where its shared library is or will be; None to use ptxas
    identity: dict[str, str]  # the version and fingerprint of each tool that every job uses
    cache_dir: Path

    @property
    def system(self) -> list[Place]:
        """The include folders after the project's: the shims, then the toolkit's."""
        toolkit = [Place(f"{OUTSIDE}/{part}", folder) for part, folder in self.toolkit.include.items()]
        return [Place(SHIMS, os.path.join(_HOME, "toolchain", "include")), *toolkit]

    def with_ptxas(self) -> "Tools":
        ptxas = self.toolkit.require("ptxas", "where nvPTXCompiler cannot be linked, building")
        return self._replace(
            nvptxcompiler=None, identity={**self.identity, "assembler": _named(self.toolkit, "ptxas", ptxas)}
        )

    def has_linked_assembler(self) -> bool:
        """Whether `ready` is quick."""
        return self.nvptxcompiler is None or self.nvptxcompiler.exists()

    def ready(self) -> bool:
        """Whether the assembler can be run."""
        return self.nvptxcompiler is None or self.open_assembler() is not None

    def open_assembler(self) -> "Library | None":
        """nvPTXCompiler, which is linked now if the cache lacks it."""
        from ..cache.assembler import open_assembler

        if self.nvptxcompiler is None:
            return None
        return open_assembler(self.nvptxcompiler, self.toolkit.parts["nvptxcompiler"], find_linker())

    def optional_identity(self, part: str) -> str | None:
        """The identity of nvcc or the linker, which only some jobs use. None if it is absent."""
        parts = self.toolkit.parts
        if part not in parts:
            return None
        if part == "nvcc":
            host = host_compiler()
            return host and _nvcc_identity(parts[part], host, Cache(self.cache_dir))
        return _fingerprints(parts[name] for name in (part, "cudadevrt") if name in parts)


def revision() -> str:
    """A digest of the code that makes a job's output. A version number would miss an install from git.

    Each build reads it again, since its workers load what is on disk, and a notebook can outlive an upgrade.
    """
    digest = hashlib.sha256()
    for folder, folders, names in os.walk(_HOME):
        folders[:] = sorted(set(folders) - {"__pycache__", *(_NOT_IN_REVISION if folder == _HOME else ())})
        for name in sorted(names):
            if name.endswith((".py", ".txt")):
                with open(f"{folder}/{name}", "rb", buffering=0) as file:
                    digest.update(file.read())
    return digest.hexdigest()[:16]


def find_tools(cache: Cache, memo: StatMemo) -> Tools:
    if getattr(sys, "frozen", False):
        raise ToolchainError("a frozen app has no Python to run the compilers in; build the package before freezing")
    toolkit = find_toolkit()

    def ask_nvrtc() -> list[int]:
        from cudaaot.toolchain.nvrtc import supported_sms

        return supported_sms(toolkit)

    nvrtc = toolkit.parts["nvrtc"]
    builtins = os.path.join(os.path.dirname(nvrtc), f"libnvrtc-builtins.so.{toolkit.version}")
    compiler = _named(toolkit, "nvrtc", nvrtc, builtins)
    identity = {"cudaaot": f"{cudaaot.__version__} ({revision()})", "compiler": compiler}
    tools = Tools(toolkit, memo.recall("sms", nvrtc, os.stat(nvrtc), ask_nvrtc), None, identity, cache.folder)
    if static := toolkit.parts.get("nvptxcompiler"):
        assembler = _named(toolkit, "nvptxcompiler", static)
        shared = cache.tool(digest_of([assembler, os.confstr("CS_GNU_LIBC_VERSION")]))
        if os.path.exists(shared) or find_linker():
            return tools._replace(nvptxcompiler=shared, identity={**identity, "assembler": assembler})
    return tools.with_ptxas()


def _nvcc_identity(nvcc: str, host: str, cache: Cache) -> str:
    """It covers what nvcc and the host compiler run and load. nvcc is slow to ask, so its answer is recorded."""
    from cudaaot.toolchain import components

    record = ["nvcc", nvcc, host]
    files, recorded = json.loads(cache.read_record(record) or "[[], null]")
    if (identity := _fingerprints(files)) != recorded:
        files, is_whole = components.of_nvcc(nvcc, host)
        identity = _fingerprints(files)
        if is_whole:
            cache.write_record(record, json.dumps([files, identity]).encode())
    return f"{identity} with {_fingerprints(components.of_host_compiler(host))}"


def _named(toolkit: Toolkit, part: str, *paths: str) -> str:
    return f"{part} {toolkit.version} ({_fingerprints(paths)})"


def _fingerprints(paths: Iterable[str]) -> str:
    return digest_of([os.path.isfile(path) and _fingerprint(path) for path in paths])[:16]


def _fingerprint(path: str) -> str:
    """Identifies a tool's build by its size and its first and last 256 KiB, which hold its symbols and build id."""
    try:
        with open(path, "rb") as file:
            head, size = file.read(1 << 18), file.seek(0, os.SEEK_END)
            file.seek(max(0, size - (1 << 18)))
            return hashlib.sha256(b"%d %s %s" % (size, head, file.read())).hexdigest()[:16]
    except OSError as error:
        raise ToolchainError(f"cannot read {path}: {error.strerror}") from None
