"""Finding a kernel or a variable by what a user types."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakKeyDictionary

from cudaaot.errors import KernelLookupError, abridged
from cudaaot.image import Alias, Image, KernelInfo, Variable, Variant, describe_variant, variant_text
from . import dtype_values, index
from .name_table import Name
from .names import canonical, spellings, stem
from .reader import PackageFile

Keywords = Mapping[str, object] | None
Dtypes = Mapping[str, str] | None  # the keywords whose values are dtypes, each with that dtype's name

_MAX_LISTED = 20
_NO_DTYPES = (
    "\nThe package does not record which C++ types these values are. Pass a value's text, or rebuild the package "
    "from C++ sources with this release."
)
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

        def rank(alias: Alias) -> tuple[int, int]:
            return _distance(info, alias, canonical(self.name)), len(alias.variant)

        exact = min(index.aliases(image, info, [self.variant]), key=rank, default=None)
        if exact and rank(exact)[0] < 2:
            return exact
        # It was found by its C++ name, or its variant is only what it shares with a namesake for other targets.
        return min((alias for alias in index.aliases(image, info) if set(self.variant) <= set(alias.variant)), key=rank)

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
        asked = f'"{query}"{_with(keywords, dtypes) if dtypes else ""}'
        raise KernelLookupError(f"{asked} matches {len(matches)} kernels; ask for one of:{_list(listed)}")
    return matches[0]


def find_kernels(file: PackageFile, query: str, keywords: Keywords = None, dtypes: Dtypes = None) -> list[Match]:
    """Every variant and overload that matches equally well: at least one."""
    place, name, params = _split(query)

    def having(wanted: Mapping[str, str]) -> list[Match]:
        for namesakes, symbol in _candidates(file, name, wanted):
            if found := [match for match in namesakes.having(symbol, params) if _is_in(match.holders[0][0], place)]:
                return _join(found)
        return []

    for readings in _readings(file, "kernel", name, keywords, dtypes):
        if matches := [match for wanted in readings for match in having(wanted)]:
            return _spelled(matches)
    raise _unknown(file, "kernel", query, keywords, dtypes)


def _readings(
    file: PackageFile, kind: str, name: str, keywords: Keywords, dtypes: Dtypes
) -> Iterator[list[dict[str, str]]]:
    """The matrix values that the keywords may mean, in lots that fit equally well, the best first."""
    index.count_lookup(file)
    wanted = {key: canonical(variant_text(value)) for key, value in (keywords or {}).items()}
    yield [wanted]
    if not dtypes:
        return
    others = {key: text for key, text in wanted.items() if key not in dtypes}
    sought = _stem_of_symbol(name) or name
    lots: dict[tuple[int, ...], dict[Variant, None]] = {}
    for rank, rows in enumerate(_tiers(index.rows(file, sought, others), sought)):
        for row in rows:
            if row.kind == kind and _has(row.variant, others):
                fits = [dtype_values.fit(file, row, key, wanted[key], dtype) for key, dtype in dtypes.items()]
                if len(found := [fit for fit in fits if fit is not None]) == len(fits):
                    values = tuple((key, canonical(value)) for key, value in row.variant if key in dtypes)
                    lots.setdefault((rank, sum(found)), {})[values] = None
    for rank_and_fit in sorted(lots):
        yield [wanted | dict(values) for values in lots[rank_and_fit]]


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
    if its_stem := _stem_of_symbol(name):
        if (its_stem, values) not in kept:
            kept[its_stem, values] = _Namesakes(file, index.rows(file, its_stem, wanted), wanted)
        yield kept[its_stem, values], name


def _stem_of_symbol(name: str) -> str | None:
    if not name.startswith(("_Z", "__nv_static_")):
        return None
    from cudaaot.binary.names import plain_name

    return stem(canonical(plain_name(name)))


def all_kernels(file: PackageFile) -> list[Match]:
    """Every kernel, once for each variant and under its manifest's name for it, in the package's order."""
    found: dict[str, dict[Variant, dict[object, list[tuple[Image, KernelInfo]]]]] = {}
    for image in file.images():
        for info in image.kernels:
            for name, variant in dict.fromkeys((_listed_name(info, a), a.variant) for a in index.aliases(image, info)):
                places = found.setdefault(name, {}).setdefault(variant, {})
                places.setdefault((image.origin, info.symbol), []).append((image, info))
    kernels = []
    for name, variants in found.items():
        namesakes = []
        for variant, places in variants.items():
            namesakes += _join(Match(name, variant, tuple(holders)) for holders in places.values())
        kernels += _spelled(namesakes)
    return kernels


def _listed_name(info: KernelInfo, alias: Alias) -> str:
    is_cpp_name = "<" in alias.name or stem(info.name) == stem(alias.name)
    return info.name if is_cpp_name else alias.name


def _distance(info: KernelInfo, alias: Alias, name: str) -> int:
    """0 if a canonical name is the alias's own, 1 if the alias is listed by it, and 2 if it is only the function's."""
    return 0 if canonical(alias.name) == name else 1 if canonical(_listed_name(info, alias)) == name else 2


def find_variable(
    file: PackageFile, query: str, keywords: Keywords = None, dtypes: Dtypes = None
) -> list[tuple[Image, Variable]]:
    """Every image's copy of a variable. `query` is `[module/[source/]]name`."""
    place, name, _ = _split(query)

    def having(wanted: Mapping[str, str]) -> list[tuple[Image, Variable]]:
        rows = [row for row in index.rows(file, name, wanted) if row.kind == "variable" and _has(row.variant, wanted)]
        for tier in _tiers(rows, name):
            found = [
                (image, variable)
                for row in tier
                for image, variable in index.variables(file, row.number, row.name)
                if _is_in(image, place) and canonical(variable.name) == row.name
            ]
            if found:
                return found
        return []

    for readings in _readings(file, "variable", name, keywords, dtypes):
        found = [holder for wanted in readings for holder in having(wanted)]
        if len({image.target for image, _ in found}) < len(found):
            listed = sorted({_call(f"{i.module}/{i.source}/{v.name}", i.variant) for i, v in found})
            raise KernelLookupError(f'"{query}" matches {len(listed)} variables; ask for one of:{_list(listed)}')
        if found:
            return found
    raise _unknown(file, "variable", query, keywords, dtypes)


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
            for spelling, variant in _found_by(image, info, index.aliases(image, info, variants), names):
                holders.setdefault((spelling, variant, info.symbol), []).append((image, info))
        for (spelling, variant, _), held in holders.items():
            yield Match(spelling, variant, tuple(held))


