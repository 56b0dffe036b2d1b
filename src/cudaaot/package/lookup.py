"""Finding a kernel or a variable by what a user types."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakKeyDictionary

from cudaaot.errors import KernelLookupError, abridged
from cudaaot.image import Alias, Image, KernelInfo, Variable, Variant, describe_variant, variant_text
from . import index
from .name_table import Name
from .names import canonical, spellings, stem
from .reader import PackageFile

Keywords = Mapping[str, object] | None
Dtypes = Mapping[str, str] | None  # the keywords whose values are dtypes, each with that dtype's name

_MAX_LISTED = 20
_MAX_KEY_SETS = 32  # a manifest has a few; past this, kernels get their longest spelling


@dataclass(frozen=True)
class Match:
    """One kernel: the images that hold it, and what it is in each."""

    name: str
    variant: Variant
    holders: tuple[tuple[Image, KernelInfo], ...]
    # What to pass to a lookup, along with `variant`, to get this kernel and no other of its name.
    spelling: str = ""

    def alias_in(self, image: Image, info: KernelInfo) -> Alias:
        """The alias by which one of its holders has it, which carries its constants and its contract."""
        fitting = [alias for alias in index.aliases(image, info) if set(self.variant) <= set(alias.variant)]
        return next((alias for alias in fitting if alias.name == self.name), fitting[0])

    @property
    def label(self) -> str:
        """What to call the kernel in a message."""
        return _call(self.spelling or self.name, self.variant)

    @property
    def query(self) -> dict[str, object]:
        """What to call it in JSON: the arguments of `Package.kernel` that find it."""
        return {"kernel": self.spelling or self.name, "variant": dict(self.variant)}


def find_kernel(file: PackageFile, query: str, keywords: Keywords = None, dtypes: Dtypes = None) -> Match:
    """`query` is `[module/[source/]]name[<arguments>][(parameter types)]`, or a symbol."""
    matches = find_kernels(file, query, keywords, dtypes)
    if len(matches) > 1:
        listed = [match.label for match in matches]
        raise KernelLookupError(f'"{query}" matches {len(matches)} kernels; ask for one of:{_list(listed)}')
    return matches[0]


def find_kernels(file: PackageFile, query: str, keywords: Keywords = None, dtypes: Dtypes = None) -> list[Match]:
    """Every variant and overload that matches equally well: at least one."""
    place, name, params = _split(query)
    wanted = _wanted({**(keywords or {}), **(dtypes or {})})
    for namesakes, symbol in _candidates(file, name, wanted):
        matches = _join(match for match in namesakes.having(symbol, params) if _is_in(match.holders[0][0], place))
        if matches:
            return _spelled(matches)
    raise _unknown(file, "kernel", query, wanted)


class _Namesakes:
    """The kernels that some rows stand for. They are kept, as a name can have thousands of overloads or instances."""

    def __init__(self, file: PackageFile, rows: list[Name], wanted: Mapping[str, str]) -> None:
        self._all = list(_kernels(file, [row for row in rows if row.kind == "kernel" and _has(row.variant, wanted)]))

    def having(self, symbol: str | None, params: str | None) -> list[Match]:
        if symbol is not None:
            found = self._by_symbol.get(symbol, [])
            return [match for match in found if params is None or params in _param_spellings(match)]
        return self._all if params is None else self._by_params.get(params, [])

    @cached_property
    def _by_symbol(self) -> dict[str, list[Match]]:
        return self._by(lambda match: [match.holders[0][1].symbol])

    @cached_property
    def _by_params(self) -> dict[str, list[Match]]:
        return self._by(_param_spellings)

    def _by(self, keys: Callable[[Match], Iterable[str]]) -> dict[str, list[Match]]:
        groups: dict[str, list[Match]] = {}
        for match in self._all:
            for key in keys(match):
                groups.setdefault(key, []).append(match)
        return groups


_namesakes: WeakKeyDictionary[PackageFile, dict[object, _Namesakes]] = WeakKeyDictionary()


def _candidates(file: PackageFile, name: str, wanted: Mapping[str, str]) -> Iterator[tuple[_Namesakes, str | None]]:
    """Kernels to try, the best first, each lot with the symbol that one of them must have."""
    kept, values = _namesakes.setdefault(file, {}), tuple(wanted.items())
    for rank, rows in enumerate(_tiers(index.rows(file, name, wanted), name)):
        if rows:
            if (name, values, rank) not in kept:
                kept[name, values, rank] = _Namesakes(file, rows, wanted)
            yield kept[name, values, rank], None
    if name.startswith(("_Z", "__nv_static_")):
        from cudaaot.binary.names import plain_name

        its_stem = stem(canonical(plain_name(name)))
        if (its_stem, values) not in kept:
            kept[its_stem, values] = _Namesakes(file, index.rows(file, its_stem, wanted), wanted)
        yield kept[its_stem, values], name


def all_kernels(file: PackageFile) -> list[Match]:
    """Every kernel, once for each variant and under its manifest's name for it, in the package's order."""
    found: dict[str, dict[Variant, dict[object, list[tuple[Image, KernelInfo]]]]] = {}
    for image in file.images():
        for info in image.kernels:
            for name, variant in dict.fromkeys(_listed_names(image, info)):
                places = found.setdefault(name, {}).setdefault(variant, {})
                places.setdefault((image.origin, info.symbol), []).append((image, info))
    kernels = []
    for name, variants in found.items():
        namesakes = []
        for variant, places in variants.items():
            namesakes += _join(Match(name, variant, tuple(holders)) for holders in places.values())
        kernels += _spelled(namesakes)
    return kernels


def _listed_names(image: Image, info: KernelInfo) -> Iterator[tuple[str, Variant]]:
    for alias in index.aliases(image, info):
        is_cpp_name = "<" in alias.name or stem(info.name) == stem(alias.name)
        yield info.name if is_cpp_name else alias.name, alias.variant


def find_variable(
    file: PackageFile, query: str, keywords: Keywords = None, dtypes: Dtypes = None
) -> list[tuple[Image, Variable]]:
    """Every image's copy of a variable. `query` is `[module/[source/]]name`."""
    place, name, _ = _split(query)
    wanted = _wanted({**(keywords or {}), **(dtypes or {})})
    rows = [row for row in index.rows(file, name, wanted) if row.kind == "variable" and _has(row.variant, wanted)]
    for tier in _tiers(rows, name):
        found = [
            (image, variable)
            for row in tier
            for image, variable in index.variables(file, row.number, row.name)
            if _is_in(image, place) and canonical(variable.name) == row.name
        ]
        if len({image.target for image, _ in found}) < len(found):
            listed = sorted({_call(f"{i.module}/{i.source}/{v.name}", i.variant) for i, v in found})
            raise KernelLookupError(f'"{query}" matches {len(listed)} variables; ask for one of:{_list(listed)}')
        if found:
            return found
    raise _unknown(file, "variable", query, wanted)


