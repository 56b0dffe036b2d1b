"""Structs with pointers, spans and mdspans: their bytes, their refusals, and that C packs them."""

import struct

import numpy as np
import pytest
from paths import in_c, python_frames
from standin.producers import DLPackArray, Tensor

import cudaaot
from cudaaot import zeroed

ONE = {"grid": 1, "block": 1}

pytestmark = pytest.mark.usefixtures("frameworks")


@pytest.fixture
def packed(driver, library, stream):
    """`packed(name, *arguments)` launches in C, and gives the parameters' bytes."""

    def packed(name, *arguments):
        kernel = library.kernel(name)
        driver.expect([param.size for param in kernel.info().params])
        kernel._launch(*arguments, **ONE, stream=stream)
        assert python_frames(lambda: kernel(*arguments, **ONE, stream=stream)) == []
        first, second = driver.launches()
        assert first == second
        return second.parameters

    return packed


@pytest.fixture
def x(stream):
    return stream.empty((4, 6), "float32")


def test_zeroed_leaves_the_other_fields_zero(packed, x):
    operands = [zeroed(strides=(3, -1)), {"data": x, "strides": [0, 1]}]
    _, given, _ = packed("deep", 0, zeroed(operands=operands, out=x[1], scale=1.5, mode="slow", high=5, end=9), None)
    expected = bytearray(len(given))
    struct.pack_into("QqqQqqQ", expected, 0, 0, 3, -1, x.pointer, 0, 1, x.pointer + 24)
    struct.pack_into("e", expected, 88, 1.5)
    struct.pack_into("h", expected, 94, -3)
    struct.pack_into("H", expected, 97, 5 << 3)
    struct.pack_into("i", expected, 132, 9)
    assert given == expected
    assert packed("deep", 0, given, None)[1] == given
    assert packed("deep", 0, zeroed().copy() | {"flag": False}, None)[1] == bytes(len(given))


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        (
            {"operands": [zeroed(), zeroed(data="half")]},
            r"at operands\[1\].data, needs float32 data, but got a float16",
        ),
        ({"pair": (None, "half")}, r"at pair.ends\[1\], needs float32"),
        ({"operands": [zeroed(), {"data": None}]}, r"at operands\[1\], needs .* but got no strides"),
        ({"low": 4}, "at low, needs an integer from -4 to 3, but got 4"),
        ({"scale": 1e6}, "at scale, needs a number that float16 can hold"),
        ({"index": None, "end": 1}, "one of index, begin, end, but got 2 of them"),
        ({"ouy": None}, "an unknown field 'ouy'"),
        ({"flag": ...}, "at flag, needs a value, but got ...; that stands only for an integer which a contract"),
    ],
)
def test_a_refusal_gives_the_path_of_the_field(driver, library, stream, fields, reason):
    def filled(value):
        if isinstance(value, dict):
            return type(value)({name: filled(item) for name, item in value.items()})
        if isinstance(value, list | tuple):
            return type(value)(map(filled, value))
        return stream.empty(4, "float16") if value == "half" else value

    library.kernel("deep")(0, zeroed(), None, **ONE, stream=stream)
    driver.calls()
    with pytest.raises(cudaaot.ArgumentError, match=rf"deep: argument 2 \(Params p\).*{reason}"):
        library.kernel("deep")(0, zeroed(filled(fields)), None, **ONE, stream=stream)
    assert driver.launches() == []


def test_hundreds_of_buffers_in_a_struct_outlive_the_launch(driver, library, packed, stream):
    inputs = [stream.empty(1, "float32") for _ in range(600)]
    addresses = [buffer.pointer for buffer in inputs]
    assert packed("many", (inputs, None)) == [struct.pack("601Q", *addresses, 0)]
    other = cudaaot.Stream()
    driver.hold(other.handle)
    assert python_frames(lambda: library.kernel("many")((inputs, None), **ONE, stream=other)) == []
    del inputs[:]
    stream.synchronize()
    assert all(map(driver.is_allocated, addresses))
    other.synchronize()
    assert not any(map(driver.is_allocated, addresses))


