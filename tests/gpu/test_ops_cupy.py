"""Ops on CuPy's arrays and on Buffers, with real kernels."""

from types import SimpleNamespace

import numpy as np
import pytest
from paths import in_c

import cudaaot
from cudaaot import Array, OpStream

pytestmark = pytest.mark.gpu

RANDOM = np.random.default_rng(0)


@pytest.fixture(scope="module")
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture(params=["Buffers", "CuPy"])
def use(request, stream):
    """Moves arrays to and from the library, and has the `keywords` for an op's call."""
    if request.param == "Buffers":
        keywords = {"stream": stream}
        return SimpleNamespace(upload=stream.upload, download=stream.download, keywords=keywords, kind=cudaaot.Buffer)
    cupy = request.getfixturevalue("cupy")
    return SimpleNamespace(upload=cupy.asarray, download=cupy.asnumpy, keywords={}, kind=cupy.ndarray)


@pytest.fixture(scope="module")
def rmsnorm(library):
    @cudaaot.op(name="on_cupy::rmsnorm")
    def rmsnorm(x: Array, w: Array, bias: Array | None = None, eps: float = 1e-6, *, stream: OpStream) -> Array:
        out = stream.empty(x.shape, x.dtype)
        library.kernel("rmsnorm", T=x.dtype, VEC=(4, 1))(x, w, bias, out, ..., ..., eps, stream=stream)
        return out

    return rmsnorm


@pytest.fixture(scope="module")
def doubled(package):
    @cudaaot.op(name="on_cupy::doubled")
    def doubled(x: Array, *, stream: OpStream) -> Array:
        out = stream.zeros(x.shape, x.dtype)
        package.kernel("saxpy")(2, stream.dense(x), out, x.size, grid=1, block=x.size, stream=stream)
        return out

    return doubled


@cudaaot.op(mutates=["x"], name="on_cupy::padded")
def padded(x: Array, value: float, *, stream: OpStream) -> Array:
    """x between two rows of zeros. Its own last row is then set to the value."""
    out = stream.zeros((x.shape[0] + 2, x.shape[1]), x.dtype)
    stream.copy(out[1:-1], x)
    stream.fill(x[-1:], value)
    return out


def normalised(x, w, bias=0):
    x = x.astype("f8")
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * w + bias


@pytest.mark.parametrize(("dtype", "d"), [("f4", 64), ("f4", 63), ("f2", 64)])
def test_results_are_numpys_and_of_the_callers_library(use, rmsnorm, dtype, d):
    x, w, bias = (RANDOM.standard_normal(shape).astype(dtype) for shape in [(5, d), d, d])
    arrays = [use.upload(each) for each in (x, w, bias)]
    for _ in range(2):  # the second call meets types that C knows
        out = rmsnorm(*arrays, **use.keywords)
        assert (type(out), out.dtype) == (use.kind, np.dtype(dtype))
        tolerance = 20 * np.finfo(dtype).eps
        np.testing.assert_allclose(use.download(out), normalised(x, w, bias), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_zeros_copy_fill_and_slices(use, dtype):
    if dtype == "bfloat16":
        dtype = pytest.importorskip("ml_dtypes").bfloat16
        if use.kind is not cudaaot.Buffer:
            pytest.importorskip("cupy", minversion="14")
    values = np.arange(6).reshape(3, 2).astype(dtype)
    for _ in range(2):
        use.upload(np.ones((5, 2), dtype))  # freed at once, so that the result's memory is not zero by chance
        x = use.upload(values)
        out = use.download(padded(x, 1.5, **use.keywords))
        assert (out.dtype, out.astype("f4").tolist()) == (values.dtype, [[0, 0], [0, 1], [2, 3], [4, 5], [0, 0]])
        assert use.download(x).astype("f4").tolist() == [[0, 1], [2, 3], [1.5, 1.5]]


@pytest.mark.parametrize("view", [lambda x: x.T, lambda x: x[::2, 1:], lambda x: x[::-1]])
def test_cupys_strided_arrays_are_made_dense_copied_and_filled(cupy, doubled, view):
    whole = np.arange(24, dtype="f4").reshape(4, 6)
    x = cupy.asarray(whole)
    assert [doubled(view(x)).tolist() for _ in range(2)] == [(2 * view(whole)).tolist()] * 2
    assert padded(view(x), -1).tolist()[1:-1] == view(whole).tolist()
    view(whole)[-1:] = -1
    assert x.tolist() == whole.tolist()


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T, lambda x: x[::-2]])
def test_a_copy_may_overlap(cupy, view):
    @cudaaot.op(mutates=["x"], name="on_cupy::shift")
    def shift(x: Array, *, stream: OpStream) -> None:
        stream.copy(x[1:], x[:-1])

    whole = np.arange(1 << 18).reshape(512, 512)
    x = view(cupy.asarray(whole))
    shift(x)
    np.testing.assert_array_equal(x.get()[1:], view(whole)[:-1])


