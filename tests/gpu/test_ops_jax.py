"""Ops in JAX, with real kernels. tests/runtime/ops/test_jax.py has all that needs none."""

import ctypes
import gc

import numpy as np
import pytest

import cudaaot
from cudaaot import Array, OpStream, driver
from cudaaot.runtime import extension

pytestmark = pytest.mark.gpu

SOURCE = """
#include <cooperative_groups.h>

__global__ void axpy(const float* x, const float* y, float* out, float a, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = a * x[i] + (y ? y[i] : 0);
}

__global__ void multiply(const float* x, const float* y, float* out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = x[i] * y[i];
}

// Each block reads what another wrote.
__global__ void reverse(const float* x, float* scratch, float* out) {
    auto grid = cooperative_groups::this_grid();
    scratch[grid.thread_rank()] = x[grid.thread_rank()];
    grid.sync();
    out[grid.thread_rank()] = scratch[grid.size() - 1 - grid.thread_rank()];
}

__global__ void add_cluster_size(const float* x, float* out) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents; griddepcontrol.wait;" ::: "memory");
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = x[i] + cooperative_groups::this_cluster().num_blocks();
#endif
}
"""
COMMAND_BUFFERS = {"xla_gpu_enable_command_buffer": "FUSION,CUSTOM_CALL", "xla_gpu_graph_min_graph_size": 1}


@pytest.fixture(scope="module")
def jax():
    return pytest.importorskip("jax")


@pytest.fixture(scope="module")
def kernels():
    return cudaaot.compile(SOURCE)


