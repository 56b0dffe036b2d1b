"""From the manifest's contracts to each kernel's own. It follows the compile, so editing one compiles nothing."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from cudaaot.contract import LAUNCH_NAMES, MAX_VALUE, MIN_VALUE, ArrayRule, Contract, Expression, names_in, sources
from cudaaot.errors import ManifestError
from cudaaot.image import Alias, Image, KernelInfo, with_variant
from cudaaot.package.contract_checks import (
    ARRAY_DTYPE_SIZES,
    Key,
    Members,
    Misfit,
    check_contract,
    is_integer,
    keyed_expressions,
    members_by_path,
)
from cudaaot.package.index import aliases
from cudaaot.package.names import canonical, stem
from cudaaot.signature import ARRAY_DTYPE_OF
from ..manifest.contracts import PLACEHOLDER, ContractTable, quoted
from ..manifest.project import Module
from ..manifest.table import manifest_error, suggestion
from ..plan import Plan
from .patterns import matches

_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,19})")
_MAX_THREADS = 1024


def with_contracts(plan: Plan, images: list[Image]) -> tuple[list[Image], list[str]]:
    """The images with a contract on each alias that has one, and warnings about those for other targets."""
    modules = {module.name: _Resolver(plan, module) for module in plan.project.modules if module.contracts}
    images = [modules[image.module].resolve(image) if image.module in modules else image for image in images]
    return images, list(_check_patterns(plan, modules.values()))


def _check_patterns(plan: Plan, resolvers: Collection["_Resolver"]) -> Iterator[str]:
    """Raise for one that matched nothing, unless its kernel may be one of a target that was left out."""
    tables = {table.title: table for resolver in resolvers for table in resolver.module.contracts}
    matched = {title for resolver in resolvers for title in resolver.matched}
    for title, table in tables.items():
        if title in matched:
            continue
        owners = [resolver for resolver in resolvers if table in resolver.module.contracts]
        names = sorted({name for owner in owners for name in owner.kernel_names})
        fix = suggestion(table.pattern, names) if names else "the module has none"
        is_for_skipped = table.is_shared and plan.project.skipped
        if not (is_for_skipped or any(owner.may_lack_kernels() for owner in owners)):
            raise manifest_error(plan.project.manifest, title, f"matches no kernel; {fix}")
        yield f"warning: [{title}] matches no kernel of these targets; {fix}"


def names_in_contract(module: Module, info: KernelInfo, alias: Alias) -> set[str]:
    """A matrix key among these gives the kernel a variant for each of its values."""
    return {name for table in _tables(module, info, alias) for name in table.names}


def _tables(module: Module, info: KernelInfo, alias: Alias) -> list[ContractTable]:
    return [
        table for table in module.contracts if any(matches(name, table.pattern) for name in (alias.name, info.name))
    ]


class _Resolver:
    """The contracts of one module."""

    def __init__(self, plan: Plan, module: Module) -> None:
        self._plan, self.module = plan, module
        self._module_names = {*module.constants, *(key for combination in module.matrix for key in combination)}
        self.matched: set[str] = set()  # the titles of tables
        self.kernel_names: set[str] = set()

    def resolve(self, image: Image) -> Image:
        return replace(image, kernels=tuple(self._kernel(image, info) for info in image.kernels))

    def may_lack_kernels(self) -> bool:
        plan, module = self._plan, self.module
        return not set(module.declared) <= set(module.targets) and (
            any(unit.module is module and not unit.targets for unit in plan.units)
            or any(task.unit.module is module and task.job.tests_arch() for task in plan.tasks)
        )

    def _kernel(self, image: Image, info: KernelInfo) -> KernelInfo:
        resolved = []
        for alias in aliases(image, info):
            self.kernel_names.update(stem(canonical(name)) for name in (alias.name, info.name))
            tables = _tables(self.module, info, alias)
            self.matched.update(table.title for table in tables)
            try:
                contract = _contract(tables, image, info, alias, self._module_names) if tables else None
            except Misfit as misfit:
                raise self._error(misfit, tables, image, info, alias) from None
            resolved.append(replace(alias, contract=contract))
        return replace(info, aliases=tuple(resolved)) if any(alias.contract for alias in resolved) else info

    def _error(
        self, misfit: Misfit, tables: Sequence[ContractTable], image: Image, info: KernelInfo, alias: Alias
    ) -> ManifestError:
        path, field, _ = misfit.key
        parts = [] if path is None else ["params", quoted(path)]
        key = ".".join([*parts, field.replace("_", "-")] if field else parts)
        fix = f"; {suggestion(misfit.word, misfit.choices)}" if misfit.choices else ""
        kernel = f"\n  for {with_variant(f'{info.signature:.500}', alias.variant)}, {image.target}"
        return manifest_error(
            self._plan.project.manifest, _owner(tables, misfit.key).title, f"{key}: {misfit}{fix}{kernel}"
        )


def _owner(tables: Sequence[ContractTable], key: Key) -> ContractTable:
    """The table that gave a key its value."""
    path, field, position = key
    if field == "requires":
        return [table for table in tables for _ in table.requires][position]
    if path is None:
        setting = [table for table in tables if field in table.keywords]
    else:
        setting = [table for table in tables if path in table.params and field in (None, *table.params[path])]
    return (setting or tables)[-1]


def _contract(
    tables: Sequence[ContractTable], image: Image, info: KernelInfo, alias: Alias, module_names: Collection[str]
) -> Contract:
    by_path = members_by_path(info.params)
    rules: dict[str, dict[str, Any]] = {}
    keywords: dict[str, Any] = {}
    for table in tables:
        keywords |= table.keywords
        for path, fields in table.params.items():
            rules[path] = rules.get(path, {}) | fields
    in_order = dict.fromkeys([*filter(rules.__contains__, by_path), *rules])
    contract = Contract(
        arrays=tuple(_with_dtype(ArrayRule(path, **rules[path]), image, alias) for path in in_order),
        requires=tuple(condition for table in tables for condition in table.requires),
        **keywords,
    )
    contract = replace(contract, values=_values(contract, by_path, alias, module_names))
    known = [*dict(alias.constants), *dict(alias.variant)]
    check_contract(contract, by_path, known)
    _check_sizes(contract, by_path, known)
    _check_fixed_shapes(contract, info)
    return contract


def _with_dtype(rule: ArrayRule, image: Image, alias: Alias) -> ArrayRule:
    """For `{T}`, the matrix value if that is a dtype's name, and otherwise the dtype of its C++ type."""
    if not (placeholder := PLACEHOLDER.fullmatch(rule.dtype or "")):
        return rule
    name, variant = placeholder[1], dict(alias.variant)
    if name not in variant:
        raise Misfit((rule.path, "dtype", 0), f'this kernel has no matrix value "{name}"', name, variant)
    value = variant[name]
    found = (dtype for key, text, dtype in image.dtypes or () if (key, text) == (name, value))
    dtype = value if value in ARRAY_DTYPE_SIZES else next(found, value)
    if (dtype := ARRAY_DTYPE_OF.get(dtype, dtype)) not in ARRAY_DTYPE_SIZES:
        fix = f'name each value by its dtype, as in matrix = {{ {name} = {{ float16 = "uint16_t" }} }}'
        raise Misfit((rule.path, "dtype", 0), f'matrix.{name} is "{value:.100}", which is no array\'s dtype; {fix}')
    return replace(rule, dtype=dtype)


