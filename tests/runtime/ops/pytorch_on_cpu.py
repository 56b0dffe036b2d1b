"""The GPU's tests of PyTorch, on CPU tensors, with each kernel's arithmetic done here. test_pytorch.py runs this."""

from functools import partial

import pytest
import torch as _torch
from gpu import test_ops_pytorch as _cases
from torch._inductor import config

import cudaaot
from cudaaot.ops.pytorch import streams

pytestmark = [mark for mark in _cases.pytestmark if mark.name != "gpu"]
globals().update(
    {name: case for name, case in vars(_cases).items() if name.startswith("test_") and "_gpu_" not in name}
)
torch, rand, same = _cases.torch, _cases.rand, _cases.same


@pytest.fixture
def device():
    return "cpu"


def _multiply(a, b, scale, out, n):
    out.copy_(scale * a * (1 if b is None else b))


def _add(total, x, n):
    total.data.add_(x)  # a kernel changes no version


def _launch(stream, kernel, options, arguments):
    if not stream.dry:
        values = [getattr(each, "_value", each) for each in arguments]
        assert all(each.is_contiguous() for each in values if _torch.is_tensor(each))
        {"multiply": _multiply, "add": _add}[kernel.name.partition("_")[0]](*values)


@pytest.fixture(scope="module", autouse=True)
def cpu_tensors():
    with pytest.MonkeyPatch.context() as patch, config.patch({"cpp.vec_isa_ok": False}):  # probing that is slow
        patch.setattr(cudaaot, "compile", partial(cudaaot.compile, target="sm_90"))
        patch.setattr(streams.TensorStream, "_launch", _launch)
        patch.setattr(streams, "_device_of", lambda definition, tensor: 0)
        yield