def each_element(array):
    return {"grid": -(-array.size // 128), "block": 128}


@pytest.fixture(scope="module")
def axpy(kernels):
    @cudaaot.op(name="jax_on_gpu::axpy")
    def axpy(x: Array, y: Array | None = None, a: float = 1.0, *, stream: OpStream) -> Array:
        out = stream.empty_like(x)
        kernels.kernel("axpy")(x, y, out, a, x.size, **each_element(x), stream=stream)
        return out

    return axpy


@pytest.fixture(scope="module")
def multiply(kernels):
    @cudaaot.op(name="jax_on_gpu::multiply")
    def multiply(x: Array, y: Array, *, stream: OpStream) -> Array:
        out = stream.empty_like(x)
        kernels.kernel("multiply")(x, y, out, x.size, **each_element(x), stream=stream)
        return out

    multiply.gradient(lambda grad, x, y: {"x": multiply(grad, y), "y": multiply(grad, x)})
    return multiply


@pytest.fixture
def random(jax):
    generator = np.random.default_rng(0)
    return lambda *shape, dtype="float32": jax.numpy.array(generator.standard_normal(shape).astype(dtype))


@pytest.fixture
def captures():
    """For each stream that XLA gives the handler, whether it is capturing."""
    seen = []
    get_context, is_capturing = driver.direct("cuStreamGetCtx", 9020), driver.direct("cuStreamIsCapturing", 10000)

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
    def spy(stream, context):
        state = ctypes.c_int()
        is_capturing(stream, ctypes.byref(state), None)
        seen.append(bool(state.value))
        return get_context(stream, context, None)

    def address_of(name, version):
        return ctypes.cast(spy, ctypes.c_void_p).value if name == "cuStreamGetCtx" else driver.address(name, version)

    pytest.importorskip("cudaaot.ops.jax.handler").register("the first op")
    extension.native.connect_xla(address_of)
    yield seen
    extension.native.connect_xla(driver.address)


@pytest.fixture(params=["on the stream", "in command buffers"])
def jit(request, jax, captures):
    """The test fails unless its ops ran in that way. XLA captures a command buffer only after its first run."""
    is_captured = request.param == "in command buffers"
    options = COMMAND_BUFFERS if is_captured else {"xla_gpu_enable_command_buffer": ""}
    yield lambda function: jax.jit(function, compiler_options=options)
    assert captures and any(captures) == is_captured


def close(got, expected, tolerance=1e-5):
    np.testing.assert_allclose(np.asarray(got, "f4"), np.asarray(expected, "f4"), rtol=tolerance, atol=tolerance)


def test_eager_calls_and_empty_arrays(jax, axpy, random):
    for size in (1000, 1000, 0):
        x, y = random(size), random(size)
        assert isinstance(axpy(x), jax.Array)
        close(axpy(axpy(x, y, 2), x, a=-1), -np.array(x) - np.array(y))


def test_xla_gives_it_arrays_in_c_order(jax, jit, axpy, random):
    run = jit(lambda x: axpy(x.T, a=2).T + axpy(x[1:], x[:-1]).sum(0))
    for _ in range(3):
        x = np.array(random(5, 7))
        close(run(x), 2 * x + (x[1:] + x[:-1]).sum(0))


def test_a_command_buffer_replays_without_the_handler_and_follows_its_arrays(jax, axpy, captures, random):
    def chain(x):
        total = x
        for _ in range(50):
            total = axpy(x, total)
        return total

    run, arrays = jax.jit(chain, compiler_options=COMMAND_BUFFERS), [random(1000) for _ in range(3)]
    for x in arrays * 2:
        close(run(x), 51 * np.array(x))
    assert sum(captures) >= 50
    captures.clear()
    for _ in range(40):
        run(x).block_until_ready()
    assert all(captures) and len(captures) < 5 * 50


def test_gradients_equal_jaxs_own(jax, jit, multiply, random):
    def gradients(times):
        def loss(x, w):
            step = jax.checkpoint(lambda carry, row: (times(carry, row) + w, times(row, row).sum()))
            last, sums = jax.lax.scan(step, w, x)
            return last.sum() + sums.sum() + jax.vmap(times, (0, None))(x, w).sum()

        return jax.vmap(jax.grad(loss, (0, 1)), (0, None))

    x, w = random(2, 3, 200), random(200)
    expected = jax.jit(gradients(jax.numpy.multiply))(x, w)
    run = jit(gradients(multiply))
    for _ in range(2):
        for got, each in zip(run(x, w), expected, strict=True):
            close(got, each, 1e-4)


def test_eager_gradients_and_shard_map(jax, multiply, axpy, random):
    x, y = random(100), random(100)
    close(jax.grad(lambda x: multiply(x, y).sum())(x), y)
    with pytest.raises(cudaaot.StateError, match="axpy has no gradient"):
        jax.grad(lambda x: axpy(x).sum())(x)
    mesh, count = jax.sharding.Mesh(jax.devices(), ("i",)), jax.device_count()
    sharded = jax.shard_map(multiply, mesh=mesh, in_specs=(jax.P("i"), jax.P()), out_specs=jax.P("i"))
    close(jax.jit(jax.grad(lambda y: sharded(jax.numpy.tile(x, count), y).sum()))(y), count * x)


def test_a_ref_is_mutated(jax, jit, kernels, random):
    @cudaaot.op(mutates=["total"], name="jax_on_gpu::accumulate")
    def accumulate(total: Array, x: Array, *, stream: OpStream) -> None:
        kernels.kernel("axpy")(x, total, total, 1.0, x.size, **each_element(x), stream=stream)

    x = random(300)
    ref, run = jax.new_ref(x), jit(lambda ref, x: accumulate(ref, x) or accumulate(ref, ref))
    for _ in range(3):
        run(ref, x)
    close(ref[...], 22 * np.array(x))


def test_fills_copies_temporaries_and_rows(jit, axpy, random):
    @cudaaot.op(name="jax_on_gpu::padded")
    def padded(x: Array, *, stream: OpStream) -> tuple[Array, Array, Array]:
        out, wide, narrow = stream.zeros((6, 3), x.dtype), stream.empty(11, "complex64"), stream.zeros(5, "uint8")
        stream.copy(out[1:4], axpy(x[1:], a=2))
        stream.fill(out[-1:], 7)
        stream.fill(wide, 1 + 2j)
        stream.fill(narrow[1:4], 3)
        return out, wide, narrow

    run, kept = jit(padded), []
    for _ in range(3):
        x = random(4, 3)
        out, wide, narrow = run(x)
        kept += [x, out]  # so that the next call has other addresses
        close(out, [[0] * 3, *(2 * np.array(x)[1:]), [0] * 3, [7] * 3])
        assert (wide.tolist(), narrow.tolist()) == ([1 + 2j] * 11, [0, 3, 3, 3, 0])


def test_contracts_choose_and_refuse(jit, library, random):
    @cudaaot.op(name="jax_on_gpu::rmsnorm")
    def rmsnorm(x: Array, w: Array, *, stream: OpStream) -> Array:
        out = stream.empty_like(x)
        library.kernel("rmsnorm", T=x.dtype, VEC=(4, 1))(x, w, None, out, ..., ..., 1e-6, stream=stream)
        return out

    run = jit(rmsnorm)
    for columns, dtype, tolerance in [(64, "float32", 1e-5), (30, "float16", 1e-2)] * 3:
        x, w = np.array(random(5, columns, dtype=dtype)), np.array(random(columns, dtype=dtype))
        close(run(x, w), x / np.sqrt((x.astype("f4") ** 2).mean(1, keepdims=True) + 1e-6) * w, tolerance)
    with pytest.raises(cudaaot.ArgumentError, match="needs a length of at least d = 30"):
        run(x, w[:8])


def test_tensor_maps_follow_their_arrays(hopper, jit, library, random):
    @cudaaot.op(name="jax_on_gpu::tiles")
    def tiles(x: Array, *, stream: OpStream) -> Array:
        out = stream.empty((3, 8, 16), x.dtype)
        library.kernel("tiled")((x, cudaaot.TensorMap(x[8:], (8, 16)), out), grid=2, block=1, stream=stream)
        library.kernel("first_tile")(x[1:], ..., out[2:], stream=stream)
        return out

    run = jit(tiles)
    for x in [random(16, 32) for _ in range(3)]:
        np.testing.assert_array_equal(run(x), [np.array(x)[row : row + 8, :16] for row in (0, 8, 1)])


def test_a_cooperative_launch(jit, kernels, random):
    @cudaaot.op(name="jax_on_gpu::reverse")
    def reverse(x: Array, *, stream: OpStream) -> Array:
        out = stream.empty_like(x)
        kernels.kernel("reverse")(x, stream.empty_like(x), out, **each_element(x), cooperative=True, stream=stream)
        return out

    run = jit(lambda x: reverse(x + 1))
    for x in [random(4096) for _ in range(3)]:
        close(run(x), np.array(x)[::-1] + 1)


def test_clusters_and_dependent_launches(hopper, jit, kernels, random):
    @cudaaot.op(name="jax_on_gpu::add_six")
    def add_six(x: Array, *, stream: OpStream) -> Array:
        for cluster in (2, 4):
            x, source = stream.empty_like(x), x
            options = {**each_element(x), "cluster": cluster, "dependent": True}
            kernels.kernel("add_cluster_size")(source, x, **options, stream=stream)
        return x

    run = jit(lambda x: add_six(add_six(x * 2)))
    for x in [random(1 << 16) for _ in range(3)]:
        close(run(x), 2 * np.array(x) + 12)


def test_an_executable_outlives_its_package(jax, random):
    package = cudaaot.compile("__global__ void twice(const float* x, float* out) { *out = 2 * *x; }")

    @cudaaot.op(name="jax_on_gpu::twice")
    def twice(x: Array, *, stream: OpStream) -> Array:
        out = stream.empty_like(x)
        package.kernel("twice")(x, out, grid=1, block=1, stream=stream)
        return out

    x = random(1)
    run = jax.jit(twice).lower(x).compile()
    package.close()
    gc.collect()
    cudaaot.Device().synchronize()
    close(run(x), 2 * np.array(x))


def test_arrays_on_the_cpu_are_refused(jax, axpy):
    x = jax.device_put(np.ones(4, "f4"), jax.devices("cpu")[0])
    with pytest.raises(cudaaot.ArgumentError, match="must be on a CUDA device"):
        axpy(x)
    with pytest.raises(Exception, match="must be on a CUDA device"):
        jax.jit(axpy)(x).block_until_ready()
