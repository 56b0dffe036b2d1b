import json

import pytest
from markdown_it import MarkdownIt
from projects import run_cli
from samples import FLOAT, INT, image, kernel, package, saved

from cudaaot.signature import Field, Type

OLD = [kernel("gone"), kernel("retyped", INT), kernel("grown", registers=32)]
NEW = [kernel("retyped", FLOAT), kernel("grown", registers=40, spill_bytes=8)]


@pytest.fixture
def diff(tmp_path):
    def run(old, new, *options):
        paths = (saved(tmp_path / name, package(image("sm_90", *side))) for name, side in (("old", old), ("new", new)))
        return run_cli("diff", *paths, *options, env={"COLUMNS": "80"})

    return run


def test_the_table_has_breaking_changes_first_and_fails_only_with_check(diff):
    result = diff(OLD, NEW)
    shown = [" ".join(line.split()) for line in result.stdout.splitlines() if line]
    assert shown[:-1] == [
        "Breaking changes",
        "change target old new kernel",
        "spills sm_90 0 8 grown",
        "removed all gone",
        "signature of retyped:",
        "- retyped(int p0)",
        "+ retyped(float p0)",
        "Changes",
        "change target old new kernel",
        "registers sm_90 32 40 grown",
    ]
    assert shown[-1].startswith("4 changes, 3 breaking")
    assert (result.returncode, diff(OLD, NEW, "--check").returncode) == (0, 1)


def test_check_passes_when_nothing_breaks(diff):
    assert diff(OLD, OLD, "--check").stdout == "No changes\n"
    assert diff(OLD, [*OLD[:2], kernel("grown", registers=99), kernel("added")], "--check").returncode == 0


def test_json(diff):
    report = json.loads(diff(OLD, NEW, "--json").stdout)
    registers = {
        "kernel": "grown",
        "variant": {},
        "what": "registers",
        "target": "sm_90",
        "old": 32,
        "new": 40,
        "breaking": False,
    }
    assert (report["breaking"], report["changes"][-1]) == (3, registers)


@pytest.mark.parametrize("name", ["a<b | c>", "`` [x](y) <img src=x> `", "a\\|b @someone", "a\n\n# b"])
def test_a_name_stays_one_code_span_in_markdown(diff, name):
    html = MarkdownIt("commonmark").enable("table").render(diff([kernel(name)], [], "--markdown").stdout)
    first, *others = (cell.partition("</td>")[0] for cell in html.split("<td>")[1:])
    assert first.startswith("<code>") and first.endswith("</code>") and first.count("<") == 2
    assert others == ["all", "<strong>removed (breaking)</strong>", "", ""]


def test_markdown_fits_a_comment(diff):
    old, new = ([kernel(f"k{n}<{'|`' * 500}>", type_) for n in range(200)] for type_ in (INT, FLOAT))
    markdown = diff(old, new, "--markdown").stdout
    assert len(markdown) < 65_536
    assert markdown.endswith("more.\n")


def test_a_change_within_a_struct_is_shown_where_it_is(diff):
    def outer(*names):
        inner = Type("Size", "struct", 8, 4, fields=tuple(Field(name, INT, 4 * at) for at, name in enumerate(names)))
        return [kernel("k", Type("Params", "struct", 8, 4, fields=(Field("size", inner, 0),)))]

    shown = diff(outer("rows", "columns"), outer("columns", "rows")).stdout
    assert "- p0.size: {int rows, int columns} of 8 bytes\n  + p0.size: {int columns, int rows} of 8 bytes" in shown
