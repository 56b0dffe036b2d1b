"""Finding a kernel or a variable by what a user types."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from cudaaot.errors import KernelLookupError
from cudaaot.image import Alias, Image, KernelInfo, Variable, Variant, describe_variant
from cudaaot.package.names import canonical, stem
from cudaaot.package.reader import Archive, Name

_MOST_LISTED = 20


@dataclass(frozen=True)
class Match:
    """One kernel: the images that hold it, and what it is in each."""

    name: str
    variant: Variant
    holders: tuple[tuple[Image, KernelInfo], ...]
    # What to pass to a lookup, along with `variant`, to get this kernel and no other of its name.
    spelling: str = ""

    @property
    def label(self) -> str:
        """What to call the kernel in a message."""
        return _call(self.spelling or self.name, self.variant)


def variant_text(value: object) -> str:
    """A matrix value as a package records it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def find_kernel(archive: Archive, query: str, keywords: Mapping[str, object] | None = None) -> Match:
    """`query` is `[module/[source/]]name[<arguments>][(parameter types)]`, or a symbol."""
    place, name, params = _split(query)
    wanted = {key: canonical(variant_text(value)) for key, value in (keywords or {}).items()}
    # A hint that spares parsing thousands of variants: the longest word of each value, and the name.
    hints = (name, *(max(_words(value), key=len, default="") for value in wanted.values()))
    rows = [row for row in archive.names(stem(name), hints) if row.kind == "kernel" and _has(row.variant, wanted)]
    for tier in _tiers(rows, name):
        matches = _join(
            match
            for row in tier
            for match in _kernels(archive, row)
            if _is_in(match.holders[0][0], place) and (params is None or params in _param_spellings(match))
        )
        if len(matches) == 1:
            return matches[0]
        if matches:
            listed = [_call(m.spelling, m.variant) for m in _spelled(matches)]
            raise KernelLookupError(f'"{query}" matches {len(matches)} kernels; ask for one of:{_list(listed)}')
    if name.startswith("_Z"):
        for match in all_kernels(archive):
            if match.holders[0][1].symbol == name and _has(match.variant, wanted):
                return find_kernel(archive, match.spelling, dict(match.variant))
    raise _unknown(archive, "kernel", query, name, wanted)


def all_kernels(archive: Archive) -> list[Match]:
    """Every kernel, once for each variant and under its manifest's name for it, in the package's order."""
    found: dict[tuple[str, Variant], dict[object, list[tuple[Image, KernelInfo]]]] = {}
    for image in archive.images():
        for info in image.kernels:
            for alias in info.aliases or (Alias(info.name, image.variant),):
                # An alias with arguments is only another spelling of the C++ name.
                name = info.name if "<" in alias.name or stem(info.name) == stem(alias.name) else alias.name
                holders = found.setdefault((name, alias.variant), {})
                holders.setdefault((image.module, image.source, info.symbol), []).append((image, info))
    return [
        match
        for (name, variant), places in found.items()
        for match in _spelled(_join(Match(name, variant, tuple(held)) for held in places.values()))
    ]


def find_variable(
    archive: Archive, query: str, keywords: Mapping[str, object] | None = None
) -> list[tuple[Image, Variable]]:
    """Every image's copy of a variable. `query` is `[module/[source/]]name`."""
    place, name, _ = _split(query)
    wanted = {key: canonical(variant_text(value)) for key, value in (keywords or {}).items()}
    rows = [row for row in archive.names(stem(name)) if row.kind == "variable" and _has(row.variant, wanted)]
    for tier in _tiers(rows, name):
        found = [
            (image, variable)
            for row in tier
            for image in archive.metadata(row.number)
            for variable in image.variables
            if _is_in(image, place) and canonical(variable.name) == row.name
        ]
        if len({image.target for image, _ in found}) < len(found):
            listed = sorted({_call(f"{i.module}/{i.source}/{v.name}", i.variant) for i, v in found})
            raise KernelLookupError(f'"{query}" matches {len(listed)} variables; ask for one of:{_list(listed)}')
        if found:
            return found
    raise _unknown(archive, "variable", query, name, wanted)


def _split(query: str) -> tuple[str, str, str | None]:
    """The place, the canonical name, and the canonical parameter list if there is one."""
    slash = query.partition("<")[0].rfind("/")
    place, name = query[: max(slash, 0)], canonical(query[slash + 1 :])
    if name.endswith(")"):
        depth = 0
        for at in range(len(name) - 1, -1, -1):
            depth += (name[at] == ")") - (name[at] == "(")
            if depth == 0:
                return place, name[:at], name[at + 1 : -1]
    return place, name, None


def _words(text: str) -> list[str]:
    return "".join(c if c.isalnum() else " " for c in text).split()


