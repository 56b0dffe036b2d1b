"""Narrowing a lookup to the rows, kernels and variables that can match it.

A program that takes a few kernels should parse little of a large package, so the first lookups scan. One that takes
thousands must not scan for each, so later lookups use tables. Either way, each function gives all that match and
perhaps more, in the package's order.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from cudaaot.image import Alias, Image, KernelInfo, Variable, Variant
from .name_table import Name
from .names import canonical, spellings, stem
from .reader import PackageFile

# The lookups that scan. Their scans together cost about what a table does.
_ROW_SCANS, _METADATA_SCANS = 64, 2

Places = Mapping[Hashable, list[tuple[int, int]]]  # an image's position in its metadata, and a position in that


@dataclass
class _Tables:
    lookups: int = 0
    row_scans: int = 0  # a lookup by dtype takes several
    rows: tuple[list[Name], Mapping[Hashable, set[int]]] | None = None
    places: dict[int, Places] = field(default_factory=dict)  # by metadata file


_tables: WeakKeyDictionary[PackageFile, _Tables] = WeakKeyDictionary()


def count_lookup(file: PackageFile) -> None:
    _tables.setdefault(file, _Tables()).lookups += 1


def rows(file: PackageFile, name: str, wanted: Mapping[str, str]) -> list[Name]:
    """The name table's rows for a name and matrix values, all canonical."""
    tables = _tables.setdefault(file, _Tables())
    tables.row_scans += 1
    if tables.row_scans <= _ROW_SCANS:
        # A hint that spares parsing thousands of variants: the longest word of each value, and the name.
        return file.names(stem(name), (name, *(max(_words(value), key=len, default="") for value in wanted.values())))
    tables.rows = tables.rows or _row_table(file)
    every, positions = tables.rows
    smallest, *others = sorted((positions.get(key, set()) for key in (name, *wanted.items())), key=len)
    return [row for at in sorted(smallest.intersection(*others)) if stem((row := every[at]).name) == stem(name)]


def kernels(file: PackageFile, number: int, names: Iterable[tuple[str, Variant]]) -> list[tuple[Image, KernelInfo]]:
    """The kernels of one metadata file that have any of these canonical names, each with its variant."""
    images, places = file.metadata(number), _places(file, number)
    if places is None:
        return [(image, info) for image in images for info in image.kernels]
    found = sorted({place for name in names for place in places.get(name, ())})
    return [(images[at], images[at].kernels[position]) for at, position in found]


def variables(file: PackageFile, number: int, name: str) -> list[tuple[Image, Variable]]:
    images, places = file.metadata(number), _places(file, number)
    if places is None:
        return [(image, variable) for image in images for variable in image.variables]
    return [(images[at], images[at].variables[position]) for at, position in places.get(name, ())]


def aliases(image: Image, info: KernelInfo, variants: Collection[Variant] | None = None) -> Sequence[Alias]:
    """All, or those of some variants. A kernel that the manifest does not name goes by its C++ name."""
    every = info.aliases or (Alias(info.name, image.variant),)
    if variants is None:
        return every
    if len(variants) == 1 and len(every) > 1:
        return info.aliases_by_variant.get(next(iter(variants)), [])
    return [alias for alias in every if alias.variant in variants]


def _words(text: str) -> list[str]:
    return "".join(c if c.isalnum() else " " for c in text).split()


def _row_table(file: PackageFile) -> tuple[list[Name], Mapping[Hashable, set[int]]]:
    every, positions = file.names(), defaultdict[Hashable, set[int]](set)
    for at, row in enumerate(every):
        for key in (*_short_names(row.name), *((key, canonical(value)) for key, value in row.variant)):
            positions[key].add(at)
    return every, positions


def _short_names(name: str) -> Iterator[str]:
    """A name with and without its template arguments, and without each number of its outer namespaces."""
    yield stem(name)
    template = spellings(name).template
    scopes = template.split("::")
    for first in range(len(scopes)):
        short = "::".join(scopes[first:])
        yield from (short, short + name[len(template) :])


def _places(file: PackageFile, number: int) -> Places | None:
    """None while lookups scan."""
    tables = _tables.setdefault(file, _Tables())
    if tables.lookups <= _METADATA_SCANS:
        return None
    if number not in tables.places:
        places = defaultdict[Hashable, list[tuple[int, int]]](list)
        for at, image in enumerate(file.metadata(number)):
            for position, variable in enumerate(image.variables):
                places[canonical(variable.name)].append((at, position))
            for position, info in enumerate(image.kernels):
                for alias in aliases(image, info):
                    for spelling in {info.name, alias.name}:
                        places[canonical(spelling), alias.variant].append((at, position))
        tables.places[number] = places
    return tables.places[number]
