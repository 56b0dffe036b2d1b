"""Reading `cudaaot.toml`, or `[tool.cudaaot]` in `pyproject.toml`."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from cudaaot.errors import ManifestError, TargetError
from cudaaot.targets import Target
from cudaaot.toolchain.options import parse_options
from ..sources import OBJECT_SUFFIXES, SOURCE_SUFFIXES
from . import globs, matrix
from .constants import check_constants, read_constants
from .contracts import read_contracts
from .document import read_tables
from .project import COMPILERS, Budget, Module, Project, Value
from .table import Table

BUILD_KEYS = (
    *("contracts", "targets", "ptx", "include", "defines", "options"),
    *("exclude", "matrix", "link", "compiler", "budget"),
)
MODULE_KEYS = ("sources", "kernels", "constants", *BUILD_KEYS)
BUDGET_KEYS = ("registers", "shared-bytes", "stack-bytes", "spill-bytes")

_NAME = re.compile(r"\w[\w.-]{0,99}")
_MACRO = re.compile(r"[A-Za-z_]\w*(\([\w\s,.]*\))?", re.ASCII)


def find_manifest(given: str | os.PathLike[str]) -> Path:
    path = Path(given)
    if path.suffix.lower() in SOURCE_SUFFIXES and not path.is_dir():
        raise ManifestError(
            f"{path} is a source, not a manifest; `cudaaot init` writes one for the sources in a folder"
        )
    if not path.is_dir():
        return path
    if not (path / "cudaaot.toml").exists() and (path / "pyproject.toml").exists():
        return path / "pyproject.toml"
    return path / "cudaaot.toml"


def read_manifest(path: Path, targets: Sequence[Target] = ()) -> Project:
    """`targets` replace those of `[build]`. A module with its own keeps those that run on these."""
    root = read_tables(path)
    root.allow(("package", "build", "modules"))
    package, defaults, tables = root.table("package"), root.table("build"), root.table("modules")
    package.allow(("name", "version"))
    if "constants" in defaults.values:
        raise defaults.error(f"cannot have constants, which belong to a module; move them to [{tables.title}.NAME]")
    defaults.allow(BUILD_KEYS)
    name = package_name(root)
    if not tables.values:
        raise tables.error(f'is missing; add a table like [{tables.title}.main] with sources = ["*.cu"]')
    if isinstance(tables.values.get("sources"), list | str):
        raise tables.error(f"holds named modules; move its keys into a table like [{tables.title}.main]")
    searched: set[str] = set()
    modules = [read_module(key, tables.table(key), defaults, path.parent, targets, searched) for key in tables.values]
    kept = tuple(module for module in modules if module.targets)
    if not kept:
        raise ManifestError(f"{path}: no module has a target that serves {', '.join(map(str, targets))}")
    skipped = tuple(module.name for module in modules if not module.targets)
    version = package.get("version", str)
    return Project(
        path, path.parent, name, version, kept, skipped=skipped, searched=tuple(sorted(searched)), asked=tuple(targets)
    )


def package_name(root: Table) -> str:
    package = root.table("package")
    name: str | None = package.get("name", str)
    if name is None:
        raise package.error('needs a name; add name = "demo" to it')
    _check_name(package, name)
    return name


def read_module(
    name: str, table: Table, defaults: Table, folder: Path, asked: Sequence[Target], searched: set[str]
) -> Module:
    """`asked` are the command line's targets. The folders that globs look in are added to `searched`."""
    table.allow(MODULE_KEYS)
    _check_name(table, name)

    def owner(key: str) -> Table:
        return table if key in table.values else defaults

    words: list[str] = []
    for each in (defaults, table):
        words += _option_words(each)
        try:
            options = parse_options(words)
        except ManifestError as error:
            raise each.error(f"options: {error}") from None
    link = owner("link").choice("link", ("rdc", "lto"))
    if link and _listed_targets(table, "ptx"):
        raise table.error("cannot embed ptx, since it is linked; remove ptx or link")
    targets = _targets(table, defaults, asked)
    if link and targets and not (targets := tuple(target for target in targets if not target.virtual)):
        raise table.error('is linked, and so needs a cubin target like "sm_90"')
    include = [(each, entry) for each in (defaults, table) for entry in each.items("include")]
    include += [(owner("options"), entry) for entry in options.include]
    module = Module(
        name,
        table.title,
        sources=globs.sources(table, owner("exclude").strings("exclude"), folder, searched),
        targets=targets,
        include=globs.include_folders(include, folder),
        defines={**_defines(defaults), **_defines(table)},
        options=options,
        kernels=_kernels(table),
        matrix=matrix.combinations(owner("matrix")),
        constants=read_constants(table),
        link=link,
        compiler=owner("compiler").choice("compiler", COMPILERS) or "auto",
        budgets=_budgets(owner("budget")),
        contracts=(*read_contracts(defaults, is_shared=True), *read_contracts(table)),
        declared=_declared_targets(table, defaults, is_linked=bool(link)) if asked else (),
    )
    for source in () if link else module.sources:
        if source.name.lower().endswith(OBJECT_SUFFIXES):
            raise table.error(f'sources: "{source.name}" must be linked; add link = "rdc" to the module')
    matrix.check_placeholders(module, table, {name for contract in module.contracts for name in contract.names})
    check_constants(module, table)
    return module


