import ctypes
import gc
import struct
import types

import pytest
from standin import SM_90, SM_103, producers
from standin.producers import DLPackArray, Tensor

import cudaaot


def test_a_tensor_map_is_encoded_innermost_axis_first(driver, launch, stream):
    array = stream.empty((3, 20, 64), "bfloat16")
    tiles = cudaaot.TensorMap(array, (1, 8, 32), swizzle=64, l2_promotion=256, steps=(1, 2, 1), fill_nan=True)
    (call,) = driver.calls("cuTensorMapEncodeTiled")
    assert call[1:] == ["9", "2", "3", "1", "64,0,32,1", "20,128,8,2", "3,2560,1,1"]
    expected = struct.pack("Q120x", array.pointer)
    array.close()
    assert launch("takes_tensor_map", tiles).parameters == [expected] == [bytes(tiles)]
    assert driver.is_allocated(struct.unpack_from("Q", expected)[0])


@pytest.mark.parametrize(
    ("shape", "box", "keywords", "reason"),
    [
        ((4, 6), (4, 4), {}, "multiples of 16 bytes"),
        ((4, 8), (4,), {}, "box to be 2 integers"),
        ((4, 8), (257, 4), {}, "from 1 to 256"),
        ((4, 8), (4, 3), {}, "rows are a multiple of 16 bytes"),
        ((4, 64), (4, 64), {"swizzle": 128}, "at most the swizzle's 128 bytes"),
        ((4, 8), (4, 4), {"swizzle": 16}, "swizzle to be one of"),
        ((4, 8), (4, 4), {"fill_nan": True}, "floating-point"),
        ((4, 8), (4, 4), {"steps": (1, 2)}, "a last step of 1"),
        ((0, 8), (4, 4), {}, "not empty"),
    ],
)
def test_a_wrong_tensor_map_names_the_rule(stream, shape, box, keywords, reason):
    with pytest.raises(cudaaot.ArgumentError, match=reason):
        cudaaot.TensorMap(stream.empty(shape, "int32"), box, **keywords)


@pytest.mark.parametrize(("shape", "promotion"), [((4, 64), "3"), ((4, 96), "2"), ((1, 96), "3")])
def test_l2_promotion_suits_the_rows(driver, stream, shape, promotion):
    cudaaot.TensorMap(stream.empty(shape, "float32"), (1, 4))
    (call,) = driver.calls("cuTensorMapEncodeTiled")
    assert call[3] == promotion  # 2 is 128 bytes, and 3 is 256


def test_a_gpu_without_tma_is_named():
    with pytest.raises(cudaaot.ArgumentError, match=r"needs compute capability 9\.0, but got device 1, which has 8\.0"):
        cudaaot.TensorMap(cudaaot.Device(1).empty((4, 8), "int32"), (4, 4))


def test_a_declared_map_is_made_from_an_array_which_it_keeps(driver, package, stream):
    array = stream.empty((20, 64), "float32")
    cudaaot.TensorMap(array, (8, 16), swizzle=64)
    bound = package.kernel("takes_loaded").bind(array, grid=1, block=1)
    by_hand, by_launch = driver.calls("cuTensorMapEncodeTiled")
    assert by_launch == by_hand

    address = array.pointer
    array.close()
    driver.expect([128])
    bound(stream=stream)
    assert driver.launches()[0].parameters == [struct.pack("Q120x", address)]
    assert driver.is_allocated(address)


def test_a_declared_map_orders_the_arrays_producer(launch, stream):
    array = DLPackArray(stream.empty((8, 16), "float32").pointer, "float32", (8, 16))
    launch("takes_loaded", array)
    assert array.streams == [stream.handle]


def test_a_declared_map_in_a_struct_is_written_unless_const(launch, stream):
    buffer = stream.empty((8, 16), "float32")
    read_only = DLPackArray(buffer.pointer, "float32", (8, 16), read_only=True)
    assert launch("takes_loaded", read_only).parameters == launch("takes_stored", {"tiles": buffer}).parameters
    for value in (read_only, cudaaot.TensorMap(read_only, (8, 16))):
        with pytest.raises(cudaaot.ArgumentError, match="at tiles, needs a writable array"):
            launch("takes_stored", {"tiles": value})


