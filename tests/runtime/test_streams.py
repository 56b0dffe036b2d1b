import array
import itertools
import pickle
import threading

import numpy as np
import pytest
from standin import DEVICE_BYTES
from standin.producers import ForeignStream

import cudaaot

RECORD = np.dtype([("a", "i2"), ("b", "f8")])


@pytest.mark.parametrize(
    "host",
    [
        np.arange(6, dtype=np.float16).reshape(2, 3),
        np.arange(6).reshape(2, 3).T,
        np.array(True),
        np.zeros((0, 3), np.complex64),
        np.array([(1, 2.5)], RECORD),
        array.array("d", [1, 2]),
        memoryview(b"abcd"),
    ],
    ids=["matrix", "transposed", "scalar", "empty", "record", "array", "bytes"],
)
def test_what_goes_up_comes_back(stream, host):
    buffer, expected = stream.upload(host), np.asarray(host)
    result = stream.download(buffer)
    assert (buffer.dtype, buffer.shape, buffer.nbytes) == (expected.dtype, expected.shape, expected.nbytes)
    assert (result.dtype, result.shape, result.tolist()) == (expected.dtype, expected.shape, expected.tolist())


def test_a_dtype_equals_its_other_spellings(stream):
    dtype = stream.empty(1, np.float32).dtype
    assert dtype == "float32" == dtype == np.float32
    assert np.dtype(dtype) == np.float32
    assert dtype not in (np.float64, "int32", None, [])


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [(-1, "int8"), (2.0, "int8"), ((2, None), "int8"), (1, "float"), (1, np.dtype(">f4")), (1, object), (1, None)],
)
def test_a_wrong_shape_or_dtype_is_refused(stream, shape, dtype):
    with pytest.raises(cudaaot.ArgumentError, match=r"shape|dtype"):
        stream.empty(shape, dtype)


def test_copies_go_in_every_direction(driver, stream):
    host, pinned, result = np.arange(6), cudaaot.pinned(6, int), np.zeros(6, int)
    hops = [
        host,
        stream.empty((2, 3), int),
        stream.device.empty(6, int),
        cudaaot.Device(1).empty(6, int),
        pinned,
        result,
    ]
    for source, destination in itertools.pairwise(hops):
        stream.copy(destination, source)
    stream.synchronize()
    assert result.tolist() == np.asarray(pinned).tolist() == host.tolist()
    assert len(driver.calls("cuMemcpyPeerAsync")) == 1


def test_a_wrong_copy_is_refused(stream):
    buffer = stream.empty(4, "uint8")
    wrong = {
        r"destination is uint8\[4\] and the source is uint8\[5\]": (buffer, bytes(5)),
        "the source is int8": (buffer, np.zeros(4, np.int8)),
        "the destination needs a writable array": (bytes(4), buffer),
        "the source needs an array that is dense": (buffer, np.zeros(8, np.uint8)[::2]),
        "the source needs an array, but got": (buffer, [1, 2, 3, 4]),
        "overlap": (buffer[1:], buffer[:3]),
    }
    for reason, arguments in wrong.items():
        with pytest.raises(cudaaot.ArgumentError, match=reason):
            stream.copy(*arguments)


def test_a_view_reinterprets_a_copy(stream):
    buffer = stream.upload(np.float32([[1, 2], [3, 4]]))
    assert stream.download(cudaaot.view(buffer, dtype="complex64")).tolist() == [[1 + 2j], [3 + 4j]]
    with pytest.raises(cudaaot.ArgumentError, match="whole float64 values"):
        stream.download(cudaaot.view(buffer[0][:1], dtype="float64"))


@pytest.mark.parametrize(
    ("dtype", "value"),
    [("int8", -3), ("float16", 1.5), ("float32", 0.1), ("int64", -1), ("float64", 0.1), ("complex128", 1 + 2j)],
)
def test_fill_sets_just_its_slice(stream, dtype, value):
    buffer, expected = stream.zeros((13, 3), dtype), np.zeros((13, 3), dtype)
    stream.fill(buffer[1:-1], value)
    expected[1:-1] = value
    np.testing.assert_array_equal(stream.download(buffer), expected)


def test_fill_checks_its_value_and_takes_a_records_bytes(stream):
    with pytest.raises(cudaaot.ArgumentError, match=r"filling uint8\[2\] needs an integer from 0 to 255"):
        stream.fill(stream.empty(2, "uint8"), 256)
    records = stream.zeros(3, RECORD)
    stream.fill(records[1:], np.array((7, 0.1), RECORD).tobytes())
    assert stream.download(records).tolist() == [(0, 0), (7, 0.1), (7, 0.1)]


@pytest.mark.parametrize("index", [0, -1, np.int8(2), slice(1, 3), slice(-2, 99), slice(3, 1)])
def test_a_slice_is_numpys(stream, index):
    host = np.arange(12).reshape(4, 3)
    np.testing.assert_array_equal(stream.download(stream.upload(host)[index]), host[index], strict=True)


