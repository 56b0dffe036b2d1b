"""Ops in JAX, with the real handler between XLA's CPU backend and the stand-in driver.

No kernel runs, but fills and copies do. So an op here that only copies has a gradient of the test's own choosing.
"""

import gc
import re
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path

import numpy as np
import pytest
from paths import python_frames

import cudaaot
from cudaaot import Array, OpStream

jax = pytest.importorskip("jax")
jax_on_cpu = pytest.importorskip("standin.jax_on_cpu")
jnp, P = jax.numpy, jax.P

pytestmark = pytest.mark.slow

ONE = {"grid": 1, "block": 1}


@pytest.fixture(autouse=True)
def xla(stream):
    """JAX's devices 0 and 1 are the stand-in's sm_90, 2 is its sm_80, and 3 is a CPU."""
    with jax_on_cpu.as_gpus(stream, (0, 0, 1)) as shim:
        yield shim


@pytest.fixture
def launches(driver):
    """`launches(call, *sizes)` gives those that the call makes, with parameters of those sizes."""

    def launches(call, *sizes):
        driver.expect(sizes)
        driver.calls()
        jax.block_until_ready(call())
        jax.effects_barrier()
        return driver.launches()

    return launches


def op_of(body):
    """An op of one array. `body(x, stream)` gives its result."""

    def made(x: Array, *, stream: OpStream) -> Array:
        return body(x, stream)

    return cudaaot.op(made, name="jax_on_cpu::made")


def clone(x, stream):
    out = stream.empty_like(x)
    stream.copy(out, x)
    return out


def launcher(launch):
    """An op of one array. `launch(x, out, stream)` launches."""

    def body(x, stream):
        out = stream.empty_like(x)
        launch(x, out, stream)
        return out

    return op_of(body)


def sizes_of(kernel):
    return [param.size for param in kernel.info().params]


@pytest.fixture
def rmsnorm(library):
    @cudaaot.op(name="jax_on_cpu::rmsnorm")
    def rmsnorm(x: Array, w: Array, bias: Array | None = None, eps: float = 0.5, *, stream: OpStream) -> Array:
        rmsnorm.traces += 1
        out = stream.empty(x.shape, x.dtype)
        library.kernel("rmsnorm", T=x.dtype, VEC=(4, 1))(x, w, bias, out, ..., ..., eps, stream=stream)
        return out

    rmsnorm.traces = 0
    return rmsnorm


@pytest.fixture
def first():
    """It copies x."""

    @cudaaot.op(name="jax_on_cpu::first")
    def first(x: Array, w: Array | None = None, scale: float = 1.0, *, stream: OpStream) -> Array:
        return clone(x, stream)

    return first


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_a_launch_gets_xlas_addresses_and_its_contracts_values(xla, launches, rmsnorm, stream, transform):
    run = transform(lambda x, w: rmsnorm(x, w, eps=2))
    for columns, vector in [(8, 4), (6, 1), (8, 4)]:
        x, w, outs = jnp.ones((3, columns)), jnp.ones(columns), []
        (launch,) = launches(lambda: outs.append(run(x, w)) or outs, 8, 8, 8, 8, 4, 4, 4)  # noqa: B023
        x, w, out = (each.unsafe_buffer_pointer() for each in (x, w, *outs))
        assert b"".join(launch.parameters) == struct.pack("4Qiif", x, w, 0, out, columns, columns, 2)
        assert (launch.grid, launch.shared_bytes, launch.stream) == ((3, 1, 1), 16 + 4 * columns, stream.handle)
        assert f"IfLi{vector}E" in launch.symbol
    assert rmsnorm.traces == 2
    assert xla.library.is_for_command_buffers()


def test_a_compiled_call_is_one_custom_call_and_runs_no_python(rmsnorm):
    run, x = jax.jit(lambda x: rmsnorm(rmsnorm(x, x), x)), jnp.ones((1, 8))
    assert run.lower(x).as_text().count("custom_call") == 2
    run(x)
    assert (python_frames(lambda: run(x).block_until_ready()), rmsnorm.traces) == ([], 1)


