import gc

import numpy as np
import pytest

import cudaaot

pytestmark = pytest.mark.gpu

FOUR = {"grid": 1, "block": 4}


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def test_tensors_launch_in_c_even_if_they_require_grad(torch, package_path):
    saxpy = cudaaot.load(package_path).kernel("saxpy")
    x, y = torch.nn.Parameter(torch.arange(4.0, device="cuda")), torch.zeros(4, device="cuda")
    saxpy(1, x, y, 4, **FOUR, stream=torch.cuda.current_stream())
    if hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
        saxpy._launch = None
    saxpy(1, x, y, 4, **FOUR, stream=torch.cuda.current_stream())
    saxpy(1, x[1:], y, 3, **FOUR, stream=torch.cuda.current_stream().cuda_stream)
    assert y.tolist() == [1, 4, 7, 6]


def test_bfloat16_and_fp8_tensors_are_taken(torch, package):
    arrays = [torch.arange(4.0, device="cuda").to(dtype) for dtype in (torch.bfloat16, torch.float8_e4m3fn, torch.half)]
    kernel = package.kernel("narrow_arrays")
    for _ in range(2):
        out = torch.zeros(4, device="cuda")
        kernel(*arrays, out, **FOUR, stream=0)
        assert out.tolist() == [0, 3, 6, 9]
    with pytest.raises(cudaaot.ArgumentError, match="needs bfloat16 data, but got a float16 array"):
        kernel(*arrays[::-1], out, **FOUR, stream=0)


def test_wrong_tensors_are_refused(torch, saxpy):
    good = torch.zeros(4, 4, device="cuda")
    saxpy(1, good, good, 0, **FOUR, stream=0)
    wrong = {
        "float64": good.double(),
        "dense": good.T,
        "host array": good.cpu(),
        "conjugate": good.cfloat().conj(),
        "meta": good.to("meta"),
        "exported": good.to_sparse(),
    }
    for reason, tensor in wrong.items():
        with pytest.raises(cudaaot.ArgumentError, match=rf"const float\* x.*{reason}"):
            saxpy(1, tensor, good, 0, **FOUR, stream=0)


def test_tensors_whose_memory_does_not_hold_their_values_are_refused(torch, saxpy, stream):
    good, shrunk, freed = (torch.zeros(64, device="cuda") for _ in range(3))
    saxpy(1, good, good, 0, **FOUR, stream=0)
    wrong = [
        ("lazy negation", torch.ones(1, dtype=torch.cfloat, device="cuda").conj().imag),
        ("lazy negation", cudaaot.view(good.cfloat().conj().imag, strided=True)),
        ("spans 256 bytes of a storage that was resized to 252", shrunk),
        ("spans 256 bytes of a storage that was resized to 252", shrunk[60:]),
        ("resized to 0", freed[4:]),
    ]
    fitting = shrunk[:63]
    shrunk.untyped_storage().resize_(252), freed.untyped_storage().resize_(0)
    saxpy(1, fitting, good, 0, **FOUR, stream=0)
    for reason, tensor in wrong:
        with pytest.raises(cudaaot.ArgumentError, match=reason):
            saxpy(1, tensor, good, 0, **FOUR, stream=0)
        with pytest.raises(cudaaot.ArgumentError, match=reason):
            stream.download(tensor)


def test_a_bound_launch_and_a_graph_notice_a_resize(torch, saxpy, stream):
    x, y = torch.ones(4, device="cuda"), torch.zeros(4, device="cuda")
    torch.cuda.synchronize()
    bound = saxpy.bind(2, x, y, 4, **FOUR)
    with stream.capture() as graph:
        bound(stream=stream)
    bound._launch = None  # C alone takes it
    bound(stream=stream), graph.launch(stream=stream)
    del bound._launch
    assert stream.download(y).tolist() == [4] * 4
    y.resize_(1 << 20)
    for launch in (bound, graph.launch):
        with pytest.raises(cudaaot.ArgumentError, match="lost the memory"):
            launch(stream=stream)


def test_a_size_is_a_grid_and_a_generic_stream_is_a_stream(torch, package_path, stall):
    saxpy, side = cudaaot.load(package_path).kernel("saxpy"), torch.Stream("cuda")
    with side:
        x, y = torch.zeros(4, device="cuda"), torch.zeros(4, device="cuda")
        saxpy(1, x, y, 4, grid=x.shape, block=np.int64(1), stream=side)
        stall(side)
        x.fill_(3)
        if hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
            saxpy._launch = None
        saxpy(2, x, y, 4, grid=x.shape, block=np.int64(1), stream=torch.accelerator.current_stream())
        assert y.tolist() == [6] * 4


@pytest.mark.filterwarnings("error:.*lru_cache")  # Dynamo warns so if it compiles the runtime itself
def test_a_plain_launch_works_inside_a_compiled_function(torch, package_path):
    saxpy = cudaaot.load(package_path).kernel("saxpy")

    @torch.compile(backend="eager")
    def model(x):
        y = x + 1
        saxpy(2.0, x, y, 4, grid=1, block=4, stream=torch.cuda.current_stream())
        return y * 2

    for each in (torch.cuda.default_stream(), torch.cuda.Stream()):
        with torch.cuda.stream(each):
            assert [model(torch.ones(4, device="cuda")).tolist() for _ in range(2)] == [[8] * 4] * 2


