"""A module's matrix: its combinations, and the defines and kernels that each fills in."""

import itertools
import math
import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from cudaaot.image import Alias, Variant, variant_text
from cudaaot.package.names import canonical
from .project import Combination, Module, Named, Value
from .table import Table, suggestion

MAX_COMBINATIONS = 50_000

_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([A-Za-z_]\w*)\}")


class Expansion(NamedTuple):
    """All the combinations that have the same values in their defines, and so share a compile."""

    variant: Variant
    defines: tuple[tuple[str, str], ...]
    kernels: tuple[tuple[str, Alias], ...]  # each C++ name, and the alias that looks it up
    combinations: tuple[Combination, ...]

    def values(self) -> dict[tuple[str, str], Value | Named]:
        """Each distinct value, by its key and its name."""
        return {(key, name_of(value)): value for each in self.combinations for key, value in each.items()}

    @property
    def named(self) -> Variant:
        return tuple(sorted(pair for pair, value in self.values().items() if isinstance(value, Named)))


def combinations(table: Table) -> tuple[Combination, ...]:
    found: list[Combination] = []
    meanings: dict[tuple[str, str], Value | Named] = {}
    for entry in table.items("matrix") or [{}]:
        axes = table.inline("matrix", entry)
        lists = [_values(axes, key) for key in axes.values]
        for key, values in zip(axes.values, lists, strict=True):
            for value in values:
                other = meanings.setdefault((key, canonical(name_of(value))), value)
                if Named in (type(value), type(other)) and repr(value) != repr(other):
                    raise table.error(f'matrix.{key} has two values named "{name_of(value)}"; rename one')
        if (count := len(found) + math.prod(map(len, lists))) > MAX_COMBINATIONS:
            raise table.error(f"matrix has {count:,} combinations, and the limit is {MAX_COMBINATIONS:,}")
        found += [dict(zip(axes.values, values, strict=True)) for values in itertools.product(*lists)]
    return tuple(found)


def _values(axes: Table, key: str) -> list[Value | Named]:
    given = axes.values[key]
    if not (key.isascii() and key.isidentifier()) or given in ([], {}):
        raise axes.error(f"matrix.{key} must be a name with a list of values, like BLOCK = [128, 256]")
    if not isinstance(given, dict):
        for value in axes.items(key):
            check_value(axes, f"each value of matrix.{key}", value)
        return axes.items(key)
    for name, value in given.items():
        if not re.fullmatch(r"[\w.+-]+", name):
            raise axes.error(f'matrix.{key}: {name!r} cannot name a value; use letters, digits, "_", ".", "+" and "-"')
        check_value(axes, f"matrix.{key}.{name}", value)
    return [Named(name, value) for name, value in given.items()]


def check_value(table: Table, key: str, value: object) -> None:
    if not isinstance(value, str | int | float):
        raise table.error(f"{key} must be a string, a number, true or false, but is {value!r:.60}")
    if isinstance(value, str) and re.search(r"[\0\r\n]|\\$", value):
        raise table.error(f"{key} must be one line, and not end in a backslash")


def check_placeholders(module: Module, table: Table, in_contracts: Collection[str] = ()) -> None:
    """`in_contracts` are the names that the module's contracts have, of which some may be the matrix's keys."""
    used = keys_in_code(module) | placeholders(module.constants.values())
    for keys in {frozenset(combination) for combination in module.matrix}:
        if absent := sorted(used - keys):
            fix = suggestion(absent[0], sorted(keys)) if keys else f"add matrix = {{ {absent[0]} = [...] }}"
            raise table.error(f"uses {{{absent[0]}}}, which its matrix does not fill; {fix} (a literal brace is {{{{)")
        if "matrix" in table.values and (unused := sorted(keys.difference(used, in_contracts))):
            key = unused[0]
            raise table.error(
                f'matrix.{key} is used nowhere; put {{{key}}} in kernels, or add defines = {{ {key} = "{{{key}}}" }}'
            )


def expand(module: Module) -> list[Expansion]:
    in_defines = placeholders(module.defines.values())
    entries = [(name, pattern, in_defines | placeholders([name, pattern])) for name, pattern in module.kernels]
    expansions = []
    for variant, group in grouped(module.matrix, in_defines).items():
        kernels: dict[tuple[str, Alias], None] = {}
        for values in group:
            for name, pattern, keys in entries:
                kernel = filled(pattern, values).strip()
                alias = _substitute(name, values, as_cxx=False) if name else kernel
                kernels[kernel, Alias(alias, _variant(values, keys))] = None
        expansions.append(Expansion(variant, _defines(module, group[0]), tuple(kernels), tuple(group)))
    return expansions


def grouped(among: Iterable[Combination], keys: Collection[str]) -> dict[Variant, list[Combination]]:
    """The combinations, by their values of those keys that they have."""
    groups: dict[Variant, list[Combination]] = {}
    for values in among:
        groups.setdefault(_variant(values, keys), []).append(values)
    return groups


def keys_in_code(module: Module) -> set[str]:
    """The keys that `defines` and `kernels` use."""
    return placeholders([*module.defines.values(), *(text for entry in module.kernels for text in entry)])


def placeholders(texts: Iterable[object]) -> set[str]:
    return {key for text in texts if isinstance(text, str) for key in _PLACEHOLDER.findall(text) if key}


def filled(text: str, values: Combination) -> str:
    """C++ text with its placeholders filled in."""
    return _substitute(text, values, as_cxx=True)


def name_of(value: Value | Named) -> str:
    """A value as a variant has it."""
    return value.name if isinstance(value, Named) else variant_text(value)


def cxx_text(value: Value | Named) -> str:
    return variant_text(_unnamed(value))


def _unnamed(value: Value | Named) -> Value:
    return value.value if isinstance(value, Named) else value


def _defines(module: Module, values: Combination) -> tuple[tuple[str, str], ...]:
    defines: dict[str, str | None] = dict(module.options.defines)
    for name, value in module.defines.items():
        if isinstance(value, str) and (whole := _PLACEHOLDER.fullmatch(value)) and whole[1]:
            value = _unnamed(values[whole[1]])
        elif isinstance(value, str):
            value = filled(value, values)
        defines[name] = None if value is False else "1" if value is True else str(value)
    return tuple(sorted((name, value) for name, value in defines.items() if value is not None))


def _substitute(text: str, values: Combination, as_cxx: bool) -> str:
    spell = cxx_text if as_cxx else name_of
    return _PLACEHOLDER.sub(lambda match: spell(values[match[1]]) if match[1] else match[0][0], text)


def _variant(values: Combination, keys: Collection[str]) -> Variant:
    return tuple((key, name_of(values[key])) for key in sorted(values) if key in keys)
