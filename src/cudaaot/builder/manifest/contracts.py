"""Reading `contracts`. What their names mean is known only after the compile: see results/contracts.py."""

import json
import re
from typing import Any, NamedTuple

from cudaaot.contract import ArrayRule, Contract, Expression, names_in
from cudaaot.package.layout import MAX_CONTRACT_TERMS
from . import expressions
from .table import Table, suggestion

CONTRACT_KEYS = ("params", "requires", "grid", "block", "cluster", "shared-bytes", "cooperative", "dependent")
RULE_KEYS = ("length", "shape", "strides", "align", "dtype", "optional", "written", "box", "swizzle")

PLACEHOLDER = re.compile(r"\{(\w+)\}")  # as a whole dtype


class ContractTable(NamedTuple):
    """One table of `contracts`, with only the keys that it sets, as the fields of `Contract` and `ArrayRule`."""

    pattern: str
    title: str  # for messages
    keywords: dict[str, Any]
    requires: tuple[Expression, ...]
    params: dict[str, dict[str, Any]]  # by path
    names: tuple[str, ...]  # those in its expressions and placeholders
    is_shared: bool  # it stands in [build], and so is for every module


def read_contracts(owner: Table, *, is_shared: bool = False) -> tuple[ContractTable, ...]:
    """Those of a module, or of `[build]`."""
    tables = owner.table("contracts")
    for pattern, values in tables.values.items():
        if not isinstance(values, dict) or (pattern == "params" and values.keys().isdisjoint(CONTRACT_KEYS)):
            raise tables.error(f"holds a table for each kernel; move {pattern} into one like [{tables.title}.saxpy]")
    return tuple(
        _contract(pattern, Table(tables.file, f"{tables.title}.{quoted(pattern)}", values), is_shared)
        for pattern, values in tables.values.items()
    )


def quoted(key: str) -> str:
    """A key as TOML spells it."""
    return key if re.fullmatch(r"[\w-]+", key, re.ASCII) else json.dumps(key, ensure_ascii=False)


def _contract(pattern: str, table: Table, is_shared: bool) -> ContractTable:
    table.allow(CONTRACT_KEYS)
    keywords: dict[str, Any] = {}
    for key, value in table.values.items():
        if key in ("grid", "block", "cluster"):
            keywords[key] = _expressions(table, key, table.items(key))
        elif key in ("cooperative", "dependent"):
            keywords[key] = _expression(table, key, int(value) if isinstance(value, bool) else value)
        elif key == "shared-bytes":
            keywords["shared_bytes"] = _expression(table, key, value)
    requires = _expressions(table, "requires", table.items("requires"))
    params = {path: _rule(table, f"params.{quoted(path)}", values) for path, values in _rules(table).items()}
    alone = Contract(tuple(ArrayRule(path, **fields) for path, fields in params.items()), requires, **keywords)
    names = {name for expression in alone.expressions() for name in names_in(expression)}
    names.update(key for rule in alone.arrays for key in PLACEHOLDER.findall(rule.dtype or ""))
    return ContractTable(pattern, str(table.title), keywords, requires, params, tuple(sorted(names)), is_shared)


def _rules(table: Table) -> dict[str, dict[str, Any]]:
    """The keys of each path. No key of a rule takes a table, so one in `params.p.x_ptr` must be a field."""
    rules: dict[str, dict[str, Any]] = {}
    pending = list((table.get("params", dict) or {}).items())
    for path, values in pending:
        if len(path) > expressions.MAX_CHARS:
            raise table.error(f"params has a path of over {expressions.MAX_CHARS:,} characters, the limit")
        if not isinstance(values, dict):
            raise table.error(f'params.{quoted(path)} must be a table like {{ length = "n" }}, but is {values!r:.60}')
        pending += [(f"{path}.{key}", value) for key, value in values.items() if isinstance(value, dict)]
        own = {key: value for key, value in values.items() if not isinstance(value, dict)}
        if path in rules and (own or not values):
            raise table.error(f"params has {quoted(path)} twice; put its keys in one table")
        if own or not values:
            rules[path] = own
    return rules


def _rule(table: Table, where: str, values: dict[str, Any]) -> dict[str, Any]:
    rule = table.inline(where, values)
    fields: dict[str, Any] = {}
    for key, value in values.items():
        if key not in RULE_KEYS:
            raise table.error(f'{where} has an unknown key "{key}"; {suggestion(key, RULE_KEYS)}')
        if key in ("optional", "written", "dtype"):
            fields[key] = table.checked(f"{where}.{key}", value, str if key == "dtype" else bool)
        elif key in ("strides", "box"):
            fields[key] = _expressions(table, f"{where}.{key}", rule.items(key))
        elif key == "shape":
            fields["shape"], fields["starred"] = _shape(table, f"{where}.shape", rule.items(key))
        else:
            fields[key] = _expression(table, f"{where}.{key}", value)
    return fields


def _shape(table: Table, key: str, items: list[Any]) -> tuple[tuple[Expression, ...], int | None]:
    starred = [at for at, item in enumerate(items) if _is_starred(item)]
    if len(starred) > 1:
        raise table.error(f'{key} has {len(starred)} items with a "*"; only one can stand for any number of axes')
    axes = [item.lstrip()[1:] if at in starred else item for at, item in enumerate(items)]
    if starred and not axes[starred[0]].strip():
        raise table.error(f'{key}: "*" needs a name for the product of its axes, as in "*rows" or "*_"')
    return _expressions(table, key, axes), starred[0] if starred else None


def _is_starred(item: object) -> bool:
    return isinstance(item, str) and item.lstrip().startswith("*")


def _expressions(table: Table, key: str, items: list[Any]) -> tuple[Expression, ...]:
    if len(items) > MAX_CONTRACT_TERMS:
        raise table.error(f"{key} has {len(items):,} items, and a whole contract's limit is {MAX_CONTRACT_TERMS:,}")
    return tuple(_expression(table, key, item) for item in items)


def _expression(table: Table, key: str, value: Any) -> Expression:
    if type(value) not in (int, str):
        raise table.error(f"{key} takes a whole number or an expression in quotes, but has {value!r:.60}")
    try:
        if _is_starred(value):
            raise ValueError('only an item of a shape can start with a "*"')
        return expressions.parse(value) if isinstance(value, str) else expressions.integer(value)
    except ValueError as error:
        shown = f", in {json.dumps(value[:80], ensure_ascii=False)}" if isinstance(value, str) else ""
        raise table.error(f"{key}{shown}: {error}") from None
