"""What real libraries pass, with PyTorch's and CuPy's own arrays, streams and graphs."""

import gc

import numpy as np
import pytest
from paths import in_c

import cudaaot
from cudaaot import zeroed

pytestmark = pytest.mark.gpu

ONE = {"grid": 1, "block": 1}


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(params=["torch", "cupy"])
def xp(request):
    """`xp.put(numpy array)` and `xp.get(array)`, with a side stream of that library current."""
    module = pytest.importorskip(request.param)

    class Arrays:
        if request.param == "torch":
            side, put, get = module.cuda.Stream(), lambda a: module.tensor(a, device="cuda"), lambda a: a.cpu().numpy()
            scope = module.cuda.stream(side)
        else:
            scope = side = module.cuda.Stream(non_blocking=True)
            put, get = module.asarray, module.asnumpy

    with Arrays.scope:
        yield Arrays


def test_the_kernel_reads_each_field_that_c_packed(library, xp):
    data, out = xp.put(np.arange(8, dtype="f4")), xp.put(np.zeros(10, "f4"))
    fields = zeroed(operands=[zeroed(), (data, (5, 0))], out=out, scale=0.1, shift=-2.5, tiny=448, mode="slow")
    fields |= {"low": -4, "high": 511, "size": (1, 77), "end": 9}
    in_c(lambda: library.kernel("deep")(6, fields, None, **ONE, stream="current"))
    assert xp.get(out).tolist() == [5, np.float16(0.1), -2.5, 448, -3, -4, 511, 77, 9, 6]


def test_hundreds_of_arrays_in_a_struct(library, xp):
    inputs, out = list(xp.put(np.arange(600, dtype="f4").reshape(600, 1))), xp.put(np.zeros(1, "f4"))
    in_c(lambda: library.kernel("many")((inputs, out), **ONE, stream="current"))
    assert xp.get(out).tolist() == [600 * 599]


def test_the_current_stream_is_the_one_that_runs_it(package, stall, saxpy, xp):
    x, y = xp.put(np.ones(4, "f4")), xp.put(np.zeros(4, "f4"))
    bound = saxpy.bind(1, x, y, 4, grid=1, block=4)
    in_c(lambda: saxpy(1, x, y, 4, grid=1, block=4, stream="current"))
    stall(xp.side, 100)
    x *= 10  # which waits for the stall, so a launch on any other stream would read ones
    in_c(lambda: saxpy(1, x, y, 4, grid=1, block=4, stream="current"))
    in_c(lambda: bound(stream="current"))
    assert xp.get(y).tolist() == [42] * 4


def test_the_default_stream_can_be_current(torch, saxpy):
    x, y = torch.ones(4, device="cuda"), torch.zeros(4, device="cuda")
    in_c(lambda: saxpy(1, x, y, 4, grid=1, block=4, stream="current"))
    assert y.tolist() == [2] * 4


def test_a_kernel_gets_an_arrays_true_extents(library, xp):
    host = np.arange(48, dtype="f4").reshape(6, 8)
    matrix = xp.put(host)
    views = {"right": lambda a: a[1:], "left": lambda a: a.reshape(12, 4).T, "strided": lambda a: a[1::2, ::3].T}
    for name, view in views.items():
        out, expected = xp.put(np.zeros(64, "f4")), view(host)
        in_c(lambda: library.kernel(name)(view(matrix), out, **ONE, stream="current"))  # noqa: B023
        assert xp.get(out)[: 2 + expected.size].tolist() == [*expected.shape, *expected.flat]
        assert xp.get(out)[-1] == 64
    held = (xp.put(np.arange(4, dtype="i4")), matrix[:, 4:], matrix[0])
    in_c(lambda: library.kernel("held")(held, **ONE, stream="current"))
    assert xp.get(matrix)[5, 5] == 3 + 4


