"""`cudaaot diff`"""

import re
from collections.abc import Sequence
from pathlib import Path

import click

from cudaaot.contract import Contract
from cudaaot.package.contents import open_contents
from cudaaot.package.diff import Change, Constant, Figure, compare
from .abbreviations import abbreviated, clipped
from .contracts import contract_json, contract_lines
from .inspect_text import shape
from .output import counted, echo_json, human_size, json_option, printable
from .tables import paragraph, table

# GitHub takes 65,536 characters in a comment.
_MAX_MARKDOWN_CHARS = 60_000
_MAX_MARKDOWN_CELL = 240
_IN_LINES = ("signature", "contract")  # too long for a table


@click.command()
@click.argument("old", type=click.Path(path_type=Path))
@click.argument("new", type=click.Path(path_type=Path))
@click.option(
    "--check", is_flag=True, help="Fail on a removed kernel, a changed signature or contract, or a new spill."
)
@click.option("--markdown", is_flag=True, help="Write the result as Markdown, for a pull request.")
@json_option
def command(old: Path, new: Path, check: bool, markdown: bool, as_json: bool) -> None:
    """Show the kernels, signatures, contracts and resources that changed between two packages or binaries."""
    if markdown and as_json:
        raise click.UsageError("give only one of --markdown and --json")
    with open_contents(old) as before, open_contents(new) as after:
        changes = compare(before, after)
    breaking = sum(change.breaking for change in changes)
    summary = f"{counted(len(changes), 'change')}, {breaking:,} breaking" if changes else "No changes"
    if before.size != after.size:
        summary += f"; size {human_size(before.size)} -> {human_size(after.size)}"
    if as_json:
        rows = [_row(change) for change in changes]
        echo_json({"old_size": before.size, "new_size": after.size, "breaking": breaking, "changes": rows})
    elif markdown:
        _show_markdown(summary, changes)
    else:
        _show_tables(changes)
        paragraph(summary, bold=True, color="red" if breaking else None)
    if check and breaking:
        click.get_current_context().exit(1)


def _row(change: Change) -> dict[str, object]:
    kernel = change.kernel.query if change.kernel else {"kernel": None, "variant": {}}
    values = {"target": change.target and str(change.target), "old": _json(change.old), "new": _json(change.new)}
    return vars(change) | kernel | values


def _json(value: Figure) -> object:
    if isinstance(value, Constant):
        return value._asdict()
    return contract_json(value) if isinstance(value, Contract) else value


def _label(change: Change) -> str:
    return change.kernel.label if change.kernel else "all"


def _what(change: Change) -> str:
    if change.what == "signature" and change.old == change.new:
        return "parameter layout"
    if change.what == "code":
        return "code digest"
    return "spills" if change.what == "spill_bytes" else change.what.removesuffix("_bytes").replace("_", " ")


def _figure(change: Change, value: Figure) -> str:
    if value is None:
        return "" if change.what in ("added", "removed") else "-"
    if isinstance(value, Constant):
        return f"{value.name} = {value.value}"
    if isinstance(value, tuple):
        return shape(value)
    return f"{value:,}" if isinstance(value, int) else str(value)


def _lines(change: Change) -> tuple[list[str], list[str]]:
    """What only the old side has, and what only the new."""
    if change.what != "contract":
        return [_figure(change, change.old)], [_figure(change, change.new)]
    old, new = (
        contract_lines(side) if isinstance(side, Contract) else ["no contract"] for side in (change.old, change.new)
    )
    shared = set(old) & set(new)
    if shared == {*old, *new}:  # only their order changed
        return old, new
    return [line for line in old if line not in shared], [line for line in new if line not in shared]


def _show_tables(changes: Sequence[Change]) -> None:
    for breaking in (True, False):
        if its := [change for change in changes if change.breaking == breaking]:
            paragraph("Breaking changes" if breaking else "Changes", bold=True, color="red" if breaking else None)
            rows = [
                (_what(c), str(c.target or "all"), _figure(c, c.old), _figure(c, c.new), _label(c))
                for c in its
                if c.what not in _IN_LINES
            ]
            if rows:
                table(("change", "target", "old", "new", "kernel"), rows, names=True)
            for change in its:
                if change.what in _IN_LINES:
                    _show_lines(change)
            click.echo()


def _show_lines(change: Change) -> None:
    paragraph(f"{_what(change)} of {_label(change)}{f' on {change.target}' if change.target else ''}:")
    for sign, color, lines in zip("-+", ("red", "green"), _lines(change), strict=True):
        for line in lines:
            paragraph(f"{sign} {line}", indent=2, color=color)


def _show_markdown(summary: str, changes: Sequence[Change]) -> None:
    click.echo(f"**Kernels: {summary}**")
    if changes:
        click.echo("\n| kernel | target | change | old | new |\n|---|---|---|---|---|")
    room = _MAX_MARKDOWN_CHARS
    labels = abbreviated([_label(change) for change in changes], _MAX_MARKDOWN_CELL)
    for shown, (change, label) in enumerate(zip(changes, labels, strict=True)):
        what = f"**{_what(change)} (breaking)**" if change.breaking else _what(change)
        old, new = ("; ".join(lines) for lines in _lines(change))
        if change.what in (*_IN_LINES, "constant"):  # text from the file
            old, new = old and _code(old), new and _code(new)
        kernel = "all" if change.kernel is None else _code(label)
        row = f"| {kernel} | {change.target or 'all'} | {what} | {old} | {new} |"
        room -= len(row) + 1
        if room < 0:
            click.echo(f"\nAnd {len(changes) - shown:,} more.")
            break
        click.echo(row)


def _code(text: str) -> str:
    """A code span for a table's cell, which nothing in the text can end."""
    # Renderers disagree on a backslash before an escaped bar, so the two are kept apart.
    text = clipped(printable(text), _MAX_MARKDOWN_CELL).replace("\\|", "\\ |").replace("|", "\\|")
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"
