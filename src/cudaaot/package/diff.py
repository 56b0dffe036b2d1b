"""What changed between two packages or binaries."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

from cudaaot.binary.names import param_types
from cudaaot.image import KernelInfo
from cudaaot.package.contents import Contents, signature
from cudaaot.package.lookup import Match
from cudaaot.package.names import canonical
from cudaaot.signature import Type
from cudaaot.targets import Target

Figure = int | str | tuple[int, int, int] | None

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
    """One difference. `what` is "added", "removed", "signature", "spill_bytes" or another figure of a kernel."""

    kernel: str | None  # None for a target that comes or goes as a whole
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
    layouts = _Layouts()
    for before, after in _pairs(old.kernels, new.kernels):
        if before and after:
            changes += _signature_changes(before, after, layouts)
            changes += _target_changes(before, after, old_targets & new_targets, still_built)
        elif before:
            changes.append(Change(before.label, "removed", breaking=True))
        elif after:
            changes.append(Change(after.label, "added"))
            changes += [change for _, info in after.holders for change in _spill_change(after.label, None, info)]
    return sorted(changes, key=lambda change: not change.breaking)


def _pairs(old: Sequence[Match], new: Sequence[Match]) -> Iterator[tuple[Match | None, Match | None]]:
    """Pair each kernel with its namesake. Its symbol cannot lead, since that changes with its parameters."""

    def place(match: Match) -> Hashable:
        return match.holders[0][0].module, match.holders[0][0].source

    def symbol(match: Match) -> Hashable:
        return match.holders[0][1].symbol

    # Each way to tell namesakes apart, and whether it may pair several that it cannot tell apart, in order.
    ways: list[tuple[Callable[[Match], Hashable], bool]] = [
        (lambda match: (place(match), symbol(match)), True),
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


class _Layouts:
    """Numbers types so that two have one number if they take the same arguments, however they are spelled."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._known: dict[int, int] = {}  # by identity, since a type's parts are shared many times over

    def of_kernel(self, info: KernelInfo) -> Hashable:
        return tuple(self._of(param.type) for param in info.params)

    def _of(self, type_: Type) -> int:
        if id(type_) not in self._known:
            element = type_.element
            layout = (
                (type_.kind, type_.size, type_.dtype, type_.count, type_.swizzle),
                # const matters only behind a pointer or a tensor map, where it lets a read-only array through.
                element and (self._of(element), element.const and type_.kind in ("pointer", "tensor_map")),
                tuple((f.name, self._of(f.type), f.offset, f.bits, f.bit_offset) for f in type_.fields),
            )
            self._known[id(type_)] = self._numbers.setdefault(layout, len(self._numbers))
        return self._known[id(type_)]


def _signature_changes(before: Match, after: Match, layouts: _Layouts) -> list[Change]:
    old, new = _by_target(before), _by_target(after)
    pairs = [(old[target], new[target]) for target in new if target in old]
    pairs = pairs or [(before.holders[0][1], after.holders[0][1])]
    found: dict[tuple[str, str, bool], list[Target]] = {}
    for was, now in pairs:
        texts = signature(was), signature(now)
        breaking = _takes_other_arguments(was, now, layouts)
        if breaking or texts[0] != texts[1]:
            found.setdefault((*texts, breaking), []).append(now.target)
    return [
        Change(after.label, "signature", target, *change)
        for change, targets in found.items()
        for target in ([None] if len(targets) == len(pairs) else targets)
    ]


def _takes_other_arguments(was: KernelInfo, now: KernelInfo, layouts: _Layouts) -> bool:
    if [(p.offset, p.size) for p in was.params] != [(p.offset, p.size) for p in now.params]:
        return True
    old_types, new_types = param_types(was.symbol), param_types(now.symbol)
    if old_types is not None and new_types is not None and old_types != new_types:
        return True
    if was.is_typed and now.is_typed:
        return layouts.of_kernel(was) != layouts.of_kernel(now)
    # PTX tells a float from an integer, and a cubin does not.
    dtypes = ((old.type.dtype, new.type.dtype) for old, new in zip(was.params, now.params, strict=True))
    return any(old and new and old != new for old, new in dtypes)


def _target_changes(
    before: Match, after: Match, common: set[Target], still_built: set[tuple[str | None, Target]]
) -> Iterator[Change]:
    old, new = _by_target(before), _by_target(after)
    for image, _ in before.holders:
        if image.target not in new and image.target in common:
            # To stop building a target is a decision; for one kernel to vanish from it is a removal.
            yield Change(after.label, "removed", image.target, breaking=(image.module, image.target) in still_built)
    for target, now in new.items():
        was = old.get(target)
        if was is None and target in common:
            yield Change(after.label, "added", target)
        elif was is not None:
            for figure in _FIGURES:
                if getattr(was, figure) != getattr(now, figure):
                    yield Change(after.label, figure, target, getattr(was, figure), getattr(now, figure))
        yield from _spill_change(after.label, was, now)


def _spill_change(label: str, was: KernelInfo | None, now: KernelInfo) -> Iterator[Change]:
    old, new = _spilled(was) if was else 0, _spilled(now)
    if old != new and (was or now.spills):
        grew = isinstance(old, int) and isinstance(new, int) and new > old
        yield Change(label, "spill_bytes", now.target, old, new, grew or (old == 0 and now.spills))


def _spilled(info: KernelInfo) -> Figure:
    return "yes" if info.spills and info.spill_bytes is None else info.spill_bytes


def _by_target(match: Match) -> dict[Target, KernelInfo]:
    return {image.target: info for image, info in match.holders}
