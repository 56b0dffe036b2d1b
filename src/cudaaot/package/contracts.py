"""What format 2 adds to a metadata file: a table of contracts, and for each kernel the rows that its aliases have.

Decoding trusts nothing. Unlike the rest of the format, it refuses an unknown key: that may be a check of the launch.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Any

from cudaaot.contract import ArrayRule, Contract, Expression, Operation
from cudaaot.errors import PackageError
from cudaaot.image import Image, KernelInfo
from .contract_checks import TOO_DEEP, Members, Misfit, check_contract, members_by_path
from .layout import MAX_EXPRESSION_DEPTH
from .metadata import Json, exactly, has_contracts, json_bytes, kernel_rows


def encode(data: Json, images: Sequence[Image]) -> Json:
    """Add the contracts of `images` to `data`, their metadata."""
    numbers: dict[Contract, int] = {}
    for row, info in zip(kernel_rows(data), (info for image in images for info in image.kernels), strict=True):
        if any(alias.contract for alias in info.aliases):
            row["contracts"] = [a.contract and numbers.setdefault(a.contract, len(numbers)) for a in info.aliases]
    return {**data, "contracts": [_json(contract) for contract in numbers]} if numbers else data


def _json(value: object) -> Any:
    if isinstance(value, Contract | ArrayRule):
        pairs = ((field, getattr(value, field.name)) for field in fields(value))
        return {field.name: _json(item) for field, item in pairs if item != field.default}
    if isinstance(value, Operation):
        return [value.operator, *map(_json, value.operands)]
    return list(map(_json, value)) if isinstance(value, tuple) else value


def weight(data: Json) -> int:
    """A bound on the work of checking and showing a file's contracts, which shared rows multiply. 0 if it has none."""
    if not has_contracts(data):
        return 0
    rows = [row for row in kernel_rows(data) if "contracts" in row]
    with _decoding():
        sizes = [len(json_bytes(row)) for row in exactly(list, data["contracts"])]
        paths = _path_lengths(data)
        return 1 + sum(
            sizes[_row(number)] + paths[row["params"]]
            for row in rows
            for number in exactly(list, row["contracts"])
            if number is not None
        )


def _path_lengths(data: Json) -> list[int]:
    """For each row of `params`, the length of the paths of all its parameters and fields, each name with a dot."""
    counts: list[int] = []
    lengths: list[int] = []

    def length(members: Sequence[Any]) -> int:
        return sum((len(name) + 1) * counts[type_] + lengths[type_] for name, type_, *_ in members)

    for row in data["types"]:
        counts.append(1 + sum(counts[member[1]] for member in row.get("fields", ())))
        lengths.append(length(row.get("fields", ())))
    return [length(row) for row in data["params"]]


def decode(data: Json, images: Sequence[Image]) -> tuple[Image, ...]:
    """`images`, which were decoded from `data`, with their contracts. Each is valid for its kernel."""
    rows = kernel_rows(data)
    members: dict[int, Members] = {}
    checked: set[tuple[int, int]] = set()

    def contract_of(info: KernelInfo, params: int, number: int) -> Contract:
        if (params, _row(number)) not in checked:
            try:
                members[params] = members.get(params) or members_by_path(info.params)
                check_contract(table[number], members[params])
            except Misfit as error:
                where = ".".join(filter(None, error.key[:2]))
                raise PackageError(f"the contract of {info.name:.60} is invalid at {where:.60}: {error}") from None
            checked.add((params, number))
        return table[number]

    def kernel(info: KernelInfo, row: Json) -> KernelInfo:
        if "contracts" not in row:
            return info
        aliases = (
            alias if number is None else replace(alias, contract=contract_of(info, row["params"], number))
            for alias, number in zip(info.aliases, row["contracts"], strict=True)
        )
        return replace(info, aliases=tuple(aliases))

    with _decoding():
        table = [Contract(**_keys(row, _CONTRACT_KEYS)) for row in data["contracts"]]
        return tuple(replace(image, kernels=tuple(kernel(k, next(rows)) for k in image.kernels)) for image in images)


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except PackageError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise PackageError(f"its contracts are malformed ({type(error).__name__}: {error!s:.120})") from None


def _keys(row: Any, readers: dict[str, Callable[[Any], Any]]) -> Json:
    if unknown := [key for key in exactly(dict, row) if key not in readers]:
        raise PackageError(f"a contract has the key {unknown[0]!r:.40}, which this cudaaot cannot check; upgrade it")
    return {key: readers[key](value) for key, value in row.items()}


def _row(number: Any) -> int:
    if exactly(int, number) < 0:
        raise ValueError("a row's number is negative")
    return int(number)


def _expression(value: Any, depth: int = 1) -> Expression:
    if depth > MAX_EXPRESSION_DEPTH:
        raise ValueError(TOO_DEEP)
    if type(value) is int or type(value) is str:
        return value
    operator, *operands = exactly(list, value)
    return Operation(exactly(str, operator), tuple(_expression(operand, depth + 1) for operand in operands))


def _value(pair: Any) -> tuple[str, int]:
    name, value = exactly(list, pair)
    return exactly(str, name), exactly(int, value)


def _list_of(read: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda items: tuple(map(read, exactly(list, items)))


_RULE_KEYS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("path", "dtype"), lambda value: exactly(str, value)),
    **dict.fromkeys(("optional", "written"), lambda value: exactly(bool, value)),
    **dict.fromkeys(("length", "align", "swizzle"), _expression),
    **dict.fromkeys(("shape", "strides", "box"), _list_of(_expression)),
    "starred": _row,
}
_CONTRACT_KEYS: dict[str, Callable[[Any], Any]] = {
    "arrays": _list_of(lambda row: ArrayRule(**_keys(row, _RULE_KEYS))),
    "values": _list_of(_value),
    **dict.fromkeys(("requires", "grid", "block", "cluster"), _list_of(_expression)),
    **dict.fromkeys(("shared_bytes", "cooperative", "dependent"), _expression),
}
