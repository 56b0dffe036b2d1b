from dataclasses import astuple

from samples import INT, image, kernel, package

import cudaaot
from cudaaot.image import Alias
from cudaaot.runtime.kernel_info import Info


def test_info_has_constants_and_layouts_and_is_still_a_value(driver):
    made = kernel("k", INT, aliases=(Alias("k", constants=(("TILE", 8),)),))
    with cudaaot.load(package(image("compute_80", made, content=b".version 8.0\n.entry k_int"))) as loaded:
        first, second = loaded.kernel("k").info(), loaded.kernel("k").info()
    assert (first.constants, first.params[0].layout["dtype"]) == ({"TILE": 8}, "int32")
    assert len({first, second}) == 1
    assert Info(*astuple(first)[:-1]).constants == {}