def test_a_list_that_shrinks_while_it_is_read_is_refused(library, stream, x):
    class Meddling(DLPackArray):
        def __dlpack__(self, **keywords):
            del ends[1:]
            return super().__dlpack__(**keywords)

    kernel, ends = library.kernel("either"), [None]
    kernel(zeroed(reals=Meddling(x.pointer)), (None, None), (1, 2, 3), **ONE, stream=stream)
    ends[:] = [Meddling(x.pointer), Tensor(x.pointer)]
    with pytest.raises(cudaaot.ArgumentError, match="a sequence of 2"):
        kernel(zeroed(), {"ends": ends}, (1, 2, 3), **ONE, stream=stream)


def test_an_mdspan_gets_the_arrays_extents_and_strides(packed, x):
    at = x.pointer
    assert packed("right", x, x) == [struct.pack("Qii", at, 4, 6), struct.pack("QQ", at, 24)]
    assert packed("left", Tensor(at, shape=(4, 5), strides=(1, 4)), x)[0] == struct.pack("QQ", at, 5)
    assert packed("strided", Tensor(at, shape=(3, 2), strides=(7, 2)), x)[0] == struct.pack("Qbbbb4x", at, 3, 2, 7, 2)
    assert packed("strided", Tensor(at, shape=(1, 2), strides=(999, 2)), x[:0]) == [
        struct.pack("Qbbbb4x", at, 1, 2, 2, 2),
        bytes(16),
    ]
    views = (Tensor(at, "int32"), Tensor(at, shape=(3, 4), strides=(8, 1)), x)
    assert packed("held", views) == [struct.pack("QQIIQQ", at, at, 3, 2, at, 12)]


@pytest.mark.parametrize(
    ("name", "array", "reason"),
    [
        ("right", {"shape": (24,)}, r"the extents \(any, any\), but got \(24\)"),
        ("right", {"shape": (4, 5), "strides": (1, 4)}, "dense in C order"),
        ("right", {"shape": (4, 5), "dtype": "int32"}, "float32 data"),
        ("left", {"shape": (4, 5)}, "dense in Fortran order"),
        ("left", {"shape": (5, 4), "strides": (1, 5)}, r"the extents \(4, any\), but got \(5, 4\)"),
        ("strided", {"shape": (2, 2), "strides": (-2, 1)}, "no negative stride"),
        ("strided", {"shape": (16, 16)}, "can index, but got one that needs 256"),
    ],
)
def test_an_array_that_an_mdspan_cannot_describe_is_refused(library, stream, x, name, array, reason):
    with pytest.raises(cudaaot.ArgumentError, match=f"argument 1 .*{reason}"):
        library.kernel(name)(cudaaot.view(Tensor(x.pointer, **array), strided=True), x, **ONE, stream=stream)


def test_tensor_maps_are_made_in_c(driver, library, stream):
    kernel, buffer = library.kernel("tiled"), stream.empty((32, 32), "float32")
    for matrix in (buffer, Tensor(buffer.pointer, shape=(8, 16), strides=(32, 1))):

        def launch(matrix=matrix):
            plain, declared = cudaaot.TensorMap(matrix, (8, 16)), cudaaot.TensorMap(matrix, box=[8, np.int8(16)])
            kernel((matrix, plain, None), **ONE, stream=stream)
            kernel((declared, plain, None), **ONE, stream=stream)

        in_c(launch)
    tiles = cudaaot.TensorMap(buffer, (8, 16))
    address = buffer.pointer
    buffer.close()
    stream.synchronize()
    assert (repr(tiles), driver.is_allocated(address)) == ("<cudaaot.TensorMap of float32[32, 32]>", True)


@pytest.mark.slow
def test_a_members_bytes_leave_a_neighbour_in_its_padding(driver, stream, tmp_path):
    source = """
        struct Inner { __device__ Inner() {} long long a; char b; };
        struct Outer { [[no_unique_address]] Inner inner; char c; };
        __global__ void k(Outer o) {}
    """
    manifest = '[package]\nname = "k"\n[modules.k]\nsources = ["k.cu"]\ntargets = ["sm_90"]\noptions = ["-std=c++20"]'
    (tmp_path / "k.cu").write_text(source)
    (tmp_path / "cudaaot.toml").write_text(manifest)
    kernel = cudaaot.load(cudaaot.build(tmp_path / "cudaaot.toml").package).kernel("k")
    driver.expect([16])
    in_c(lambda: kernel({"c": 3, "inner": struct.pack("qb7x", 1, 2)}, **ONE, stream=stream))
    assert [launch.parameters for launch in driver.launches()] == [[struct.pack("qbb6x", 1, 2, 3)]] * 2
