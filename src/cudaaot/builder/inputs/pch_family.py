"""Which jobs can share a precompiled header."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from cudaaot.targets import Target
from cudaaot.toolchain import cxx_text
from ..job import Job, Tree

# With fewer toolkit headers than this, writing a precompiled header takes longer than it saves.
MIN_HEADERS_FOR_PCH = 100


class Family(NamedTuple):
    """What jobs that share a precompiled header have in common. The rest of their sources may differ."""

    headers: tuple[str, ...]
    product: str
    target: Target
    include: tuple[str, ...]
    options: tuple[str, ...]

    @classmethod
    def of(cls, job: Job, headers: Sequence[str]) -> "Family":
        return cls(tuple(headers), job.product, job.target.as_ptx(), job.include, job.options.front_end)


def may_precompile(job: Job) -> bool:
    needs_none = job.link or job.compiler == "nvcc" or job.options.pre_include
    return not needs_none and len(job.tree.system) >= MIN_HEADERS_FOR_PCH


def leading_headers(text: bytes, tree: Tree) -> tuple[list[str], int]:
    """The toolkit's headers that a source includes before anything else, and the offset after the last."""
    known = {name.split("/", 2)[2] for name, _ in tree.system if not os.path.isabs(name)}
    headers, end = [], 0
    for header, line_end in cxx_text.leading_includes(text):
        if os.fsdecode(header) not in known:
            break
        headers.append(os.fsdecode(header))
        end = line_end
    return headers, end
