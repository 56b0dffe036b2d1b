"""Which names the staged files could give the compiler. A name that they cannot spell is declared nowhere in them."""

import os
import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from cudaaot.toolchain import cxx_text
from ..inputs.macros import definitions
from ..job import Job, Pairs, Tree
from ..sources import CONTAINER_SUFFIXES
from .toolkit_headers import toolkit_headers

# The runtime API, textures and surfaces, and the overloads that cudaaot/math.h then leaves out too.
BEYOND_MINIMAL = re.compile(
    r"(?i:_*(cuda(?!cc__|_arch__)|cu_|tex|surf))\w*"
    r"|atan2|copysign|fdim|fma|fmax|fmin|fmod|hypot|nextafter|pow|remainder|remquo|isfinite|isinf|isnan|signbit"
)


class Vocabulary(NamedTuple):
    words: frozenset[str]
    pastes: bool  # whether there is a ##

    @classmethod
    def of(cls, texts: Iterable[bytes]) -> "Vocabulary":
        text = b"\n".join(texts)
        return cls(frozenset(map(os.fsdecode, cxx_text.words(text))), b"##" in text or b"%:%:" in text)

    def may_spell(self, name: str) -> bool:
        return name in self.words or (self.pastes and cxx_text.may_be_pasted(name, self.words))


@lru_cache(maxsize=1)
def own_texts(tree: Tree) -> dict[str, bytes]:
    """The logical text of the project's and its packages' C++ files."""
    names = [*(name for name, _ in tree.files), *(name for name, _ in tree.system if os.path.isabs(name))]
    cxx = (name for name in names if not name.lower().endswith((".ptx", ".cubin", *CONTAINER_SUFFIXES)))
    return {name: cxx_text.logical(Path(name).read_bytes()) for name in cxx}


def may_declare(job: Job, name: str) -> bool:
    return _own_vocabulary(job.tree, job.defines).may_spell(name) or is_spelled_out(job, name)


def is_spelled_out(job: Job, name: str) -> bool:
    """If not, only `##` could make it."""
    own = _own_vocabulary(job.tree, job.defines)
    return name in own.words or os.fsencode(name) in toolkit_headers(job.tree.system)


def may_use(job: Job, name: str) -> bool:
    """Whether the project's own text or the manifest could spell the name."""
    return _own_vocabulary(job.tree, job.defines).may_spell(name) or any(name in kernel for kernel in job.kernels)


def needs_only_minimal(job: Job) -> bool:
    """Whether nothing that the compiler reads can name what NVRTC's `--minimal` leaves out."""
    if job.tree.has_libraries or job.link:
        return False
    own = _own_vocabulary(job.tree, job.defines)
    words = own.words | Vocabulary.of(kernel.encode() for kernel in job.kernels).words
    return not own.pastes and not any(map(BEYOND_MINIMAL.fullmatch, words))


@lru_cache(maxsize=1)
def _own_vocabulary(tree: Tree, defines: Pairs) -> Vocabulary:
    return Vocabulary.of([*definitions(defines), *own_texts(tree).values()])
