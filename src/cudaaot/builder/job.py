"""One piece of compiling: plain data in and plain data out, so that any machine can run it."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from cudaaot.image import Image, KernelInfo
from cudaaot.package import metadata
from cudaaot.targets import Target
from cudaaot.toolchain.options import Options

Pairs = tuple[tuple[str, str], ...]


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


class Tree(NamedTuple):
    """The files that a job may read, by name and content digest."""

    digest: str
    files: Pairs  # the project's, which are copied for the job
    links: Pairs  # files that are another name for an earlier one
    system: Pairs  # the toolkit's headers and the stand-ins, which are read where they are
    tests_arch: bool  # whether a project file mentions __CUDA_ARCH__ or its kin

    @classmethod
    def of(
        cls,
        files: Iterable[tuple[str, str]],
        links: Iterable[tuple[str, str]],
        system: Iterable[tuple[str, str]],
        tests_arch: bool,
    ) -> "Tree":
        parts = tuple(files), tuple(links), tuple(system)
        return cls(digest_of(parts), *parts, tests_arch)


class Job(NamedTuple):
    """`product` is "image", or the signatures of an image's kernels.

    "outline" gets the signatures from the sources with the kernels' bodies emptied, which is quicker but
    may miss kernels. "signatures" compiles them whole.
    """

    product: str
    sources: tuple[str, ...]  # several only if they are linked
    target: Target
    tree: Tree
    include: tuple[str, ...] = ()
    defines: Pairs = ()
    options: Options = Options()
    kernels: tuple[str, ...] = ()  # templates to instantiate
    link: str | None = None
    compiler: str = "auto"

    def key(self, toolchain: Mapping[str, str]) -> str:
        """Jobs with one key give the same output, as long as what the output `relies_on` is the same too."""
        return digest_of([self._replace(tree=self.tree._replace(files=(), links=(), system=())), toolchain])


class Output(NamedTuple):
    image: Image  # for signatures, an image of no bytes whose kernels and variables have C++ types
    frame: bytes = b""  # the image's bytes, compressed
    warnings: tuple[str, ...] = ()
    symbols: Mapping[str, str] = {}  # by entry of Job.kernels
    rejected: Mapping[str, str] = {}  # entries of Job.kernels that these sources lack, with the compiler's words
    nvcc_because: Mapping[str, str] = {}  # by source: why NVRTC could not compile it
    relies_on: Mapping[str, str] = {}  # digests of what only the compile showed to matter: nvcc, system headers

    def to_bytes(self) -> bytes:
        header = {**self._asdict(), "image": metadata.encode([self.image]), "frame": None}
        return json.dumps(header, separators=(",", ":")).encode() + b"\n" + self.frame

    @classmethod
    def from_bytes(cls, data: bytes) -> "Output":
        line, _, frame = data.partition(b"\n")
        header = json.loads(line)
        (image,) = metadata.decode(header["image"])
        return cls(**{**header, "image": image, "frame": frame, "warnings": tuple(header["warnings"])})


class Failure(NamedTuple):
    diagnostics: tuple[str, ...]
    absent_header: str | None = None  # a header that the job's tree lacks, and the project may have


Outcome = Output | Failure


def with_params_of(kernel: KernelInfo, declared: KernelInfo | None) -> KernelInfo:
    """The kernel with the parameters' names and types from a source that knows more of them.

    The offsets stay the image's own, since those of an over-aligned parameter differ by target.
    """
    if declared is None:
        return kernel
    pairs = zip(declared.params, kernel.params, strict=True)
    params = tuple(new if new.offset == own.offset else replace(new, offset=own.offset) for new, own in pairs)
    return replace(kernel, params=params)
