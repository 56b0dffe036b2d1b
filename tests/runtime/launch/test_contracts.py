"""Launches under a contract, and choices of kernels."""

import pickle
import struct

import numpy as np
import pytest
from paths import in_c
from standin.producers import DLPackArray, Tensor

import cudaaot
from cudaaot import zeroed

pytestmark = pytest.mark.usefixtures("frameworks")


@pytest.fixture
def tensor(stream):
    with stream.empty(1 << 16, "uint8") as memory:
        start = memory.pointer
        yield lambda *shape, at=0, **keywords: Tensor(start + at, shape=shape, **keywords)


@pytest.fixture
def rmsnorm(driver, library):
    driver.expect([8, 8, 8, 8, 4, 4, 4])
    return library.kernel("rmsnorm", T="float", VEC=(4, 1))


def summary(launch):
    vector = 4 if "Li4E" in launch.symbol else 1
    d, stride = (struct.unpack("i", data)[0] for data in launch.parameters[4:6])
    return vector, d, stride, launch.grid[0], launch.block[0], launch.shared_bytes


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        ({"shape": (8, 512)}, (4, 512, 512, 8, 128, 2064)),
        ({"shape": (8, 512), "strides": (516, 1)}, (4, 512, 516, 8, 128, 2064)),
        ({"shape": (8, 512), "strides": (513, 1)}, (1, 512, 513, 8, 512, 2064)),
        ({"shape": (1, 512), "strides": (513, 1)}, (4, 512, 512, 1, 128, 2064)),
        ({"shape": (8, 510)}, (1, 510, 510, 8, 512, 2056)),
        ({"shape": (8, 512), "at": 4}, (1, 512, 512, 8, 512, 2064)),
    ],
)
def test_the_first_kernel_that_accepts_is_launched_as_its_contract_says(driver, rmsnorm, tensor, stream, x, expected):
    shape = x["shape"]
    arguments = (tensor(*shape, at=x.get("at", 0), strides=x.get("strides")), tensor(600), None, tensor(*shape))
    in_c(lambda: rmsnorm(*arguments, ..., ..., 1e-6, stream="current"))
    rmsnorm.bind(*arguments, shape[1], ..., 1e-6, grid=shape[0])(stream=stream)
    assert [summary(launch) for launch in driver.launches()] == [expected] * 3


def test_no_rows_launch_nothing(driver, rmsnorm, tensor):
    in_c(lambda: rmsnorm(tensor(0, 8), tensor(8), None, tensor(0, 8), ..., ..., 1e-6, stream="current"))
    assert driver.launches() == []


