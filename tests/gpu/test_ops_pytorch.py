"""Ops under each of PyTorch's ways of calling. tests/runtime/ops/pytorch_on_cpu.py runs most with no GPU."""

import copy
import io
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
from paths import in_c

import cudaaot
from cudaaot import Array, OpStream

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")]

SOURCE = """
template <class T> __global__ void multiply(const T* a, const T* b, double scale, T* out, long n) {
    long at = blockIdx.x * (long)blockDim.x + threadIdx.x;
    if (at < n) out[at] = T(scale) * a[at] * (b ? b[at] : T(1));
}
template <class T> __global__ void add(T* total, const T* x, long n) {
    long at = blockIdx.x * (long)blockDim.x + threadIdx.x;
    if (at < n) total[at] += x[at];
}
"""
TYPES = {"float32": "float", "float64": "double"}


@cache
def package():
    kernels = {f"{name}_{dtype}": f"{name}<{TYPES[dtype]}>" for name in ("multiply", "add") for dtype in TYPES}
    return cudaaot.compile(SOURCE, kernels=kernels)


def launch(name, first, *others, stream):
    if first.size:
        kernel = package().kernel(f"{name}_{first.dtype}")
        kernel(first, *others, first.size, grid=(first.size + 255) // 256, block=256, stream=stream)


@cudaaot.op(name="checks::product")
def product(a: Array, b: Array | None = None, scale: float = 1.0, *, stream: OpStream) -> Array:
    out = stream.empty(a.shape, a.dtype)
    launch("multiply", stream.dense(a), b and stream.dense(b), scale, out, stream=stream)
    return out


@product.gradient
def _(grad, a, b, scale):
    return {"a": product(grad, b, scale), "b": product(grad, a, scale)}


@cudaaot.op(name="checks::powers")
def powers(x: Array, *, cube: bool = True, stream: OpStream) -> tuple[Array, Array | None]:
    square = stream.empty_like(x)
    stream.copy(square, product(x, x))
    return square, product(square, x) if cube else None


@powers.gradient
def _(grad, result, x):
    assert [each is None or each.stride() == its.stride() for each, its in zip(grad, result, strict=True)] == [True] * 2
    return {"x": product(grad[0], x, 2) + (0 if grad[1] is None else product(grad[1], result[0], 3))}


@cudaaot.op(name="checks::accumulate", mutates=["total"])
def accumulate(total: Array, x: Array, keep: bool = False, *, stream: OpStream) -> tuple[Array, Array | None]:
    before = product(total) if keep else None
    launch("add", total, stream.dense(x), stream=stream)
    return product(total), before


@cudaaot.op(name="checks::pad")
def pad(x: Array, rows: int, value: float = float("inf"), *, stream: OpStream) -> tuple[Array]:
    """It has no gradient."""
    out = stream.zeros((x.shape[0] + 2 * rows, *x.shape[1:]), x.dtype)
    stream.fill(out[:rows], value)
    stream.copy(out[rows : rows + x.shape[0]], x)
    return (out,)


@pytest.fixture(scope="module")
def torch(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.mktemp("inductor")))
        patch.setenv("TORCHINDUCTOR_COMPILE_THREADS", "1")
        package()
        yield pytest.importorskip("torch")


@pytest.fixture
def device():
    return "cuda"


@pytest.fixture
def rand(torch, device):
    torch.manual_seed(0)
    torch.compiler.reset()
    return lambda *shape, grad=False, dtype=None: torch.rand(shape, device=device, dtype=dtype, requires_grad=grad)


@pytest.fixture
def same(torch):
    return torch.testing.assert_close


def test_calls_give_pytorchs_results(torch, rand, same):
    a, b = rand(5, 3), torch.nn.Parameter(rand(3, 5).T, requires_grad=False)
    for _ in range(2):  # the second call is C's
        for call in (product, torch.ops.checks.product, torch.ops.checks.product.default):
            same((call(a, b, 2), call(a), call(b, scale=1.0), call(a[:0])), (2 * a * b, a, b.data, a[:0]))
        same(powers(b), (b**2, b**3))
        same(torch.ops.checks.powers(b, cube=False), (b**2, None))
        same(pad(a, 1), (torch.cat([a[:1] + torch.inf, a, a[:1] * 0]),))
        same(product(torch._neg_view(a)), -a)
        same(product(a, torch._efficientzerotensor(5, 3, device=a.device)), a * 0)


