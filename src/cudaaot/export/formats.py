"""Writing a package in another format."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from cudaaot.errors import BuildError, PackageError
from cudaaot.files import replacing
from cudaaot.package.bare import read_bare
from cudaaot.package.lookup import Match
from cudaaot.targets import Target, listing
from cudaaot.toolchain.discovery import find_toolkit
from cudaaot.toolchain.nvfatbin import bundle
from . import names, python, stale
from .subset import Subset, open_subset

Format = Literal["wheel", "python", "c", "rust", "fatbin", "cubin", "package"]

# Each file's name within a folder, and its bytes.
Files = Iterable[tuple[str, bytes]]

# Of the formats whose file names follow the package's sources.
_SUFFIXES = {"fatbin": (".fatbin",), "cubin": (".cubin", ".ptx")}


class Exported(NamedTuple):
    files: list[Path]
    missing: tuple[Match, ...]  # kernels with no image for the targets
    removed: Sequence[Path] = ()  # those of an earlier export that the package no longer gives
    outdated: Sequence[Path] = ()  # the same, but kept, since they are for targets that the package lacks
    unchecked: Sequence[Match] = ()  # kernels whose contracts the format cannot hold


def export(
    package: Path, format_: Format, folder: Path, targets: Sequence[Target] = (), requires: Sequence[str] = ()
) -> Exported:
    """With no targets, it keeps all. `requires` are a wheel's dependencies."""
    with open_subset(package, targets) as subset:
        match format_:
            case "python":
                home = folder / python.import_name(subset)
                if home.is_symlink():  # the package chose this name, and must not choose a place outside the folder
                    raise BuildError(f"{home} is a link, which an export does not follow; choose another folder")
                written = write_python(subset, home)
            case "wheel":
                from .wheel import wheel

                written = _write(subset, folder, [wheel(subset, requires)])
            case "c" | "rust":
                written = _write(subset, folder, _sources(subset, format_, folder))
            case "package":
                written = _write(subset, folder, [(_package_name(subset, targets), subset.package())])
            case "cubin":
                written = _write(subset, folder, _images(subset))
            case "fatbin":
                written = _write(subset, folder, list(_fatbins(subset)))  # all, or none if nvFatbin refuses one
    if format_ not in _SUFFIXES:
        return Exported(written, subset.missing)
    stale.mark(subset, written)
    removed, outdated = stale.remove_stale(subset, folder, _SUFFIXES[format_])
    unchecked = [
        kernel
        for kernel in subset.kernels.values()
        if any(kernel.alias_in(image, info).contract for image, info in kernel.holders)
    ]
    return Exported(written, subset.missing, removed, outdated, unchecked)


def write_python(subset: Subset, home: Path) -> list[Path]:
    """Make the folder `home` an importable package."""
    python.check_replaceable(home)
    return _write(subset, home, python.python_files(subset).items())


def _sources(subset: Subset, language: str, folder: Path) -> Files:
    """A program often has the name of its kernels, and its own demo.c or Cargo.toml must not be lost."""
    from .native import c, rust, text

    files = c.c_files(subset) if language == "c" else rust.rust_files(subset)
    for name, content in files.items():
        path, first_line = folder / name, content[: content.find(b"\n")]
        if link := next((folder / each for each in Path(name).parents[:-1] if (folder / each).is_symlink()), None):
            raise BuildError(f"{link} is a link, which an export does not follow; choose another folder")
        if text.MARK.encode() in first_line and path.is_file():
            with path.open("rb") as file:
                if file.read(len(first_line)) != first_line:
                    raise BuildError(
                        f"{path} was not made by cudaaot, and will not be overwritten; choose another folder"
                    )
    return files.items()


def _package_name(subset: Subset, targets: Sequence[Target]) -> str:
    name = subset.file.name
    if not re.fullmatch(r"\w[\w.-]{0,99}", name, re.ASCII):
        name = names.words(name)[: names.MAX_LENGTH] or "kernels"
    return ".".join(filter(None, (name, listing(targets, "."), "cudaaot")))


def _images(subset: Subset) -> Iterator[tuple[str, bytes]]:
    for stem, images in subset.sources.items():
        for image in images:
            yield f"{stem}.{image.target}.{image.kind}", subset.file.read(image)


def _fatbins(subset: Subset) -> Iterator[tuple[str, bytes]]:
    """One for each source and variant, since the driver takes a single image from a fatbin."""
    library = find_toolkit().require("nvfatbin", "exporting a fatbin")
    for stem, images in subset.sources.items():
        codes = [(image.target, subset.file.read(image)) for image in images]
        try:
            for _, code in codes:
                read_bare(code)  # nvFatbin can crash on a malformed cubin
            yield f"{stem}.fatbin", bundle(library, codes)
        except PackageError as error:
            raise PackageError(f"{subset.file.label}: an image of {images[0].source} is malformed: {error}") from None
        except BuildError as error:
            raise BuildError(f"{images[0].source}: {error}; export with the toolkit that built it") from None


def _write(subset: Subset, folder: Path, files: Files) -> list[Path]:
    written = []
    for name, content in files:
        path = folder / name
        if path.exists() and path.samefile(subset.path):
            raise BuildError(f"{path} is the package that is being exported; choose another folder")
        with replacing(path, durable=False) as output:
            output.write(content)
        written.append(path)
    return written
