"""Ops on PyTorch's CPU build. Each test is a process of its own, since PyTorch cannot be unloaded."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")]


def test_names_cpu_tensors_and_the_stand_in(needs_child):
    if needs_child:
        pytest.skip("tests/gpu does this where there is a real driver")
    files = [str(Path(__file__).with_name(f"pytorch_{name}.py")) for name in ("names", "on_cpu", "on_standin")]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *files]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    environment.pop("PYTEST_XDIST_WORKER", None)
    result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "skipped" not in result.stdout


def test_ops_are_registered_when_torch_is_imported_later(run_script):
    output = run_script("""
        import importlib.util, sys
        from cudaaot import Array, OpStream

        def like(x: Array, *, stream: OpStream) -> Array:
            return stream.empty_like(x)

        def other(x: Array, *, stream: OpStream) -> Array:
            return stream.empty_like(x)

        first, second = cudaaot.op(like), cudaaot.op(other, name="__main__::like")
        first.gradient(lambda grad: {"x": first(grad)})
        print(importlib.util.find_spec("torch").name, "torch" in sys.modules)
        import torch

        print({"torch._dynamo", "sympy"} & set(sys.modules))
        x = torch.empty(3, device="meta", requires_grad=True)
        print(torch.autograd.grad(torch.ops.__main__.like(x), x, x)[0].shape, type(torch.__loader__).__name__)
        try:
            second(x)
        except cudaaot.ArgumentError as error:
            print(str(error).partition(";")[0])
    """)
    assert output.splitlines() == [
        "torch False",
        "set()",
        "torch.Size([3]) SourceFileLoader",
        "__main__.other would be PyTorch's operator __main__::like, but __main__.like has that name",
    ]
