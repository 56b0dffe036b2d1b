import gc

import numpy as np
import pytest

import cudaaot

pytestmark = pytest.mark.gpu

ONE = {"grid": 1, "block": 1}


@pytest.mark.parametrize("mode", ["global", "thread_local", "relaxed"])
def test_a_graph_replays_launches_copies_fills_and_calls(package_path, stream, mode):
    saxpy = cudaaot.load(package_path).kernel("saxpy")  # first loaded within the capture
    y, host, calls = stream.zeros(4, "float32"), np.ones(4, np.float32), []
    result = cudaaot.pinned(4, "float32")
    with stream.capture(mode) as graph:
        x, tens = stream.upload(host), stream.empty(4, "float32")
        stream.fill(tens, 10)
        saxpy(2, x, y, 4, grid=1, block=4, stream=stream)
        saxpy.bind(1, tens, y, 4, grid=1, block=4)(stream=stream)
        stream.copy(result, y)
        stream.call(lambda: calls.append(np.asarray(result)[0]))
    assert not stream.download(y).any()
    graph.launch(stream=stream)
    stream.synchronize()
    host[:] = 2
    graph.launch(stream=0)
    stream.device.synchronize()
    assert calls == [12, 26]


def test_an_update_changes_one_launch_and_only_later_replays(package, stream, stall):
    add, first, second = package.kernel("add"), stream.zeros(1, "uint64"), stream.zeros(1, "uint64")
    with stream.capture() as graph:
        add(first, 1, **ONE, stream=stream)
        add(first, 10, **ONE, stream=stream)
    stall(stream)
    graph.launch(stream=stream)
    with pytest.raises(cudaaot.ArgumentError, match="amount"):
        graph.update(1, second, -1)
    graph.update(1, second, 100, grid=2, block=3)
    graph.launch(stream=stream)
    assert (stream.download(first)[0], stream.download(second)[0]) == (12, 600)


def test_an_update_keeps_the_cluster(hopper, package, stream):
    first, second = stream.zeros(4, "int32"), stream.zeros(4, "int32")
    with stream.capture() as graph:
        package.kernel("any_cluster")(first, grid=4, block=1, cluster=2, stream=stream)
    graph.update(0, second)
    graph.launch(stream=stream)
    assert stream.download(second).tolist() == [1, 0, 3, 2]


def test_another_stream_joins_a_capture(package, stream):
    other, total = cudaaot.Stream(), stream.zeros(1, "uint64")
    with stream.capture() as graph:
        other.wait(stream)
        package.kernel("add")(total, 1, **ONE, stream=other)
        package.kernel("add")(total, 2, **ONE, stream=stream)
        stream.wait(other)
    graph.launch(stream=stream)
    assert graph.launches == ("add", "add")
    assert stream.download(total).tolist() == [3]


def test_a_graph_keeps_alive_what_it_uses_and_outlives_its_replay(package_path, stream, stall):
    package, x, y = cudaaot.load(package_path), stream.upload(np.ones(4, np.float32)), stream.zeros(4, "float32")
    litter = [stream.empty(4, "int32"), stream.device.empty(4, "int32"), cudaaot.pinned(4, "int32"), cudaaot.Stream()]
    with stream.capture() as graph:
        package.kernel("saxpy")(3, x, y, 4, grid=1, block=4, stream=stream)
        del x, litter
        package.close()
        gc.collect()
    stream.device.synchronize()
    overwritten = stream.upload(np.full(4, -1, np.float32))
    stall(stream)
    graph.launch(stream=stream)
    graph.close()
    assert stream.download(y).tolist() == [3] * 4
    overwritten.close()


@pytest.mark.parametrize("mistake", ["exception", "device synchronize", "unjoined stream"])
def test_a_failed_capture_leaves_the_streams_usable(package, stream, mistake):
    add, total, other = package.kernel("add"), stream.zeros(1, "uint64"), cudaaot.Stream()
    with pytest.raises((KeyError, cudaaot.DriverError)), stream.capture():
        add(total, 100, **ONE, stream=stream)
        other.wait(stream)
        add(total, 100, **ONE, stream=other)
        if mistake == "exception":
            raise KeyError
        if mistake == "device synchronize":
            stream.device.synchronize()
    for each in (stream, other):
        add(total, 1, **ONE, stream=each)
        each.synchronize()
    assert stream.download(total).tolist() == [2]