def test_tensor_maps_made_in_c_are_pythons(hopper, library, xp):
    host = np.arange(40 * 64, dtype="f4").reshape(40, 64)
    matrix, out = xp.put(host), xp.put(np.zeros((2, 8, 16), "f4"))
    kernel = library.kernel("tiled")
    in_c(
        lambda: kernel((matrix[8:], cudaaot.TensorMap(matrix[:, 16:], (8, 16)), out), grid=2, block=1, stream="current")
    )
    assert np.array_equal(xp.get(out), [host[8:16, :16], host[:8, 16:32]])
    for options in ({}, {"swizzle": 64, "l2_promotion": 64}, {"steps": (2, 1), "fill_nan": True}):
        by_python = cudaaot.TensorMap.__new__(cudaaot.TensorMap)
        by_python._encode(matrix[:, 4:], (8, 16), **options)
        assert bytes(cudaaot.TensorMap(matrix[:, 4:], (8, 16), **options))[:64] == bytes(by_python)[:64]
    in_c(lambda: library.kernel("first_tile")(matrix[:, 4:12], ..., out, stream="current"))
    assert np.array_equal(xp.get(out).reshape(-1, 8)[:8], host[:8, 4:12])


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("columns", [slice(0, 512), slice(1, 513), slice(4, 10)])
def test_a_choice_under_a_contract_equals_numpy(library, xp, dtype, columns):
    host = np.random.default_rng(0).standard_normal((5, 520)).astype(dtype)
    x, exact = xp.put(host)[:, columns], host[:, columns].astype("f8")
    w, out = xp.put(np.full(512, 2, dtype)), xp.put(np.zeros(exact.shape, dtype))
    in_c(lambda: library.kernel("rmsnorm", T=x.dtype, VEC=(4, 1))(x, w, w, out, ..., ..., 1e-6, stream="current"))
    np.testing.assert_allclose(xp.get(out), 2 * exact / np.sqrt((exact**2).mean(1, keepdims=True)) + 2, atol=1e-2)


def test_a_contract_gives_a_structs_sizes_and_a_cooperative_grid(hopper, library, xp):
    host = np.arange(300, dtype="f4").reshape(2, 3, 50)
    out = xp.put(np.zeros((6, 64), "f4"))
    fields = zeroed(x=xp.put(host), inner=zeroed(out=out[:, :50]))
    in_c(lambda: library.kernel("shift")(fields, block=128, stream="current"))
    assert np.array_equal(xp.get(out), np.pad(host.reshape(6, 50), [(0, 0), (0, 14)]))
    spread, grids = library.kernel("spread"), xp.put(np.zeros(1 << 20, "i4"))
    in_c(lambda: spread(grids, ..., stream="current"))
    assert set(xp.get(grids)) == {spread.occupancy(64, cluster=2).grid}


def test_pytorchs_graph_keeps_a_buffer_that_c_launched_with(torch, library, stream):
    ones, out = stream.upload(np.ones(1, "f4")), torch.zeros(1, device="cuda")
    stream.synchronize()
    kernel, graph = library.kernel("many"), torch.cuda.CUDAGraph()
    kernel.info()
    with torch.cuda.graph(graph):
        in_c(lambda: kernel(([ones] * 600, out), **ONE, stream="current"))
    ones.close()
    gc.collect()
    others = [stream.zeros(1, "float32") for _ in range(8)]
    stream.synchronize()
    graph.replay()
    assert (out.item(), len(others)) == (1200, 8)


def test_cupys_graph_takes_launches_from_c(saxpy):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True) as side:
        x, y = cupy.ones(4, "f4"), cupy.zeros(4, "f4")
        saxpy(1, x, y, 4, grid=1, block=4, stream="current")
        side.begin_capture()
        in_c(lambda: saxpy(10, x, y, 4, grid=1, block=4, stream="current"))
        side.end_capture().launch(side)
        assert y.tolist() == [21] * 4


def test_our_graph_replays_and_updates_what_c_captured(torch, library, stream):
    kernel = library.kernel("rmsnorm", T=torch.float32, VEC=(4, 1))
    w, outs = torch.ones(8, device="cuda"), [torch.zeros(rows, 8, device="cuda") for rows in (2, 3, 5)]
    inputs = [torch.full_like(out, -3) for out in outs]
    torch.cuda.synchronize()
    kernel(inputs[0][:0], w, None, outs[0][:0], ..., ..., 0, stream=stream)
    with stream.capture() as graph:
        in_c(lambda: kernel(inputs.pop(0), w, None, outs[2 - len(inputs)], ..., ..., 0, stream=stream))
    graph.update(1, inputs.pop(), w, None, outs[2], ..., ..., 0)
    graph.launch(stream=stream)
    stream.synchronize()
    assert [round(out.mean().item(), 3) for out in outs] == [-1, 0, -1]