def test_scalars_are_static_and_kept_apart(launches, rmsnorm):
    x = jnp.ones((1, 8))
    for eps in [0.0, -0.0, float("nan"), float("nan"), np.float32(0), 0]:
        (launch,) = launches(lambda: rmsnorm(x, x, eps=eps), 8, 8, 8, 8, 4, 4, 4)  # noqa: B023
        assert launch.parameters[-1] == struct.pack("f", eps)
    assert rmsnorm.traces == 3
    assert jax.jit(rmsnorm, static_argnames="eps")(x, x, eps=0.0).shape == (1, 8)
    with pytest.raises(cudaaot.ArgumentError, match=r"eps is a scalar, .* static_argnames"):
        jax.jit(rmsnorm)(x, x, eps=0.0)


def test_eager_calls_keep_only_the_latest_executables(first, monkeypatch):
    from cudaaot.ops.jax import MAX_COMPILED, _jitted

    assert _jitted.cache_info().maxsize == MAX_COMPILED
    monkeypatch.setattr("cudaaot.ops.jax._jitted", lru_cache(2)(_jitted.__wrapped__))
    x, counts = jnp.ones(2), []
    for scales in (range(3), range(3, 7)):
        for scale in scales:
            first(x, scale=scale)
        gc.collect()
        counts.append(len(x.device.client.live_executables()))
    assert counts[0] == counts[1]


def test_only_arrays_are_patched_however_deep_they_are(xla, launches, library):
    deep, traced = library.kernel("deep"), []

    def launch(x, out, stream):
        traced.append(x._ref().address)  # a number that equals the address which the trace gives x
        operands = [(x, (traced[0], -1)), (x[2:], (-1, traced[0]))]
        fields = cudaaot.zeroed(operands=operands, out=out[1:], scratch=traced[0], pair=[x[3:3], x[-1:]], low=-1)
        deep(-1, fields, stream.empty(4, "float32"), **ONE, stream=stream)

    (got,) = launches(lambda: launcher(launch)(jnp.ones(8)), *sizes_of(deep))
    x, out, temporary = xla.addresses()
    operands = [(x, (traced[0], -1)), (x + 8, (-1, traced[0]))]
    fields = cudaaot.zeroed(operands=operands, out=out + 4, scratch=traced[0], pair=[0, x + 28], low=-1)
    (expected,) = launches(lambda: deep(-1, fields, temporary, **ONE, stream=0), *sizes_of(deep))
    assert got.parameters == expected.parameters


def test_mdspans_and_hundreds_of_pointers_are_patched(xla, launches, library):
    right, many = library.kernel("right"), library.kernel("many")
    op = launcher(lambda x, out, stream: right(x[1:], out, **ONE, stream=stream))
    (launch,) = launches(lambda: op(jnp.ones((4, 3))), *sizes_of(right))
    x, out = xla.addresses()
    assert launch.parameters == [struct.pack("Qii", x + 12, 3, 3), struct.pack("QQ", out, 12)]
    op = launcher(lambda x, out, stream: many(([x[at:] for at in range(600)], out), **ONE, stream=stream))
    (launch,) = launches(lambda: op(jnp.ones(600)), *sizes_of(many))
    x, out = xla.addresses()
    assert launch.parameters == [struct.pack("601Q", *range(x, x + 2400, 4), out)]


def test_tensor_maps_of_every_kind_get_their_addresses(xla, launches, library):
    def as_map(address):
        return struct.pack("Q120x", address)  # as the stand-in makes one

    tiled, first_tile, x = library.kernel("tiled"), library.kernel("first_tile"), jnp.ones((16, 16))
    op = launcher(lambda x, out, on: tiled((x, cudaaot.TensorMap(x[8:], (8, 16)), out), **ONE, stream=on))
    (launch,) = launches(lambda: op(x), 264)
    at, out = xla.addresses()
    assert launch.parameters == [as_map(at) + as_map(at + 512) + struct.pack("Q", out)]
    op = launcher(lambda x, out, stream: first_tile(x[1:], ..., out, stream=stream))
    (launch,) = launches(lambda: op(x), 128, 4)
    assert launch.parameters == [as_map(xla.addresses()[0] + 64), struct.pack("i", 16)]
    op = launcher(lambda x, out, on: tiled((x, bytes(cudaaot.TensorMap(x, (8, 16))), out), **ONE, stream=on))
    with pytest.raises(cudaaot.ArgumentError, match="but got a map's bytes"):
        op(x)


