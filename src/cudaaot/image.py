"""What an image holds. A figure that the file does not record is None."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

from cudaaot.signature import Param, Type
from cudaaot.targets import Target

if TYPE_CHECKING:
    from cudaaot.contract import Contract

# Values of a manifest's matrix or defines, as text, sorted by key.
Variant = tuple[tuple[str, str], ...]


class Tool(NamedTuple):
    """A compiler or an assembler, with its CUDA release."""

    name: str
    release: tuple[int, int] | None = None

    def __str__(self) -> str:
        return "{} {}.{}".format(self.name, *self.release) if self.release else self.name


@dataclass(frozen=True)
class Alias:
    """A name that finds a kernel, with the matrix values, the constants and the contract that go with it."""

    name: str
    variant: Variant = ()
    constants: tuple[tuple[str, int], ...] = ()
    contract: Contract | None = None


@dataclass(frozen=True)
class KernelInfo:
    """One kernel in one image."""

    name: str  # the C++ name without return type and parameters: "ops::pad<float, 8>"
    symbol: str
    params: tuple[Param, ...]
    target: Target
    registers: int | None = None
    shared_bytes: int | None = None  # static, without what the system reserves
    stack_bytes: int | None = None
    spill_bytes: int | None = None  # the assembler's "spill stores"
    code_bytes: int | None = None
    max_threads: int | None = None  # __launch_bounds__
    required_block: tuple[int, int, int] | None = None  # .reqntid
    required_cluster: tuple[int, int, int] | None = None  # __cluster_dims__
    aliases: tuple[Alias, ...] = ()
    barriers: int | None = None  # how many of the block's barriers it uses
    marks_spills: bool = False  # a cubin marks the instructions that spill, but does not say how much

    @cached_property
    def aliases_by_variant(self) -> dict[Variant, list[Alias]]:
        """A matrix key that only constants or a contract use can give one function thousands."""
        groups: dict[Variant, list[Alias]] = {}
        for alias in self.aliases:
            groups.setdefault(alias.variant, []).append(alias)
        return groups

    @property
    def is_typed(self) -> bool:
        """Whether the type of every parameter is recorded."""
        return all(param.type.kind != "untyped" for param in self.params)

    @property
    def spills(self) -> bool:
        """Whether the kernel is known to spill."""
        return self.marks_spills if self.spill_bytes is None else self.spill_bytes > 0

    @property
    def signature(self) -> str:
        return f"{self.name}({', '.join(map(str, self.params))})"


@dataclass(frozen=True)
class Variable:
    """A `__device__`, `__constant__` or `__managed__` variable."""

    name: str
    symbol: str
    space: Literal["global", "constant"]
    size: int
    type: Type | None = None


@dataclass(frozen=True)
class Image:
    """One cubin or PTX for one target. The target of PTX is virtual."""

    target: Target
    size: int
    sha256: str
    kernels: tuple[KernelInfo, ...]
    variables: tuple[Variable, ...] = ()
    module: str | None = None
    sources: tuple[str, ...] = ()  # relative to the manifest; several if they are linked
    variant: Variant = ()  # the matrix values that its defines use
    compilers: tuple[Tool, ...] = ()
    assembler: Tool | None = None
    ptx_version: str | None = None  # the .version of PTX: "9.0"
    named: Variant = ()  # the matrix values that are names for another text
    # The matrix values whose C++ text is a type of number, each with its key and its dtype, sorted: ("T", "half",
    # "float16"). None if no compiler was asked.
    dtypes: tuple[tuple[str, str, str], ...] | None = None

    @property
    def kind(self) -> Literal["cubin", "ptx"]:
        return "ptx" if self.target.virtual else "cubin"

    @cached_property
    def source(self) -> str | None:
        return joined(self.sources) if self.sources else None

    @property
    def compiler(self) -> str | None:
        return joined(self.compilers) if self.compilers else None

    @property
    def origin(self) -> tuple[str | None, str | None, Variant]:
        """What the images have in common that differ only in their target."""
        return self.module, self.source, self.variant


def by_origin(images: Iterable[Image]) -> list[list[Image]]:
    groups: dict[object, list[Image]] = {}
    for image in images:
        groups.setdefault(image.origin, []).append(image)
    return list(groups.values())


def joined(names: Iterable[str | Tool]) -> str:
    """`a.cu+b.cu`: several sources or compilers, as messages and the package format show them."""
    return "+".join(map(str, names))


def variant_text(value: object) -> str:
    """A matrix value as a package records it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def describe_variant(variant: Variant) -> str:
    return ", ".join(f"{key}={value}" for key, value in variant)


def with_variant(name: str, variant: Variant) -> str:
    """`reduce (BLOCK=256, T=float)`. Saved tuning choices hold this text, so it must not change."""
    return f"{name} ({describe_variant(variant)})" if variant else name
