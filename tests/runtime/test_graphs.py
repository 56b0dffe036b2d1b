import struct
import weakref

import pytest
from cuda.bindings import driver as cuda
from standin.producers import DLPackArray, ForeignStream

import cudaaot

ONE = {"grid": 1, "block": 1}


@pytest.mark.parametrize(("mode", "number"), [("global", "0"), ("thread_local", "1"), ("relaxed", "2")])
def test_a_capture_has_its_mode_and_may_load_and_allocate(driver, package, stream, mode, number):
    with stream.capture(mode) as graph:
        buffers = [stream.zeros(4, "float32"), stream.device.empty(4, "float32"), cudaaot.pinned(4, "float32")]
        for buffer in buffers:
            package.kernel("takes_floats")(buffer, **ONE, stream=stream)
        package.kernel("nothing").bind(**ONE)(stream=stream)
    assert driver.calls("cuStreamBeginCapture") == [["cuStreamBeginCapture", number]]
    assert graph.launches == ("takes_floats",) * 3 + ("nothing",)
    graph.launch(stream=0)
    assert len(driver.calls("cuGraphLaunch")) == 1


def test_an_update_is_checked_like_a_launch_and_keeps_the_rest_of_the_shape(driver, package, stream):
    with stream.capture() as graph:
        package.kernel("nothing")(grid=0, block=1, stream=stream)
        package.kernel("takes_int")(1, grid=2, block=32, shared_bytes=8, stream=stream)
    driver.expect([4])
    driver.calls()
    graph.update(1, 5, grid=3)
    (node,) = driver.launches()
    assert (node.parameters, node.grid[0], node.block[0], node.shared_bytes) == ([struct.pack("i", 5)], 3, 32, 8)
    wrong = {"int value": (1, 2.5), "takes 1 argument": (1,), "has 2 launches": (2, 5), "empty grid": (0,)}
    for reason, arguments in wrong.items():
        with pytest.raises(cudaaot.ArgumentError, match=reason):
            graph.update(*arguments)
    assert driver.launches() == []


def test_a_graph_keeps_what_it_uses_and_an_update_lets_go_after_the_queued_replays(driver, package, stream):
    buffer, kernel = stream.empty(4, "float32"), package.kernel("saxpy")
    foreign = DLPackArray(buffer.pointer)
    address, alive = buffer.pointer, weakref.ref(foreign)
    kernel(1, foreign, buffer, 4, **ONE, stream=stream)
    with stream.capture() as graph:
        kernel(1, foreign, buffer, 4, **ONE, stream=stream)
    assert foreign.streams == [stream.handle, -1]  # a capture asks for no ordering
    del buffer, foreign
    package.close()
    stream.synchronize()
    graph.launch(stream=stream)
    driver.hold(stream.handle)
    graph.update(0, 1, None, None, 0)
    assert alive() is not None
    assert driver.is_allocated(address)
    stream.synchronize()
    assert alive() is None
    assert not driver.is_allocated(address)


def test_a_captured_callback_runs_at_each_replay(stream):
    calls, other = [2, 0], cudaaot.Stream()
    with stream.capture() as graph:
        stream.call(lambda: 1 / calls.pop(0))
    graph.launch(stream=other)
    other.synchronize()
    graph.launch(stream=other)
    with pytest.raises(ZeroDivisionError):
        other.synchronize()


def test_an_exception_leaves_the_stream_usable_and_the_graph_not(driver, launch, stream):
    graphs = driver.count("graph")
    with pytest.raises(KeyError), stream.capture() as graph:
        assert launch("nothing").captured
        raise KeyError
    assert not launch("nothing").captured
    stream.synchronize()
    assert driver.count("graph") <= graphs
    with pytest.raises(cudaaot.StateError, match="capture failed"):
        graph.launch(stream=stream)


def test_a_broken_capture_says_so_at_its_end(driver, stream):
    with pytest.raises(cudaaot.DriverError, match="INVALIDATED"), stream.capture():
        cuda.cuStreamSynchronize(stream.handle)
    driver.set("misuses", 0)
    assert stream.query()


def test_what_would_break_a_capture_is_refused(stream):
    buffer = stream.empty(1, "int8")
    with stream.capture() as graph:
        for action in (stream.synchronize, stream.query, stream.capture, lambda: stream.download(buffer)):
            with pytest.raises(cudaaot.StateError, match="capturing"):
                action()
        with pytest.raises(cudaaot.StateError, match="after its with block"):
            graph.launch(stream=stream)
    with pytest.raises(cudaaot.ArgumentError, match="of device 0, and the stream of device 1"):
        graph.launch(stream=cudaaot.Stream(1))
    with pytest.raises(cudaaot.ArgumentError, match="thread_local"), stream.capture("local"):
        pass
    graph.close()
    with pytest.raises(cudaaot.ClosedError):
        graph.launch(stream=stream)


@pytest.mark.parametrize("whose", ["ours", "foreign"])
def test_another_librarys_graph_keeps_our_buffers_until_it_is_destroyed(driver, package, stream, whose):
    capturing = stream if whose == "ours" else ForeignStream()
    kernel, buffer, idle = package.kernel("takes_floats"), stream.empty(4, "float32"), stream.empty(4, "int8")
    address = buffer.pointer
    kernel.info()
    cuda.cuStreamBeginCapture(capturing.handle, cuda.CUstreamCaptureMode(0))
    kernel(buffer, **ONE, stream=capturing)
    buffer.close()
    idle.close()
    status, graph = cuda.cuStreamEndCapture(capturing.handle)
    assert status == 0
    stream.synchronize()
    assert driver.is_allocated(address)
    cuda.cuGraphDestroy(graph)
    stream.synchronize()
    assert not driver.is_allocated(address)
