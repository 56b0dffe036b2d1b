"""What `cudaaot inspect` shows to a person."""

import heapq
from collections.abc import Hashable, Iterator, Sequence
from typing import TypeVar

import click

from cudaaot.binary.names import param_types
from cudaaot.binary.occupancy import OccupancyEstimate, occupancies
from cudaaot.image import Image, KernelInfo, describe_variant
from cudaaot.package.contents import Contents, signature
from cudaaot.package.lookup import Match
from cudaaot.package.nested_types import describe_mdspan
from cudaaot.signature import Type, describe_map
from cudaaot.targets import Target, capability
from .contracts import contract_lines
from .output import counted, human_size
from .tables import paragraph, table

_MAX_IN_FULL = 20  # kernels
_MAX_RANKED = 10
_MAX_FIELDS = 16

T = TypeVar("T", bound=Hashable)


def show_overview(label: str, contents: Contents, sm: int | None) -> None:
    title = " ".join(filter(None, (contents.name, contents.version))) or label
    kind = "PTX" if contents.kind == "ptx" else contents.kind
    amount = f"{counted(len(contents.kernels), 'kernel')} in {counted(len(contents.images), 'image')}"
    device = f" for compute capability {capability(sm)}" if sm else ""
    paragraph(f"{title}: {kind} of {human_size(contents.size)}, {amount}{device}", bold=True)
    if contents.unread_images:
        paragraph(f"Not read: {counted(contents.unread_images, 'image')} for link-time optimisation.")
    if contents.images:
        click.echo()
        _show_targets(contents)
    if len(contents.kernels) <= _MAX_IN_FULL:
        for match in contents.kernels:
            click.echo()
            _show_kernel(match)
    else:
        _show_rankings(contents.kernels)


def show_details(contents: Contents, sm: int | None) -> None:
    for number, match in enumerate(contents.kernels):
        if number:
            click.echo()
        _show_kernel(match)
        _show_origin(match)
        for holders in _by_signature(match):
            _show_params(holders, everywhere=len(holders) == len(match.holders))
        _show_occupancy(match, sm)


def _by_target(match: Match) -> list[KernelInfo]:
    return sorted((info for _, info in match.holders), key=lambda info: info.target.order)


def _show_targets(contents: Contents) -> None:
    by_target: dict[Target, list[Image]] = {}
    for image in contents.images:
        by_target.setdefault(image.target, []).append(image)
    rows = []
    for target in sorted(by_target, key=lambda target: target.order):
        its = by_target[target]
        infos = [info for image in its for info in image.kernels]
        kernels = None if target.virtual and contents.is_survey else len(infos)
        spilling = sum(info.spills for info in infos)
        is_known = not target.virtual and (spilling or all(info.spill_bytes == 0 for info in infos))
        size = human_size(sum(image.size for image in its))
        rows.append((str(target), _number(len(its)), _number(kernels), _number(spilling if is_known else None), size))
    table(("target", "images", "kernels", "spilling", "size"), rows)


def _show_rankings(kernels: Sequence[Match]) -> None:
    """Each kernel appears once, with the target on which it is worst."""
    built = [(match, [info for _, info in match.holders if not info.target.virtual]) for match in kernels]
    largest = [(match, max(infos, key=_code)) for match, infos in built if infos]
    spilling = [(match, max(infos, key=_spilling)) for match, infos in built if any(info.spills for info in infos)]
    labels = [match.label for match in kernels]
    click.echo()
    if largest:
        paragraph("Largest kernels", bold=True)
        rows = [
            (
                str(info.target),
                human_size(_code(info)),
                _number(info.registers),
                _number(info.shared_bytes),
                match.label,
            )
            for match, info in heapq.nlargest(_MAX_RANKED, largest, key=lambda pair: _code(pair[1]))
        ]
        table(("target", "code", "registers", "shared", "kernel"), rows, names=True, peers=labels)
        click.echo()
    else:
        first = [(str(match.holders[0][1].target), match.label) for match in kernels[:_MAX_RANKED]]
        table(("target", "kernel"), first, names=True, peers=labels)
        click.echo()
    if spilling:
        worst = f", the worst {_MAX_RANKED} of {len(spilling):,}" if len(spilling) > _MAX_RANKED else ""
        paragraph(f"Kernels that spill{worst}", bold=True, color="yellow")
        rows = [
            (str(info.target), _spills(info), _number(info.stack_bytes), _number(info.registers), match.label)
            for match, info in heapq.nlargest(_MAX_RANKED, spilling, key=lambda pair: _spilling(pair[1]))
        ]
        table(("target", "spills", "stack", "registers", "kernel"), rows, names=True, peers=labels)
        click.echo()
    elif largest:
        paragraph("No kernel is known to spill.")
    if count := sum(map(_has_contract, kernels)):
        paragraph(f"With a contract: {counted(count, 'kernel')}.")
    paragraph('--kernel PATTERN shows kernels in full; "*" matches all.')


def _has_contract(match: Match) -> bool:
    return any(match.alias_in(image, info).contract for image, info in match.holders if info.aliases)


def _code(info: KernelInfo) -> int:
    return info.code_bytes or 0


def _spilling(info: KernelInfo) -> tuple[bool, int, int]:
    return info.spills, info.spill_bytes or 0, info.stack_bytes or 0


def _by_signature(match: Match) -> list[list[KernelInfo]]:
    """The kernel on each target, grouped by its declaration, which `__CUDA_ARCH__` can change."""
    groups: dict[object, list[KernelInfo]] = {}
    for info in _by_target(match):
        layout = tuple((param.offset, param.size) for param in info.params)
        groups.setdefault((info.signature if info.is_typed else info.symbol, layout), []).append(info)
    return list(groups.values())