def test_clusters_and_flags_reach_the_driver(launches, library):
    op = launcher(lambda x, out, stream: library.kernel("spread")(out, ..., dependent=True, stream=stream))
    (launch,) = launches(lambda: op(jnp.ones(200, "int32")))
    assert launch.attributes == {"cluster": (2, 1, 1), "cooperative": (1,), "dependent": (1,)}


def test_the_alignment_that_a_launch_needs_is_checked_when_it_runs(xla, launches, rmsnorm):
    xla.set("shift", 8)
    assert len(launches(lambda: rmsnorm(jnp.ones((1, 6)), jnp.ones(6)))) == 1
    with pytest.raises(Exception, match="rmsnorm: it needs data aligned to 16 bytes, but got an array at 0x"):
        rmsnorm(jnp.ones((1, 8)), jnp.ones(8)).block_until_ready()


@pytest.mark.parametrize(
    ("dtype", "value"), [("uint8", 7), ("bfloat16", 1.5), ("float32", -2.5), ("complex64", 1 + 2j), ("bool", True)]
)
def test_fills_and_copies_run_in_order(dtype, value):
    def body(x, stream):
        out, temporary = stream.zeros((9, 3), x.dtype), stream.empty((7, 3), x.dtype)
        stream.fill(temporary, value)
        stream.copy(temporary[1:3], stream.dense(x))
        stream.copy(out[1:-1], temporary)
        stream.fill(out[5:2], value)
        return out

    expected = np.zeros((9, 3), dtype)
    expected[1:-1], expected[2:4] = value, 0
    expected[2, 1] = 1
    np.testing.assert_array_equal(op_of(body)(jnp.array(expected[2:4])), expected)


def test_a_copy_may_overlap():
    def shifted(x, stream):
        out = clone(x, stream)
        stream.copy(out[1:], out[:-1])
        return out

    assert op_of(shifted)(jnp.arange(4)).tolist() == [0, 0, 1, 2]
    assert [str(jax.jit(op_of(each)).lower(jnp.arange(5)).as_text()).count("16xui8") for each in (clone, shifted)] == [
        0,
        1,
    ]


def test_a_call_that_queues_nothing_is_no_custom_call(launches, rmsnorm):
    x, w = jnp.ones((0, 8)), jnp.ones(8)
    assert (rmsnorm(x, w).shape, launches(lambda: rmsnorm(x, w))) == ((0, 8), [])
    assert "custom_call" not in jax.jit(rmsnorm).lower(x, w).as_text()


def test_a_call_with_no_result_still_launches(launches, package):
    @cudaaot.op(name="jax_on_cpu::show")
    def show(x: Array, *, stream: OpStream) -> None:
        package.kernel("takes_const_floats")(x, **ONE, stream=stream)

    assert len(launches(lambda: jax.jit(lambda x: show(x) or x + 1)(jnp.ones(2)))) == 1


@pytest.fixture
def swap():
    """It gives x's old value, and sets its first row to y's last."""

    @cudaaot.op(mutates=["x"], name="jax_on_cpu::swap")
    def swap(x: Array, y: Array, *, stream: OpStream) -> tuple[Array | None, Array]:
        old = clone(x, stream)
        stream.fill(x[-1:], 9)
        stream.copy(x[:1], y[-1:])
        return None, old

    return swap


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_a_ref_is_mutated_in_place(swap, transform):
    array = jnp.arange(3.0)
    ref = jax.new_ref(array)
    address = ref.unsafe_buffer_pointer()
    nothing, old = transform(swap)(ref, array)
    assert (nothing, old.tolist(), ref[...].tolist(), array.tolist()) == (None, [0, 1, 2], [2, 1, 9], [0, 1, 2])
    assert ref.unsafe_buffer_pointer() == address
    transform(lambda ref: swap(ref, ref))(ref := jax.new_ref(array))
    assert ref[...].tolist() == [9, 1, 9]  # y sees what was written to x


