import os
import subprocess
import sys
from functools import cache

import pytest

_PROBE = """
from cuda.bindings import driver
(status,) = driver.cuInit(0)
assert status == 0, status.name
assert driver.cuDeviceGetCount()[1], "no device"
"""


@cache
def why_no_gpu():
    """Asks in another process, so that this one has loaded no driver."""
    probe = subprocess.run([sys.executable, "-c", _PROBE], capture_output=True, text=True)
    if probe.returncode == 0:
        return None
    return "no driver" if "CUDA_ERROR" not in probe.stderr else probe.stderr.split()[-1]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and why_no_gpu():
        pytest.skip(f"needs an NVIDIA GPU: {why_no_gpu()}")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """One cache for the whole run, apart from the user's."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDAAOT_CACHE_DIR", str(folder))
        for name in ("CUDAAOT_REMOTE_CACHE", "CUDAAOT_REMOTE_CACHE_READ_ONLY", "CUDAAOT_CACHE_SIZE"):
            patch.delenv(name, raising=False)
        yield folder
