"""The examples of ops: the library in kernels/ops, as the wheel that the build hook makes, and the manual's."""

import importlib.util
import re
import shutil
import sys
import zipfile
from textwrap import dedent

import pytest
import standin
from installs import importing, run, run_python
from projects import ROOT
from readers import unzipped

import cudaaot

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    pytest.importorskip("hatchling")
    folder = tmp_path_factory.mktemp("example") / "ops"
    shutil.copytree(ROOT / "kernels/ops", folder, ignore=shutil.ignore_patterns("kernels", "dist", "__pycache__"))
    manifest = folder / "pyproject.toml"
    manifest.write_text(re.sub(r"targets = \[.*", 'targets = ["sm_90"]', manifest.read_text()))
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", cwd=folder)
    (wheel,) = folder.glob("dist/*")
    return wheel


@pytest.fixture(scope="module")
def site(wheel):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(wheel.with_name("site"))
    return wheel.with_name("site")


@pytest.fixture(scope="module")
def run_on_standin(tmp_path_factory):
    """Runs Python in a folder, with `driver`, the stand-in, and gives the lines that it prints."""
    start = f"import standin; driver = standin.StandIn({str(standin.build(tmp_path_factory.mktemp('driver')))!r})\n"
    return lambda folder, script: run_python(start + dedent(script), cwd=folder, env=importing()).stdout.splitlines()


def test_the_wheel_is_pure_and_needs_no_framework(wheel):
    files = unzipped(wheel.read_bytes())
    assert wheel.name == "layer_ops-0.1.0-py3-none-any.whl"
    assert b"Root-Is-Purelib: true\nTag: py3-none-any\n" in files["layer_ops-0.1.0.dist-info/WHEEL"]
    generated = ["__init__.py", "__init__.pyi", "names.json", "package.cudaaot", "py.typed"]
    assert sorted(name for name in files if "dist-info" not in name) == [
        "layer_ops/__init__.py",
        *(f"layer_ops/kernels/{name}" for name in generated),
    ]
    assert set(re.findall(rb"Requires-Dist: (\w+)", files["layer_ops-0.1.0.dist-info/METADATA"])) == {b"cudaaot"}


def test_its_ops_import_and_launch_with_no_framework(site, run_on_standin):
    output = run_on_standin(
        site,
        """
        import sys
        import cudaaot, layer_ops

        stream = cudaaot.Stream()
        x, w = stream.empty((2, 3, 100), "bfloat16"), stream.empty(100, "bfloat16")
        results = [layer_ops.rmsnorm(x, w, stream=stream), *layer_ops.rmsnorm_backward(x, x, w, 0, stream=stream)]
        results += [layer_ops.swiglu(x, x, stream=stream), *layer_ops.swiglu_backward(x, x, x, stream=stream)]
        print(*(f"{each.dtype}:{each.nbytes}" for each in results))
        print([(each.grid[0], each.block[0]) for each in driver.launches()])
        print({"torch", "jax", "cupy"} & set(sys.modules))
    """,
    )
    assert output == [
        "bfloat16:1200 bfloat16:1200 float32:400 bfloat16:1200 bfloat16:1200 bfloat16:1200",
        "[(6, 128), (6, 128), (3, 256), (3, 256)]",
        "set()",
    ]


def test_its_gradients_serve_both_frameworks(site, run_on_standin):
    if not all(map(importlib.util.find_spec, ["torch", "jax"])):
        pytest.skip("needs PyTorch and JAX")
    output = run_on_standin(
        site,
        """
        from standin import jax_on_cpu
        import cudaaot, jax, layer_ops, torch

        def loss(x, w):
            return layer_ops.swiglu(layer_ops.rmsnorm(x, w), x).sum()

        shapes = [(2, 3, 8), (8,)]
        tensors = [torch.empty(shape, dtype=torch.float16, device="meta", requires_grad=True) for shape in shapes]
        print([(tuple(each.shape), each.itemsize) for each in torch.autograd.grad(loss(*tensors), tensors)])
        arrays = [jax.ShapeDtypeStruct(shape, "float16") for shape in shapes]
        with jax_on_cpu.as_gpus(cudaaot.Stream()):
            print([(each.shape, each.dtype.itemsize) for each in jax.eval_shape(jax.grad(loss, (0, 1)), *arrays)])
    """,
    )
    assert output == ["[((2, 3, 8), 2), ((8,), 2)]"] * 2


@pytest.fixture(scope="module")
def manual(tmp_path_factory):
    """A folder with the files of the manual's first example, built."""
    folder, text = tmp_path_factory.mktemp("manual"), (ROOT / "docs/ops.md").read_text()
    for name, contents in re.findall(r'^```\w+ title="(.*?)"\n(.*?)^```', text, re.M | re.S):
        (folder / name).write_text(contents)
    cudaaot.build(folder)
    return folder


def test_the_manuals_op_launches(manual, run_on_standin):
    output = run_on_standin(
        manual,
        """
        import struct
        import cudaaot
        from mylib import axpb

        stream = cudaaot.Stream()
        driver.expect([8, 8, 4, 4, 4])
        out = axpb(stream.empty((3, 100), "float64"), 3, stream=stream)
        (launch,) = driver.launches()
        print(out.shape, launch.grid, struct.unpack("ffi", b"".join(launch.parameters[2:])))
    """,
    )
    assert output == ["(3, 100) (2, 1, 1) (3.0, 0.0, 300)"]


@pytest.mark.gpu
def test_the_manuals_example_prints_what_it_says(manual):
    if not all(map(importlib.util.find_spec, ["torch", "jax", "cupy"])):
        pytest.skip("needs PyTorch, JAX and CuPy")
    said = re.findall(r"  # (.*)", (manual / "use.py").read_text())
    environment = {**importing(), "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    assert run(sys.executable, "use.py", cwd=manual, env=environment).stdout.splitlines() == said
