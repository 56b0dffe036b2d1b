import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

import cudaaot

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes three quarters of the GPU


@pytest.fixture(scope="session")
def package_path(tmp_path_factory):
    output = tmp_path_factory.mktemp("gpu") / "checks.cudaaot"
    return cudaaot.build(
        Path(__file__).with_name("kernels") / "cudaaot.toml", output=output, targets=["native"]
    ).package


@pytest.fixture(scope="session")
def package(package_path):
    return cudaaot.load(package_path)


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    manifest, output = (
        Path(__file__).with_name("library") / "cudaaot.toml",
        tmp_path_factory.mktemp("gpu") / "l.cudaaot",
    )
    return cudaaot.load(cudaaot.build(manifest, output=output, targets=["native"]).package)


@pytest.fixture
def stream():
    with cudaaot.Stream() as stream:
        yield stream
        stream.synchronize()


@pytest.fixture
def saxpy(package):
    return package.kernel("saxpy")


@pytest.fixture
def stall(package, stream):
    """`stall(stream)` keeps a stream busy for a while."""
    # Loading a kernel can wait for the device, which would end the stall before the test has made its point.
    for name in ("stall", "saxpy", "add"):
        package.kernel(name).info()
    return lambda on, milliseconds=300: package.kernel("stall")(milliseconds, grid=1, block=1, stream=on)


@pytest.fixture
def hopper():
    if cudaaot.Device().capability < (9, 0):
        pytest.skip("needs compute capability 9.0")


@pytest.fixture
def run_script(package_path):
    """Run Python in a process of its own, with `package` loaded, for tests that lose a context or might hang."""

    def run(text, **environment):
        script = f"import cudaaot\npackage = cudaaot.load({str(package_path)!r})\n{dedent(text)}"
        command, env = [sys.executable, "-c", script], {**os.environ, **environment}
        result = subprocess.run(command, capture_output=True, text=True, timeout=40, env=env)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run
