"""Foreseeing that NVRTC will refuse a source, so that nvcc is tried first. nvcc is right for any source."""

import os
import re
from functools import lru_cache

from cudaaot.toolchain import cxx_text
from ..job import Job, Tree

_LAUNCH = re.compile(rb"(?<!operator)<<<[^;]*?>>>")
_SYSTEM_HEADER = re.compile(rb"\s*<([^>\n]+)>")


def host_code(job: Job, text: bytes) -> str | None:
    """What a source has outside any `#if` that NVRTC cannot compile, in words that follow "since"."""
    may_choose = job.compiler == "auto" and not job.link  # a linked kernel may launch another
    return _host_code(text, job.tree) if may_choose else None


@lru_cache(maxsize=8)
def _host_code(text: bytes, tree: Tree) -> str | None:
    code, directives = cxx_text.apart_from_directives(text)
    depth = done = 0
    for at, (name, rest) in [*directives.items(), (len(code), (b"", b""))]:
        if not depth and _LAUNCH.search(code, done, at):
            return "it launches a kernel with <<<>>>"
        included = _SYSTEM_HEADER.match(rest) if name == b"include" and not depth else None
        if included and not _may_have(tree, header := os.fsdecode(included[1])):
            return f"it includes <{header}>, which NVRTC lacks"
        depth, done = depth + name.startswith(b"if") - (name == b"endif"), at
    return None


def _may_have(tree: Tree, header: str) -> bool:
    last = re.split(r"[/\\]", header)[-1]
    return any(os.path.basename(name) == last for name, _ in (*tree.files, *tree.system))