def test_a_ref_may_be_local_and_go_through_scan_and_vmap(swap):
    def run(array):
        ref = jax.new_ref(array)
        _, olds = jax.lax.scan(lambda _, y: swap(ref, y), None, jnp.array([[5.0], [6.0]]))
        return olds, ref[...], array

    olds, last, given = jax.jit(jax.vmap(run))(jnp.arange(6.0).reshape(2, 3))
    assert (olds[1].tolist(), last[0].tolist(), given[0].tolist()) == ([[3, 4, 5], [5, 4, 9]], [6, 1, 9], [0, 1, 2])
    with pytest.raises(cudaaot.StateError, match="swap mutates an argument, so it has no gradient"):
        jax.grad(lambda x: run(x)[1].sum())(jnp.ones(3))


def test_vmap_calls_it_for_each_item(launches, rmsnorm, first):
    x = jnp.arange(48.0).reshape(2, 3, 8)
    made = launches(lambda: jax.vmap(rmsnorm, (1, None))(x, jnp.ones(8)))
    assert [launch.grid for launch in made] == [(2, 1, 1)] * 3
    np.testing.assert_array_equal(jax.vmap(jax.vmap(first, 1, 1), 2, 2)(x), x)


def test_an_op_within_another_joins_its_custom_call(launches, rmsnorm):
    both, x = op_of(lambda x, stream: rmsnorm(rmsnorm(x, x), x)), jnp.ones((1, 8))
    one, two = (launch.parameters for launch in launches(lambda: both(x), 8, 8, 8, 8))
    assert (one[3], one[0], one[1]) == (two[0], two[1], two[1])
    assert jax.jit(both).lower(x).as_text().count("custom_call") == 1


def test_gradients_get_what_they_name_and_go_through_every_transformation(first):
    @first.gradient
    def _(grad, w, scale):
        return {"x": first(grad) * w * scale, "w": None}

    def loss(x, w):
        return (first(x, w, 2) ** 2).sum() / 2

    def scanned(x, w):
        return jax.lax.scan(lambda total, row: (total + loss(row, w), None), 0.0, x)[0]

    x, w = jnp.arange(6.0).reshape(2, 3), jnp.array([1.0, 2, 3])
    ways = [jax.grad(loss), jax.jit(jax.grad(loss)), jax.grad(jax.jit(loss)), jax.grad(jax.checkpoint(loss))]
    ways += [jax.grad(scanned), jax.vmap(jax.grad(loss), (0, None))]
    ways += [jax.grad(lambda x, w: jax.vmap(loss, (0, None))(x, w).sum())]
    for way in ways:
        np.testing.assert_array_equal(way(x, w), 2 * x * w)
    assert jax.grad(loss, 1)(x, w).tolist() == [0, 0, 0]
    _, pullback = jax.vjp(lambda x: first(x, w), x)
    assert [each.shape for each in jax.tree.leaves(pullback)] == [w.shape]


def test_a_gradient_is_differentiated_in_turn_and_may_be_replaced(first):
    first.gradient(lambda grad, result: {"x": first(grad) * result})
    assert jax.grad(jax.grad(first))(3.0) == 3
    first.gradient(lambda grad, x: {"x": grad * x * x})
    assert (jax.grad(first)(3.0), jax.grad(jax.grad(first))(3.0)) == (9, 6)