def _split(query: str) -> tuple[str, str, str | None]:
    """The `module/source` prefix, the canonical name, and the canonical parameter list if there is one."""
    slash = query.partition("<")[0].rfind("/")
    place, name = query[: max(slash, 0)], canonical(query[slash + 1 :])
    if name.endswith(")"):
        depth = 0
        for at in range(len(name) - 1, -1, -1):
            depth += (name[at] == ")") - (name[at] == "(")
            if depth == 0:
                return place, name[:at], name[at + 1 : -1]
    return place, name, None


def _wanted(keywords: Mapping[str, object] | None) -> dict[str, str]:
    return {key: canonical(variant_text(value)) for key, value in (keywords or {}).items()}


def _has(variant: Variant, wanted: Mapping[str, str]) -> bool:
    values = dict(variant)
    return all(key in values and canonical(values[key]) == value for key, value in wanted.items())


def _tiers(rows: list[Name], name: str) -> list[list[Name]]:
    """Rows by how well `name` matches them, the best first."""
    tiers: list[list[Name]] = [[], [], [], []]
    for row in rows:
        if (rank := spellings(row.name).rank(name)) is not None:
            tiers[rank].append(row)
    return tiers


def _kernels(file: PackageFile, rows: list[Name]) -> Iterator[Match]:
    """The kernels that these rows stand for: several for one row if its name is overloaded."""
    wanted: dict[int, set[tuple[str, Variant]]] = {}
    for row in rows:
        wanted.setdefault(row.number, set()).add((row.name, row.variant))
    for number, names in wanted.items():
        variants = {variant for _, variant in names}
        holders: dict[tuple[str, Variant, str], list[tuple[Image, KernelInfo]]] = {}
        for image, info in index.kernels(file, number, names):
            aliases = (
                (spelling, alias.variant)
                for alias in index.aliases(image, info)
                if alias.variant in variants
                for spelling in (info.name, alias.name)
            )
            for spelling, variant in aliases:
                if (canonical(spelling), variant) in names:
                    holders.setdefault((spelling, variant, info.symbol), []).append((image, info))
                    break
        for (spelling, variant, _), held in holders.items():
            yield Match(spelling, variant, tuple(held))


