"""The patterns by which budgets and contracts choose their kernels."""

from fnmatch import fnmatchcase

from cudaaot.package.names import canonical, spellings


def matches(name: str, pattern: str) -> bool:
    """Whether it fits the name in full, without its template arguments, or without its namespaces too."""
    spelled = spellings(canonical(name))
    return any(fnmatchcase(each, canonical(pattern)) for each in (spelled.full, spelled.template, spelled.bare))