def _check_name(table: Table, name: str) -> None:
    if not _NAME.fullmatch(name):
        raise table.error(f'cannot be named "{name}"; use up to 100 letters, digits, "_", "-" and "."')


def _option_words(table: Table) -> list[str]:
    if not isinstance(table.values.get("options"), str):
        return table.strings("options")
    import shlex

    try:
        return shlex.split(table.strings("options")[0])
    except ValueError as error:
        raise table.error(f"options: {error}; write them as a list") from None


def parse_targets(values: Iterable[Any]) -> list[Target]:
    """Targets from their spellings. One string may hold several, as "sm_80;sm_90" does."""
    return [Target.parse(word) for value in values for word in re.split(r"[\s,;]+", str(value).strip())]


def _listed_targets(table: Table, key: str) -> list[Target]:
    try:
        targets = [] if table.values.get(key) is False else parse_targets(table.items(key))
    except TargetError as error:
        raise table.error(f"{key}: {error}") from None
    return [target.as_ptx() for target in targets] if key == "ptx" else targets


def _targets(table: Table, defaults: Table, asked: Sequence[Target]) -> tuple[Target, ...]:
    def serving(targets: list[Target]) -> list[Target]:
        return [t for t in targets if not asked or any(t.runs_on(wanted.sm) for wanted in asked)]

    if "targets" in table.values:
        declared = _listed_targets(table, "targets") + _listed_targets(table, "ptx")
        chosen = serving(declared)
    else:
        ptx = _listed_targets(table if asked or "ptx" in table.values else defaults, "ptx")
        chosen = declared = [*(asked or _listed_targets(defaults, "targets")), *serving(ptx)]
    if not declared:
        raise table.error(f'has no targets; add targets = ["sm_80", "sm_90"] to it or to [{defaults.title}]')
    return tuple(sorted(set(chosen), key=lambda target: target.order))


def _declared_targets(table: Table, defaults: Table, is_linked: bool) -> tuple[Target, ...]:
    try:
        return tuple(target for target in _targets(table, defaults, ()) if not (is_linked and target.virtual))
    except ManifestError:  # a manifest may leave its targets to the command line
        return ()


def _defines(table: Table) -> dict[str, Value]:
    defines = table.get("defines", dict) or {}
    for name, value in defines.items():
        if not _MACRO.fullmatch(name):
            raise table.error(f'defines: "{name}" is not a macro name; write defines = {{ NAME = value }}')
        matrix.check_value(table, f"defines.{name}", value)
    return defines


def _kernels(table: Table) -> tuple[tuple[str | None, str], ...]:
    value = table.values.get("kernels")
    if isinstance(value, dict):
        entries = [(name, table.checked(f"kernels.{name}", kernel, str)) for name, kernel in value.items()]
    else:
        entries = [(None, kernel) for kernel in table.strings("kernels")]
    for name, kernel in entries:
        if not kernel.strip() or re.search(r"[\n;#]", kernel):
            raise table.error(f'kernels: "{kernel}" is not a C++ name; write one like "reduce<float, 256>"')
        if name is not None and not re.fullmatch(r"[\w{}.-]+", name):
            raise table.error(f'kernels: "{name}" cannot be looked up; use letters, digits and "_"')
    return tuple(entries)


def _budgets(table: Table) -> tuple[Budget, ...]:
    budgets = []
    for entry in table.items("budget"):
        budget = table.inline("budget", entry)
        budget.allow(("kernels", *BUDGET_KEYS), "budget ")
        limits = {key: budget.checked(f"budget.{key}", entry[key], int) for key in BUDGET_KEYS if key in entry}
        if not limits or min(limits.values()) < 0:
            raise table.error("budget needs a limit of 0 or more, as in budget = { registers = 64 }")
        budgets += [Budget(pattern, limits) for pattern in budget.strings("kernels") or ["*"]]
    return tuple(budgets)