@pytest.mark.parametrize("dtype", ["bool", "uint16", "bfloat16", "float8_e4m3fn", "complex64", "complex128"])
def test_the_stream_zeroes_fills_and_copies_any_dtype(torch, rand, dtype):
    x = rand(2, 2).round().to(getattr(torch, dtype)).T

    @cudaaot.op
    def frame(x: Array, *, stream: OpStream) -> Array:
        out = stream.zeros((4, 2), x.dtype)
        stream.fill(out[:1], True)
        stream.copy(out[1:3], x)
        return out

    assert [frame(x).tolist() for _ in range(2)] == [[[1, 1], *x.tolist(), [0, 0]]] * 2


@pytest.mark.parametrize("step", [1, 2])
def test_a_copy_may_overlap(rand, same, step):
    @cudaaot.op(mutates=["x"], name="checks::shift")
    def shift(x: Array, *, stream: OpStream) -> None:
        stream.copy(x[1:], x[:-1])

    x = rand(1 << 18)[::step]
    expected = x[:-1].clone()
    shift(x)
    same(x[1:], expected)


def test_real_and_fake_results_have_the_same_strides(torch, rand):
    @cudaaot.op
    def layouts(x: Array, *, stream: OpStream) -> tuple[Array, Array, Array]:
        outs = stream.empty_like(x), stream.empty_like(x, "int8", (2, 3, 4)), stream.zeros(x.shape, x.dtype)
        assert [out.strides for out in outs] == [out._value.stride() for out in outs]
        return outs

    cube = rand(4, 4, 4)
    for x in (cube, cube.mT, cube.mT[:, :2], cube.mT[..., :1], cube[:1].mT, cube[:, :0], cube[:, :1].expand(4, 4, 4)):
        with torch._subclasses.FakeTensorMode() as mode:
            fake = [out.stride() for out in layouts(mode.from_tensor(x))]
        assert [[out.stride() for out in layouts(x)] for _ in range(2)] == [fake] * 2
        assert fake[0] == torch.empty_like(x).stride() or min(x.shape) < 2 or 0 in x.stride()


def test_opcheck_passes(torch, rand):
    ops = torch.ops.checks
    torch.library.opcheck(ops.product, (rand(4, 3, grad=True), rand(3, 4, grad=True).T.detach(), 2.0))
    torch.library.opcheck(ops.powers, (rand(3, 4).T.requires_grad_(),), {"cube": False})
    torch.library.opcheck(ops.accumulate, (rand(4), rand(4)))
    torch.library.opcheck(ops.pad, (rand(4, 3), 2, 1.0))


def test_gradcheck_passes_twice_over(torch, rand):
    a, b = rand(2, 3, grad=True, dtype=torch.double), rand(3, 2, dtype=torch.double).T.requires_grad_()
    for call in (product, torch.ops.checks.product):
        assert torch.autograd.gradcheck(call, (a, b, 3.0), check_batched_grad=True)
        assert torch.autograd.gradgradcheck(call, (a, b, 3.0))
    assert torch.autograd.gradcheck(powers, (b,))
    assert torch.autograd.gradgradcheck(powers, (b,))


def test_a_gradient_gets_what_it_names_and_its_results_are_completed(torch, rand, same):
    seen, packed = [], []

    @cudaaot.op
    def mix(skipped: Array | None, x: Array, y: Array, z: Array, n: int, *, stream: OpStream) -> tuple[Array, Array]:
        return stream.empty_like(x), stream.empty_like(x)

    @mix.gradient
    def _(n, grad, y):
        seen.append((n, [(each.stride(), each.sum().item()) for each in grad]))
        return {"x": grad[0].double(), "y": None}

    x, y, z = rand(3, 2).T.requires_grad_(), rand(5, grad=True).half(), rand(1, grad=True)
    for _ in range(2):
        with torch.autograd.graph.saved_tensors_hooks(lambda tensor: packed.append(tensor) or tensor, lambda it: it):
            total = mix(None, x, y, z, 7)[0].sum()
        same(torch.autograd.grad(total, (x, y), retain_graph=True), (torch.ones_like(x), torch.zeros_like(y)))
        with pytest.raises(cudaaot.StateError, match="mix: its gradient has no key 'z'"):
            torch.autograd.grad(total, z)
    assert seen == [(7, [((1, 2), 6), ((1, 2), 0)])] * 4
    assert [tensor.shape for tensor in packed] == [y.shape] * 2


