"""Turning a manifest's paths and globs into files and folders."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..sources import GLOBBED_SUFFIXES, IN_PACKAGES, OUTSIDE, SOURCE_SUFFIXES, Place, is_container
from .table import Table

_NOT_SEARCHED = ("build", "dist", "node_modules", "site-packages", "third_party", "__pycache__")


def sources(table: Table, exclude: Sequence[str], folder: Path, searched: set[str]) -> tuple[Place, ...]:
    patterns = table.strings("sources")
    if not patterns:
        raise table.error('needs sources; add sources = ["kernel.cu"] to it')
    excluded = [name for pattern in exclude for name in _expand(pattern, folder)]
    below = tuple(f"{name}/" for name in excluded)
    found: dict[str, Place] = {}
    for pattern in patterns:
        names = _expand(pattern, folder)
        if names != [_normalized(pattern)]:
            suffixes = SOURCE_SUFFIXES if is_container(_normalized(pattern)) else GLOBBED_SUFFIXES
            names = [name for name in names if name.lower().endswith(suffixes) and (folder / name).is_file()]
            folders = _expand(os.path.dirname(_normalized(pattern)) or ".", folder)
            searched.update(os.path.normpath(folder / name) for name in folders if (folder / name).is_dir())
        if not names:
            raise table.error(
                f'sources: "{pattern}" matches no source in {os.path.abspath(folder)}{_hint(pattern, folder)}'
            )
        for name in names:
            if (folder / name).is_dir():
                raise table.error(f'sources: "{pattern}" is a folder; write "{name}/*.cu"')
            if not name.lower().endswith(SOURCE_SUFFIXES):
                raise table.error(f'sources: "{pattern}" must end in one of {", ".join(SOURCE_SUFFIXES)}')
            if name not in excluded and not name.startswith(below):
                relative = os.path.relpath(name, folder) if os.path.isabs(name) else name
                found.setdefault(relative, Place(relative, os.path.abspath(folder / name)))
    if not found:
        raise table.error("has no sources left after exclude")
    return tuple(found.values())


def include_folders(entries: Sequence[tuple[Table, Any]], folder: Path) -> tuple[Place, ...]:
    found: list[Place] = []
    for table, entry in entries:
        if isinstance(entry, dict):
            place = _in_package(table.inline("include", entry))
        else:
            name = _normalized(table.checked("each entry of include", entry, str))
            path = os.path.realpath(folder / name)
            place = Place(f"{OUTSIDE}/include/{len(found)}" if os.path.isabs(name) else name, path)
        if not os.path.isdir(place.path):
            raise table.error(f"include: {place.path} is not a folder; paths are relative to the manifest")
        if place.path not in [earlier.path for earlier in found]:
            found.append(place)
    return tuple(found)


def own_files(folder: Path) -> Iterator[str]:
    """The project's own files, without those of its tools and environments."""
    for root, folders, files in os.walk(folder):
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith(".")
            and name not in _NOT_SEARCHED
            and not any(Path(root, name, mark).exists() for mark in ("pyvenv.cfg", "conda-meta", "CMakeCache.txt"))
        )
        for name in sorted(files):
            path = Path(root, name)
            if path.is_file() and (relative := path.relative_to(folder).as_posix()).isprintable():
                yield relative


def _in_package(entry: Table) -> Place:
    from importlib.util import find_spec

    entry.allow(("package", "path"), "include ")
    package, inside = entry.get("package", str) or "", _normalized(entry.get("path", str) or ".")
    if not re.fullmatch(r"\w+(\.\w+)*", package):
        raise entry.error(
            'include needs an import name, as in { package = "cutlass_library", path = "source/include" }'
        )
    # Finding only the top package imports nothing, and so runs none of its code.
    top, *rest = package.split(".")
    spec = find_spec(top)
    if spec is None or not spec.submodule_search_locations:
        raise entry.error(f'include: the Python package "{package}" is not installed; install it beside cudaaot')
    paths = [os.path.normpath(os.path.join(root, *rest, inside)) for root in spec.submodule_search_locations]
    return Place(os.path.normpath(f"{IN_PACKAGES}{package}/{inside}"), next(filter(os.path.isdir, paths), paths[0]))


def _normalized(pattern: str) -> str:
    return os.path.normpath(pattern.strip().replace("\\", "/"))


def _expand(pattern: str, folder: Path) -> list[str]:
    name = _normalized(pattern)
    if os.path.exists(folder / name):
        return [name]
    return sorted(map(os.path.normpath, glob.glob(name, root_dir=folder, recursive=True)))


def _hint(pattern: str, folder: Path) -> str:
    import difflib

    beside = _expand(os.path.join(os.path.dirname(_normalized(pattern)), "*"), folder)
    nearest = difflib.get_close_matches(_normalized(pattern), [n for n in beside if n.endswith(SOURCE_SUFFIXES)], 1)
    return f'; did you mean "{nearest[0]}"?' if nearest else ""
