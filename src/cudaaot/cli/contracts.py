"""A contract as `inspect` and `diff` show it."""

from collections.abc import Iterator, Sequence

from cudaaot.contract import ArrayRule, Contract, Expression, spell
from cudaaot.package.metadata import Json


def contract_json(contract: Contract) -> Json:
    return {
        **_keywords(contract),
        "requires": _each(contract.requires),
        "params": {rule.path: _rule(rule) for rule in contract.arrays},
        "values": dict(contract.values),
    }


def contract_lines(contract: Contract) -> list[str]:
    """A line for each thing that can change by itself."""
    keywords = {key.replace("_", "-"): value for key, value in _keywords(contract).items()}
    return [
        *_settings(keywords),
        *(f"params.{rule.path}: {', '.join(_settings(_rule(rule))) or 'an array'}" for rule in contract.arrays),
        *(f"requires {spell(condition)}" for condition in contract.requires),
        *(f"where {name} = {value}" for name, value in contract.values),
    ]


def _keywords(contract: Contract) -> Json:
    return {
        "grid": _each(contract.grid),
        "block": _each(contract.block),
        "cluster": _each(contract.cluster),
        "shared_bytes": _one(contract.shared_bytes),
        "cooperative": _one(contract.cooperative),
        "dependent": _one(contract.dependent),
    }


def _rule(rule: ArrayRule) -> Json:
    shape = _each(rule.shape)
    if shape and rule.starred is not None:
        shape[rule.starred] = f"*{shape[rule.starred]}"
    return {
        "length": _one(rule.length),
        "shape": shape,
        "strides": _each(rule.strides),
        "align": _one(rule.align),
        "dtype": rule.dtype,
        "optional": rule.optional,
        "written": rule.written,
        "box": _each(rule.box),
        "swizzle": _one(rule.swizzle),
    }


def _settings(values: Json) -> Iterator[str]:
    """Those that are not the default."""
    for key, value in values.items():
        if isinstance(value, list):
            yield f"{key} = [{', '.join(value)}]"
        elif isinstance(value, str):
            yield f"{key} = {value}"
        elif (key, value) in (("optional", True), ("written", False)):
            yield f"{key} = {str(value).lower()}"


def _one(expression: Expression | None) -> str | None:
    return None if expression is None else spell(expression)


def _each(items: Sequence[Expression] | None) -> list[str] | None:
    return None if items is None else [spell(item) for item in items]