def test_a_tuples_gradient_has_zeros_and_is_cast():
    seen = []

    @cudaaot.op(name="jax_on_cpu::many")
    def many(x: Array, index: Array, *, stream: OpStream) -> tuple[Array, Array, Array, Array | None]:
        return clone(x, stream), clone(x, stream), clone(index, stream), None

    @many.gradient
    def _(grad, result):
        seen.extend([None if each is None else str(each.dtype) for each in group] for group in (grad, result))
        return {"x": (grad[0] + 2 * grad[1] + grad[2]).astype("float32")}

    x, index = jnp.ones(2, "bfloat16"), jnp.arange(2)
    dx, dindex = jax.grad(lambda *arrays: many(*arrays)[1].sum(), (0, 1), allow_int=True)(x, index)
    assert (dx.dtype, dx.tolist(), dindex.dtype) == (x.dtype, [2, 2], jax.dtypes.float0)
    assert seen == [["bfloat16", "bfloat16", "int32", None]] * 2


def test_a_complex_gradient_is_written_as_for_pytorch(first):
    first.gradient(lambda grad, w: {"x": grad * w.conj()})  # PyTorch's for x * w
    x, w, cotangent = jnp.array(1 + 2j), jnp.array(3 - 1j), jnp.array(2 + 5j)
    assert jax.vjp(lambda x: first(x, w), x)[1](cotangent) == jax.vjp(lambda x: x * w, x)[1](cotangent)


def test_a_missing_or_wrong_gradient_raises_only_when_asked_for(first):
    x = jnp.ones(2)
    assert jax.grad(lambda y: (first(x) * y).sum())(x).tolist() == [1, 1]
    assert jax.grad(lambda y: (y.sum(), first(y)), has_aux=True)(x)[0].tolist() == [1, 1]
    _, pullback = jax.vjp(first, x)
    with pytest.raises(cudaaot.StateError, match="first has no gradient"):
        pullback(x)
    wrong = {
        "has no key 'w'": {},
        r"for w must have the shape \(2,\), but has \(1,\)": {"w": x[:1]},
        "for w must be an array of JAX or None, but is 1": {"w": 1},
    }
    for reason, given in wrong.items():
        first.gradient(lambda grad: {"x": grad, **given})  # noqa: B023
        assert jax.grad(lambda y: first(y, x).sum())(x).tolist() == [1, 1]
        with pytest.raises(cudaaot.Error, match=reason):
            jax.grad(lambda y: first(y, y).sum())(x)
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jvp(first, (x,), (x,))


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_sharded_arrays_are_gathered_unless_under_shard_map(launches, rmsnorm, first, swap, kind):
    mesh = jax.make_mesh((2,), ("i",), (getattr(jax.sharding.AxisType, kind),), devices=jax.devices()[:2])
    first.gradient(lambda grad, x: {"x": jnp.ones(grad.shape), "w": x.sum(0)})
    whole = np.arange(48.0).reshape(6, 8)
    with jax.set_mesh(mesh):
        x, w = jax.device_put(whole, P("i")), jnp.ones(8)
        for op, rows in [(lambda op: op, 6), (jax.shard_map(in_specs=(P("i"), P()), out_specs=P("i")), 3)]:
            assert [launch.grid[0] for launch in launches(lambda: jax.jit(op(rmsnorm))(x, w))] == [rows] * 2  # noqa: B023
            dx, dw = jax.jit(jax.grad(lambda x, w: op(first)(x, w).sum(), (0, 1)))(x, w)  # noqa: B023
            assert (dx.tolist(), dw.tolist()) == (np.ones((6, 8)).tolist(), whole.sum(0).tolist())
        jax.jit(jax.shard_map(lambda ref: swap(ref, ref)[1], in_specs=P("i"), out_specs=P("i")))(ref := jax.new_ref(x))
        assert np.array(ref[...])[:, 0].tolist() == [9, 8, 9, 9, 32, 9]
        swap(ref := jax.new_ref(x), x)
        assert np.array(ref[...])[:, 0].tolist() == [40, 8, 16, 24, 32, 9]


