"""The C launcher agrees with Python, and takes the launches that it is meant to."""

import copy
import enum
import gc
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from paths import python_frames
from standin import producers
from standin.producers import CuPyStream, DLPackArray, ForeignStream, Tensor, TorchStream, streams_without_the_protocol

import cudaaot
from cudaaot.runtime import extension

ONE = {"grid": 1, "block": 1}
SHARING_FIXTURES = settings(
    max_examples=600, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow]
)

EDGES = [
    sign * (1 << bits) + step for sign in (1, -1) for bits in (0, 7, 8, 16, 31, 32, 63, 64, 1024) for step in (-1, 0)
]
INTEGER_TYPES = ["int8", "uint16", "int", "unsigned", "int64", "uint64", "bool", "enum"]
NUMBERS = st.one_of(
    st.sampled_from([*EDGES, 3.4028235e38, 3.4028236e38, None, True, "red", b"12", np.int16(3), np.float32(0.1), 1j]),
    st.integers(),
    st.floats(allow_nan=False),
)
DTYPES = st.sampled_from(["float32", "float32", "float32", "float64", "complex64", "int32", "uint32", "uint8", "bool"])
Size = type("Size", (tuple,), {})
Backwards = type("Backwards", (list,), {"__iter__": list.__reversed__})
Doubled = type("Doubled", (int,), {"__int__": lambda self: 2 * self})
Count = enum.IntEnum("Count", "one two")
ODD_EXTENTS = [np.int32(2), np.uint8(4), np.int64(-1), np.uint64(2**63 + 2), np.float32(2), np.array(2), np.True_]
ODD_EXTENTS += [np.timedelta64(2, "s"), True, Doubled(2), Count.two]
EXTENTS = st.sampled_from(
    [0, 1, 2, 2, 2, 4, 4, 64, 65, 128, 1024, 1025, 65536, 2**31, 2**32 + 1, -1, 2.0, *ODD_EXTENTS]
)
SEQUENCES = st.sampled_from([tuple, list, Size, Backwards, iter])
DIMENSIONS = st.sampled_from([2, 4]) | EXTENTS | st.builds(lambda a, b: a(b), SEQUENCES, st.lists(EXTENTS, max_size=4))


@pytest.fixture(autouse=True)
def torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", producers.torch)


def outcome(driver, launch, *arguments, **keywords):
    try:
        launch(*arguments, **keywords)
    except cudaaot.Error as error:
        assert driver.launches() == []
        return str(error)
    return driver.launches()


def assert_paths_agree(driver, kernel, *arguments, **keywords):
    driver.expect([param.size for param in kernel.info().params])
    # Python first, since it teaches C about the types that it meets.
    assert outcome(driver, kernel._launch, *arguments, **keywords) == outcome(driver, kernel, *arguments, **keywords)


def test_the_launcher_was_built():
    assert extension.available


@SHARING_FIXTURES
@given(type_=st.sampled_from([*INTEGER_TYPES, "float", "double", "half", "floats"]), value=NUMBERS)
def test_both_paths_treat_numbers_alike(driver, package, stream, type_, value):
    assert_paths_agree(driver, package.kernel(f"takes_{type_}"), value, **ONE, stream=stream)


