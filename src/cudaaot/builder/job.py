"""A job and its outcome. Both are plain data, so any machine can run a job and any cache can hold its result."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from cudaaot.image import Image, KernelInfo
from cudaaot.package import metadata
from cudaaot.signature import Param, Type
from cudaaot.targets import Target
from cudaaot.toolchain.options import Options

Pairs = tuple[tuple[str, str], ...]
# The states of inputs that a key lacks, by name: nvcc, the linker, the host's headers. None is for one that is absent.
States = Mapping[str, str | None]
NEVER = "unknown"  # a state that no input has, so that the result is not used again

# The macros that differ between targets, and the operator that could paste one together.
MAY_TEST_ARCH = re.compile(rb"__CUDA_ARCH|__CUDA_MINIMUM_ARCH|\b_*NV_|##|%:%:")


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


class Tree(NamedTuple):
    """The files that a job may read, by name and content digest."""

    digest: str
    files: Pairs  # the project's, which are copied for the job
    links: Pairs  # each second name of a file, with its first
    folders: Pairs  # each name of a folder, with that of the folder that it links to, or else its own
    system: Pairs  # those read in place: the toolkit's, the shims, and headers named by an absolute path
    tests_arch: bool  # whether a project file matches MAY_TEST_ARCH
    has_libraries: bool  # whether it has headers of the toolkit or of a Python package
    leaves_link: bool  # whether two files may look like one if "link/.." is dropped from their paths
    host_probes: tuple[str, ...]  # headers that a __has_include asks for, and only the host's compiler may have
    unfollowed: tuple[str, str] | None  # a file with an include that the scanner cannot follow, and why not


class Job(NamedTuple):
    product: Literal["image", "signatures", "constants"]
    sources: tuple[str, ...]  # several only if they are linked
    target: Target
    tree: Tree
    include: tuple[str, ...] = ()
    defines: Pairs = ()
    options: Options = Options()
    kernels: tuple[str, ...] = ()  # templates to instantiate
    link: str | None = None
    compiler: str = "auto"
    libraries: Pairs = ()  # those of -l, by name and digest. They are in no tree, so that no compiler sees them
    part: int = 0  # which of a fatbin's programs to take
    # No image job has the rest, so they change no image and no image's key.
    constants: tuple[str, ...] = ()  # C++ expressions to evaluate
    types: tuple[str, ...] = ()  # matrix values, of which some may be C++ types
    classes: tuple[str, ...] = ()  # the image's Output.classes
    is_outline: bool = False  # whether the tree's function bodies are emptied

    def key(self, toolchain: Mapping[str, str]) -> str:
        """Jobs with one key give the same result, as long as what the result `relies_on` is the same too."""
        return digest_of([self.without_files(), toolchain])

    def without_files(self) -> "Job":
        """The same job, with its tree known only by the digest."""
        return self._replace(tree=self.tree._replace(files=(), links=(), folders=(), system=()))

    def source_text(self, contents: Callable[[str], bytes]) -> bytes:
        """For choices that only cost time if wrong: a tree has another name for a source that a link leads to."""
        files, last = dict(self.tree.files), os.path.basename(self.sources[0])
        namesakes = (digest for name, digest in files.items() if os.path.basename(name) == last)
        digest = files.get(self.sources[0]) or next(namesakes, None)
        return contents(digest) if digest else b""

    def tests_arch(self) -> bool:
        """Whether the project's own text may differ between targets."""
        texts = (*self.kernels, *(value for _, value in self.defines))
        return self.tree.tests_arch or any(MAY_TEST_ARCH.search(text.encode()) for text in texts)


class Output(NamedTuple):
    """The result of an image job."""

    image: Image
    frame: bytes  # the image's bytes, compressed
    warnings: tuple[str, ...]
    symbols: Mapping[str, str]  # by entry of Job.kernels
    rejected: Mapping[str, str]  # entries of Job.kernels that these sources lack, with the compiler's message
    nvcc_because: Mapping[str, str]  # by source
    relies_on: States
    constants: Mapping[str, int] = {}  # by C++ text. Another job gives them
    is_typed: bool = False  # whether a signature job could add nothing to the kernels and variables
    classes: Sequence[str] = ()  # those that a signature job is likely to have to ask the compiler about

    def to_bytes(self) -> bytes:
        header = {**self._asdict(), "image": metadata.encode([self.image]), "frame": None}
        return metadata.json_bytes(header) + b"\n" + self.frame

    @classmethod
    def from_bytes(cls, data: bytes) -> "Output":
        line, _, frame = data.partition(b"\n")
        header = json.loads(line)
        (image,) = metadata.decode(header["image"])
        return cls(**{**header, "image": image, "frame": frame, "warnings": tuple(header["warnings"])})


class Signatures(NamedTuple):
    """The result of a signature job: C++ types, and the values of constants. A job for constants gives only those."""

    params: Mapping[str, tuple[Param, ...]]  # by the kernel's symbol
    variables: Mapping[str, Type]  # by symbol
    compilers: tuple[str, ...]  # their names
    relies_on: States
    constants: Mapping[str, int] = {}  # by entry of Job.constants
    may_vary: bool = True  # whether another target could have other types or constants
    dtypes: Mapping[str, str] = {}  # by the entries of Job.types that are a type of number

    def to_bytes(self) -> bytes:
        tables = metadata.Tables()
        params = {symbol: tables.params(each) for symbol, each in self.params.items()}
        variables = {symbol: tables.type(type_) for symbol, type_ in self.variables.items()}
        return metadata.json_bytes([{**self._asdict(), "params": params, "variables": variables}, tables.encode()])

    @classmethod
    def from_bytes(cls, data: bytes) -> "Signatures":
        fields, tables = json.loads(data)
        types, params = metadata.decode_tables(tables)
        return cls(**fields)._replace(
            params={symbol: params[number] for symbol, number in fields["params"].items()},
            variables={symbol: types[number] for symbol, number in fields["variables"].items()},
            compilers=tuple(fields["compilers"]),
        )


class Rejection(NamedTuple):
    """Why an entry of Job.constants has no value."""

    text: str
    source: str
    problem: str


class Failure(NamedTuple):
    diagnostics: tuple[str, ...]
    absent_header: str | None = None  # a header that the job's tree lacks, and the project may have
    rejected: tuple[Rejection, ...] = ()


Outcome = Output | Signatures | Failure


def with_params(kernel: KernelInfo, declared: tuple[Param, ...] | None) -> KernelInfo:
    """The kernel with the declared names and types. It keeps its offsets, which can differ by target."""
    if declared is None:
        return kernel
    pairs = zip(declared, kernel.params, strict=True)
    params = tuple(new if new.offset == own.offset else replace(new, offset=own.offset) for new, own in pairs)
    return replace(kernel, params=params)