def test_it_is_traced_for_its_arrays_device_and_runs_on_no_other_kind(xla, launches):
    package = cudaaot.compile("__global__ void write(float* out) {}", target=["sm_80", "sm_90"])

    def launch(x, out, stream):
        package.kernel("write")(out, grid=x.device.capability[0], block=1, stream=stream)

    op, other = launcher(launch), jax.devices()[2]
    x = jax.device_put(jnp.ones(2), other)
    with cudaaot.Stream(1) as stream:
        xla.set("stream", stream.handle)
        with pytest.raises(Exception, match=r"has not traced it .* for this kind of GPU"):
            jax.jit(op)(x).block_until_ready()
        with jax.default_device(other):
            assert [(each.device, each.grid[0]) for each in launches(lambda: jax.jit(op)(x))] == [(1, 8)]
        assert [(each.device, each.grid[0]) for each in launches(lambda: op(x))] == [(1, 8)]


def test_an_executable_outlives_its_package(driver, launches, package_path):
    def compiled():
        with cudaaot.load(package_path) as package:
            op = launcher(lambda x, out, stream: package.kernel("takes_floats")(out, **ONE, stream=stream))
            return jax.jit(op).lower(x).compile()

    x = jnp.ones(2)
    one, two = compiled(), compiled()
    gc.collect()
    cudaaot.Device().synchronize()
    assert len(launches(lambda: (one(x), two(x)))) == 2  # the stand-in counts a launch from an unloaded library
    programs = [re.search(r"program = [^}]*", each.as_text())[0] for each in (one, two)]
    assert programs[0] != programs[1]  # each copy of an image has its own variables


def test_threads_trace_and_run_at_once(launches, rmsnorm):
    def run(rows):
        return [rmsnorm(jnp.ones((rows, 8)), jnp.ones(8)).block_until_ready() for _ in range(5)]

    with ThreadPoolExecutor(4) as pool:
        made = launches(lambda: list(pool.map(run, [1, 2, 3, 1])))
    assert sorted(launch.grid[0] for launch in made) == [1] * 10 + [2] * 5 + [3] * 5


def test_a_drivers_error_and_another_releases_program_are_reported(driver, rmsnorm):
    x = jnp.ones((1, 8))
    driver.fail("cuLaunchKernel", 2)
    with pytest.raises(Exception, match="rmsnorm: cuLaunchKernel failed with CUDA_ERROR_OUT_OF_MEMORY"):
        rmsnorm(x, x).block_until_ready()
    for attributes in [{}, {"op": "later", "program": np.array([2, 0], np.int64)}]:
        with pytest.raises(Exception, match="another release of cudaaot"):
            jax.ffi.ffi_call("cudaaot_op", x)(x, **attributes).block_until_ready()


def test_64_bits_need_x64_only_in_a_result():
    def body(x, stream):
        stream.fill(stream.empty(3, "float64"), 0.1)
        return clone(x, stream)

    assert op_of(body)(jnp.ones(1)).tolist() == [1]
    wide = op_of(lambda x, stream: stream.zeros(2, "int64"))
    with pytest.raises(cudaaot.ArgumentError, match="int64, which JAX has only with jax_enable_x64"):
        wide(jnp.ones(1))
    with jax.enable_x64(True):
        assert wide(jnp.ones(1)).dtype == np.int64


