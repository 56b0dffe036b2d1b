"""Host time for a small elementwise op that allocates its result, beside each framework's own operator.

Needs a GPU, and the frameworks that are named. bench_timing.py has the method. Each call's result is checked first.
"""

import argparse
import os
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from bench_timing import LAUNCHES, ROUNDS, SOURCES, apart, compare, failures, timer

import cudaaot
from cudaaot import Array, OpStream

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes three quarters of the GPU

VALUES = np.arange(1024, dtype=np.float32)
CHAIN = 50
# By default XLA leaves a sequence of under five kernels out of command buffers.
COMMAND_BUFFERS = {"xla_gpu_enable_command_buffer": "FUSION,CUSTOM_CALL", "xla_gpu_graph_min_graph_size": 2}


def define_negate(package: cudaaot.Package) -> Any:
    @cudaaot.op(name="bench::negate")
    def negate(x: Array, *, stream: OpStream) -> Array:
        out = stream.empty(x.shape, x.dtype)
        package.kernel("negate", T=x.dtype)(x, out, ..., stream=stream)
        return out

    negate.gradient(lambda grad: {"x": negate(grad)})
    return negate


def compare_calls(title: str, calls: dict[str, Any], x: Any) -> None:
    """The first call is the baseline. Each is looked up once, so that none pays for its attributes."""
    for call in [*calls.values()] * 2:  # an op's first call takes another path than the rest
        np.testing.assert_array_equal(call(x).tolist(), -VALUES)
    compare(title, {label: timer("call(x)", {"call": call, "x": x}) for label, call in calls.items()})


def time_pytorch(negate: Any) -> None:
    import torch

    print(f"\nPyTorch {torch.__version__}", flush=True)
    x = torch.tensor(VALUES, device="cuda")
    direct = {"torch.neg": torch.neg, "the op": negate}
    with apart("eager PyTorch"):
        compare_calls("Eager PyTorch (goal 1.25)", direct, x)
    with apart("torch.ops"):
        operators = (torch.ops.aten.neg.default, torch.ops.bench.negate.default)
        calls = {f"torch.ops.{operator}": operator for operator in operators}
        compare_calls("Through torch.ops, with a gradient (goal 2.25)", calls, x)
    with apart("a tensor that needs a gradient"):
        trained = x.clone().requires_grad_()
        np.testing.assert_array_equal(torch.autograd.grad(negate(trained), trained, x)[0].tolist(), -VALUES)
        compare_calls("Forward, on a tensor that needs a gradient (goal 2)", direct, trained)


def time_cupy(negate: Any) -> None:
    import cupy

    print(f"\nCuPy {cupy.__version__}", flush=True)
    compare_calls("CuPy (goal 1)", {"cupy.negative": cupy.negative, "the op": negate}, cupy.asarray(VALUES))


def time_jax(negate: Any) -> None:
    """These wait for the last result, since XLA may hand a call to another thread."""
    import jax

    print(f"\nJAX {jax.__version__}", flush=True)
    x = jax.numpy.asarray(VALUES)

    def repeat(run: Any) -> None:
        for _ in range(LAUNCHES):
            result = run(x)
        result.block_until_ready()

    def jitted(step: Any, count: int, options: dict[str, Any] | None) -> Any:
        def chain(x: Any) -> Any:
            for _ in range(count):
                x = jax.lax.optimization_barrier(step(x))  # or XLA fuses its own kernels
            return x

        run = jax.jit(chain, compiler_options=options)
        text = run.lower(x).compile().as_text()
        if (kernels := text.count(" fusion(") + text.count(" custom-call(")) != count:
            raise RuntimeError(f"XLA made {kernels} kernels of {count} steps:\n{text[:3000]}")
        np.testing.assert_array_equal(run(x), VALUES * (-1) ** count)
        return partial(timeit.timeit, partial(repeat, run), number=1)

    steps = {"XLA's own kernel": jax.numpy.negative, "the op": negate}
    cases = {
        "One op under jax.jit (goal 1.15)": (1, None, ROUNDS),
        f"A chain of {CHAIN} in command buffers (goal 1.15)": (CHAIN, COMMAND_BUFFERS, 31),
        f"A chain of {CHAIN}, with XLA's default options": (CHAIN, None, 15),
        f"A chain of {CHAIN} without command buffers": (CHAIN, {"xla_gpu_enable_command_buffer": ""}, 11),
    }
    for title, (count, options, rounds) in cases.items():
        with apart(title):
            compare(title, {label: jitted(step, count, options) for label, step in steps.items()}, rounds)
    with apart("eager JAX"):
        compare_calls("Eager JAX", steps, x)


PARTS = {"pytorch": time_pytorch, "cupy": time_cupy, "jax": time_jax}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=PARTS, help="a framework to time; repeatable")
    options = parser.parse_args()
    print(f"{cudaaot.Device().name}; {ROUNDS} rounds of {LAUNCHES} calls, on {VALUES.size} floats", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        built = cudaaot.build(SOURCES / "ops", output=Path(folder, "ops.cudaaot"), targets=["native"])
        negate = define_negate(cudaaot.load(built.package))
        for name in options.only or PARTS:
            with apart(name):
                PARTS[name](negate)
    sys.exit(f"failed: {failures}" if failures else 0)


if __name__ == "__main__":
    main()
