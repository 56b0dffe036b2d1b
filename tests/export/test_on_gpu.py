"""What was exported runs on a real GPU, of compute capability 8.0 or later."""

from pathlib import Path

import pytest
from installs import pip_install, run, run_python
from projects import ROOT

import cudaaot
from cudaaot import driver
from cudaaot.export.formats import export
from cudaaot.targets import Target
from cudaaot.toolchain.discovery import find_toolkit

pytestmark = pytest.mark.gpu

LAUNCHES = """
    import sys
    import numpy as np
    import cudaaot
    import odd_names as k

    stream = cudaaot.Stream()
    x, y = np.random.default_rng(0).random((2, 1000), np.float32)
    result = stream.upload(y)
    k.saxpy(2.0, stream.upload(x), result, 1000, grid=4, block=256, stream=stream)
    np.testing.assert_allclose(stream.download(result), 2 * x + y, rtol=1e-6)

    data = stream.upload(x[:4].copy())
    tile = k.Tile(data=data, range={"from": 0, "to": 4}, shape=(2, 2), scale=(1, 1), bias=0.5)
    k.apply.bind(tile, "multiply", k.Number(real=3.0), (), grid=1, block=1)(stream=stream)
    k.shift_float_minus1(data, grid=1, block=1, stream=stream)
    k.fill_float_ptr_float(data[3:], 1.5, grid=1, block=1, stream=stream)
    expected = 3 * x[:4] + 0.5
    expected[0], expected[3] = expected[0] - 1, 1.5
    np.testing.assert_allclose(stream.download(data), expected, atol=1e-6)
    print([name for name in sys.modules if name.startswith(("cudaaot.builder", "cudaaot.toolchain"))])
"""


@pytest.mark.parametrize("slim", [False, True])
def test_an_installed_wheel_gives_numpys_results_with_no_compiler(slim, odd_names, tmp_path):
    major, minor = cudaaot.Device().capability
    (wheel,) = export(odd_names, "wheel", tmp_path, [Target(10 * major + minor)] * slim).files
    pip_install(wheel, "--target", tmp_path / "site")
    assert run_python(LAUNCHES, cwd=tmp_path / "site").stdout == "[]\n"


@pytest.mark.parametrize("targets", [[], [Target(80, virtual=True)]], ids=["all", "ptx"])
def test_a_c_program_launches_from_a_fatbin(targets, odd_names, tmp_path):
    if targets and find_toolkit().release > driver.version():
        pytest.skip("needs a driver that reads the toolkit's PTX")
    export(odd_names, "fatbin", tmp_path, targets)
    source = Path(__file__).with_name("project") / "launch_fatbin.c"
    run("gcc", f"-I{find_toolkit().parts['cudart']}", source, driver_library(), cwd=tmp_path)
    assert run("./a.out", "main.main.fatbin", cwd=tmp_path).stdout.split() == ["10", "12", "14", "16"]


def driver_library():
    """A container's driver may be in a folder that only the loader knows."""
    script = "import ctypes; ctypes.CDLL('libcuda.so.1'); print(open('/proc/self/maps').read())"
    return next(word for word in run_python(script).stdout.split() if "/libcuda.so" in word)


def test_the_example_app_computes_a_softmax(tmp_path):
    """Its kernels are exported by hand, as its build hook would, since hatchling may not be installed."""
    built = cudaaot.build(ROOT / "kernels/app", output=tmp_path / "k.cudaaot").package
    home = export(built, "python", tmp_path).files[0].parent
    (tmp_path / "softmax_app").mkdir()
    home.rename(tmp_path / "softmax_app/kernels")
    (tmp_path / "softmax_app/__init__.py").symlink_to(ROOT / "kernels/app/src/softmax_app/__init__.py")
    script = """
        import numpy as np
        from softmax_app import softmax
        scores = np.random.default_rng(0).normal(0, 30, (37, 101)).astype(np.float32)
        powers = np.exp((scores - scores.max(1, keepdims=True)).astype(np.float64) / 2)
        print(np.abs(softmax(scores, 2.0) - powers / powers.sum(1, keepdims=True)).max())
    """
    assert float(run_python(script, cwd=tmp_path).stdout) < 1e-5
