"""Contracts and constants in `inspect`, `diff` and `export`."""

import json
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt
from projects import run_cli
from readers import unzipped
from samples import FLOAT, INT, cubin_of, image, kernel, package, pointer, saved

from cudaaot.builder.manifest.expressions import parse
from cudaaot.contract import ArrayRule, Contract, Operation, spell
from cudaaot.image import Alias

EVEN = Operation("==", (Operation("%", ("p1", 2)), 0))
ROWS = ArrayRule("p0", shape=("rows", "p1"), starred=0, align=16, written=False)
CONTRACT = Contract((ROWS,), (EVEN,), (("SMEM", 64),), grid=("rows",), block=(32, 4), shared_bytes="SMEM")


def checked(target="sm_90", contract=CONTRACT, **constants):
    alias = Alias("k", constants=tuple(constants.items()), contract=contract)
    return image(target, kernel("k", pointer(FLOAT), INT, aliases=(alias,)), content=b"code")


@pytest.fixture
def cli(tmp_path):
    def run(command, *arguments, status=0):
        arguments = [
            saved(tmp_path / f"{at}.cudaaot", package(*each)) if isinstance(each, list) else each
            for at, each in enumerate(arguments)
        ]
        result = run_cli(command, *arguments, cwd=tmp_path, env={"COLUMNS": "100"})
        assert result.returncode == status, result.stderr
        return result

    return run


def lines(result):
    return [" ".join(line.split()) for line in result.stdout.splitlines() if line]


def test_the_overview_of_many_kernels_counts_those_with_a_contract(cli):
    others = image("sm_90", *(kernel(f"other{n}", INT) for n in range(20)), content=b"other code")
    assert "With a contract: 1 kernel." in lines(cli("inspect", [checked(SMEM=64), others]))


def test_inspect_spells_a_test_for_an_array_as_it_was_written():
    assert spell(parse("not p is None and q is not None")) == "p is not None and q is not None"


@pytest.mark.parametrize("options", [(), ("--kernel", "k")], ids=str)
def test_inspect_shows_each_once_with_the_targets_that_differ(cli, options):
    shown = lines(cli("inspect", [checked("sm_80", SMEM=64, TILE=8), checked(SMEM=64, TILE=16)], *options))
    at = shown.index("contract:")
    assert shown[at - 2 : at + 7] == [
        "constants on sm_80: SMEM = 64, TILE = 8",
        "constants on sm_90: SMEM = 64, TILE = 16",
        "contract:",
        "grid = [rows]",
        "block = [32, 4]",
        "shared-bytes = SMEM",
        "params.p0: shape = [*rows, p1], align = 16, written = false",
        "requires p1 % 2 == 0",
        "where SMEM = 64",
    ]


def test_inspect_gives_them_as_json(cli):
    (only,) = json.loads(cli("inspect", [checked(SMEM=64)], "--json").stdout)["images"]
    rule = dict.fromkeys(("length", "strides", "dtype", "box", "swizzle"))
    rule |= {"shape": ["*rows", "p1"], "align": "16", "optional": False, "written": False}
    contract = dict.fromkeys(("cluster", "cooperative", "dependent"))
    contract |= {"grid": ["rows"], "block": ["32", "4"], "shared_bytes": "SMEM", "requires": ["p1 % 2 == 0"]}
    contract |= {"params": {"p0": rule}, "values": {"SMEM": 64}}
    assert only["kernels"][0]["aliases"] == [
        {"name": "k", "variant": {}, "constants": {"SMEM": 64}, "contract": contract}
    ]


def test_diff_shows_the_lines_of_a_contract_that_changed(cli):
    looser = replace(CONTRACT, requires=())
    shown = lines(cli("diff", [checked(contract=looser)], [checked()], "--check", status=1))
    assert shown[:-1] == ["Breaking changes", "contract of k:", "+ requires p1 % 2 == 0"]
    shown = lines(cli("diff", [checked()], [checked(contract=looser)], "--check"))
    assert shown[:-1] == ["Changes", "contract of k:", "- requires p1 % 2 == 0"]


def test_diff_gives_both_contracts_and_each_constant_as_json(cli):
    old, new = [checked(contract=None, A=1, B=2)], [checked(B=3, C=4)]
    contract, *constants = json.loads(cli("diff", old, new, "--json").stdout)["changes"]
    assert (contract["what"], contract["old"], contract["new"]["grid"]) == ("contract", None, ["rows"])
    assert contract["breaking"]
    assert [(each["what"], each["old"], each["new"], each["breaking"]) for each in constants] == [
        ("constant", {"name": "A", "value": 1}, None, True),
        ("constant", {"name": "B", "value": 2}, {"name": "B", "value": 3}, False),
        ("constant", None, {"name": "C", "value": 4}, False),
    ]


def test_a_constant_that_a_contract_uses_changes_it_on_that_target(cli):
    larger = replace(CONTRACT, values=(("SMEM", 128),))
    old, new = ([checked("sm_80", SMEM=64), each] for each in (checked(SMEM=64), checked(contract=larger, SMEM=128)))
    assert lines(cli("diff", old, new, "--check", status=1))[:-1] == [
        "Breaking changes",
        "contract of k on sm_90:",
        "- where SMEM = 64",
        "+ where SMEM = 128",
        "Changes",
        "change target old new kernel",
        "constant sm_90 SMEM = 64 SMEM = 128 k",
    ]


def test_a_cubin_does_not_lack_what_it_cannot_record(cli, tmp_path):
    cubin = saved(tmp_path / "k.cubin", cubin_of("__global__ void k(float*, int) {}"))
    changes = json.loads(cli("diff", [checked(SMEM=64)], cubin, "--json").stdout)["changes"]
    assert changes and not {"contract", "constant", "removed"} & {change["what"] for change in changes}


def test_their_names_stay_text(cli):
    name = "\x1b[2J` | <img src=x>"
    old, new = [checked(contract=None)], [checked(**{name: 1})]
    for result in (cli("inspect", new), cli("diff", old, new)):
        assert "\\x1b[2J` | <img src=x> = 1" in result.stdout
    html = MarkdownIt("commonmark").enable("table").render(cli("diff", old, new, "--markdown").stdout)
    assert "<img" not in html and html.count("<td>") == 10
    assert "<code>grid = [rows]; block = [32, 4]; " in html


@pytest.mark.parametrize(("target", "format_"), [("sm_80", 1), ("sm_90", 2)])
def test_a_slim_package_keeps_them_and_is_format_2_only_with_a_contract(cli, tmp_path, target, format_):
    images = {"sm_80": checked("sm_80", None, SMEM=32), "sm_90": checked(SMEM=64)}
    path = tmp_path / cli("export", list(images.values()), "--format", "package", "--target", target).stdout.strip()
    assert json.loads(unzipped(path.read_bytes())["index.json"])["format"] == format_
    assert cli("diff", [images[target]], path).stdout.startswith("No changes")


def test_a_format_without_contracts_says_so(cli):
    images = [checked("sm_80", None), checked()]
    assert "a cubin holds no contract, so its loader must keep to those of k" in (
        cli("export", images, "--format", "cubin").stderr
    )
    assert cli("export", images, "--format", "cubin", "--target", "sm_80").stderr == ""
    assert cli("export", images, "--format", "wheel").stderr == ""