def _show_kernel(match: Match) -> None:
    for infos in _by_signature(match):
        paragraph(signature(infos[0]), bold=True, color="cyan")
        if match.spelling not in ("", infos[0].name):
            paragraph(f"found as {match.spelling}", indent=2)
        if match.variant:
            paragraph(describe_variant(match.variant), indent=2)
        headers = ["target", "registers", "shared", "stack", "spills", "code", "threads", "cluster"]
        rows = [_figures(info) for info in infos]
        # Few kernels have launch bounds or a cluster size.
        shown = [column for column in range(len(headers)) if any(row[column] for row in rows)]
        table([headers[column] for column in shown], [[row[column] for column in shown] for row in rows], indent=2)
    _show_contracts(match)


def _show_contracts(match: Match) -> None:
    aliases = {image.target: match.alias_in(image, info) for image, info in match.holders}
    for where, constants in _distinct({target: alias.constants for target, alias in aliases.items()}):
        if constants:
            paragraph(f"constants{where}: {', '.join(f'{name} = {value}' for name, value in constants)}", indent=2)
    for where, contract in _distinct({target: alias.contract for target, alias in aliases.items()}):
        if contract:
            paragraph(f"contract{where}:", indent=2)
            for line in contract_lines(contract):
                paragraph(line, indent=4)


def _distinct(values: dict[Target, T]) -> Iterator[tuple[str, T]]:
    """Each value once, with " on sm_80, sm_90" unless every target has it."""
    groups: dict[T, list[str]] = {}
    for target in sorted(values, key=lambda target: target.order):
        groups.setdefault(values[target], []).append(str(target))
    for value, targets in groups.items():
        yield f" on {', '.join(targets)}" if len(groups) > 1 else "", value


def _figures(info: KernelInfo) -> list[str]:
    return [
        str(info.target),
        _number(info.registers),
        _number(info.shared_bytes),
        _number(info.stack_bytes),
        _spills(info),
        "-" if info.code_bytes is None else human_size(info.code_bytes),
        shape(info.required_block) or (f"<={info.max_threads}" if info.max_threads else ""),
        shape(info.required_cluster),
    ]


def _show_origin(match: Match) -> None:
    click.echo()
    images = [image for image, _ in match.holders]
    facts: dict[str, Sequence[str | None]] = {
        "symbol": [info.symbol for _, info in match.holders],
        "module": [image.module for image in images],
        "source": [image.source for image in images],
        "defines": [describe_variant(image.variant) for image in images],
        "built by": [", ".join(str(tool) for tool in (image.compiler, image.assembler) if tool) for image in images],
    }
    for heading, values in facts.items():
        if text := "; ".join(dict.fromkeys(filter(None, values))):
            paragraph(f"{heading}: {text}", indent=2)


def _show_params(infos: list[KernelInfo], *, everywhere: bool) -> None:
    params = infos[0].params
    if not params:
        return
    click.echo()
    spelled = () if infos[0].is_typed else param_types(infos[0].symbol) or ()
    rows = []
    for position, param in enumerate(params):
        recorded = "" if param.type.kind == "untyped" else param.type.name
        type_ = spelled[position] if len(spelled) == len(params) else recorded
        rows.append((str(param.offset), str(param.size), f"{type_} {param.name}".lstrip()))
        rows += _field_rows(param.type, param.offset)
    heading = "parameter" if everywhere else f"parameter on {', '.join(str(info.target) for info in infos)}"
    table(("offset", "size", heading), rows, indent=2, names=True)


def _field_rows(type_: Type, offset: int) -> list[tuple[str, str, str]]:
    if declared := describe_map(type_) or describe_mdspan(type_):
        return [("", "", f"  {declared}")]
    fields = type_.fields if type_.kind in ("struct", "union") else ()
    rows = []
    for f in fields[:_MAX_FIELDS]:
        size = f"{f.bits} bits" if f.bits else str(f.type.size)
        rows.append((str(offset + f.offset), size, f"  {f.type.name} {f.name}"))
        if declared := describe_mdspan(f.type):
            rows.append(("", "", f"    {declared}"))
    if len(fields) > _MAX_FIELDS:
        rows.append(("", "", f"  and {len(fields) - _MAX_FIELDS:,} more"))
    return rows


def _show_occupancy(match: Match, sm: int | None) -> None:
    found = [
        (info, {each.block: each for each in occupancies(info, sm or info.target.sm)}) for info in _by_target(match)
    ]
    blocks = sorted({block for _, by_block in found for block in by_block})
    if not blocks:
        return
    rows = [
        [capability(sm) if sm else str(info.target), *(_occupancy(by_block.get(block)) for block in blocks)]
        for info, by_block in found
        if by_block
    ]
    click.echo()
    paragraph("occupancy by threads in a block, and what limits it:", indent=2)
    table(["GPU", *map(str, blocks)], rows, indent=2)


def _occupancy(found: OccupancyEstimate | None) -> str:
    # Five columns of these must fit in 80.
    return f"{found.fraction:.0%} {found.limited_by.replace('registers', 'regs')}" if found else ""


def shape(extents: tuple[int, int, int] | None) -> str:
    return "x".join(map(str, extents or ()))


def _spills(info: KernelInfo) -> str:
    return "yes" if info.spills and info.spill_bytes is None else _number(info.spill_bytes)


def _number(value: int | None) -> str:
    return "-" if value is None else f"{value:,}"