def _found_by(
    image: Image, info: KernelInfo, aliases: Iterable[Alias], names: Container[tuple[str, Variant]]
) -> Iterable[tuple[str, Variant]]:
    """The name and variant of each kernel that one function is, under those of its aliases that have these names."""
    found: list[tuple[int, str, Alias]] = []
    for alias in aliases:
        if spelled := [name for name in (info.name, alias.name) if (canonical(name), alias.variant) in names]:
            distance = _distance(info, alias, canonical(spelled[-1])) if len(info.aliases) > 1 else 0
            found.append((distance, spelled[0], alias))
    # Two spellings of one type, or two names for one function, are one kernel, unless they have more to them.
    if not any(a.constants or a.contract or not set(a.variant).isdisjoint(image.named) for _, _, a in found):
        return [(spelling, alias.variant) for _, spelling, alias in found[:1]]
    nearest = min(distance for distance, _, _ in found)
    kept = [(spelling, alias) for distance, spelling, alias in found if distance == nearest]
    first = kept[0][1]
    if nearest == 2 and all(alias.contract == first.contract for _, alias in kept):
        kept = [
            (spelling, alias) for spelling, alias in kept if dict(alias.variant).keys() == dict(first.variant).keys()
        ]
    elif nearest == 2 and any(alias.name != first.name for _, alias in kept):
        kept = [(alias.name, alias) for _, alias in kept]  # only their own names tell their contracts apart
    return dict.fromkeys((spelling, alias.variant) for spelling, alias in kept)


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
    """Merge kernels of one name whose targets are disjoint."""
    found = list(matches)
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


def _with(keywords: Keywords, dtypes: Dtypes) -> str:
    texts = {key: canonical(variant_text(value)) for key, value in (keywords or {}).items()} | dict(dtypes or {})
    return f" with {describe_variant(tuple(texts.items()))}" if texts else ""


def _unknown(file: PackageFile, kind: str, query: str, keywords: Keywords, dtypes: Dtypes) -> KernelLookupError:
    import difflib

    name = stem(_split(query)[1])
    asked = f'{file.name} has no {kind} "{query}"{_with(keywords, dtypes)}'
    if namesakes := [row for row in file.names(name) if row.kind == kind]:
        # A wrong place or parameter list is not explained by the names alone.
        if kind == "kernel" and len(namesakes) <= _MAX_LISTED and ("/" in query or query.rstrip().endswith(")")):
            listed = [_call(_queries(match)[-1], match.variant) for match in _kernels(file, namesakes)]
        else:
            listed = [_call(row.name, row.variant) for row in namesakes]
        with_key = next((row for row in namesakes if not dict(row.variant).keys().isdisjoint(dtypes or ())), None)
        note = _NO_DTYPES if with_key and dtype_values.lacks_dtypes(file, with_key) else ""
        return KernelLookupError(f"{asked}; it has:{_list(list(dict.fromkeys(listed)))}{note}")
    stems = sorted({stem(row.name) for row in file.names() if row.kind == kind})
    if nearest := difflib.get_close_matches(name, stems, 1):
        return KernelLookupError(f'{asked}; did you mean "{nearest[0]}"?')
    return KernelLookupError(f"{asked}; it has:{_list(stems)}" if stems else f"{asked}, nor any other")
