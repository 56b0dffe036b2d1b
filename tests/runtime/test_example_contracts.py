"""The examples' contracts refuse just the launches that scripts/sanitize_cases.py finds wrong for the kernels."""

import importlib
import sys
from collections import Counter

import pytest
from standin import SM_90, producers

import cudaaot

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["examples", "softmax"])
def test_a_launch_is_queued_only_if_it_fits_the_kernel(driver, stream, monkeypatch, request, tmp_path, name):
    monkeypatch.setitem(sys.modules, "torch", producers.torch)
    monkeypatch.syspath_prepend(request.config.rootpath / "scripts")
    sanitize = importlib.import_module("sanitize")
    built = cudaaot.build(sanitize.PROJECTS[name], output=tmp_path / "example.cudaaot", targets=["sm_90"])
    memory = stream.empty(1 << 20, "uint8")

    def place(array):
        address = memory.pointer + array.offset * array.memory.itemsize
        return producers.Tensor(address, array.dtype, array.shape, array.strides, device=(2, SM_90))

    outcomes = Counter()
    with cudaaot.load(built.package) as package:
        for _, case in sanitize.cases(name, [name], count=300, seed=0):
            error = sanitize.refusal(package, case, place, stream)
            assert case.fits == (error is None), f"{case}: {error}"
            outcomes["refused" if error else "accepted", len(driver.launches())] += 1
    assert outcomes["accepted", 1] > 100 and outcomes["refused", 0] > 50 and not outcomes["refused", 1]
