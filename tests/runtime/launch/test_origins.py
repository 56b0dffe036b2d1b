"""stream="current", and launches in a capture."""

import gc
import weakref

import numpy as np
import pytest
from cuda.bindings import driver as cuda
from paths import in_c, python_frames
from standin.producers import CuPyArray, CuPyStream, DLPackArray, ForeignStream, Tensor

import cudaaot
from cudaaot import zeroed

ONE = {"grid": 1, "block": 1}
KINDS = {"torch": Tensor, "cupy": CuPyArray}


@pytest.fixture
def address(stream):
    with stream.empty(1024, "float32") as buffer:
        yield buffer.pointer


@pytest.mark.parametrize("library_name", KINDS)
@pytest.mark.parametrize("devices", [(0,), (1, 0, 1)])
def test_it_is_the_librarys_stream_on_the_arrays_device(driver, package, frameworks, address, library_name, devices):
    kernel = package.kernel("saxpy")
    for device in devices:
        array, ours = KINDS[library_name](address, device=(2, device)), cudaaot.Device(device).empty(4, "float32")
        bound = kernel.bind(1, ours, cudaaot.view(array), 4, **ONE)
        wrapped, own = ForeignStream(device), cudaaot.Stream(device)
        wrapped.handle = own.handle
        for current in (None, CuPyStream(device), ForeignStream(device), wrapped):
            frameworks.clear()
            frameworks.update({(library_name, device): current} if current else {})
            in_c(lambda: kernel(1, ours, array, 4, **ONE, stream="current"))  # noqa: B023
            in_c(lambda: bound(stream="current"))  # noqa: B023
            expected = (current.handle if current else 1, device)
            assert [(launch.stream, launch.device) for launch in driver.launches()] == [expected] * 4


def test_the_default_stream_of_another_device_than_the_threads_is_taken(driver, package, frameworks, address):
    kernel, array = package.kernel("saxpy"), Tensor(address, device=(2, 1))
    cuda.cuCtxPushCurrent(cuda.cuDevicePrimaryCtxRetain(0)[1])
    try:
        in_c(lambda: kernel(1, array, None, 4, **ONE, stream="current"))
    finally:
        cuda.cuCtxPopCurrent()
    assert [(launch.stream, launch.device) for launch in driver.launches()] == [(1, 1)] * 2


def test_arrays_are_found_in_structs_and_tensor_maps(driver, library, frameworks, address):
    current = frameworks["torch", 0] = CuPyStream()
    tensor = Tensor(address, shape=(8, 16))
    deep = zeroed(operands=[zeroed(), (tensor, (0, 0))])
    in_c(lambda: library.kernel("deep")(0, deep, None, **ONE, stream="current"))
    in_c(lambda: library.kernel("tiled")(zeroed(plain=cudaaot.TensorMap(tensor, (8, 16))), **ONE, stream="current"))
    assert [launch.stream for launch in driver.launches()] == [current.handle] * 4


def test_a_stream_is_never_implied(driver, package, frameworks, stream, address):
    kernel, tensor, theirs = package.kernel("saxpy"), Tensor(address), CuPyArray(address)
    pinned = cudaaot.pinned(4, "float32")
    without = [stream.empty(4, "float32"), pinned, np.asarray(pinned), Tensor(pinned.pointer, device=(1, 0))]
    kernel(1, tensor, theirs, 4, **ONE, stream=stream)
    cases = [(array, None, "got none") for array in (*without, DLPackArray(address), address)]
    for x, y, reason in [*cases, (tensor, theirs, "both PyTorch and CuPy"), (theirs, tensor, "both CuPy and PyTorch")]:
        bound = kernel.bind(1, x, y, 4, **ONE)
        driver.calls()
        with pytest.raises(cudaaot.ArgumentError, match=f'saxpy: stream="current" needs .*{reason}'):
            kernel(1, x, y, 4, **ONE, stream="current")
        with pytest.raises(cudaaot.ArgumentError, match=reason):
            bound(stream="current")
        assert driver.launches() == []
    with pytest.raises(cudaaot.ArgumentError, match="only for launches"):
        cudaaot.Event().record("current")


@pytest.mark.parametrize("how", ["plain", "bound"])
def test_our_capture_keeps_all_that_c_launched_with(driver, library, frameworks, stream, address, how):
    kernel, buffer = library.kernel("deep"), stream.empty(4, "float32")
    fields = zeroed(out=buffer, pair=[Tensor(address), CuPyArray(address)])
    kernel(0, fields, None, **ONE, stream=stream)
    bound = kernel.bind(0, fields, None, **ONE)
    fields["pair"][0].storage = storage = type("Storage", (), {})()
    watched, pointer = [weakref.ref(storage), weakref.ref(fields["pair"][1])], buffer.pointer
    with stream.capture() as graph:
        launches = {
            "plain": lambda: kernel(0, fields, None, **ONE, cooperative=True, stream=stream),
            "bound": lambda: bound(stream=stream),
        }
        assert python_frames(launches[how]) == []
    assert (graph.launches, driver.launches()[-1].captured) == (("deep",), True)
    assert fields["pair"][1].streams[-1] == -1  # a wait for the producer's stream would break the capture
    fields = buffer = bound = storage = None
    gc.collect()
    stream.synchronize()
    assert [driver.is_allocated(pointer), *(ref() is not None for ref in watched)] == [True] * 3
    graph.update(0, 1, zeroed(), None, grid=2)
    stream.synchronize()
    gc.collect()
    assert [driver.is_allocated(pointer), *(ref() is not None for ref in watched)] == [False] * 3


def test_another_librarys_capture_runs_no_python_and_keeps_only_what_is_ours(driver, package, frameworks, stream):
    current = frameworks["torch", 0] = CuPyStream()
    kernel, buffer, other = package.kernel("saxpy"), stream.empty(4, "float32"), stream.empty(4, "float32")
    tensor, pointer = Tensor(other.pointer), buffer.pointer
    kernel(1, tensor, None, 4, **ONE, stream="current")
    watched = weakref.ref(tensor)
    cuda.cuStreamBeginCapture(current.handle, cuda.CUstreamCaptureMode(0))
    for _ in range(2):
        assert python_frames(lambda: kernel(1, tensor, buffer, 4, **ONE, stream="current")) == []
    status, graph = cuda.cuStreamEndCapture(current.handle)
    assert (status, len(driver.calls("cuUserObjectCreate"))) == (0, 1)
    tensor = buffer = None
    gc.collect()
    stream.synchronize()
    assert (watched(), driver.is_allocated(pointer)) == (None, True)
    cuda.cuGraphDestroy(graph)
    stream.synchronize()
    assert not driver.is_allocated(pointer)
