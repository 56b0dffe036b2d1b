"""A kernel's aliases in full: one for each variant that its constants or its contract tell apart."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

from cudaaot.image import Alias, KernelInfo, Variant
from ..job import Output
from ..manifest import matrix
from ..manifest.project import Combination
from ..plan import Unit

# The names that a kernel's contract has under one of its aliases: those in expressions, and the T of `dtype = "{T}"`.
Mentioned = Callable[[KernelInfo, Alias], Collection[str]]


def with_full_aliases(
    unit: Unit, output: Output, kernels: Iterable[KernelInfo], mentioned: Mentioned | None = None
) -> Iterator[KernelInfo]:
    """`kernels` have the aliases of the manifest's `kernels`. One that has none gets its own name, if it needs one."""
    module = unit.module
    only_in_constants = matrix.placeholders(module.constants.values()) - matrix.keys_in_code(module)

    @cache
    def by_variant(keys: frozenset[str]) -> dict[Variant, list[Combination]]:
        return matrix.grouped(unit.expansion.combinations, keys)

    def variants(kernel: KernelInfo, alias: Alias) -> Iterator[Alias]:
        values, names = output.constants, set(mentioned(kernel, alias) if mentioned else ())
        if values:
            names |= only_in_constants | matrix.placeholders(module.constants.get(name) for name in names)
        elif not names:
            yield alias
            return
        keys = frozenset(dict(alias.variant))
        for variant, combinations in matrix.grouped(by_variant(keys)[alias.variant], keys | names).items():
            yield Alias(alias.name, variant, _constants(module.constants, combinations, values) if values else ())

    for kernel in kernels:
        listed = kernel.aliases or (Alias(kernel.name, unit.expansion.variant),)
        aliases = tuple(each for alias in listed for each in variants(kernel, alias))
        yield kernel if aliases == listed else replace(kernel, aliases=aliases)


def _constants(
    patterns: Mapping[str, str], combinations: Sequence[Combination], values: Mapping[str, int]
) -> tuple[tuple[str, int], ...]:
    """One variant's, less those whose text varies with a matrix key that only other kernels use."""
    found = []
    for name, pattern in patterns.items():
        first = matrix.filled(pattern, combinations[0])
        if "{" not in pattern or all(matrix.filled(pattern, each) == first for each in combinations):
            found.append((name, values[first]))
    return tuple(found)
