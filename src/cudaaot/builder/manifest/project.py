"""A project as its manifest describes it, with every default applied and every glob expanded."""

from pathlib import Path
from typing import NamedTuple

from cudaaot.targets import Target
from cudaaot.toolchain.options import Options
from ..sources import Place
from .contracts import ContractTable

Value = str | int | float | bool

COMPILERS = ("auto", "nvrtc", "nvcc")


class Named(NamedTuple):
    """A matrix value with a name of its own. The compiler gets the value, and a variant has the name."""

    name: str
    value: Value


Combination = dict[str, Value | Named]


class Budget(NamedTuple):
    kernels: str  # a pattern
    limits: dict[str, int]  # by manifest key


class Module(NamedTuple):
    name: str
    title: str | None  # of its table, for messages
    sources: tuple[Place, ...]
    targets: tuple[Target, ...]  # those of `ptx` too
    include: tuple[Place, ...] = ()
    defines: dict[str, Value] = {}
    options: Options = Options()
    kernels: tuple[tuple[str | None, str], ...] = ()  # the name to look up, if given, and the C++ name
    matrix: tuple[Combination, ...] = ({},)
    constants: dict[str, str] = {}  # C++ expressions, by name
    link: str | None = None
    compiler: str = "auto"
    budgets: tuple[Budget, ...] = ()
    contracts: tuple[ContractTable, ...] = ()
    declared: tuple[Target, ...] = ()  # the manifest's targets, where the command line's replace them


class Project(NamedTuple):
    manifest: Path  # as the user named it, for messages
    folder: Path  # what its paths are relative to
    name: str
    version: str | None
    modules: tuple[Module, ...]
    skipped: tuple[str, ...] = ()  # modules that serve none of the targets asked for
    searched: tuple[str, ...] = ()  # folders in which a new file would join a glob
    asked: tuple[Target, ...] = ()  # the command line's targets