@SHARING_FIXTURES
@given(data=st.data(), pointer=st.sampled_from(["floats", "const_floats", "float4s", "ints", "anything", "structs"]))
def test_both_paths_treat_arrays_alike(driver, package, stream, data, pointer):
    draw = data.draw
    shape = tuple(draw(st.lists(st.sampled_from([0, 1, 1, 2, 3]), max_size=3)))
    buffer = draw(st.sampled_from([stream, stream, cudaaot.Device(1)])).empty((4, *shape), draw(DTYPES))
    array = buffer[draw(st.integers(0, 3))]
    if kind := draw(st.sampled_from([None, Tensor, DLPackArray])):
        strides = draw(st.none() | st.tuples(*[st.integers(-1, 3)] * len(shape)))
        place = draw(st.sampled_from([(2, buffer.device.index)] * 3 + [(1, 0)]))
        address = buffer.pointer + draw(st.sampled_from([0, 0, 0, 1, 4, 16]))
        array = kind(address, str(buffer.dtype), shape, strides, place, draw(st.booleans()))
        if kind is Tensor and draw(st.booleans()):
            array.storage_bytes, array.offset = draw(st.integers(0, 40)), draw(st.integers(0, 2))
            array.negative = draw(st.sampled_from([False, False, True]))
    if draw(st.booleans()):
        waivers = {"strided": st.booleans(), "writable": st.booleans(), "dtype": st.none() | DTYPES}
        array = cudaaot.view(array, **draw(st.fixed_dictionaries(waivers)))
    assert_paths_agree(
        driver, package.kernel(f"takes_{pointer}"), array, **ONE, stream=draw(st.sampled_from([stream, 0]))
    )


@SHARING_FIXTURES
@given(
    name=st.sampled_from(["nothing", "clustered"]),
    keywords=st.fixed_dictionaries(
        {"grid": DIMENSIONS, "block": DIMENSIONS},
        optional={
            "cluster": st.none() | DIMENSIONS,
            "shared_bytes": st.sampled_from([0, 1, 232448, 232449, -1, 2**32, None, np.int64(8), np.int8(-1)]),
            "cooperative": st.sampled_from([False, False, True, None]),
            "dependent": st.sampled_from([False, True, 1, 2, np.int8(1), np.True_, "no"]),
        },
    ),
)
def test_both_paths_treat_launch_shapes_alike(driver, package, stream, name, keywords):
    assert_paths_agree(driver, package.kernel(name), **keywords, stream=stream)


@pytest.mark.parametrize("kind", ["buffer", "pinned", "view", "torch", "dlpack", "address"])
def test_common_launches_run_no_python(driver, package, stream, kind):
    saxpy, buffer = package.kernel("saxpy"), stream.empty(4, "float32")
    array = {
        "buffer": buffer,
        "pinned": cudaaot.pinned(4, "float32"),
        "view": cudaaot.view(Tensor(buffer.pointer, "int32", (2,), (2,)), dtype="float32", strided=True),
        "torch": Tensor(buffer.pointer),
        "dlpack": DLPackArray(buffer.pointer),
        "address": buffer.pointer,
    }[kind]
    bound = saxpy.bind(2.0, array, None, 4, **ONE)
    for each in (stream, ForeignStream(), CuPyStream(), stream.handle, 0):

        def launch_both(each=each):
            saxpy(2.0, array, None, 4, grid=(4, 2), block=256, shared_bytes=8, cluster=2, dependent=True, stream=each)
            bound(stream=each)

        launch_both()
        driver.calls()
        assert python_frames(launch_both) == []
        assert len(driver.launches()) == 2


@pytest.mark.parametrize("extent", [np.int64(4), np.uint16(4), [4], Size((4, 1)), [np.int32(4), True], (4, Count.one)])
def test_any_spelling_of_a_shape_runs_no_python(driver, package, stream, extent):
    def launch():
        kernel(grid=extent, block=extent, cluster=extent, shared_bytes=np.int64(8), dependent=1, stream=stream)

    kernel = package.kernel("nothing")
    launch()
    assert python_frames(launch) == []
    first, second = driver.launches()
    assert first == second
    assert second.grid == second.block == second.attributes["cluster"] == (4, 1, 1)


@pytest.mark.parametrize("device", [None, 0, 1])
def test_streams_without_the_protocol_are_taken_by_both_paths(driver, package, device):
    kernel, handle = package.kernel("stall"), 0 if device is None else ForeignStream(device).handle
    for each in streams_without_the_protocol(handle):
        kernel._launch(1, **ONE, stream=each)
        assert "_launch" not in python_frames(partial(kernel, 1, **ONE, stream=copy.copy(each)))
        assert [(launch.stream, launch.device) for launch in driver.launches()] == [(handle or 1, device or 0)] * 2
    with pytest.raises(cudaaot.ArgumentError, match="another kind of device"):
        kernel(1, **ONE, stream=TorchStream(0, device_type=0))


