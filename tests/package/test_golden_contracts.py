"""The golden package of format 2 must stay readable. The expected values come from its sources."""

import hashlib
import io

import pytest
from readers import unzipped
from samples import GOLDEN

from cudaaot.contract import ArrayRule, Contract, Operation, spell
from cudaaot.export.subset import open_subset
from cudaaot.package.lookup import all_kernels, find_kernel
from cudaaot.package.reader import PackageFile
from cudaaot.package.selection import select
from cudaaot.package.writer import write_package
from cudaaot.targets import Target

PATH = GOLDEN / "format-2.cudaaot"


@pytest.fixture(scope="module")
def golden():
    with PackageFile(PATH) as archive:
        yield archive


def alias(golden, name, sm=90, **variant):
    match = find_kernel(golden, name, variant)
    return match.alias_in(*select(name, match.holders, sm))


def spelled(*expressions):
    return [spell(each) for each in expressions]


def test_it_has_not_been_rebuilt():
    assert (
        hashlib.sha256(PATH.read_bytes()).hexdigest()
        == "3ce20ecea7ccf27393228e6bbd0b4050a97eb9b7c5dfe25008b0a5f0a3dc67ae"
    )


def test_it_is_whole(golden):
    assert (golden.format, golden.name, golden.version) == (2, "golden", "2.0.0")
    assert (len(golden.verify()), len(all_kernels(golden))) == (3, 2 * 2 + 3)
    assert alias(golden, "unchecked").contract is None


@pytest.mark.parametrize(("sm", "shared"), [(80, 1024), (90, 2048)])
@pytest.mark.parametrize(("name", "dtype", "item"), [("bfloat16", "bfloat16", 2), ("single", "float32", 4)])
def test_a_contract_for_each_variant_and_target(golden, sm, shared, name, dtype, item):
    norm = alias(golden, "norm", sm, T=name, VEC=4)
    contract, align = norm.contract, Operation("*", ("VEC", "ITEM"))
    assert dict(norm.constants) == {"ITEM": item, "SMEM": shared}
    assert contract.values == (("ITEM", item), ("SMEM", shared), ("VEC", 4))
    assert contract.arrays == (
        ArrayRule("x", shape=("rows", "d"), strides=("x_stride", 1), align=align, dtype=dtype),
        ArrayRule("w", length="d", written=False),
        ArrayRule("bias", length="d", optional=True),
        ArrayRule("out", shape=("rows", "d"), starred=0),
    )
    assert spelled(*contract.grid, *contract.block, contract.shared_bytes, *contract.requires) == [
        "rows",
        "min(1024, round_up(d // VEC, 32))",
        "SMEM + 4 * d",
        "d % VEC == 0",
        "0 < rows * x_stride and rows * x_stride < 2**31",
        "bias is None or not d <= 1",
    ]


def test_a_tensor_map_and_a_structs_fields(golden):
    contract = alias(golden, "tiles").contract
    tiles, out = contract.arrays
    assert tiles == ArrayRule("map", shape=("p.rows", "columns"), box=(8, 16), swizzle=64, dtype="float32")
    assert (out.path, out.dtype, contract.block, contract.dependent) == ("p.out", "int32", (32, 4), 1)
    assert spelled(out.length, *contract.grid, *contract.cluster, *contract.requires) == [
        "grid.x * grid.y * block.x",
        "cdiv(p.rows, 8) if p.rows >= sms else sms",
        "max(1, columns - 1)",
        "2 if p.paired else 1",
        "-p.rows != 1 and columns > 0",
    ]


def test_an_mdspan_and_a_span(golden):
    arrays = (ArrayRule("matrix", shape=("n", 4)), ArrayRule("sums", length="n"))
    assert alias(golden, "views").contract == Contract(arrays, grid=("resident",), block=(128,), cooperative=1)
    matrix, sums = (param.type.mdspan for param in find_kernel(golden, "views").holders[0][1].params)
    assert (matrix.layout, matrix.extents, matrix.index.dtype) == ("right", (None, 4), "int32")
    assert (sums.layout, sums.extents, sums.pointer.element.dtype) == ("span", (None,), "float32")


def test_an_export_for_one_target_keeps_them(golden):
    with open_subset(PATH, [Target.parse("sm_80")]) as subset:
        kept = PackageFile(subset.package())
    assert (kept.format, kept.verify()) == (2, golden.images()[:1])


def test_todays_writer_gives_the_same_members(golden):
    file = io.BytesIO()
    write_package(file, golden.name, golden.version, golden.images(), golden.frame)
    assert unzipped(file.getvalue()) == unzipped(PATH.read_bytes())
