"""What all commands share in writing their results."""

import json

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Write the result as JSON.")


def echo_json(result: object) -> None:
    click.echo(json.dumps(result, indent=2))


def error_text(error: Exception) -> str:
    return f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)


def echo_error(error: Exception) -> None:
    click.echo(f"error: {printable(error_text(error), lines=True)}", err=True)


def printable(text: str, *, lines: bool = False) -> str:
    """Spell out control characters, so that text from a file cannot drive the terminal."""
    if text.isprintable():
        return text
    kept = "\n\t" if lines else ""
    return "".join(c if c.isprintable() or c in kept else c.encode("unicode_escape").decode() for c in text)


def human_size(size: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size} B"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