def test_a_wrong_index_is_refused(stream):
    buffer = stream.empty((4, 3), "int8")
    assert len(list(buffer)) == len(buffer) == 4
    with pytest.raises(IndexError, match="index 4"):
        buffer[4]
    for index in (slice(None, None, 2), slice(None, None, 0), (0, 1), 1.0):
        with pytest.raises(cudaaot.ArgumentError, match="step 1"):
            buffer[index]


def test_pinning_makes_an_array_reachable_until_it_is_closed(launch):
    host = np.zeros(8, np.float32)
    with cudaaot.pin(host[:4]) as pinned:
        assert (pinned.pointer, pinned.device) == (host.ctypes.data, None)
        assert launch("takes_floats", host[1:4]).parameters == [(host.ctypes.data + 4).to_bytes(8, "little")]
        with pytest.raises(cudaaot.ArgumentError, match="host array"):
            launch("takes_floats", host)
    with pytest.raises(cudaaot.ArgumentError, match=r"host array; copy it with stream\.upload"):
        launch("takes_floats", host[1:4])


def test_the_pool_is_tuned_and_measured(driver):
    stream = cudaaot.Stream(2)
    pool = stream.device.pool
    pool.release_threshold = 2**64 - 1
    with stream.empty(100, "int32"):
        assert (pool.release_threshold, pool.stats().used) == (2**64 - 1, 400)
    pool.trim(16)
    assert driver.calls("cuMemPoolTrimTo") == [["cuMemPoolTrimTo", "16"]]


def test_out_of_memory_comes_only_after_waiting_for_what_is_being_freed(driver, stream):
    size, other = DEVICE_BYTES // 2 + 1, cudaaot.Stream()
    buffer = stream.empty(size, "uint8")
    with pytest.raises(cudaaot.OutOfMemoryError, match=f"allocating {size:,} bytes on device 0, where .* are free"):
        stream.empty(size, "uint8")
    other.fill(buffer[:1], 0)
    driver.hold(other.handle)
    del buffer
    assert stream.empty(size, "uint8").nbytes == size
    with pytest.raises(MemoryError):
        stream.empty((2**40, 2**40), "uint8")


def test_priority_query_and_events(driver):
    stream = cudaaot.Stream(1, priority=-100)
    assert (stream.priority, stream.device.index, stream.__cuda_stream__()) == (-5, 1, (0, stream.handle))
    driver.hold(stream.handle)
    start, end = cudaaot.Event().record(stream), cudaaot.Event().record(stream)
    assert (stream.query(), end.query()) == (False, False)
    assert start.elapsed_ms(end) == 1.5
    assert (stream.query(), end.query()) == (True, True)
    with pytest.raises(cudaaot.ArgumentError, match="timing=False"):
        start.elapsed_ms(cudaaot.Event(timing=False).record(stream))
    with pytest.raises(cudaaot.ArgumentError, match="of device 1, and the stream of device 0"):
        start.record(cudaaot.Stream(0))
    with pytest.raises(cudaaot.StateError, match="not been recorded"):
        stream.wait(cudaaot.Event())


def test_a_stream_waits_for_an_event_or_any_stream(driver, stream):
    other = ForeignStream(device=1)
    for awaited in (cudaaot.Event().record(other), other, other.handle):
        stream.wait(awaited)
        assert driver.calls("cuStreamWaitEvent") == [["cuStreamWaitEvent", str(stream.handle), str(other.handle)]]


def test_a_callbacks_exception_surfaces_at_its_streams_next_synchronize(stream):
    threads = []
    stream.call(divmod, 1, 0)
    stream.call(lambda: threads.append(threading.get_ident()))
    cudaaot.Stream().synchronize()
    with pytest.raises(ZeroDivisionError):
        stream.synchronize()
    stream.synchronize()
    assert len(threads) == 1
    assert threads != [threading.get_ident()]


def test_a_callback_cannot_use_the_gpu(driver, package, stream):
    bound = package.kernel("nothing").bind(grid=1, block=1)
    for use in (lambda: bound(stream=stream), stream.synchronize):
        stream.call(use)
        with pytest.raises(cudaaot.StateError, match="host callback"):
            stream.device.synchronize()
    assert driver.launches() == []


def test_use_after_close_raises(launch, stream):
    buffer, closed, event = stream.empty((4, 4), "float32"), cudaaot.Stream(), cudaaot.Event().record(stream)
    part, sibling = buffer[1][2:], buffer[2]
    sibling.close()
    launch("takes_floats", part)
    for resource in (buffer, closed, event) * 2:
        resource.close()
    uses = [
        closed.synchronize,
        event.query,
        buffer.__dlpack__,
        lambda: event.record(stream),
        lambda: stream.download(part),
    ]
    for use in (*uses, lambda: launch("nothing", stream=closed)):
        with pytest.raises(cudaaot.ClosedError, match="is closed"):
            use()
    with pytest.raises(cudaaot.ClosedError, match=r"argument 1 \(float\* value\): the Buffer is closed"):
        launch("takes_floats", buffer)


def test_resources_cannot_be_pickled(stream):
    with pytest.raises(TypeError, match="belongs to this process"):
        pickle.dumps(stream.empty(1, "int8"))
