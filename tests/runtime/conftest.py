"""These tests run the real runtime, cuda.bindings and C launcher against the stand-in driver.

A process can load only one libcuda, and for good. So they run after all other tests, and on a machine that has a real
driver they run in a child process instead: see test_driver.py.
"""

import gc
import os
import subprocess
import sys
from functools import cache
from pathlib import Path
from textwrap import dedent

import pytest
import standin
from standin import producers

import cudaaot
from cudaaot.runtime.memory import torch_tensors

HERE = Path(__file__).parent


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: HERE in item.path.parents)


@cache
def _is_driver_installed():
    probe = subprocess.run([sys.executable, "-c", "import ctypes; ctypes.CDLL('libcuda.so.1')"], capture_output=True)
    return probe.returncode == 0


@pytest.fixture(scope="session")
def needs_child():
    return "STAND_IN_ONLY" not in os.environ and _is_driver_installed()


@pytest.fixture(scope="session")
def standin_path(tmp_path_factory):
    return standin.build(tmp_path_factory.mktemp("standin"))


@pytest.fixture(scope="session")
def loaded_standin(standin_path, needs_child):
    if needs_child:
        pytest.skip("runs in a child process, since this machine has a real driver")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch_tensors, "c_functions", producers.torch_functions)
        yield standin.StandIn(standin_path)


@pytest.fixture
def driver(loaded_standin):
    """The stand-in, with an empty log. The test fails if it misuses a handle or breaks a capture."""
    gc.collect(1)
    for device in cudaaot.devices():
        device.synchronize()
    loaded_standin.calls()
    loaded_standin.expect([])
    loaded_standin.set("misuses", 0)
    yield loaded_standin
    loaded_standin.fail("", 0)
    loaded_standin.set("max_threads", 1024)
    loaded_standin.set("static_shared", 0)
    assert loaded_standin.get("misuses") == 0


@pytest.fixture(scope="session")
def package_path(tmp_path_factory):
    return cudaaot.build(HERE / "kernels/cudaaot.toml", output=tmp_path_factory.mktemp("runtime") / "c.cudaaot").package


@pytest.fixture
def package(driver, package_path):
    with cudaaot.load(package_path) as package:
        yield package


@pytest.fixture(scope="session")
def library_path(tmp_path_factory):
    output = tmp_path_factory.mktemp("runtime") / "library.cudaaot"
    return cudaaot.build(HERE.parent / "gpu/library/cudaaot.toml", output=output).package


@pytest.fixture
def library(driver, library_path):
    """Kernels that take structs, mdspans and tensor maps, and some with contracts."""
    with cudaaot.load(library_path) as package:
        yield package


@pytest.fixture
def frameworks(driver, monkeypatch):
    """Stand-ins for PyTorch and CuPy. Gives their current streams, by the library's name and the device."""
    monkeypatch.setitem(sys.modules, "torch", producers.torch)
    monkeypatch.setitem(sys.modules, "cupy", producers.cupy)
    yield producers.current_streams
    producers.current_streams.clear()


@pytest.fixture
def stream(driver):
    with cudaaot.Stream() as stream:
        yield stream


@pytest.fixture
def launch(driver, package, stream):
    """`launch(name, *arguments)` launches one thread, and returns what the driver was given."""

    def launch(name, *arguments, **keywords):
        kernel = package.kernel(name)
        driver.expect([param.size for param in kernel.info().params])
        driver.calls()
        kernel(*arguments, **{"grid": 1, "block": 1, "stream": stream, **keywords})
        (only,) = driver.launches()
        return only

    return launch


@pytest.fixture
def run_script(standin_path, package_path):
    """Run Python in a new process with `driver`, the stand-in, loaded but not started, and the package's `PATH`."""

    def run(text):
        start = (
            f"import cudaaot, standin\ndriver = standin.StandIn({str(standin_path)!r})\nPATH = {str(package_path)!r}\n"
        )
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(HERE.parent), *sys.path])}
        command = [sys.executable, "-c", start + dedent(text)]
        result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=120)
        assert result.returncode == 0, result.stderr
        assert "Traceback" not in result.stderr, result.stderr
        return result.stdout

    return run
