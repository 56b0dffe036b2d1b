"""`cudaaot export`"""

from pathlib import Path
from typing import get_args

import click

from cudaaot.errors import TargetError, abridged
from cudaaot.export.formats import Format, export
from cudaaot.targets import Target
from .output import counted, echo_json, json_option, printable

_MAX_NAMED = 5
_FILE_SUFFIXES = (".cudaaot", ".whl", ".fatbin", ".cubin", ".ptx", ".py", ".c", ".h", ".rs")


def _parse_targets(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> list[Target]:
    if not values:
        return []
    from cudaaot.builder.build import resolve_targets

    try:
        return resolve_targets(values)
    except TargetError as error:
        raise click.BadParameter(str(error)) from None


@click.command()
@click.argument("package", type=click.Path(path_type=Path))
@click.option("--format", "format_", type=click.Choice(get_args(Format)), required=True, help="What to write.")
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    default="dist",
    metavar="DIR",
    help="Write into this folder. [default: dist]",
)
@click.option(
    "--target",
    "targets",
    metavar="SM",
    multiple=True,
    callback=_parse_targets,
    help="Keep only the images that serve this SM, or 'native'. Repeatable.",
)
@click.option("--requires", metavar="REQUIREMENT", multiple=True, help="Make the wheel depend on this. Repeatable.")
@json_option
def command(
    package: Path, format_: Format, output: Path, targets: list[Target], requires: tuple[str, ...], as_json: bool
) -> None:
    """Write a package as a wheel, or in another format.

    \b
    wheel    the Python package, ready for pip
    python   an importable package, with a typed name for each kernel
    c        a header and a source, with a typed function for each kernel
    rust     a crate of the same
    fatbin   a fatbin for each source, for a loader of your own
    cubin    each image as a .cubin or .ptx file
    package  a smaller package, with --target
    """
    if requires and format_ != "wheel":
        raise click.UsageError("--requires is only for --format wheel")
    if output.suffix in _FILE_SUFFIXES and not output.is_dir():
        raise click.UsageError(f"-o takes a folder, and {printable(str(output))} looks like a file")
    files, missing, removed, outdated, unchecked = export(package, format_, output, targets, requires)
    if missing:
        listed = ", ".join(abridged([match.label for match in missing], _MAX_NAMED, "..."))
        note = f"warning: left out {counted(len(missing), 'kernel')} with no image for these targets: {listed}"
        click.echo(printable(note), err=True)
    if unchecked:
        listed = ", ".join(abridged([match.label for match in unchecked], _MAX_NAMED, "..."))
        note = f"note: a {format_} holds no contract, so its loader must keep to those of {listed}; see cudaaot inspect"
        click.echo(printable(note), err=True)
    for path in removed:
        click.echo(printable(f"note: removed {path}, which the package no longer gives"), err=True)
    for path in outdated:
        click.echo(printable(f"warning: {path} is of an earlier export; the package lacks its target"), err=True)
    if as_json:
        echo_json({"files": list(map(str, files)), "missing": [match.query for match in missing]})
    else:
        click.echo("\n".join(printable(str(path)) for path in files))