def test_misuse_is_refused(xla, launches, library, package, stream, rmsnorm, first, swap):
    x, kept, write = jnp.ones((2, 8)), [], package.kernel("takes_floats")
    on = [jax.device_put(x, device) for device in jax.devices()]
    op_of(lambda x, stream: kept.append(x) or stream.empty_like(x))(x)
    symbolic = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), "float32")
    wrong = {
        "needs a length of at least d = 8, but got 4": lambda: rmsnorm(x, jnp.ones(4)),
        "one library, but got JAX for x and cudaaot's": lambda: rmsnorm(x, stream.empty(8, "float32")),
        "must be on one device, but got cpu:0 and cpu:1": lambda: rmsnorm(on[0], on[1]),
        "must be on a CUDA device, but are on cpu:3": lambda: rmsnorm(on[3], x),
        "mutates x, and a jax.Array never changes; pass jax.new_ref": lambda: swap(x, x),
        r"not in the mutates=\[...\]": lambda: launcher(lambda x, out, on: write(x, **ONE, stream=on))(jax.new_ref(x)),
        "from outside the op": lambda: launcher(lambda *_: write(stream.empty(1, "float32"), **ONE, stream=_[2]))(x),
        "that has returned": lambda: op_of(lambda x, stream: clone(kept[0], stream))(x),
        "complex32, which JAX lacks": lambda: op_of(lambda x, stream: stream.empty(1, "complex32"))(x),
        "x has the dtype int4": lambda: first(jnp.ones(2, "int4")),
        "x has the dtype key<": lambda: first(jax.random.key(0)),
        "x needs a jax.Array or a jax.Ref": lambda: first(jax.ShapeDtypeStruct((1,), "float32")),
        "a shape that is known when it is traced": lambda: jax.eval_shape(first, symbolic),
    }

    def try_all():
        for reason, call in wrong.items():
            with pytest.raises(cudaaot.Error, match=reason):
                call()

    assert launches(try_all) == []
    xla.set("stream", None)
    with pytest.raises(
        Exception, match=r"first: its arrays must be on a CUDA device, but JAX is running it on the CPU"
    ):
        jax.jit(first)(on[3]).block_until_ready()


def test_another_process_uses_the_cached_executable_on_any_like_device(run_script, tmp_path):
    script = f"""
        import ctypes, jax
        from standin import jax_on_cpu
        (ctypes.c_int * 2).in_dll(driver.library, "standin_capabilities")[1] = 90
        jax.config.update("jax_compilation_cache_dir", {str(tmp_path)!r})
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        events, kernel, stream = [], cudaaot.load(PATH).kernel("takes_floats"), cudaaot.Stream(1)

        @cudaaot.op
        def like(x: cudaaot.Array, *, stream: cudaaot.OpStream) -> cudaaot.Array:
            out = stream.empty_like(x)
            kernel(out, grid=1, block=1, stream=stream)
            return out

        with jax_on_cpu.as_gpus(stream, (0, 1)):
            x = jax.numpy.ones(3)
            jax.monitoring.register_event_listener(lambda event, **_: events.append(event.split("/")[-1]))
            driver.expect([8])
            out = jax.jit(like)(x).block_until_ready()
        (launch,) = driver.launches()
        address = bytes(ctypes.c_void_p(out.unsafe_buffer_pointer()))
        print("cache_hits" in events, launch.device, launch.parameters == [address])
    """
    assert [run_script(script).split() for _ in range(2)] == [["False", "1", "True"], ["True", "1", "True"]]


def test_the_handler_builds_with_no_python_and_no_jaxlib(tmp_path):
    folder = Path(cudaaot.__file__).parent / "runtime/c"
    flags = ["-std=c11", "-Wall", "-Wextra", "-Werror", "-pedantic", "-shared", "-fPIC", "-Wl,--no-undefined"]
    sources = [folder / "xla/handler.c", folder / "core/launch.c"]
    assert subprocess.run(["gcc", *flags, *sources, "-o", tmp_path / "handler.so"]).returncode == 0


def test_no_gpu_and_no_extension_are_clear_errors(run_script):
    output = run_script("""
        import sys
        sys.modules["cudaaot.runtime._launcher"] = None

        @cudaaot.op
        def like(x: cudaaot.Array, *, stream: cudaaot.OpStream) -> cudaaot.Array:
            return stream.empty_like(x)

        import jax
        jax.config.update("jax_platforms", "cpu")
        for _ in range(2):
            try:
                like(jax.numpy.ones(1))
            except cudaaot.Error as error:
                print(error)
            cudaaot.ops.jax._gpus = lambda: {jax.devices()[0]: 0}
    """)
    assert re.fullmatch(r"like: .* but JAX has none; .*\nlike: ops in JAX need cudaaot's C extension; .*\n", output)