def test_strided_pinned_and_empty_tensors_pass(torch, package, saxpy):
    matrix, out = torch.arange(16.0, device="cuda").view(4, 4), torch.zeros(4).pin_memory()
    package.kernel("gather")(cudaaot.view(matrix[:, 1], strided=True), 4, out, **FOUR, stream=0)
    saxpy(1, matrix[:0], matrix[:0], 0, **FOUR, stream=0)
    torch.cuda.synchronize()
    assert out.tolist() == [1, 5, 9, 13]


def test_a_bound_launch_keeps_a_tensors_memory(torch, saxpy):
    x, y = torch.nn.Parameter(torch.ones(4, device="cuda")), torch.zeros(4, device="cuda")
    bound, address = saxpy.bind(2, x, y, 4, **FOUR), x.data_ptr()
    x.data = torch.zeros(4)
    assert address not in [tensor.data_ptr() for tensor in [torch.zeros(4, device="cuda") for _ in range(100)]]
    bound(stream=0)
    assert y.tolist() == [2] * 4


def test_a_launch_runs_in_order_on_a_side_stream(torch, saxpy, stall):
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        x, y = torch.zeros(4, device="cuda"), torch.zeros(4, device="cuda")
        y.add_(x)
        stall(side)
        x.fill_(3)
        saxpy(2, x, y, 4, **FOUR, stream=side)
        assert not side.query()
        assert y.add_(1).tolist() == [7] * 4


def test_a_torch_graph_keeps_our_package_and_buffers(torch, package_path, stream):
    package, x = cudaaot.load(package_path), stream.upload(np.ones(4, np.float32))
    litter, y, graph = stream.device.empty(4, "int32"), torch.zeros(4, device="cuda"), torch.cuda.CUDAGraph()
    stream.synchronize()
    before = stream.device.pool.stats().used
    with torch.cuda.graph(graph):
        package.kernel("saxpy")(2, x, y, 4, **FOUR, stream=torch.cuda.current_stream())
        package.kernel("saxpy").bind(1, x, y, 4, **FOUR)(stream=torch.cuda.current_stream())
        y.mul_(2)
        x.close(), package.close(), litter.close()
    stream.device.synchronize()
    assert stream.device.pool.stats().used == before
    graph.replay(), graph.replay()
    assert y.tolist() == [18] * 4

    del graph
    gc.collect()
    for _ in range(1000):  # the driver tells of the graph's end from another thread
        stream.device.synchronize()
        if stream.device.pool.stats().used < before:
            break
    assert stream.device.pool.stats().used < before


def test_torch_work_is_captured_on_our_stream(torch, saxpy, stream):
    x, y = torch.ones(4, device="cuda"), torch.zeros(4, device="cuda")
    y.mul_(2)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.ExternalStream(stream.handle)), stream.capture() as graph:
        saxpy(1, x, y, 4, **FOUR, stream=torch.cuda.current_stream())
        y.mul_(2)
    graph.launch(stream=stream), graph.launch(stream=stream)
    assert stream.download(y).tolist() == [6] * 4


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e4m3fn", "int64", "bool"])
def test_torch_takes_a_buffer_in_order_and_keeps_it(torch, stream, stall, dtype):
    buffer = stream.zeros((2, 3), dtype)
    stall(stream, 100)
    stream.fill(buffer, 1)
    tensor, address = torch.from_dlpack(buffer), buffer.pointer
    buffer.close()
    stream.zeros((2, 3), dtype)
    assert (tensor.data_ptr(), buffer.dtype) == (address, tensor.dtype)
    assert tensor.float().tolist() == [[1] * 3] * 2


def test_a_launch_in_a_custom_op_works_under_torch_compile(torch, package):
    kernel = package.kernel("saxpy")

    @torch.library.custom_op("demo::saxpy", mutates_args=(), device_types="cuda")
    def saxpy(a: float, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        torch._check(x.shape == y.shape)
        result, n = y.clone(memory_format=torch.contiguous_format), x.numel()
        kernel(a, x.contiguous(), result, n, grid=(n + 255) // 256, block=256, stream="current")
        return result

    @saxpy.register_fake
    def _(a, x, y):  # the result's shape and dtype, for tracing
        return y.new_empty(y.shape)

    def remember(ctx, inputs, output):
        ctx.a = inputs[0]

    saxpy.register_autograd(lambda ctx, gradient: (None, ctx.a * gradient, gradient), setup_context=remember)

    @torch.compile(fullgraph=True)
    def model(x, y):
        return torch.relu(saxpy(2.0, x, y))

    x, y = (torch.rand(1000, device="cuda", requires_grad=True) for _ in range(2))
    torch.library.opcheck(saxpy, (2.0, x, y), test_utils=("test_schema", "test_faketensor"))
    result = model(x, y)
    torch.testing.assert_close(result, torch.relu(2 * x + y))
    result.sum().backward()
    assert (x.grad.unique().tolist(), y.grad.unique().tolist()) == ([2], [1])