def _has(variant: Variant, wanted: Mapping[str, str]) -> bool:
    values = dict(variant)
    return all(key in values and canonical(values[key]) == value for key, value in wanted.items())


def _tiers(rows: list[Name], name: str) -> list[list[Name]]:
    """Rows by how well they match: whole names, then without template arguments, then both by suffix."""
    tiers: list[list[Name]] = [[], [], [], []]
    for row in rows:
        for tier, spelling in enumerate((row.name, row.name.partition("<")[0])):
            if spelling == name or spelling.endswith(f"::{name}"):
                tiers[tier + 2 * (spelling != name)].append(row)
                break
    return tiers


def _kernels(archive: Archive, row: Name) -> list[Match]:
    """The kernels that one row stands for: several if the name is overloaded."""
    holders: dict[str, list[tuple[Image, KernelInfo]]] = {}
    label = row.name
    for image in archive.metadata(row.number):
        for info in image.kernels:
            for alias in info.aliases or (Alias(info.name, image.variant),):
                if alias.variant == row.variant:
                    for spelling in (info.name, alias.name):
                        if row.name[-1:] == spelling.rstrip()[-1:] and canonical(spelling) == row.name:
                            holders.setdefault(info.symbol, []).append((image, info))
                            label = spelling
                            break
    return [Match(label, row.variant, tuple(dict.fromkeys(held))) for held in holders.values()]


def _is_in(image: Image, place: str) -> bool:
    module, _, source = place.partition("/")
    return module in ("", image.module) and source in ("", image.source)


def _param_spellings(match: Match) -> set[str]:
    return {
        canonical(", ".join(spelled))
        for _, info in match.holders
        for spelled in ([p.type.name for p in info.params], map(str, info.params))
    }


def _join(matches: Iterable[Match]) -> list[Match]:
    """Count one kernel once, whatever names found it, and make one of namesakes with disjoint targets."""
    distinct: dict[object, Match] = {}
    for match in matches:
        image, info = match.holders[0]
        distinct.setdefault((image.module, image.source, image.variant, info.symbol), match)
    found = list(distinct.values())
    holders = tuple(holder for match in found for holder in match.holders)
    if len({canonical(match.name) for match in found}) != 1 or len({i.target for i, _ in holders}) < len(holders):
        return found
    shared = tuple(pair for pair in found[0].variant if all(pair in match.variant for match in found))
    values = {pair for match in found for pair in match.variant}
    if len(dict(values)) < len(values):
        return found  # they differ in a matrix value, so they are different kernels
    return [Match(found[0].name, shared, holders)]


def _spelled(matches: list[Match]) -> list[Match]:
    """Give each match the shortest spelling that tells it from the others."""

    def spellings(match: Match) -> list[str]:
        image, info = match.holders[0]
        types = f"({', '.join(param.type.name for param in info.params)})"
        places = ("", f"{image.module}/", f"{image.module}/{image.source}/")
        return [f"{place}{match.name}{params}" for params in ("", types) for place in places]

    options = [spellings(match) for match in matches]
    uses: dict[tuple[str, Variant], int] = {}
    for match, spelled in zip(matches, options, strict=True):
        for spelling in spelled:
            uses[spelling, match.variant] = uses.get((spelling, match.variant), 0) + 1
    return [
        Match(m.name, m.variant, m.holders, next((s for s in spelled if uses[s, m.variant] == 1), spelled[-1]))
        for m, spelled in zip(matches, options, strict=True)
    ]


def _call(spelling: str, variant: Variant) -> str:
    return f"{spelling}  ({describe_variant(variant)})" if variant else spelling


def _list(lines: list[str]) -> str:
    more = [f"and {len(lines) - _MOST_LISTED:,} more"] if len(lines) > _MOST_LISTED else []
    return "".join(f"\n  {line}" for line in lines[:_MOST_LISTED] + more)


def _unknown(archive: Archive, kind: str, query: str, name: str, wanted: Mapping[str, str]) -> KernelLookupError:
    import difflib

    asked = f'{archive.name} has no {kind} "{query}"'
    if wanted:
        asked += f" with {describe_variant(tuple(wanted.items()))}"
    rows = [row for row in archive.names() if row.kind == kind]
    if namesakes := [row for row in rows if stem(row.name) == stem(name)]:
        listed = list(dict.fromkeys(_call(row.name, row.variant) for row in namesakes))
        return KernelLookupError(f"{asked}; it has:{_list(listed)}")
    stems = sorted({stem(row.name) for row in rows})
    if nearest := difflib.get_close_matches(stem(name), stems, 1):
        return KernelLookupError(f'{asked}; did you mean "{nearest[0]}"?')
    return KernelLookupError(f"{asked}; it has:{_list(stems)}" if stems else f"{asked}, nor any other")