def _is_in(image: Image, place: str) -> bool:
    module, _, source = place.partition("/")
    return module in ("", image.module) and source in ("", image.source)


def _param_spellings(match: Match) -> set[str]:
    """The parameter list with names, without them, and as the symbol spells it."""
    from cudaaot.binary.names import param_types

    return {
        canonical(", ".join(spelled))
        for _, info in match.holders
        for spelled in (map(str, info.params), (p.type.name for p in info.params), param_types(info.symbol))
        if spelled is not None
    }


def _join(matches: Iterable[Match]) -> list[Match]:
    """Drop repeats of one kernel, and merge kernels of one name whose targets are disjoint."""
    distinct: dict[object, Match] = {}
    for match in matches:
        image, info = match.holders[0]
        distinct.setdefault((image.origin, info.symbol), match)
    found = list(distinct.values())
    if len(found) < 2:
        return found
    if _are_one_kernel(found):
        return [_merged(found)]
    groups: dict[object, list[Match]] = {}
    for match in found:
        groups.setdefault((canonical(match.name), match.variant), []).append(match)
    return [match for group in groups.values() for match in ([_merged(group)] if _are_one_kernel(group) else group)]


def _are_one_kernel(matches: list[Match]) -> bool:
    targets = [image.target for match in matches for image, _ in match.holders]
    values = {pair for match in matches for pair in match.variant}
    return (
        len({canonical(match.name) for match in matches}) == 1
        and len(set(targets)) == len(targets)
        and len(dict(values)) == len(values)  # no matrix key has two values
    )


def _merged(matches: list[Match]) -> Match:
    shared = set(matches[0].variant).intersection(*(match.variant for match in matches))
    holders = tuple(holder for match in matches for holder in match.holders)
    return Match(matches[0].name, tuple(sorted(shared)), holders)


def _spelled(matches: list[Match]) -> list[Match]:
    """Give each match the shortest spelling that, with its variant, tells it from the others."""
    if len(matches) == 1:
        return [replace(matches[0], spelling=matches[0].name)]
    options = [_queries(match) for match in matches]
    # Keywords may be left out, so a match also answers to those of another that has fewer.
    key_sets = list(dict.fromkeys(frozenset(dict(match.variant)) for match in matches))[:_MAX_KEY_SETS]
    uses = Counter(
        (spelling, tuple(pair for pair in match.variant if pair[0] in keys))
        for match, queries in zip(matches, options, strict=True)
        for keys in key_sets
        if keys <= dict(match.variant).keys()
        for spelling in set(queries)
    )
    return [
        replace(match, spelling=next((s for s in queries if uses[s, match.variant] == 1), queries[-1]))
        for match, queries in zip(matches, options, strict=True)
    ]


def _queries(match: Match) -> list[str]:
    image, info = match.holders[0]
    # Overloads whose types are not recorded may differ in nothing but their symbols.
    exact = f"{match.name}({', '.join(param.type.name for param in info.params)})" if info.is_typed else info.symbol
    places = ("", f"{image.module}/", f"{image.module}/{image.source}/")
    return [place + name for name in (match.name, exact) for place in places]


def _call(spelling: str, variant: Variant) -> str:
    return f"{spelling}  ({describe_variant(variant)})" if variant else spelling


def _list(lines: list[str]) -> str:
    return "".join(f"\n  {line}" for line in abridged(lines, _MAX_LISTED))


def _unknown(file: PackageFile, kind: str, query: str, wanted: Mapping[str, str]) -> KernelLookupError:
    import difflib

    name = stem(_split(query)[1])
    asked = f'{file.name} has no {kind} "{query}"'
    if wanted:
        asked += f" with {describe_variant(tuple(wanted.items()))}"
    if namesakes := [row for row in file.names(name) if row.kind == kind]:
        # A wrong place or parameter list is not explained by the names alone.
        if kind == "kernel" and len(namesakes) <= _MAX_LISTED and ("/" in query or query.rstrip().endswith(")")):
            listed = [_call(_queries(match)[-1], match.variant) for match in _kernels(file, namesakes)]
        else:
            listed = [_call(row.name, row.variant) for row in namesakes]
        return KernelLookupError(f"{asked}; it has:{_list(list(dict.fromkeys(listed)))}")
    stems = sorted({stem(row.name) for row in file.names() if row.kind == kind})
    if nearest := difflib.get_close_matches(name, stems, 1):
        return KernelLookupError(f'{asked}; did you mean "{nearest[0]}"?')
    return KernelLookupError(f"{asked}; it has:{_list(stems)}" if stems else f"{asked}, nor any other")
