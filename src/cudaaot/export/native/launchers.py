"""Each kernel's host function, described once for every language."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from cudaaot.contract import Contract, members, names_in, sources, spell
from cudaaot.errors import BuildError, abridged
from cudaaot.image import Image, KernelInfo, with_variant
from cudaaot.package.lookup import Match
from cudaaot.package.selection import cuda_for_ptx
from cudaaot.signature import Type
from cudaaot.targets import Target, listing
from ..subset import Subset
from . import arrays
from .arrays import ArraySteps, Place
from .expressions import KEYWORDS, Writer
from .host_types import LENGTH, SIZE, HostType, HostTypes
from .steps import Program, apply
from .text import printable

_MAX_NAMED = 5
_MAX_VERSION = 999_999


class Parameter(NamedTuple):
    name: str
    type: HostType
    argument: int  # its position in the array of pointers that the runtime gets, where the kernel's own come first


class Signature(NamedTuple):
    parameters: tuple[Parameter, ...]
    made: tuple[tuple[int, int], ...]  # the position and the size of each argument that the launch makes
    sizes: tuple[str, ...]  # the last parameters

    @property
    def arguments(self) -> int:
        return len(self.parameters) + len(self.made)

    @property
    def form(self) -> object:
        """What must be the same for all targets."""
        return [(parameter.type, parameter.argument) for parameter in self.parameters], self.made, self.sizes


class Code(NamedTuple):
    """An image, as the runtimes know it."""

    sha256: str
    is_ptx: bool
    sms: tuple[int, ...]  # four words, with a bit for each compute capability that runs it. The last is all from there
    release: int  # the CUDA version that PTX needs, or that built a cubin, as the driver numbers it


class Entry(NamedTuple):
    """A kernel in one image."""

    image: int
    symbol: bytes
    required_block: tuple[int, int, int]  # zeros if there is none
    required_cluster: tuple[int, int, int]
    blocks_are_clusters: bool
    program: Program


class Launcher(NamedTuple):
    name: str  # as in the Python export
    label: str  # for messages
    declaration: str  # the kernel's own, in C++
    notes: Sequence[str]  # what its contract says
    signature: Signature
    entries: Sequence[Entry]  # the best first
    targets: str
    constants: Sequence[tuple[str, int]]  # those on which the targets agree


@dataclass(frozen=True)
class Library:
    launchers: Sequence[Launcher]
    types: HostTypes
    images: Sequence[Code]
    contents: dict[str, bytes]  # by SHA-256


def describe(subset: Subset) -> Library:
    types, images = HostTypes(), _Images(subset)
    launchers, differing = [], []
    for name, kernel in subset.kernels.items():
        holders = sorted(kernel.holders, key=lambda holder: holder[0].target.rank)[::-1]
        aliases = [kernel.alias_in(*holder) for holder in holders]
        contracts = [alias.contract or Contract() for alias in aliases]
        try:
            plans = [_plan(info, contract, types) for (_, info), contract in zip(holders, contracts, strict=True)]
        except BuildError as error:
            raise BuildError(f"{kernel.label}: {error}") from None
        signatures = [signature for signature, _ in plans]
        if any(signature.form != signatures[0].form for signature in signatures):
            differing.append(_difference(kernel, [image.target for image, _ in holders], signatures))
        constants = set.intersection(*(set(alias.constants) for alias in aliases))
        launchers.append(
            Launcher(
                name=name,
                label=printable(with_variant(kernel.name, kernel.variant)),
                declaration=printable(holders[0][1].signature),
                notes=list(_notes(contracts)),
                signature=signatures[0],
                entries=[images.entry(*holder, program) for holder, (_, program) in zip(holders, plans, strict=True)],
                targets=listing(image.target for image, _ in holders),
                constants=sorted(constants),
            )
        )
    if differing:
        listed = "".join(f"\n  {each}" for each in abridged(differing, _MAX_NAMED))
        raise BuildError(
            f"one function cannot launch a kernel whose parameters or structs differ between targets:{listed}\n"
            "Export those that agree, with --target"
        )
    return Library(launchers, types, images.codes, images.contents)


def _difference(kernel: Match, targets: Sequence[Target], signatures: Sequence[Signature]) -> str:
    other = next(at for at, signature in enumerate(signatures) if signature.form != signatures[0].form)
    pairs = zip(signatures[0].parameters, signatures[other].parameters, strict=False)
    first = next((f", from {printable(a.name)} on" for a, b in pairs if a[1:] != b[1:]), "")
    return f"{kernel.label}: {targets[other]} and {targets[0]} differ{first}"


def _notes(contracts: Sequence[Contract]) -> Iterator[str]:
    if fixed := [keyword for keyword in KEYWORDS if all(getattr(each, keyword) is not None for each in contracts)]:
        yield f"Its contract sets {', '.join(fixed)}."


class _Images:
    def __init__(self, subset: Subset) -> None:
        self._file = subset.file
        self._numbers: dict[int, int] = {}  # by identity: equal images from two modules each have their own variables
        self._sms: dict[Target, tuple[int, ...]] = {}
        self.codes: list[Code] = []
        self.contents: dict[str, bytes] = {}

    def entry(self, image: Image, info: KernelInfo, program: Program) -> Entry:
        if id(image) not in self._numbers:
            self._numbers[id(image)] = len(self.codes)
            self.codes.append(self._code(image))
            if image.sha256 not in self.contents:
                self.contents[image.sha256] = self._file.read(image)
        return Entry(
            image=self._numbers[id(image)],
            symbol=info.symbol.encode(errors="replace"),
            required_block=info.required_block or (0, 0, 0),
            required_cluster=info.required_cluster or (0, 0, 0),
            blocks_are_clusters=self._file.blocks_are_clusters(image, info),
            program=program,
        )

    def _code(self, image: Image) -> Code:
        target = image.target
        if target not in self._sms:
            words = (sum(target.runs_on(start + bit) << bit for bit in range(64)) for start in range(0, 256, 64))
            self._sms[target] = tuple(words)
        built_with = image.assembler and image.assembler.release
        major, minor = cuda_for_ptx(image.ptx_version or "") if image.kind == "ptx" else built_with or (0, 0)
        return Code(image.sha256, target.virtual, self._sms[target], min(1000 * major + 10 * minor, _MAX_VERSION))


def _plan(info: KernelInfo, contract: Contract, types: HostTypes) -> tuple[Signature, Program]:
    """A kernel with no contract has an empty one, whose steps check the caller's launch keywords."""
    named = dict(members(info.params)) if contract != Contract() else {}
    writer = Writer(contract, info.required_cluster)
    parameters: list[Parameter] = []
    made: list[tuple[int, int]] = []
    rules_of: dict[int, list[int]] = {}
    for at, rule in enumerate(contract.arrays):
        rules_of.setdefault(named[rule.path].param, []).append(at)
    free = count(len(info.params))

    def add(name: str, type_: HostType) -> int:
        parameters.append(Parameter(name, type_, next(free)))
        return parameters[-1].argument

    checks: list[tuple[ArraySteps, Type]] = []
    requires, sizes = list(contract.requires), [name for name in sources(contract) if name not in named]
    for argument, param in enumerate(info.params):
        rules = [contract.arrays[at] for at in rules_of.get(argument, ())]
        is_array = any(rule.path == param.name for rule in rules)
        if not is_array:
            host = types.of_parameter(param.type, param.name, param.size)
            parameters.append(Parameter(param.name, host, argument))
        for rule in rules:
            place, type_ = Place(argument, named[rule.path].offset), named[rule.path].type
            elements, pointer = arrays.elements_of(rule, type_, types), place
            if is_array and param.size != type_.size:
                raise BuildError(f"{printable(rule.path)} has {param.size} bytes, which is not the size of its type")
            if arrays.is_made(type_):
                pointer = Place(add(rule.path, elements.pointer))
                made += [(argument, param.size)] if is_array else []
            elif is_array:
                parameters.append(Parameter(param.name, elements.pointer, argument))
            whole, conditions, extents = arrays.with_every_axis(rule, type_)
            requires += conditions
            sizes += extents
            length = add(f"{rule.path} length", LENGTH)
            checks.append((ArraySteps(writer, whole, type_, elements, place, pointer, length), type_))

    for name in sizes:
        writer.names[name] = writer.keep(apply("load", add(name, SIZE), 0, 8, 1))
    for name in dict.fromkeys(name for each in contract.expressions() for name in names_in(each)):
        if (member := named.get(name)) and name not in writer.names:
            size = member.type.size
            writer.names[name] = writer.keep(apply("load", member.param, member.offset, size, int(member.is_signed)))
            if size == 8 and not member.is_signed:
                writer.unsigned.add(name)

    for array, _ in checks:
        array.check()
    for condition in requires:
        holds = writer.value(condition)
        writer.require(
            holds, f"its contract requires {printable(spell(condition))}{writer.describe([condition], ', but ')}"
        )
    for keyword in KEYWORDS:
        writer.settle(keyword)
    for array, type_ in checks:
        if type_.kind == "tensor_map":
            array.make_map()
    return Signature(tuple(parameters), tuple(made), tuple(sizes)), writer.program()
