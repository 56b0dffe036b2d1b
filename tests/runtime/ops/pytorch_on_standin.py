"""C's part of PyTorch's ops, with CUDA tensors of the CPU build on the stand-in driver. test_pytorch.py runs this."""

import ctypes
import itertools
import random
import struct

import pytest
import torch
from paths import in_c, python_frames
from standin.producers import DLPackArray

import cudaaot
from cudaaot import Array, OpStream
from cudaaot.runtime.memory import torch_tensors

_producers, _addresses, _c_functions = [], itertools.count(1 << 20, 1 << 16), torch_tensors.c_functions


def _empty_strided(shape, strides, dtype=torch.float32, device=None, **_):
    name, place = str(dtype).removeprefix("torch."), (2, device.index if device else 0)
    _producers.append(DLPackArray(next(_addresses), name, tuple(shape), tuple(strides), device=place))
    return torch._C._from_dlpack(_producers[-1].__dlpack__())


def empty(*shape, **keywords):
    return _empty_strided(shape, torch.empty(shape, device="meta").stride(), **keywords)


@pytest.fixture(scope="module", autouse=True)
def cuda_tensors(loaded_standin):
    """As much of the CUDA backend as allocating and autograd need. No tensor's memory is ever touched."""
    torch_tensors.c_functions = _c_functions
    torch.cuda._lazy_init, torch.cuda.current_stream = lambda: None, lambda device: 0
    guards = (ctypes.c_void_p * 2).in_dll(ctypes.CDLL(torch._C.__file__), "_ZN3c104impl26device_guard_impl_registryE")
    guards[1] = guards[0]  # CUDA gets the CPU's, which does nothing
    aten = torch.library.Library("aten", "IMPL")
    aten.impl("empty.memory_format", lambda shape, **keywords: empty(*shape, **keywords), "CUDA")
    aten.impl("empty_strided", _empty_strided, "CUDA")
    aten.impl("zero_", lambda tensor: tensor, "CUDA")
    yield aten


@pytest.fixture
def rmsnorm(driver, library):
    driver.expect([8, 8, 8, 8, 4, 4, 4])

    @cudaaot.op(name="checks::rmsnorm")
    def rmsnorm(x: Array, w: Array, bias: Array | None = None, eps: float = 0.5, *, stream: OpStream) -> Array:
        out = stream.empty(x.shape, x.dtype)
        library.kernel("rmsnorm", T=x.dtype, VEC=(4, 1))(stream.dense(x), w, bias, out, ..., ..., eps, stream=stream)
        return out

    return rmsnorm


def test_plain_calls_run_in_c_and_launch_on_the_tensors(driver, rmsnorm):
    x, w = empty(3, 8), torch.nn.Parameter(empty(8))
    for call in (rmsnorm, torch.ops.checks.rmsnorm):
        for mode in (torch.no_grad, torch.inference_mode):
            with mode():
                in_c(lambda call=call: call(x, w))
                out = call(x, w, eps=2)
            expected = struct.pack("4Qiif", x.data_ptr(), w.data_ptr(), 0, out.data_ptr(), 8, 8, 2)
            assert (b"".join(driver.launches()[-1].parameters), out.requires_grad) == (expected, False)


def test_a_call_that_needs_a_gradient_runs_only_the_function_in_python(rmsnorm):
    x, w, slope = empty(3, 8), torch.nn.Parameter(empty(8)), empty(8)
    seen = []
    rmsnorm.gradient(lambda eps, x: seen.append((eps, x)) or {"w": slope})
    rmsnorm(x, w)
    for call in (rmsnorm, torch.ops.checks.rmsnorm):
        assert python_frames(lambda call=call: call(x, w)) == ["forward"]
        assert call(x, w, None, 2.0).grad_fn.apply(x)[1] is slope  # the engine would need a real device
    assert seen == [(2.0, x)] * 2


