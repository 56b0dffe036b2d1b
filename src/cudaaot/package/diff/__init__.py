"""What changed between two packages or binaries."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cudaaot.binary.names import param_types
from cudaaot.contract import Contract
from cudaaot.image import Image, KernelInfo
from cudaaot.targets import Target
from ..contents import Contents, signature
from ..lookup import Match
from ..names import canonical
from .code import CodeDigests, code_digests
from .contracts import is_compatible
from .types import TypeComparison


class Constant(NamedTuple):
    name: str
    value: int


Figure = int | str | tuple[int, int, int] | Constant | Contract | None

_FIGURES = (
    "registers",
    "shared_bytes",
    "stack_bytes",
    "code_bytes",
    "max_threads",
    "required_block",
    "required_cluster",
)


@dataclass(frozen=True)
class Change:
    """One difference. `what` is "added", "removed", "signature", "contract", "constant", "code" or a figure."""

    kernel: Match | None  # None for a target that comes or goes as a whole
    what: str
    target: Target | None = None  # None if it concerns every target
    old: Figure = None
    new: Figure = None
    breaking: bool = False


def compare(old: Contents, new: Contents) -> list[Change]:
    """The changes, breaking ones first."""
    old_targets, new_targets = ({image.target for image in side.images} for side in (old, new))
    changes = [Change(None, "removed", target) for target in sorted(old_targets - new_targets)]
    changes += [Change(None, "added", target) for target in sorted(new_targets - old_targets)]
    still_built = {(image.module, image.target) for image in new.images}
    types = TypeComparison()
    pairs = list(_pairs(old.kernels, new.kernels))
    for before, after in pairs:
        if before and after:
            changes += _signature_changes(before, after, types)
            if old.kind == new.kind == "package":  # no other file records them
                changes += _contract_changes(before, after)
            changes += _target_changes(before, after, old_targets & new_targets, still_built)
        elif before:
            changes.append(Change(before, "removed", breaking=True))
        elif after:
            changes.append(Change(after, "added"))
            changes += [change for _, info in after.holders for change in _spill_change(after, None, info)]
    changes += _code_changes(old, new, pairs, changes)
    return sorted(changes, key=lambda change: not change.breaking)


def _pairs(old: Sequence[Match], new: Sequence[Match]) -> Iterator[tuple[Match | None, Match | None]]:
    """Pair kernels by name, since a symbol changes with its parameters."""

    def place(match: Match) -> Hashable:
        return match.holders[0][0].module, match.holders[0][0].source

    def symbol(match: Match) -> Hashable:
        return match.holders[0][1].symbol

    # Each way to tell namesakes apart, and whether it may pair several that it cannot tell apart, in order.
    ways: list[tuple[Callable[[Match], Hashable], bool]] = [
        (lambda match: (place(match), symbol(match)), True),
        (symbol, False),
        (lambda match: signature(match.holders[0][1]), True),
        (place, False),
        (lambda match: None, False),
    ]
    for way, in_order in ways:
        old_keys, new_keys = ([(canonical(m.name), m.variant, way(m)) for m in side] for side in (old, new))
        waiting: dict[Hashable, list[Match]] = {}
        for key, match in zip(reversed(new_keys), reversed(new), strict=True):
            waiting.setdefault(key, []).append(match)
        rivals = Counter(old_keys)
        unpaired = []
        for key, match in zip(old_keys, old, strict=True):
            candidates = waiting.get(key)
            if candidates and (in_order or len(candidates) == rivals[key] == 1):
                yield match, candidates.pop()
            else:
                unpaired.append(match)
        left = {id(match) for candidates in waiting.values() for match in candidates}
        old, new = unpaired, [match for match in new if id(match) in left]
    yield from ((match, None) for match in old)
    yield from ((None, match) for match in new)


def _signature_changes(before: Match, after: Match, types: TypeComparison) -> list[Change]:
    old, new = _by_target(before), _by_target(after)
    pairs = [(old[target], new[target]) for target in new if target in old]
    pairs = pairs or [(before.holders[0][1], after.holders[0][1])]
    found: dict[tuple[str, str, bool], list[Target]] = {}
    for was, now in pairs:
        texts = signature(was), signature(now)
        within = types.of_params(was.params, now.params) if was.is_typed and now.is_typed else None
        breaking = bool(within) or _takes_other_arguments(was, now)
        if within and texts[0] == texts[1]:
            texts = within
        if breaking or texts[0] != texts[1]:
            found.setdefault((*texts, breaking), []).append(now.target)
    return [
        Change(after, "signature", target, *change)
        for change, targets in found.items()
        for target in ([None] if len(targets) == len(pairs) else targets)
    ]


def _contract_changes(before: Match, after: Match) -> list[Change]:
    """Those of its contract and its constants."""
    old, new = (
        {image.target: (match.alias_in(image, info), info.params) for image, info in match.holders}
        for match in (before, after)
    )
    pairs = [(target, old[target], new[target]) for target in new if target in old]
    pairs = pairs or [(target, old[before.holders[0][0].target], new[target]) for target in new]
    found: dict[tuple[str, Figure, Figure, bool], list[Target]] = {}
    for target, (was, old_params), (now, new_params) in pairs:
        if was.contract != now.contract:
            breaking = not is_compatible(was.contract, old_params, now.contract, new_params)
            found.setdefault(("contract", was.contract, now.contract, breaking), []).append(target)
        first, second = ({name: Constant(name, value) for name, value in side.constants} for side in (was, now))
        for name in first | second:
            if first.get(name) != second.get(name):
                found.setdefault(("constant", first.get(name), second.get(name), name not in second), []).append(target)
    return [
        Change(after, what, target, old_value, new_value, breaking)
        for (what, old_value, new_value, breaking), targets in found.items()
        for target in ([None] if len(targets) == len(pairs) else targets)
    ]


def _takes_other_arguments(was: KernelInfo, now: KernelInfo) -> bool:
    """By what shows without looking into types."""
    if [(p.offset, p.size) for p in was.params] != [(p.offset, p.size) for p in now.params]:
        return True
    old_types, new_types = param_types(was.symbol), param_types(now.symbol)
    if old_types is not None and new_types is not None and old_types != new_types:
        return True
    # A name that moves is no mere renaming: arguments are positional.
    places = {param.name: at for at, param in enumerate(was.params)}
    if any(places.get(param.name, at) != at for at, param in enumerate(now.params)):
        return True
    # PTX tells a float from an integer, and a cubin does not.
    pairs = ((old.type, new.type) for old, new in zip(was.params, now.params, strict=True))
    # Older packages do not record an enum's sign.
    dtypes = ((old.dtype, new.dtype) for old, new in pairs if not (old.kind == "enum" and new.kind == "enum"))
    return any(old and new and old != new for old, new in dtypes)


def _target_changes(
    before: Match, after: Match, common: set[Target], still_built: set[tuple[str | None, Target]]
) -> Iterator[Change]:
    old, new = _by_target(before), _by_target(after)
    for image, _ in before.holders:
        if image.target not in new and image.target in common:
            # To stop building a target is a decision; for one kernel to vanish from it is a removal.
            yield Change(after, "removed", image.target, breaking=(image.module, image.target) in still_built)
    for target, now in new.items():
        was = old.get(target)
        if was is None and target in common:
            yield Change(after, "added", target)
        elif was is not None:
            for figure in _FIGURES:
                if getattr(was, figure) != getattr(now, figure):
                    yield Change(after, figure, target, getattr(was, figure), getattr(now, figure))
        yield from _spill_change(after, was, now)


def _code_changes(
    old: Contents, new: Contents, pairs: list[tuple[Match | None, Match | None]], known: list[Change]
) -> Iterator[Change]:
    """Kernels whose code changed, unless a change in its size or their signature already says so."""
    said = {(id(change.kernel), change.target) for change in known if change.what in ("code_bytes", "signature")}
    digests: dict[str, CodeDigests] = {}

    def digests_of(side: Contents, image: Image) -> CodeDigests:
        if image.sha256 not in digests:
            digests[image.sha256] = code_digests(side.read(image))
        return digests[image.sha256]

    for before, after in pairs:
        if not (before and after):
            continue
        earlier = {image.target: (image, info) for image, info in before.holders}
        for image, now in after.holders:
            old_image, was = earlier.get(image.target, (image, now))
            if old_image.sha256 == image.sha256 and was.symbol == now.symbol:
                continue
            if (id(after), None) in said or (id(after), image.target) in said:
                continue
            first, second = digests_of(old, old_image), digests_of(new, image)
            old_code, new_code = first.kernels.get(was.symbol), second.kernels.get(now.symbol)
            if old_code != new_code:
                yield Change(after, "code", image.target, old_code, new_code)
            elif old_code and first.shared != second.shared and first.kernels == second.kernels:
                # Which kernels use it is not recorded. Where one of them changed too, that one is the likely user.
                yield Change(after, "code", image.target, first.shared, second.shared)


def _spill_change(kernel: Match, was: KernelInfo | None, now: KernelInfo) -> Iterator[Change]:
    old, new = _spilled(was) if was else 0, _spilled(now)
    if old != new and (was or now.spills):
        grew = isinstance(old, int) and isinstance(new, int) and new > old
        yield Change(kernel, "spill_bytes", now.target, old, new, grew or (old == 0 and now.spills))


def _spilled(info: KernelInfo) -> Figure:
    return "yes" if info.spills and info.spill_bytes is None else info.spill_bytes


def _by_target(match: Match) -> dict[Target, KernelInfo]:
    return {image.target: info for image, info in match.holders}
