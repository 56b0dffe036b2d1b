"""Ops on Buffers and on a stand-in for CuPy. Each library's own file has the rest."""

import inspect
import pickle
import struct
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from paths import in_c
from standin import producers

import cudaaot
from cudaaot import Array, OpStream

ONE = {"grid": 1, "block": 1}


class Device(SimpleNamespace):
    def __enter__(self):
        self.earlier, cupy.device = cupy.device, self.id

    def __exit__(self, *exception):
        cupy.device = self.earlier


class ndarray(producers.DLPackArray):
    def __init__(self, shape, dtype, strides=None):
        super().__init__(cupy.address, dtype, shape, strides, device=(2, cupy.device))
        cupy.address += 4096
        self.device, self.data = Device(id=cupy.device), SimpleNamespace(ptr=self.address)

    def transpose(self, axes):
        return ndarray(tuple(self.shape[axis] for axis in axes), self.element, tuple(self.steps[axis] for axis in axes))


cupy = SimpleNamespace(ndarray=ndarray, device=0, address=1 << 20, cuda=SimpleNamespace(**vars(producers.cupy.cuda)))
cupy.cuda.runtime = SimpleNamespace(getDevice=lambda: cupy.device)


@pytest.fixture(autouse=True)
def with_cupy(frameworks, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", cupy)


@pytest.fixture(params=["Buffers", "CuPy"])
def use(request, stream):
    """`use.array(*shape)`, and `use.keywords` for an op's call."""
    if request.param == "CuPy":
        return SimpleNamespace(array=lambda *shape: ndarray(shape, "float32"), keywords={}, kind=ndarray)
    keywords = {"stream": stream}
    return SimpleNamespace(array=lambda *shape: stream.empty(shape, "float32"), keywords=keywords, kind=cudaaot.Buffer)


@pytest.fixture
def rmsnorm(driver, library):
    driver.expect([8, 8, 8, 8, 4, 4, 4])

    @cudaaot.op
    def rmsnorm(x: Array, w: Array, bias: Array | None = None, eps: float = 0.5, *, stream: OpStream) -> Array:
        """Normalise each row."""
        out = stream.empty(x.shape, x.dtype)
        library.kernel("rmsnorm", T=x.dtype, VEC=(4, 1))(x, w, bias, out, ..., ..., eps, stream=stream)
        return out

    return rmsnorm


def address(array):
    return array.pointer if isinstance(array, cudaaot.Buffer) else array.address


def twice(call, error, reason):
    """The second call meets types that C knows."""
    for _ in range(2):
        with pytest.raises(error, match=reason):
            call()


def test_an_op_launches_on_the_callers_arrays_and_gives_one_of_theirs(driver, rmsnorm, use):
    x, w = use.array(3, 8), use.array(8)
    for _ in range(2):
        out = rmsnorm(x, w, eps=2, **use.keywords)
        (launch,) = driver.launches()
        assert (type(out), out.shape, launch.grid) == (use.kind, (3, 8), (3, 1, 1))
        assert b"".join(launch.parameters) == struct.pack("4Qiif", address(x), address(w), 0, address(out), 8, 8, 2)
    assert (rmsnorm.__name__, rmsnorm.__doc__) == ("rmsnorm", "Normalise each row.")
    assert str(inspect.signature(rmsnorm)) == "(x, w, bias=None, eps=0.5, *, stream=None)"


def test_a_plain_call_runs_none_of_our_python(driver, library, rmsnorm, frameworks):
    @cudaaot.op
    def tiles(x: Array, *, scale: int, stream: OpStream) -> tuple[Array, Array | None]:
        out = stream.empty_like(x)
        fields = (x, cudaaot.TensorMap(x, (8, 16)), out)
        library.kernel("tiled")(fields, grid=x.ndim * scale + x.size + x.strides[0], block=1, stream=stream)
        return out, stream.empty(4, "int32") if scale else None

    current = frameworks["cupy", 0] = producers.CuPyStream()
    x, w = ndarray((8, 16), "float32"), ndarray((16,), "float32")
    in_c(lambda: rmsnorm(x, w))
    driver.expect([])
    in_c(lambda: tiles(x, scale=1))
    assert [(launch.stream, launch.grid[0]) for launch in driver.launches()[-2:]] == [(current.handle, 146)] * 2
    assert [each and each.shape for each in tiles(x, scale=0)] == [(8, 16), None]


def test_cupys_results_are_on_the_arrays_device(driver, rmsnorm):
    with Device(id=1):
        x, w = ndarray((1, 8), "float32"), ndarray((8,), "float32")
    seen = []

    @cudaaot.op
    def like(x: Array, *, stream: OpStream) -> Array:
        seen.append(x.device)
        return stream.empty_like(x)

    assert [like(x).place for _ in range(2)] == [(2, 1)] * 2
    assert seen == [cudaaot.Device(1)] * 2
    twice(lambda: rmsnorm(ndarray((1, 8), "float32"), w), cudaaot.ArgumentError, "one device, but got devices 0 and 1")


@pytest.mark.parametrize(
    ("shape", "strides", "new_shape", "expected"),
    [
        ((2, 3, 4), (1, 8, 2), None, (1, 8, 2)),
        ((2, 4, 3), None, None, (12, 3, 1)),
        ((2, 4, 3), (24, 6, 2), None, (12, 3, 1)),
        ((2, 4, 3), (48, 1, 16), None, (12, 1, 4)),
        ((2, 4, 3), (1, 0, 2), None, (12, 3, 1)),
        ((2, 4, 1), (4, 1, 4), None, (4, 1, 1)),
        ((2, 4, 1), (4, 1, 4), (2, 4, 3), (12, 1, 4)),
        ((2, 3, 4), (1, 8, 2), (5, 6), (6, 1)),
    ],
)
def test_empty_like_keeps_the_order_of_axes(shape, strides, new_shape, expected):
    @cudaaot.op
    def like(x: Array, *, stream: OpStream) -> Array:
        out = stream.empty_like(x, "int32", shape=new_shape)
        assert (out.shape, out.strides, out.dtype) == (new_shape or shape, expected, np.int32)
        return out

    assert [like(ndarray(shape, "float32", strides)).steps for _ in range(2)] == [expected] * 2


def test_buffers_are_zeroed_copied_filled_and_sliced(stream):
    @cudaaot.op(mutates=["x"])
    def stack(x: Array, value: float, *, stream: OpStream) -> Array:
        out = stream.zeros((4, 2), x.dtype)
        stream.copy(out[1:3], stream.dense(x))
        stream.fill(x[-1:], value)
        return out

    x = stream.upload(np.ones((2, 2), "f4"))
    assert stream.download(stack(x, 7, stream=stream))[:, 0].tolist() == [0, 1, 1, 0]
    assert stream.download(x).tolist() == [[1, 1], [7, 7]]
    with pytest.raises(cudaaot.ArgumentError, match="Buffers have no current stream"):
        stack(x, 7)


def test_a_copy_may_overlap(stream):
    @cudaaot.op(mutates=["x"])
    def shift(x: Array, *, stream: OpStream) -> None:
        stream.copy(x[1:], x[:-1])

    x = stream.upload(np.arange(4))
    shift(x, stream=stream)
    assert stream.download(x).tolist() == [0, 0, 1, 2]


def test_copying_an_array_to_itself_queues_nothing(driver, use):
    @cudaaot.op(mutates=["x"])
    def write_back(x: Array, *, stream: OpStream) -> None:
        stream.copy(x, stream.dense(x))

    x = use.array(4)
    driver.calls()
    write_back(x, **use.keywords)
    assert "cuMem" not in str(driver.calls())


@pytest.mark.parametrize("dtype", ["float4_e2m1fn_x2", np.dtype("u1,u1,u1")])
def test_what_is_not_one_number_is_filled_only_with_zero(stream, dtype):
    @cudaaot.op(mutates=["x"])
    def fill(x: Array, value: int, *, stream: OpStream) -> None:
        stream.fill(x, value)

    x = stream.empty(3, dtype)
    stream.fill(x, b"a" * x.dtype.itemsize)
    with pytest.raises(cudaaot.ArgumentError, match=r"fill needs 0, since .* is not one number, but got 1"):
        fill(x, 1, stream=stream)
    fill(x, 0, stream=stream)
    assert stream.download(cudaaot.view(x, dtype="uint8")).tolist() == [0] * x.nbytes


def test_numpys_ways_with_an_array_raise_and_are_not_ignored(use):
    @cudaaot.op
    def run(x: Array, how: str, *, stream: OpStream) -> None:
        list(x) if how == "rows" else setattr(stream.empty_like(x), how, (2, 2))

    x = use.array(4)
    twice(lambda: run(x, "rows", **use.keywords), cudaaot.ArgumentError, "cannot be iterated over")
    for name in ("shape", "strides", "dtype"):
        twice(lambda name=name: run(x, name, **use.keywords), AttributeError, f"{name} cannot be set")


def test_an_op_calls_another_with_its_arrays(driver, rmsnorm, use):
    @cudaaot.op
    def both(x: Array, w: Array, *, stream: OpStream) -> Array:
        return rmsnorm(rmsnorm(x, w), w, stream=stream)

    for _ in range(2):
        out = both(use.array(2, 8), use.array(8), **use.keywords)
        first, second = (launch.parameters for launch in driver.launches())
        assert (first[3], second[3]) == (second[0], struct.pack("Q", address(out)))


def test_only_declared_arguments_are_written(driver, package, use):
    def write(x, stream):
        package.kernel("takes_floats")(x, **ONE, stream=stream)

    @cudaaot.op(mutates=["x"])
    def declared(x: Array, *, stream: OpStream) -> None:
        write(x, stream)

    @cudaaot.op
    def undeclared(x: Array, how: str, *, stream: OpStream) -> None:
        ways = {"launch": write, "fill": lambda x, _: stream.fill(x, 0), "op": lambda x, _: declared(x)}
        ways["claimed"] = lambda x, _: write(cudaaot.view(x, writable=True), stream)
        ways[how](x, stream)

    x = use.array(4)
    assert declared(x, **use.keywords) is undeclared(x, "claimed", **use.keywords) is None
    assert len(driver.launches()) == 2
    for how in ("launch", "fill", "op"):
        twice(lambda how=how: undeclared(x, how, **use.keywords), cudaaot.ArgumentError, r"not in the .*mutates=")
    assert driver.launches() == []


def test_nothing_of_a_call_can_be_kept_or_brought_in(driver, package, stream, use):
    kept, kernel, outside = {}, package.kernel("takes_const_floats"), use.array(4)

    @cudaaot.op
    def run(x: Array, *, stream: OpStream) -> None:
        kept.setdefault("x", x), kept.setdefault("stream", stream), kept.setdefault("map", cudaaot.TensorMap(x, (4,)))
        kept["do"](x, stream)

    def refused(action, error, reason):
        kept["do"] = action
        twice(lambda: run(use.array(4), **use.keywords), error, reason)

    kept["do"] = lambda x, own: kernel(x, **ONE, stream=own)
    run(use.array(4), **use.keywords)
    driver.calls()
    ended = (cudaaot.ClosedError, "from a call of run that has returned")
    refused(lambda x, own: kernel(kept["x"], **ONE, stream=own), *ended)
    refused(lambda x, own: kernel(x, **ONE, stream=kept["stream"]), *ended)
    refused(lambda x, own: package.kernel("takes_tensor_map")(kept["map"], **ONE, stream=own), *ended)
    refused(lambda x, own: own.empty_like(kept["x"]), *ended)
    refused(lambda x, own: kept["stream"].empty(4, "float32"), *ended)
    refused(lambda x, own: kernel(outside, **ONE, stream=own), cudaaot.ArgumentError, "from outside the op")
    refused(lambda x, own: kernel(x, **ONE, stream=stream), cudaaot.ArgumentError, "with stream=stream")
    refused(lambda x, own: kernel(x, **ONE, stream="current"), cudaaot.ArgumentError, "on its own stream")
    refused(lambda x, own: kernel.bind(x, **ONE), cudaaot.ArgumentError, "can only be launched")
    refused(lambda x, own: stream.download(x), cudaaot.ArgumentError, "an op's Array")
    refused(lambda x, own: cudaaot.Event().record(own), cudaaot.ArgumentError, "waits for nothing")
    refused(lambda x, own: pickle.dumps(x), cudaaot.ArgumentError, "cannot be pickled")
    twice(lambda: run(kept["x"]), *ended)
    assert driver.launches() == []


@pytest.mark.parametrize(
    ("results", "reason"),
    [
        (lambda x, new: (x, None), "must be a new array"),
        (lambda x, new: (new, new), "must be a new array"),
        (lambda x, new: (None, new), "its result needs one of the op's Arrays, but got None"),
        (lambda x, new: new, "must return a tuple of 2"),
    ],
)
def test_results_are_new_arrays_as_annotated(use, results, reason):
    @cudaaot.op
    def wrong(x: Array, *, stream: OpStream) -> tuple[Array, Array | None]:
        return results(x, stream.empty_like(x))

    twice(lambda: wrong(use.array(4), **use.keywords), cudaaot.ArgumentError, reason)


def test_arguments_are_held_to_their_annotations(rmsnorm, stream):
    seen = []

    @cudaaot.op
    def scalars(x: Array, a: int, b: float, c: bool, d: str | None, /, *, stream: OpStream) -> None:
        seen.append([(type(each), each) for each in (a, b, c, d)])

    x = ndarray((1, 8), "float32")
    for given in [(1, 2, True, None), (np.int8(1), np.float32(2), np.True_, None), (True, 2.0, 1, None)]:
        scalars(x, *given)
    assert seen == [[(int, 1), (float, 2), (bool, True), (type(None), None)]] * 3
    wrong = {
        "a needs an integer of 64 bits, but got 9223372036854775808": lambda: scalars(x, 1 << 63, 0, False, ""),
        "a needs an integer of 64 bits, but got 1.0": lambda: scalars(x, 1.0, 0, False, ""),
        "d needs a string or None, but got 1": lambda: scalars(x, 1, 0, False, 1),
        "w needs an array of PyTorch, JAX or CuPy, or a Buffer, but got an ndarray": lambda: rmsnorm(x, np.ones(8)),
        "w needs an array .* but got None": lambda: rmsnorm(x, None),
        "one library, but got CuPy for x and cudaaot's Buffers for w": lambda: rmsnorm(x, stream.empty(8, "float32")),
        "runs on the stream that CuPy has current": lambda: rmsnorm(x, x, stream=stream),
    }
    for reason, call in wrong.items():
        twice(call, cudaaot.ArgumentError, reason)


@pytest.mark.parametrize(
    ("signature", "reason"),
    [
        ("(x: Array) -> None", r"must end with `\*, stream: cudaaot.OpStream`"),
        ("(x: Array, stream: OpStream) -> None", "must end with"),
        ("(x, *, stream: OpStream) -> None", "x must be annotated as .* but has no annotation"),
        ("(x: Array, n: list[int], *, stream: OpStream) -> None", r"n must be .* but has list\[int\]"),
        ("(x: 'Tensor', *, stream: OpStream) -> None", "annotations cannot be evaluated .*Tensor"),
        ("(n: int, *, stream: OpStream) -> None", "needs a parameter that is an Array"),
        ("(*xs: Array, stream: OpStream) -> None", "must name each of its parameters"),
        ("(x: Array, n: int = 0.5, *, stream: OpStream) -> None", "n needs an integer"),
        ("(x: Array, *, stream: OpStream)", "its result must be .* but has no annotation"),
        ("(x: Array, *, stream: OpStream) -> Array | None", "its result must be"),
        ("(x: Array, *, stream: OpStream) -> tuple[Array, ...]", "its result must be"),
        ("(y: Array, *, stream: OpStream) -> None", "mutates has 'x', but its Arrays are y"),
    ],
)
def test_a_wrong_definition_is_refused(signature, reason):
    names = {"Array": Array, "OpStream": OpStream}
    exec(f"def wrong{signature}: pass", names)
    with pytest.raises(cudaaot.ArgumentError, match=f"wrong: .*{reason}"):
        cudaaot.op(mutates=["x"])(names["wrong"])


def test_a_gradient_names_its_parameters_from_the_ops(rmsnorm):
    assert callable(rmsnorm.gradient(lambda grad, result, eps: {}))
    with pytest.raises(cudaaot.ArgumentError, match="weight is not"):
        rmsnorm.gradient(lambda grad, weight: {})


def test_ops_import_no_framework_and_work_without_the_launcher(run_script):
    output = run_script("""
        import sys
        sys.modules["cudaaot.runtime._launcher"] = None
        kernel, stream = cudaaot.load(PATH).kernel("takes_floats"), cudaaot.Stream()
        print([name for name in sys.modules if name.startswith("cudaaot.ops")])

        @cudaaot.op
        def like(x: cudaaot.Array, *, stream: cudaaot.OpStream) -> cudaaot.Array:
            out = stream.empty_like(x)
            kernel(out, grid=1, block=1, stream=stream)
            return out

        print(like(stream.empty(3, "float32"), stream=stream), len(driver.launches()))
        print({"torch", "jax", "cupy"} & set(sys.modules))
    """)
    assert output.splitlines() == ["[]", "<cudaaot.Buffer float32[3] on device 0> 1", "set()"]