def test_c_steps_aside_for_all_that_must_see_the_call(rmsnorm):
    from torch.utils._python_dispatch import TorchDispatchMode

    class Mode(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            return function(*arguments, **keywords)

    x, w = empty(3, 8), empty(8)

    def takes_python(x=x):
        return "_call" in python_frames(lambda: rmsnorm(x, w))

    in_c(lambda: rmsnorm(x, w))
    for context in (Mode(), torch.device("cpu"), torch.autograd.forward_ad.dual_level()):
        with context:
            assert takes_python()
    assert takes_python(torch.Tensor._make_subclass(type("Subclass", (torch.Tensor,), {}), x))
    found = []
    torch.func.grad(lambda it: found.append(takes_python()) or it)(torch.ones(()))
    torch.jit.trace(lambda it: found.append(takes_python()) or it, torch.ones(()), check_trace=False)
    assert (found, takes_python()) == ([True, True], False)


def test_c_and_python_allocate_alike():
    @cudaaot.op
    def layouts(x: Array, grow: int, *, stream: OpStream) -> tuple[Array, Array, Array]:
        larger = stream.empty_like(x, dtype="int8", shape=[length + grow for length in x.shape])
        outs = stream.empty_like(x), larger, stream.zeros(x.shape, "float16")
        assert [(out.strides, out.dtype) for out in outs] == [(out._value.stride(), out._value.dtype) for out in outs]
        return outs

    choose = random.Random(0).choices
    layouts(empty(1), 0)
    for ndim in choose(range(5), k=150):
        shape, strides, (grow,) = choose([1, 2, 3], k=ndim), choose([0, 1, 2, 3, 6, 18], k=ndim), choose([0, 1])
        outs = layouts(_empty_strided(shape, strides), grow)
        expected = layouts(torch.empty_strided(shape, strides, device="meta"), grow)
        assert [(out.shape, out.stride()) for out in outs] == [(out.shape, out.stride()) for out in expected]


def test_the_stream_allocates_in_c():
    @cudaaot.op
    def plain(x: Array, *, stream: OpStream) -> tuple[Array, Array]:
        return stream.empty_like(x, shape=(3, 3)), stream.dense(stream.zeros(3, "int32"))

    x = _empty_strided((2, 3), (1, 4), device=torch.device("cuda", 1))
    in_c(lambda: plain(x))
    assert [out.device for out in plain(x)] == [x.device] * 2


def test_only_declared_tensors_are_written_and_each_gets_one_new_version(package):
    def write(x: Array, *, stream: OpStream) -> None:
        package.kernel("takes_floats")(x, grid=1, block=1, stream=stream)

    declared, undeclared = cudaaot.op(write, mutates=["x"], name="checks::write"), cudaaot.op(write)
    x = empty(4)
    for call in (declared, torch.ops.checks.write):
        version = x._version
        in_c(lambda call=call: call(x))
        assert x._version == version + 2
        with pytest.raises(cudaaot.ArgumentError, match="mutates an argument, so it can have no gradient"):
            call(torch.nn.Parameter(x))
        with pytest.raises(cudaaot.ArgumentError, match="not in the mutates="):
            undeclared(x)


def test_wrong_devices_and_libraries_are_refused(driver, rmsnorm, stream):
    x, w, second = empty(3, 8), empty(8), torch.device("cuda", 1)
    rmsnorm(x, w)
    driver.calls()
    wrong = {
        "x is on cuda:0 and w on cuda:1": (x, empty(8, device=second)),
        "x is on cpu and w on cuda:0": (torch.ones(3, 8), w),
        "rmsnorm needs CUDA tensors, but got tensors on cpu": (torch.ones(3, 8), torch.ones(8)),
    }
    for (reason, arguments), call in itertools.product(wrong.items(), (rmsnorm, torch.ops.checks.rmsnorm)):
        with pytest.raises(cudaaot.ArgumentError, match=reason):
            call(*arguments)
    with pytest.raises(cudaaot.ArgumentError, match="PyTorch for x and cudaaot's Buffers for w"):
        rmsnorm(x, stream.empty(8, "float32"))
    assert driver.launches() == []


def test_a_dry_run_looks_kernels_up_and_launches_nothing(driver, library):
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    seen = []

    @cudaaot.op
    def dry(x: Array, *, stream: OpStream) -> Array:
        kernel = library.kernel("rmsnorm", T=x.dtype, VEC=4)
        seen.append((stream.dry, x.device))
        out = stream.zeros((x.size, kernel.constants["ITEM"]), x.dtype)
        kernel(cudaaot.view(x, strided=True), cudaaot.TensorMap(x, (8, 8)), grid=x.size // 2, stream=stream)
        return out

    assert dry(torch.empty(3, 8, dtype=torch.half, device="meta")).shape == (24, 2)
    with torch._subclasses.FakeTensorMode(shape_env=ShapeEnv()) as mode:
        x = mode.from_tensor(empty(3, 8), static_shapes=False)
        assert dry(x).shape[0] == x.numel()
    assert seen == [(True, None), (True, cudaaot.Device(0))]
    assert (mode.shape_env.guards, driver.launches()) == ([], [])