@pytest.mark.parametrize("way", ["eager", "torch.ops", "compiled"])
def test_a_missing_gradient_raises_only_when_backward_runs(torch, rand, same, way):
    call = (lambda x: torch.ops.checks.pad(x, 0, 0.0)) if way == "torch.ops" else lambda x: pad(x, 0)[0]
    call, x = torch.compile(call, fullgraph=True) if way == "compiled" else call, rand(4, grad=True)
    for _ in range(2):
        same(out := call(x), x)
        with pytest.raises(cudaaot.StateError, match=r"pad has no gradient; define one with @pad\.gradient"):
            out.sum().backward()


def test_a_gradient_has_its_arguments_shape_and_is_cast_from_complex(torch, rand, same):
    @cudaaot.op(name="checks::zeros")
    def like(x: Array, *, stream: OpStream) -> Array:
        return stream.zeros(x.shape, x.dtype)

    def gradient_of(change):
        like.gradient(lambda grad: {"x": change(grad)})
        return torch.autograd.grad(like(x), x, x)[0]

    x = rand(1, 3, grad=True)
    same(gradient_of(lambda grad: grad * (2 + 1j)), 2 * x)
    wrong = {
        r"for x must have the shape \(1, 3\), but has \(2, 3\)": lambda grad: grad.expand(2, 3),
        r"but has \(3,\)": lambda grad: grad[0],
        "for x must be a tensor or None, but is 0": lambda grad: 0,
    }
    for reason, change in wrong.items():
        with pytest.raises(cudaaot.ArgumentError, match=reason):
            gradient_of(change)


def test_forward_mode_raises(torch, rand, same):
    x = rand(4)
    product(x)
    with torch.autograd.forward_ad.dual_level():
        same(product(x), x)
        for call in (product, torch.ops.checks.product):
            with pytest.raises(cudaaot.StateError, match="no forward-mode derivative, but b has a tangent"):
                call(x, torch.autograd.forward_ad.make_dual(x, x))
    with pytest.raises(cudaaot.StateError, match="no forward-mode derivative"):
        torch.func.jvp(product, (x,), (x,))
    with pytest.raises(cudaaot.StateError, match="no forward-mode derivative"):
        torch.func.hessian(lambda x: product(x, x).sum())(x)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_torch_func_gives_pytorchs_results(torch, rand, same):
    func, x, w = torch.func, rand(3, 4), rand(4)
    product(w)

    def results(multiply):
        def loss(x):
            return multiply(multiply(x, x), multiply(w, w) * x).sum()

        second = func.grad(lambda x: func.grad(loss)(x).sum())
        outer = torch.autograd.grad(func.grad(loss)(leaf := w.clone().requires_grad_()).sum(), leaf)
        jacobian = func.jacrev(lambda x: multiply(x, w))(x[0])
        return func.vmap(func.grad(loss))(x), second(x[0]), outer, jacobian, func.functionalize(loss)(w)

    same(results(product), results(torch.mul))
    same(results(torch.ops.checks.product), results(torch.mul))
    with pytest.raises(cudaaot.StateError, match="pad has no gradient"):
        func.grad(lambda x: pad(x, 0)[0].sum())(w)
    with pytest.raises(RuntimeError, match="checks::accumulate"):
        func.vmap(accumulate)(x, x)


def test_a_mutated_tensor_gets_a_new_version_and_may_need_no_gradient(torch, rand, same):
    total, x, w = rand(4) * 0, rand(4), rand(4, grad=True)
    for call in (accumulate, accumulate, torch.ops.checks.accumulate):
        loss, version = (w * total).sum(), total._version
        call(total, x)
        assert (total._version, x._version) == (version + 1, 0)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
        for arguments, name in (((w, x), "total"), ((total, w), "x")):
            with pytest.raises(cudaaot.ArgumentError, match=f"mutates an argument, .* but {name} requires one"):
                call(*arguments)
    with torch.no_grad():
        same(accumulate(total, w, True), (3 * x + w, 3 * x))