@pytest.mark.parametrize(
    ("shape", "dtype", "made_with", "reason"),
    [
        ((8, 16), "int32", None, "needs float32 data, but got an int32 array"),
        ((8, 16), "complex64", None, "needs elements of 4 bytes"),
        ((128,), "float32", None, r"as many axes as the box \(8, 16\)"),
        ((8, 18), "float32", None, "multiples of 16 bytes"),
        ((8, 16), "int32", ((8, 16), 64), "needs float32 data"),
        ((8, 16), "float32", ((4, 16), 64), r"box=\(8, 16\) and swizzle=64, but got one with box=\(4, 16\)"),
        ((8, 16), "float32", ((8, 16), 128), "but got one with .* swizzle=128"),
    ],
)
def test_what_differs_from_the_declared_map_is_refused(driver, launch, stream, shape, dtype, made_with, reason):
    value = stream.empty(shape, dtype)
    if made_with:
        value = cudaaot.TensorMap(value, made_with[0], swizzle=made_with[1])
    with pytest.raises(cudaaot.ArgumentError, match=rf"argument 1 \(const Loaded value\) .*{reason}"):
        launch("takes_loaded", value)
    assert driver.launches() == []


def test_a_map_that_fits_is_launched_from_c(launch, package, stream, monkeypatch):
    tiles = cudaaot.TensorMap(stream.empty((8, 16), "float32"), (8, 16), swizzle=64, fill_nan=True)
    launch("takes_loaded", tiles)
    monkeypatch.setattr(package.kernel("takes_loaded"), "_launch", None)
    assert launch("takes_loaded", tiles).parameters == [bytes(tiles)]


@pytest.mark.parametrize(
    ("device", "shape", "row", "cleared"),
    [
        (SM_103, (8, 16), 32, True),
        (SM_103, (1024, 16), 32, True),  # it ends 64 bytes short of 128 KB
        (SM_103, (1025, 16), 32, False),
        (SM_103, (8, 16), 16, False),
        (SM_90, (8, 16), 32, False),
    ],
)
def test_bit_85_is_cleared_for_small_padded_tensors_on_blackwell(driver, monkeypatch, device, shape, row, cleared):
    def with_all_bits_set(function, *arguments, **keywords):
        result = call(function, *arguments, **keywords)
        if function == "cuTensorMapEncodeTiled":
            ctypes.memset(result.getPtr(), 0xFF, 128)
        return result

    call = cudaaot.driver.call
    monkeypatch.setattr(cudaaot.driver, "call", with_all_bits_set)
    memory = cudaaot.Device(device).empty((shape[0], row), "float32")
    interface = {**memory.__cuda_array_interface__, "shape": shape, "strides": (4 * row, 4), "stream": None}
    tiles = cudaaot.TensorMap(types.SimpleNamespace(__cuda_array_interface__=interface), (8, 16))
    assert struct.unpack("16Q", bytes(tiles)) == (2**64 - 1, 2**64 - 1 - (cleared << 21), *[2**64 - 1] * 14)


@pytest.mark.parametrize("allocations", range(1, 12))
def test_a_map_may_be_used_by_a_collection_that_its_own_first_use_starts(frameworks, package, stream, allocations):
    """A finalizer can hand the GIL to another thread that shares the map."""

    def use(*_):
        seen.append(repr(tiles))

    package.kernel("takes_loaded").info()
    memory, seen, threshold = stream.empty((8, 16), "float32"), [], gc.get_threshold()
    tensor = Tensor(memory.pointer, shape=(8, 16))
    cudaaot.TensorMap(tensor, (8, 16))  # C then knows the type
    gc.collect()  # which empties the free lists, so that each tuple counts as an allocation
    aliases = len(producers._aliases)
    tiles = cudaaot.TensorMap(tensor, (8, 16))
    gc.collect(0)
    gc.callbacks.append(use)
    gc.set_threshold(allocations)
    try:
        use()
    finally:
        gc.set_threshold(*threshold)
        gc.callbacks.remove(use)
    assert set(seen) == {"<cudaaot.TensorMap of float32[8, 16]>"}
    assert len(producers._aliases) == aliases + 1
    tiles = None
    assert len(producers._aliases) == aliases
