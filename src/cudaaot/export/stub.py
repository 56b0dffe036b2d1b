"""The `.pyi` file that tells editors and type checkers how to call each kernel."""

import keyword
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from cudaaot.contract import Contract, members, sources
from cudaaot.package.lookup import Match
from cudaaot.signature import Param
from . import names
from .annotations import OR_ELLIPSIS, PRELUDE, Annotations, struct_name

_HEAD = """\
# mypy: disable-error-code="override, overload-cannot-match"
# pyright: reportIncompatibleMethodOverride=false, reportOverlappingOverload=false
# ruff: noqa
# fmt: off

import ctypes as _ctypes
import enum as _enum
import types as _types

import cudaaot as _cudaaot
import typing_extensions as _t
"""

_STREAM = 'stream: _cudaaot.StreamLike | _t.Literal["current"]'
_OPTIONS = (
    "shared_bytes: int | None = None, cluster: _Extent | None = None, "
    "cooperative: bool | None = None, dependent: bool | None = None"
)
_METHODS = (("__call__", f"{_STREAM}, {_OPTIONS}", "None"), ("bind", _OPTIONS, "_cudaaot.BoundLaunch"))
_NO_CONTRACT = Contract()
_NOT_FOR_PARAMETERS = frozenset(
    [*keyword.kwlist, "self", "grid", "block", "stream", "shared_bytes", "cluster", "cooperative", "dependent"]
)


class _Signature(NamedTuple):
    python: str
    shape: str  # the keywords `grid` and `block`
    cpp: str


def stub(kernels: Mapping[str, Match]) -> tuple[str, list[str]]:
    """The text for these kernels, given by Python name, and the names of the structs that it defines."""
    calls = {
        name: [(info.params, kernel.alias_in(image, info).contract or _NO_CONTRACT) for image, info in kernel.holders]
        for name, kernel in kernels.items()
    }
    # By identity: the kernels of one source share their parameter lists.
    distinct = {(id(params), id(contract)): (params, contract) for each in calls.values() for params, contract in each}
    annotations = Annotations(set(_inferred_fields(distinct.values())))
    signatures = {key: _signature(params, contract, annotations) for key, (params, contract) in distinct.items()}
    classes: dict[tuple[_Signature, ...], str] = {}
    declarations = []
    for name, kernel in kernels.items():
        # `__CUDA_ARCH__` can give a kernel another signature for each target.
        overloads = tuple(dict.fromkeys(signatures[id(params), id(contract)] for params, contract in calls[name]))
        declarations += [f"{name}: {classes.setdefault(overloads, f'_Kernel_{name}')}", ascii(kernel.label)]

    definitions, structs = annotations.definitions(names.RESERVED | kernels.keys())
    sections = [
        _HEAD,
        "\n".join(["package: _cudaaot.Package", *declarations, ""]),
        *(_class(name, overloads) for overloads, name in classes.items()),
        "\n".join([*definitions, ""]),
        PRELUDE,
    ]
    return "\n".join(filter(None, sections)), structs


def _inferred_fields(calls: Iterable[tuple[Sequence[Param], Contract]]) -> Iterator[tuple[str, str]]:
    """The fields that may be `...`, each after the name of its struct."""
    for params, contract in calls:
        named = dict(members(params)) if contract.arrays else {}
        for struct, _, field in (path.rpartition(".") for path in sources(contract, named) if "." in path):
            if struct in named:
                yield struct_name(named[struct].type), field


def _signature(params: Sequence[Param], contract: Contract, annotations: Annotations) -> _Signature:
    rules, inferred = {rule.path: rule for rule in contract.arrays}, sources(contract, [param.name for param in params])

    def annotation(param: Param) -> str:
        if param.name in rules:
            return annotations.under(rules[param.name], param.type)
        return annotations.of(param.type) + (OR_ELLIPSIS if param.name in inferred else "")

    claims = [names.Claim(names.identifier(param.name, "arg"), [[str(at)]], at) for at, param in enumerate(params)]
    spelled = zip(names.settle(claims, _NOT_FOR_PARAMETERS), params, strict=True)
    python = ", ".join(["self", *(f"{name}: {annotation(param)}" for name, param in spelled), "/"])
    shape = ", ".join(
        f"{key}: _Extent" if value is None else f"{key}: _Extent | None = None"
        for key, value in (("grid", contract.grid), ("block", contract.block))
    )
    return _Signature(python, shape, ", ".join(f"{param.type.name:.200} {param.name}" for param in params))


def _class(name: str, overloads: Sequence[_Signature]) -> str:
    lines = [f"class {name}(_cudaaot.Kernel):"]
    for method, keywords, result in _METHODS:
        for signature in overloads:
            if len(overloads) > 1:
                lines.append("    @_t.overload")
            lines += [
                f"    def {method}(",
                f"        {signature.python}, *,",
                f"        {signature.shape}, {keywords},",
                f"    ) -> {result}:",
                f"        {f'({signature.cpp})'!a}",
            ]
    return "\n".join([*lines, ""])