@pytest.mark.parametrize(
    ("dtype", "value"), [("f4", -0.0), ("u8", 2**64 - 1), ("u1", 200), ("?", True), ("c8", 1 - 2j), ("c16", 1 - 2j)]
)
def test_a_fill_has_the_values_own_bits(use, dtype, value):
    x = use.upload(np.zeros((1, 2), dtype))

    @cudaaot.op(mutates=["x"], name="on_cupy::fill")
    def fill(x: Array, *, stream: OpStream) -> None:
        stream.fill(x, value)

    fill(x, **use.keywords)
    assert use.download(x).tobytes() == np.full(2, value, dtype).tobytes()


def test_empty_like_keeps_the_order_of_cupys_axes(cupy):
    @cudaaot.op(name="on_cupy::copied")
    def copied(x: Array, *, stream: OpStream) -> Array:
        out = stream.empty_like(x)
        stream.copy(out, x)
        return out

    x = cupy.asarray(np.arange(24, dtype="f4").reshape(2, 3, 4)).transpose(1, 2, 0)
    assert [(out.strides, out.tolist()) for out in (copied(x), copied(x))] == [(x.strides, x.tolist())] * 2


def test_all_of_an_ops_work_is_on_cupys_current_stream(cupy, doubled, stall):
    ones = cupy.asarray(np.ones((4, 2), "f4"))
    with cupy.cuda.Stream(non_blocking=True) as current:
        x = cupy.zeros((4, 2), "f4")
        doubled(x.T)  # compiling and loading would outlast the stall
        for _ in range(2):
            x.data.memset_async(0, x.nbytes, current)
            stall(current, 100)
            x.data.copy_from_device_async(ones.data, x.nbytes, current)
            out = doubled(x.T)
            assert not current.done
            assert out.tolist() == [[2] * 4] * 2


def test_cupys_graph_replays_an_op(cupy, doubled):
    with cupy.cuda.Stream(non_blocking=True) as current:
        x = cupy.asarray(np.ones((4, 2), "f4"))
        doubled(x.T)
        current.begin_capture()
        out = doubled(x.T)
        graph = current.end_capture()
        for value in (3, 5):
            x.fill(value)
            graph.launch(current)
            assert out.tolist() == [[2 * value] * 4] * 2


def test_a_plain_call_on_cupys_arrays_runs_none_of_our_python(cupy, rmsnorm):
    x, w = (RANDOM.standard_normal(shape).astype("f4") for shape in [(5, 64), 64])
    arrays, results = [cupy.asarray(x), cupy.asarray(w)], []
    in_c(lambda: results.append(rmsnorm(*arrays)))
    with cupy.cuda.Stream():
        in_c(lambda: results.append(rmsnorm(*arrays)))
        np.testing.assert_allclose([each.get() for each in results], [normalised(x, w)] * 4, rtol=1e-5, atol=1e-5)


def test_misuse_is_refused(cupy, rmsnorm, stream):
    x, w = cupy.zeros((2, 8), "f4"), cupy.zeros(8, "f4")
    wrong = {
        "arrays of one library": lambda: rmsnorm(x, stream.zeros(8, "float32")),
        "takes no stream=": lambda: rmsnorm(x, w, stream=stream),
        "a length of at least d = 8, but got 4": lambda: rmsnorm(x, w[:4]),
    }
    for reason, call in wrong.items():
        with pytest.raises(cudaaot.ArgumentError, match=reason):
            call()
