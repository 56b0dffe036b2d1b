"""The keys that earlier readers of format 1 ignore: mdspans, constants, and what is known of matrix values."""

import json

import pytest
from samples import FLOAT, INT, image, kernel, pointer

from cudaaot.errors import PackageError
from cudaaot.image import Alias
from cudaaot.package import metadata
from cudaaot.signature import Mdspan, Type

VIEW = Mdspan("stride", pointer(FLOAT), 0, INT, (3, None), extent_offsets=(8,), stride_offsets=(12, 16))
ALIASES = tuple(Alias("k", (("N", str(n)),), (("LOW", -(1 << 63)), ("ODD", n % 2))) for n in range(10))
IMAGE, _ = image(
    "sm_80",
    kernel("k", Type("View", "struct", 24, 8, mdspan=VIEW), aliases=ALIASES),
    named=(("T", "single"),),
    dtypes=(("T", "single", "float32"),),
)


@pytest.fixture
def data():
    return json.loads(json.dumps(metadata.encode([IMAGE])))


def test_they_come_back_and_equal_constants_are_stored_once(data):
    assert metadata.decode(data) == (IMAGE,)
    assert len(data["constants"]) == 2
    assert {len(alias) for alias in data["images"][0]["kernels"][0]["aliases"]} == {2}


@pytest.mark.parametrize(
    "damage",
    [
        *({"pointer_offset": offset} for offset in (-1, 4, 24)),
        *({"stride_offsets": offsets} for offsets in ([12], [12, 12], [12, 21])),
        *({"extents": extents} for extents in ([3, 3], [None, None], [-1, None], [1.5, None])),
        *({key: number} for key in ("pointer", "index") for number in (0, 3)),
        *({"layout": layout} for layout in ("right", "span")),
    ],
)
def test_a_damaged_mdspan_is_refused(data, damage):
    data["types"][-1]["mdspan"].update(damage)
    with pytest.raises(PackageError):
        metadata.decode(data)


def test_a_later_layout_is_a_plain_struct(data):
    data["types"][-1]["mdspan"] = {"layout": "padded"}
    assert metadata.decode(data)[0].kernels[0].params[0].type == Type("View", "struct", 24, 8)


@pytest.mark.parametrize("rows", [[{}], [{}, {"C": 1 << 63}], [{}, {"C": "1"}], [{}, []], [{}, {"C" * (14 << 20): 1}]])
def test_damaged_constants_are_refused(data, rows):
    with pytest.raises(PackageError):
        metadata.decode({**data, "constants": rows})
