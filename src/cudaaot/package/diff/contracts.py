"""Whether a contract still accepts every launch that another did, and makes the same launch of it."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from cudaaot.contract import LAUNCH_NAMES, ArrayRule, Contract, Expression, Operation, members, names_in, sources
from cudaaot.signature import Param

Rewrite = Callable[[str], Expression]


def is_compatible(
    old: Contract | None, old_params: Sequence[Param], new: Contract | None, new_params: Sequence[Param]
) -> bool:
    """Expressions are compared as they are written, so one that is only equivalent counts as different."""
    if old is None:
        return new is None
    old, new = _positional(old, old_params), _positional(new or Contract(), new_params)
    named = dict(members([replace(param, name=str(at)) for at, param in enumerate(old_params)]))
    old_rules = {rule.path: rule for rule in old.arrays}
    old_sources, new_sources = sources(old), sources(new)
    if named.keys() & (sources(old, named).keys() - sources(new, named).keys()):  # it can no longer be `...`
        return False

    # Each of the new sizes is whatever the old contract had on the axis that gives it.
    meanings: dict[str, Expression] = {}
    uses = Counter(name for expression in new.expressions() for name in names_in(expression))
    for name, (rule, item, is_stride) in new_sources.items():
        earlier = old_rules.get(rule.path, ArrayRule(rule.path))
        items = (earlier.strides if is_stride else earlier.shape) or ()
        if item >= len(items):
            return False
        meaning = items[item]
        # An axis of length 1 agrees with any stride, so another axis may give another value.
        was_its_source = isinstance(meaning, str) and old_sources.get(meaning) == (earlier, item, True)
        if is_stride and not was_its_source and (name in named or uses[name] > 1):
            return False
        if name not in named:
            meanings[name] = meaning
    new = _rewritten(new, lambda name: meanings.get(name, name))

    new_rules = {rule.path: rule for rule in new.arrays}
    if not (new_rules.keys() <= old_rules.keys() and set(new.requires) <= set(old.requires)):
        return False
    for path, was in old_rules.items():
        pointee = named[path].type.element if path in named else None
        is_void = pointee is not None and pointee.kind == "void"
        if not _asks_no_more(was, new_rules.get(path, ArrayRule(path, optional=True)), is_void):
            return False
    return replace(old, arrays=(), requires=()) == replace(new, arrays=(), requires=())  # the keywords


def _asks_no_more(was: ArrayRule, now: ArrayRule, is_void: bool) -> bool:
    """Without `strides` an array must be dense, and without `dtype` it must have the pointee's, so those must stay."""
    loosened = replace(
        was,
        length=None if now.length is None else was.length,
        shape=None if now.shape is None else was.shape,
        starred=None if now.shape is None else was.starred,
        align=None if now.align is None else was.align,
        dtype=None if now.dtype is None and is_void else was.dtype,
        optional=was.optional or now.optional,
        written=was.written and now.written,
    )
    return loosened == now


def _positional(contract: Contract, params: Sequence[Param]) -> Contract:
    """With numbers for its constants and matrix values, and `2.batch` for the field `batch` of the third parameter."""
    values, places = dict(contract.values), {param.name: str(at) for at, param in enumerate(params)}

    def placed(path: str) -> str:
        param, dot, fields = path.partition(".")
        return path if path in LAUNCH_NAMES else places.get(param, param) + dot + fields

    arrays = tuple(replace(rule, path=placed(rule.path)) for rule in contract.arrays)
    return _rewritten(replace(contract, arrays=arrays, values=()), lambda name: values.get(name, placed(name)))


def _rewritten(contract: Contract, rewrite: Rewrite) -> Contract:
    """With each name in its expressions replaced."""

    def whole(expression: Expression) -> Expression:
        if isinstance(expression, Operation):
            return Operation(expression.operator, tuple(map(whole, expression.operands)))
        return rewrite(expression) if isinstance(expression, str) else expression

    def one(expression: Expression | None) -> Expression | None:
        return None if expression is None else whole(expression)

    def each(items: tuple[Expression, ...] | None) -> tuple[Expression, ...] | None:
        return None if items is None else tuple(map(whole, items))

    def extents(items: tuple[Expression, ...] | None) -> tuple[Expression, ...] | None:
        return None if items is None else each((*items, 1, 1)[:3])

    arrays = (
        replace(
            rule,
            length=one(rule.length),
            shape=each(rule.shape),
            strides=each(rule.strides),
            align=one(rule.align),
            box=each(rule.box),
            swizzle=one(rule.swizzle),
        )
        for rule in contract.arrays
    )
    return replace(
        contract,
        arrays=tuple(arrays),
        requires=tuple(map(whole, contract.requires)),
        grid=extents(contract.grid),
        block=extents(contract.block),
        cluster=extents(contract.cluster),
        shared_bytes=one(contract.shared_bytes),
        cooperative=one(contract.cooperative),
        dependent=one(contract.dependent),
    )