def _values(
    contract: Contract, by_path: Members, alias: Alias, module_names: Collection[str]
) -> tuple[tuple[str, int], ...]:
    """The constants and matrix values that its expressions name."""
    constants, variant = dict(alias.constants), dict(alias.variant)
    meanings: dict[str, Collection[str]] = {
        "a parameter": by_path,
        "a constant": constants,
        "a matrix value": variant,
        "the launch's own": LAUNCH_NAMES,
    }
    values = {}
    for key, expression in keyed_expressions(contract):
        for name in names_in(expression):
            meant = [meaning for meaning, names in meanings.items() if name in names]
            if len(meant) > 1:
                raise Misfit(key, f'"{name}" could mean {" or ".join(meant)}; rename one')
            if not meant and name in module_names:
                raise Misfit(key, f'"{name}" is a constant or a matrix key of the module, but this kernel lacks it')
            if name in constants or name in variant:
                values[name] = constants[name] if name in constants else _matrix_integer(key, name, variant[name])
    return tuple(sorted(values.items()))


def _matrix_integer(key: Key, name: str, text: str) -> int:
    if text in ("true", "false"):
        return int(text == "true")
    if not (_INTEGER.fullmatch(text) and MIN_VALUE <= int(text) <= MAX_VALUE):
        fix = f'get one from the compiler, as in constants = {{ ITEM = "sizeof({{{name}}})" }}'
        raise Misfit(key, f'matrix.{name} is "{text:.100}", which is no integer of 64 bits; {fix}')
    return int(text)


def _check_sizes(contract: Contract, by_path: Members, known: Sequence[str]) -> None:
    """A size that is used once checks nothing, and is most likely a misspelling."""
    uses = Counter(name for expression in contract.expressions() for name in names_in(expression))
    given = sources(contract)
    for name, source in given.items():
        if uses[name] == 1 and name not in by_path and not name.startswith("_"):
            integers = [path for path, types in by_path.items() if is_integer(types[0])]
            choices = dict.fromkeys(each for each in (*integers, *given, *known) if each != name)
            key = (source.rule.path, "strides" if source.is_stride else "shape", source.item)
            raise Misfit(key, f'the size "{name}" is used only once (write "_{name}" if any will do)', name, choices)


def _check_fixed_shapes(contract: Contract, info: KernelInfo) -> None:
    """Plain numbers that no launch of this kernel could pass with, on any device."""
    grid, block, cluster = map(_fixed, (contract.grid, contract.block, contract.cluster))
    limit, source = (info.max_threads, "its __launch_bounds__") if info.max_threads else (_MAX_THREADS, "CUDA")
    if block and math.prod(block) > limit:
        raise Misfit((None, "block", 0), f"it has {math.prod(block):,} threads, and {source} allows {limit:,}")
    if info.required_block and info.required_cluster:  # its grid may count clusters, as `__block_size__` has it
        return
    cluster = cluster or info.required_cluster
    if grid and cluster and any(blocks % size for blocks, size in zip(grid, cluster, strict=True)):
        raise Misfit((None, "grid", 0), f"{grid} is no whole number of clusters of {cluster}")


def _fixed(items: Sequence[Expression] | None) -> tuple[int, ...] | None:
    """The three axes, if all are plain numbers."""
    numbers = [item for item in items or () if isinstance(item, int)]
    return (*numbers, 1, 1)[:3] if items and len(numbers) == len(items) else None