def test_autocast_and_inference_mode_change_nothing(torch, rand, same, device):
    x, w, total = rand(4), rand(4, grad=True), rand(4)
    for call in (product, product, torch.ops.checks.product):
        with torch.autocast(device, torch.bfloat16):
            same(call(x, w), x * w)
        with torch.inference_mode():
            same(out := call(call(x, w)), x * w)
            assert out.is_inference()
    with torch.inference_mode():
        same(accumulate(out, x)[0], x * w + x)
        torch.ops.checks.accumulate(total, x)
    assert total._version == 1


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_checkpointing_gives_the_same_gradient(torch, rand, same, is_reentrant):
    from torch.utils.checkpoint import checkpoint

    x = rand(4, grad=True)
    checkpoint(lambda x: product(*powers(x)), x, use_reentrant=is_reentrant).sum().backward()
    same(x.grad, 5 * x**4)


def test_modes_subclasses_and_tracers_see_the_operator(torch, rand, same):
    from torch.testing._internal.two_tensor import TwoTensor
    from torch.utils._python_dispatch import TorchDispatchMode

    seen, x = [], rand(4)

    def record(self, function, types, arguments=(), keywords=None):
        seen.append(function)
        return function(*arguments, **keywords or {})

    product(x)
    for base, method in ((TorchDispatchMode, "dispatch"), (torch.overrides.TorchFunctionMode, "function")):
        with type("Mode", (base,), {f"__torch_{method}__": record})():
            product(x)
    assert seen == [torch.ops.checks.product.default] * 2
    subclass = type("Subclass", (torch.Tensor,), {})
    assert type(product(x, x.as_subclass(subclass))) is subclass
    pair = TwoTensor(x.clone(), 2 * x)
    same(accumulate(pair, pair * 2)[0].b, 6 * x)
    assert pair._version
    for traced in (torch.jit.trace(lambda x: product(x, x), x), torch.fx.symbolic_trace(lambda x: product(x, x))):
        same(traced(2 * x), 4 * x * x)


def test_wrong_devices_and_libraries_are_refused(torch, rand):
    x = rand(4)
    product(x)
    for call in (product, torch.ops.checks.product):
        with pytest.raises(cudaaot.ArgumentError, match=f"one device, but a is on {x.device} and b on meta"):
            call(x, x.to("meta"))
        with pytest.raises(cudaaot.ArgumentError, match="a needs a"):
            call(None, x)
    with pytest.raises(cudaaot.ArgumentError, match="runs on the stream that PyTorch has current"):
        product(x, stream=0)
    with pytest.raises(cudaaot.ArgumentError, match="scale needs a real number"):
        product(x, x, x[0])
    with pytest.raises(cudaaot.ArgumentError, match="product"):
        product(x.to_sparse())
    with pytest.raises(cudaaot.ArgumentError, match="a lazy negation"):
        accumulate(torch._neg_view(x), x)


def test_an_array_cannot_be_kept_after_its_call(torch, rand):
    kept = []

    @cudaaot.op
    def keep(x: Array, *, stream: OpStream) -> Array:
        kept.append(x)
        return stream.empty_like(kept[0])

    keep(rand(4))
    with pytest.raises(cudaaot.ClosedError, match="from a call of keep that has returned"):
        keep(rand(4))