def test_launches_keep_no_references(driver, package, stream):
    saxpy, buffer, foreign = package.kernel("saxpy"), stream.empty(4, "float32"), ForeignStream()
    view, other, number = cudaaot.view(buffer), DLPackArray(buffer.pointer), np.float32(1)
    bound = saxpy.bind(1, buffer, buffer, 4, **ONE)
    watched = [saxpy, bound, stream, foreign, buffer, view, other, number, buffer._array, buffer._array.resource]
    lasting = [CuPyStream(), CuPyStream()]
    watched += [*lasting, stream._ref, view._parts, *saxpy._fast_paths.values(), *bound._fast_paths.values()]

    def counts_after_launching():
        for each in (stream, foreign, *lasting, 0) * 300:
            saxpy(number, view, other, 4, **ONE, stream=each)
            bound(stream=each)
            driver.calls()
            outcome(driver, saxpy, number, buffer, buffer, 2.5, **ONE, stream=each)
        other.streams.clear()
        gc.collect()
        sys._clear_type_cache()  # it keeps up to 4,096 attribute names alive
        return [sys.getrefcount(each) for each in watched], sys.getallocatedblocks()

    (references, blocks), (later_references, later_blocks) = counts_after_launching(), counts_after_launching()
    assert later_references == references
    assert later_blocks - blocks < 50


def test_threads_do_not_mix_their_arguments(driver, package, stream):
    kernel = package.kernel("keywords")
    driver.expect([4, 4])
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda t: [kernel(i, i, grid=i, block=1, stream=stream) for i in range(t, 4001, 8)], range(1, 9)))
    seen = sorted((launch.grid[0], launch.parameters) for launch in driver.launches())
    assert seen == [(i, [i.to_bytes(4, "little")] * 2) for i in range(1, 4001)]


def test_an_interrupt_in_a_producer_is_not_swallowed(package):
    class Interrupted:
        calls = 0

        def __cuda_stream__(self):
            self.calls += 1
            raise KeyboardInterrupt

    kernel, stream = package.kernel("nothing"), Interrupted()
    kernel.info()
    with pytest.raises(KeyboardInterrupt):
        kernel(**ONE, stream=stream)
    assert stream.calls == 1


def test_everything_works_without_the_launcher(run_script):
    output = run_script("""
        import sys
        import numpy as np
        sys.modules["cudaaot.runtime._launcher"] = None

        kernel, stream = cudaaot.load(PATH).kernel("takes_int"), cudaaot.Stream()
        driver.expect([4])
        kernel(1, grid=1, block=1, stream=stream)
        kernel.bind(2, grid=1, block=1)(stream=stream)
        print(cudaaot.runtime.extension.available, [launch.parameters[0][0] for launch in driver.launches()])

        buffer = cudaaot.pinned(2, "int32")
        exports = [np.from_dlpack(buffer), buffer.__dlpack__(), buffer.__dlpack__(max_version=(1, 0))]
        buffer.close()
        while exports:
            print(driver.count("pinned"))
            exports.pop()
            stream.synchronize()
        print(driver.count("pinned"))
    """)
    assert output.splitlines() == ["False [1, 2]", "1", "1", "1", "0"]


def test_c_finds_fields_by_name_whatever_their_order(run_script):
    output = run_script("""
        import collections
        from cudaaot.runtime.launch import fast_path

        fields = reversed(fast_path.FastPath._fields)
        Reversed = collections.namedtuple("FastPath", fields)
        plain, fast_path.FastPath = fast_path.FastPath, Reversed
        kernel, stream = cudaaot.load(PATH).kernel("takes_int"), cudaaot.Stream()
        fast_path.connect(cudaaot.Stream)
        fast_path.FastPath = lambda *values: Reversed(**plain(*values)._asdict())
        kernel.info()

        kernel._launch = None
        driver.expect([4])
        kernel(7, grid=1, block=1, stream=stream)
        print(driver.launches()[0].parameters[0][0])
    """)
    assert output == "7\n"
