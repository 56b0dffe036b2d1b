"""`cudaaot --cmake-dir`, and what the CMake package asks when a project is configured."""

import hashlib
import os
import sys
from pathlib import Path

import click

import cudaaot
from cudaaot.errors import Error
from cudaaot.files import replacing
from .output import printable

_CONFIG = "cudaaotConfig.cmake"


def cmake_dir() -> Path:
    """A folder that tells CMake both this cudaaot and this Python, whose environment holds the compilers.

    The package's own does so if it lies in that environment. For an editable install and the like, one is written.
    """
    own = Path(cudaaot.__file__).absolute().with_name("cmake")
    library = own.parents[2]
    if library.parent.parent == Path(sys.prefix) and Path(sys.prefix, "bin", library.name).is_file():
        return own
    import platformdirs

    text = os.fsencode(f"set(_cudaaot_python [==[{sys.executable}]==])\ninclude([==[{own / _CONFIG}]==])\n")
    folder = platformdirs.user_data_path("cudaaot") / "cmake" / hashlib.sha256(text).hexdigest()[:16]
    if not (folder / _CONFIG).is_file():  # to write it again would configure its projects again
        with replacing(folder / _CONFIG) as file:
            file.write(text)
    return folder


@click.command()
@click.argument("manifest")
def describe(manifest: str) -> None:
    """Print the name of a manifest's C files, and its path. Its sources may not have been generated yet."""
    from cudaaot.builder.manifest.document import read_tables
    from cudaaot.builder.manifest.read import find_manifest, package_name
    from cudaaot.export import names

    try:
        path = find_manifest(manifest)
        name = names.of_c_files(package_name(read_tables(path)))
        click.echo(os.fsencode(f"{name}\n{path}"))
    except Error as error:
        raise click.ClickException(printable(str(error), lines=True)) from None
