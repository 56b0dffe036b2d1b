"""The types of an export whose kernels have contracts, spans and named matrix values."""

import json
from pathlib import Path

import pytest
from installs import type_check

import cudaaot
from cudaaot.export.formats import export

pytestmark = pytest.mark.slow

# mypy must complain of each line that ends in "# wrong", and of no other.
CALLS = """
    import cudaaot
    import checked as k

    s = cudaaot.Stream()
    x = s.zeros((8, 4), "float32")
    k.scale(x, x, ..., 2, stream=s)
    k.scale(x, None, 4, 2, grid=8, block=None, stream="current")
    k.scale.bind(x, None, ..., 2)(stream="current")
    k.scale(None, x, ..., 2, stream=s)  # wrong
    k.scale(x, 4096, ..., 2, stream=s)  # wrong
    k.scale(x, x, ..., ..., stream=s)  # wrong
    k.scale(x, x, 4.0, 2, stream=s)  # wrong
    k.scale(x, x, ..., 2, stream="default")  # wrong
    k.scale(x, x, ..., 2)  # wrong

    k.conv(cudaaot.zeroed(x=x), block=1, stream=s)
    k.conv({"x": x, "size": {"batch": ...}, "width": ..., "padding": 0}, block=1, stream=s)
    k.conv(k.Params(x=x, size=cudaaot.zeroed(), width=..., padding=0), block=1, stream=s)
    k.conv((x, (...,), ..., 0), block=1, stream=s)
    k.conv((x, (...,), ..., ...), block=1, stream=s)  # wrong
    k.conv({"x": x}, block=1, stream=s)  # wrong
    k.conv(cudaaot.zeroed(x=x), stream=s)  # wrong
    k.scale(cudaaot.zeroed(), x, ..., 2, stream=s)  # wrong

    k.tiles(x, cudaaot.TensorMap(x, (8, 4)), grid=1, block=1, stream=s)
    k.tiles(x, x, grid=1, block=1, stream=s)  # wrong
    k.tiles(bytes(128), bytes(128), grid=1, block=1, stream=s)  # wrong

    k.first(x, x, grid=1, block=1, stream=s)
    k.first(1.5, x, grid=1, block=1, stream=s)  # wrong
    k.clear({"matrix": x, "count": 1}, grid=1, block=1, stream=s)
    k.copy_unsigned_short_T_bfloat16(x, x, grid=1, block=1, stream="current")
    k.copy_unsigned_short_T_bfloat16(x, x, block=1, stream=s)  # wrong
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    built = cudaaot.build(Path(__file__).with_name("contracts"), output=folder / "checked.cudaaot")
    export(built.package, "python", folder)
    return folder


def test_mypy_rejects_the_wrong_calls_and_no_others(site, tmp_path):
    blamed, marked, report = type_check(CALLS, site / "checked", tmp_path)
    assert blamed == marked, report


def test_values_that_share_a_text_each_name_their_kernel(site):
    lookups = json.loads((site / "checked/names.json").read_text())["kernels"]
    with cudaaot.load(site / "checked/package.cudaaot") as package:
        for value in ("float16", "bfloat16"):
            spelling, variant = lookups[f"copy_unsigned_short_T_{value}"]
            assert package.kernel(spelling, **variant).variant == {"T": value}