def test_one_compiled_graph_serves_every_size(torch, rand, same):
    def model(x, w, total, scale=0.5):
        with torch.no_grad():
            accumulate(total, pad(x, x.shape[0] // 2, 1.0)[0][: x.shape[0]])
        square, cube = powers(product(x, w, scale).T)
        return product(square, cube)

    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for shape in ((5, 7), (300, 9), (8, 1000)):
            x, w, totals = rand(*shape, grad=True), rand(*shape, grad=True), (rand(*shape) * 0, rand(*shape) * 0)
            outs = [call(x, w, total, 0.25) for call, total in zip((compiled, model), totals, strict=True)]
            same(*outs, check_stride=True)
            same(*totals)
            same(*(torch.autograd.grad(out.sum(), (x, w)) for out in outs))


def test_compiled_gradients_are_completed_for_every_size(torch, rand, same):
    from torch.utils.checkpoint import checkpoint

    @cudaaot.op
    def first(x: Array, y: Array, z: Array, *, stream: OpStream) -> tuple[Array, Array]:
        return product(x), stream.zeros(y.shape, "int32")

    def model(x, y, z):
        return checkpoint(lambda *given: first(*given)[0], x, y, z, use_reentrant=False)

    first.gradient(lambda grad: {"x": grad[0].double(), "y": None})
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for n in (3, 5):
            x, y = rand(n, grad=True), rand(n + 1, 2, grad=True)
            same(torch.autograd.grad(compiled(x, y, rand(7)).sum(), (x, y)), (x * 0 + 1, y * 0))
    out = compiled(x, y, rand(7, grad=True))
    with pytest.raises(cudaaot.StateError, match="no key 'z'"):
        out.sum().backward()


@pytest.mark.filterwarnings("ignore:Dynamo does not know how to trace")
def test_compiled_calls_take_what_eager_ones_do(torch, rand, same):
    def model(x, scale, rows):
        accumulate(x[1], x[2], 1)
        return pad(product(x, scale=scale, stream="current"), rows, True)[0]

    for scale, rows in ((2, 1), (np.float32(2), np.int64(1))):
        xs = [rand(3, 4) * 0 + 1 for _ in range(2)]
        compiled = torch.compile(model, fullgraph=type(scale) is int)
        same((compiled(xs[0], scale, rows), xs[0]), (model(xs[1], scale, rows), xs[1]))


def test_a_branch_on_a_size_is_guarded_unless_the_run_is_dry(torch, rand):
    @cudaaot.op
    def rounded(x: Array, *, stream: OpStream) -> Array:
        out = stream.zeros(8 if x.size <= 8 else 64, x.dtype)
        if not stream.dry:
            stream.fill(out, int(x.size))
        return out

    graphs = []
    compiled = torch.compile(rounded, fullgraph=True, dynamic=True, backend=lambda it, _: graphs.append(it) or it)
    assert [compiled(rand(n)).tolist() for n in (3, 5, 9, 20)] == [[3] * 8, [5] * 8, [9] * 64, [20] * 64]
    assert len(graphs) == 2


def test_sizes_may_depend_on_data(torch, rand, same):
    @cudaaot.op
    def clone(x: Array, *, stream: OpStream) -> Array:
        out = stream.empty_like(stream.dense(x))
        stream.copy(out, x)
        return out

    def model(x):
        return clone(x[x[:, 0] > 0.5]), clone(x[:, x[0] > 0.5])

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        same(torch.compile(model, fullgraph=True, backend="aot_eager")(x := rand(9, 9)), model(x))


def test_inductor_keeps_the_strides_that_were_traced(torch, rand):
    @cudaaot.op
    def strides(x: Array, *, stream: OpStream) -> Array:
        return stream.zeros(x.strides, "int8")

    def model(x):
        return strides(x.mT.clone()), strides(x[:, ::2])

    assert [out.shape for out in torch.compile(model, fullgraph=True)(rand(3, 6))] == [(1, 6), (6, 2)]


def test_dynamo_stays_out_of_the_body_and_keeps_ops_apart(torch, rand, same):
    traced = []

    def make(scale):
        @cudaaot.op
        def scaled(x: Array, *, stream: OpStream) -> Array:
            traced.append(torch.compiler.is_dynamo_compiling())
            return product(x, scale=scale)

        return scaled

    x, ops = rand(4), [make(scale) for scale in range(10)]  # more than Dynamo compiles of one function
    for scale, op in enumerate(ops):
        same(torch.compile(op, fullgraph=True, backend="eager")(x), scale * x)

    @torch.compiler.disable(recursive=False)
    def between_graphs(x):
        return ops[2](torch.ops.checks.product(x, x))

    graphs = []
    same(torch.compile(lambda x: between_graphs(x), backend=lambda it, _: graphs.append(it) or it)(x), 2 * x * x)
    assert not any(traced)
    assert len(graphs) <= 1


def test_a_changed_body_or_gradient_misses_the_disk_cache(torch, rand):
    from torch._dynamo.utils import counters

    settings = {}

    @cudaaot.op(name="checks::changing")
    def changing(x: Array, *, stream: OpStream) -> Array:
        return stream.zeros(settings["length"], x.dtype)

    def outcome(length, slope):
        settings["length"] = length
        changing.gradient(lambda grad: {"x": product(grad[:2], scale=slope)})  # which drops what is compiled
        hits, x = counters["aot_autograd"]["autograd_cache_hit"], rand(2, grad=True)
        out = torch.compile(lambda x: torch.ops.checks.changing(x), fullgraph=True)(x)
        out.sum().backward()
        return len(out), x.grad[0].item(), counters["aot_autograd"]["autograd_cache_hit"] - hits

    assert [outcome(*each) for each in ((3, 1), (4, 1), (4, 2), (3, 1))] == [(3, 1, 0), (4, 1, 0), (4, 2, 0), (3, 1, 1)]


@pytest.mark.parametrize("is_strict", [False, True])
def test_an_exported_program_is_saved_and_loaded(torch, rand, same, is_strict):
    class Model(torch.nn.Module):
        def forward(self, x):
            return product(powers(pad(x, x.shape[0], 2.0)[0], cube=False)[0], scale=3)

    rows = {"x": {0: torch.export.Dim("rows", min=2)}}
    program = torch.export.export(Model(), (rand(4, 3),), dynamic_shapes=rows, strict=is_strict)
    assert torch.ops.checks.powers.default in [node.target for node in program.graph.nodes]
    torch.export.save(program, file := io.BytesIO())
    file.seek(0)
    same(torch.export.load(file).module()(x := rand(700, 3)), Model()(x))


def test_a_module_that_holds_an_op_is_copied_and_pickled(torch):
    module = torch.nn.Module()
    module.op = product
    assert copy.deepcopy(module).op is pickle.loads(pickle.dumps(module)).op is product


def test_threads_train_at_once(torch, rand, same):
    def slope(x):
        return sum(torch.autograd.grad(call(x, x).sum(), x)[0] for call in [product, torch.ops.checks.product] * 20)

    xs = [rand(100, grad=True) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        same(list(pool.map(slope, xs)), [80 * x for x in xs])


# The rest need a GPU.


def test_on_a_gpu_plain_calls_run_in_c(torch, rand):
    x, w = rand(4, 4), torch.nn.Parameter(rand(4, 4), requires_grad=False)
    in_c(lambda: (product(x, w, 2), torch.ops.checks.product(x, w)))


def test_on_a_gpu_host_tensors_and_undeclared_writes_are_refused(torch, rand, stream):
    @cudaaot.op
    def undeclared(x: Array, *, stream: OpStream) -> None:
        launch("add", x, x, stream=stream)

    x = rand(4)
    wrong = {
        "needs CUDA tensors, but got tensors on cpu": lambda: torch.ops.checks.product(x.cpu().pin_memory()),
        "a is on cuda:0 and b on cpu": lambda: product(x, x.cpu()),
        "PyTorch for a and cudaaot's Buffers for b": lambda: product(x, stream.empty(4, "float32")),
        "not in the mutates=": lambda: undeclared(x),
    }
    for reason, call in [*wrong.items()] * 2:
        with pytest.raises(cudaaot.ArgumentError, match=reason):
            call()


def test_on_a_gpu_both_passes_use_the_current_stream(torch, rand, same, stall):
    x, side = rand(4, grad=True), torch.cuda.Stream()
    torch.autograd.grad(product(x + 1, x).sum(), x)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        stall(side, 100)
        out = product(x + 1, x)
        stall(side, 100)
        same((out, torch.autograd.grad(out, x, torch.full_like(x, 3))[0]), ((x + 1) * x, 6 * x + 3))


def test_on_a_gpu_a_cuda_graph_replays_both_passes(torch, rand, same):
    x, graph, side = rand(4, 3, grad=True), torch.cuda.CUDAGraph(), torch.cuda.Stream()

    def step():
        return torch.autograd.grad(product(*powers(x.T)).sum(), x)[0]

    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        step()
    with torch.cuda.graph(graph, stream=side):
        slope = step()
    for _ in range(2):
        x.data.add_(1)
        graph.replay()
        same(slope, 5 * x**4)


def test_on_a_gpu_reduce_overhead_replays_graphs(torch, rand, same):
    calls = []

    @cudaaot.op
    def squared(x: Array, *, stream: OpStream) -> Array:
        calls.append(stream.dry)
        return product(x, x)

    squared.gradient(lambda grad, x: {"x": product(grad, x, 2)})
    compiled = torch.compile(lambda x: squared(x + 1).sum(), fullgraph=True, mode="reduce-overhead")
    for _ in range(6):
        torch.compiler.cudagraph_mark_step_begin()
        total = compiled(x := rand(300, grad=True))
        same((total, torch.autograd.grad(total, x)[0]), (((x + 1) ** 2).sum(), 2 * x + 2))
    assert calls.count(False) < 6