REFUSALS = {
    "argument 4 (float* out) needs the shape (rows, d) = (8, 512), but got (8, 256); rows is from x, d is from x": (
        lambda tensor: {"out": tensor(8, 256)}
    ),
    "(const float* x) needs the shape (rows, d) = (8, 500), but got (8, 512); rows is from x, d is argument 5": (
        lambda tensor: {"d": 500}
    ),
    "argument 1 (const float* x) needs the shape (rows, d), but got an array of shape (4096,)": (
        lambda tensor: {"x": tensor(4096)}
    ),
    "needs the strides (x_stride, 1) = (1, 1), but got (1, 8); x_stride is from x": (
        lambda tensor: {"x": tensor(8, 512, strides=(1, 8))}
    ),
    "argument 2 (float* w) needs a length of at least d = 512, but got 511; d is from x": (
        lambda tensor: {"w": tensor(511)}
    ),
    "argument 2 (float* w) needs an array, but got None": lambda tensor: {"w": None},
    "argument 3 (const float* bias) needs an array or None, but got 4096": lambda tensor: {"bias": 4096},
    "argument 2 (float* w) needs an array that spans as many elements as it has": (
        lambda tensor: {"w": cudaaot.view(tensor(512, strides=(0,)), strided=True)}
    ),
    "needs rows * x_stride < 2**31, but rows = 8, x_stride = 268435456; rows is from x, x_stride is from x": (
        lambda tensor: {"x": tensor(8, 512, strides=(1 << 28, 1))}
    ),
    "(int x_stride) needs an integer from -2,147,483,648 to 2,147,483,647, but got 2147483648; x_stride is": (
        lambda tensor: {"x": tensor(8, 512, strides=(1 << 31, 1))}
    ),
    "got grid=(9, 1, 1), which need not be passed: its contract has grid = rows = 8; rows is from x": (
        lambda tensor: {"grid": 9}
    ),
    "is 0, but must be 1 to 1024; its contract has block = min(1024, round_up(d // VEC, 32)) = 0; d is from x": (
        lambda tensor: {"x": tensor(8, 0), "out": tensor(8, 0)}
    ),
    "argument 7 (float eps) needs a value, but got ...": lambda tensor: {"eps": ...},
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_a_refusal_names_the_rule_and_where_each_size_came_from(driver, rmsnorm, tensor, stream, reason):
    arguments = {
        "x": tensor(8, 512),
        "w": tensor(512),
        "bias": None,
        "out": tensor(8, 512),
        "d": ...,
        "s": ...,
        "eps": 0,
    }
    rmsnorm(*arguments.values(), stream=stream)
    driver.calls()
    arguments |= REFUSALS[reason](tensor)
    grid = arguments.pop("grid", None)
    for launch in (
        lambda *given: rmsnorm(*given, grid=grid, stream=stream),
        lambda *given: rmsnorm.bind(*given, grid=grid),
    ):
        with pytest.raises(cudaaot.ArgumentError, match=r"^rmsnorm") as caught:
            launch(*arguments.values())
        assert reason in str(caught.value)
    assert driver.launches() == []


def test_an_array_that_is_only_read_may_be_read_only(rmsnorm, tensor, stream):
    frozen = DLPackArray(tensor().address, shape=(1, 8), read_only=True)
    in_c(lambda: rmsnorm(frozen, frozen, frozen, tensor(1, 8), ..., ..., 0, stream=stream))
    with pytest.raises(cudaaot.ArgumentError, match=r"out\) needs a writable array"):
        rmsnorm(frozen, frozen, frozen, frozen, ..., ..., 0, stream=stream)


def test_fields_that_arrays_give_are_left_out(driver, library, tensor):
    kernel, x, out = library.kernel("shift"), tensor(2, 3, 50), tensor(6, 50, strides=(64, 1), at=256)
    driver.expect([56])
    in_c(lambda: kernel(zeroed(x=x, inner=zeroed(out=out)), block=128, stream="current"))
    expected = struct.pack("QQh6xiiQq8x", x.address, 0, 6, 50, 0, out.address, 64)
    assert [(launch.parameters, launch.grid) for launch in driver.launches()] == [([expected], (3, 1, 1))] * 2
    wrong = {
        r"at inner.out, needs an array, but got none": zeroed(x=x),
        r"at x, needs float32 data, but got a float16": zeroed(x=tensor(6, 50, dtype="float16"), inner=(out, ...)),
        r"needs p.bias is None or p.scale > 0, but p.scale = 0, p.bias is an array": zeroed(
            x=x, bias=x, inner=(out, 64)
        ),
        r"but got its bytes; its contract checks its fields": expected,
    }
    for reason, fields in wrong.items():
        with pytest.raises(cudaaot.ArgumentError, match=reason):
            kernel(fields, block=128, stream=0)
    with pytest.raises(cudaaot.ArgumentError, match="block= is required"):
        kernel(zeroed(x=x, inner=zeroed(out=out)), stream=0)


def test_the_launch_makes_a_tensor_map(driver, library, tensor):
    kernel, out = library.kernel("first_tile"), tensor(128)
    in_c(lambda: kernel(tensor(9, 8), ..., out, stream="current"))
    assert [call[5:] for call in driver.calls("cuTensorMapEncodeTiled")] == [["8,0,8,1", "9,32,8,1"]] * 2
    in_c(lambda: kernel(cudaaot.TensorMap(tensor(9, 32), (8, 16)), ..., out, stream="current"))
    with pytest.raises(
        cudaaot.ArgumentError, match=r"a map with box=\(8, 16\) and swizzle=0, but got one with box=\(8, 8\)"
    ):
        kernel(cudaaot.TensorMap(tensor(9, 32), (8, 8)), ..., out, stream="current")


def test_keywords_may_depend_on_the_device_and_on_each_other(driver, library, tensor):
    for n in (100, 130, 1 << 20):
        in_c(lambda n=n: library.kernel("spread")(tensor(n, dtype="int32"), ..., stream="current"))
    clustered = {"cluster": (2, 1, 1)}
    expected = [(2, {}), (4, clustered), (124 * 32, {**clustered, "cooperative": (1,)})]
    assert [(launch.grid[0], launch.attributes) for launch in driver.launches()[1::2]] == expected


def test_an_update_computes_the_launch_again_and_keeps_the_variant(driver, library, rmsnorm, tensor, stream):
    rmsnorm(tensor(8, 512), tensor(512), None, tensor(8, 512), ..., ..., 0, stream=stream)
    with stream.capture() as graph:
        rmsnorm(tensor(8, 512), tensor(512), None, tensor(8, 512), ..., ..., 0, stream=stream)
        driver.expect([])
        library.kernel("spread")(tensor(100, dtype="int32"), ..., stream=stream)
    driver.expect([8, 8, 8, 8, 4, 4, 4])
    driver.calls()
    graph.update(0, tensor(3, 64), tensor(64), None, tensor(3, 64), ..., ..., 0)
    assert [summary(launch) for launch in driver.launches()] == [(4, 64, 64, 3, 32, 272)]
    with pytest.raises(cudaaot.ArgumentError, match="needs d % VEC == 0, but d = 6, VEC = 4"):
        graph.update(0, tensor(3, 6), tensor(6), None, tensor(3, 6), ..., ..., 0)
    with pytest.raises(cudaaot.ArgumentError, match=r"cluster=\(2, 1, 1\) for these arguments, but the graph has None"):
        graph.update(1, tensor(130, dtype="int32"), ...)


def test_constants_need_no_gpu(driver, library):
    assert library.kernel("rmsnorm", T="__half", VEC=1).constants == {"SMEM": 8, "ITEM": 2}
    assert library.kernel("rmsnorm", T="float", VEC=(1, 4)).constants == {"SMEM": 16, "ITEM": 4}
    assert library.kernel("rmsnorm", T=("float", "__half"), VEC=4).constants == library.kernel("deep").constants == {}
    assert driver.calls() == []
    assert library.kernel("rmsnorm", T="float", VEC=1).info().constants == {"SMEM": 16, "ITEM": 4}


def test_a_repeated_lookup_runs_no_python_and_tells_equal_values_apart(library, stream):
    found = library.kernel("rmsnorm", T="__half", VEC=1)
    for dtype in (np.dtype("float16"), np.float16, "float16", stream.empty(1, "float16").dtype):
        in_c(lambda dtype=dtype: library.kernel("rmsnorm", T=dtype, VEC=1))
        in_c(lambda dtype=dtype: library.kernel("rmsnorm", T=dtype, VEC=(4, 1)))
        assert library.kernel("rmsnorm", VEC=1, T=dtype) is library.kernel("rmsnorm", T=dtype, VEC=(1,)) is found
    for wrong in (True, 1.0, (4, True), (4, 2), [4, 1]):
        with pytest.raises(cudaaot.KernelLookupError):
            library.kernel("rmsnorm", T="float16", VEC=wrong)
    with pytest.raises(cudaaot.ArgumentError, match="a choice needs 1 to 256 kernels, but the tuples give 0"):
        library.kernel("rmsnorm", T="float16", VEC=())
    library.close()
    with pytest.raises(cudaaot.ClosedError):
        library.kernel("rmsnorm", T="__half", VEC=1)


def test_a_choice_is_a_kernel_that_pickles_and_closes(driver, library, rmsnorm, tensor, stream):
    arguments = (tensor(2, 6), tensor(6), None, tensor(2, 6), ..., ..., 0)
    assert (isinstance(rmsnorm, cudaaot.Kernel), rmsnorm.name, rmsnorm.variant) == (True, "rmsnorm", {"T": "float"})
    for kernel in (rmsnorm, pickle.loads(pickle.dumps(rmsnorm))):
        kernel(*arguments, stream=stream)
        assert summary(driver.launches()[0])[:2] == (1, 6)
    with pytest.raises(cudaaot.StateError, match="a choice of 2 kernels"):
        rmsnorm.info()
    library.close()
    with pytest.raises(cudaaot.ClosedError):
        rmsnorm(*arguments, stream=stream)


def test_tuning_passes_over_a_variant_whose_contract_refuses(library, tensor, stream):
    def bind(kernel):
        return kernel.bind(tensor(2, 6), tensor(6), None, tensor(2, 6), ..., ..., 0)

    best = cudaaot.tune(library.kernels("rmsnorm", T=np.float32), bind, stream=stream)
    assert best.variant == {"T": "float", "VEC": "1"}


def test_a_shape_or_strides_count_numbers_of_the_pointees_width(library, tensor, stream):
    kernel = library.kernel("widths")
    for dtype in ("float16", "uint16"):
        in_c(lambda dtype=dtype: kernel(tensor(8, dtype=dtype), tensor(8), ..., stream=stream))
    with pytest.raises(cudaaot.ArgumentError, match="needs float16 data, but got a uint8 array"):
        kernel(tensor(8, dtype="uint8"), None, ..., stream=stream)
    with pytest.raises(cudaaot.ArgumentError, match="needs float32 data, but got a complex64 array"):
        kernel(tensor(8, dtype="float16"), tensor(8, dtype="complex64"), ..., stream=stream)


def test_an_array_gives_a_char_only_what_it_holds_on_every_host(library, tensor, stream):
    in_c(lambda: library.kernel("widths")(tensor(127, dtype="float16"), None, ..., stream=stream))
    with pytest.raises(cudaaot.ArgumentError, match="needs an integer from -128 to 127, but got 128; n is from halves"):
        library.kernel("widths")(tensor(128, dtype="float16"), None, ..., stream=stream)
