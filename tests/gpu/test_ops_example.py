"""The example library of ops: its kernels against PyTorch in double precision, and its two training scripts."""

import importlib.util
import re
import shutil
import sys
import zipfile

import pytest
from installs import importing, run
from projects import ROOT

import cudaaot

pytestmark = pytest.mark.gpu

EXAMPLE = ROOT / "kernels/ops"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder with the wheel's files. Without hatchling, the command line generates the same."""
    folder = tmp_path_factory.mktemp("example") / "ops"
    shutil.copytree(EXAMPLE, folder, ignore=shutil.ignore_patterns("kernels", "dist", "__pycache__"))
    manifest, (major, minor) = folder / "pyproject.toml", cudaaot.Device().capability
    manifest.write_text(re.sub(r"targets = \[.*", f'targets = ["sm_{major}{minor}"]', manifest.read_text()))
    if not importlib.util.find_spec("hatchling"):
        package = cudaaot.build(manifest).package
        export = ["export", package, "--format", "python", "-o", folder / "src/layer_ops"]
        run(sys.executable, "-m", "cudaaot", *export, env=importing())
        return folder / "src"
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", cwd=folder, env=importing())
    with zipfile.ZipFile(*folder.glob("dist/*-py3-none-any.whl")) as wheel:
        wheel.extractall(folder / "site")
    return folder / "site"


@pytest.fixture(scope="module")
def layer_ops(site):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        return importlib.import_module("layer_ops")


@pytest.mark.parametrize(("framework", "script"), [("torch", "train_pytorch.py"), ("jax", "train_jax.py")])
def test_it_trains_as_the_frameworks_own_operators_do(site, framework, script):
    if not importlib.util.find_spec(framework):
        pytest.skip(f"needs {framework}")
    output = run(sys.executable, EXAMPLE / script, env=importing(site)).stdout
    first, last = map(float, re.search(r"fell from ([\d.]+) to ([\d.]+)", output).groups())
    assert last < 0.8 * first


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("shape", [(3, 5, 7), (33, 1000), (2, 2500), (0, 8)])
def test_results_and_gradients_are_pytorchs(layer_ops, dtype, shape):
    torch = pytest.importorskip("torch")
    functional, dtype = torch.nn.functional, getattr(torch, dtype)
    torch.manual_seed(0)
    x, up, grad = torch.randn(3, *shape[::-1], device="cuda", dtype=dtype).permute(0, *range(len(shape), 0, -1))
    w = torch.randn(shape[-1], device="cuda", dtype=dtype)
    cases = [
        (layer_ops.rmsnorm, lambda x, w: x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * w, (x, w)),
        (layer_ops.swiglu, lambda gate, up: functional.silu(gate) * up, (x, up)),
    ]

    def outcome(function, arguments, dtype):
        arguments = [each.detach().to(dtype).requires_grad_() for each in arguments]
        result = function(*arguments)
        return [result, *torch.autograd.grad(result, arguments, grad.to(dtype))]

    for op, reference, arguments in cases:
        expected = [each.to(dtype) for each in outcome(reference, arguments, torch.float64)]
        tolerance = max(2 * torch.finfo(dtype).eps, 2e-5)
        torch.testing.assert_close(outcome(op, arguments, dtype), expected, rtol=tolerance, atol=tolerance)
