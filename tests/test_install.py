"""cudaaot, installed outside the checkout in each way that people get it."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
import standin
from building import program
from installs import GIT_IDENTITY, new_environment, pip_install, release, run
from projects import ROOT, manifest, write_project

import cudaaot
from cudaaot.errors import ToolchainError
from cudaaot.toolchain import discovery

pytestmark = pytest.mark.slow

# It needs the shims, which are data files of the installed package.
SOURCE = "#include <stdint.h>\n__global__ void mark(uint32_t* out) { *out = UINT32_MAX; }"
DESCRIBE = """
import cudaaot
from cudaaot.runtime import extension
print(cudaaot.__file__, extension.available, cudaaot.load("build/demo.cudaaot").kernel("mark").name)
"""


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    return release(tmp_path_factory.getbasetemp()) / "dist"


@pytest.fixture
def project(tmp_path):
    return write_project(tmp_path / "project", {"cudaaot.toml": manifest(), "k.cu": SOURCE}).parent


def builds_and_loads(bin_, project, env=None):
    """Returns whether the installation has the C launcher."""
    report = json.loads(run(bin_ / "cudaaot", "build", "--no-cache", "--json", cwd=project, env=env).stdout)
    assert report["compiled"] == 1
    home, has_launcher, kernel = run(bin_ / "python", "-c", DESCRIBE, cwd=project, env=env).stdout.split()
    assert home.startswith(str(bin_.parent)) and kernel == "mark"
    return has_launcher == "True"


def test_from_a_wheel(dist, project, tmp_path):
    bin_ = new_environment(tmp_path / "env")
    pip_install(*dist.glob("*.whl"), python=bin_ / "python")
    assert builds_and_loads(bin_, project)
    assert json.loads(run(bin_ / "cudaaot", "init", "--schema").stdout)["title"] == "cudaaot manifest"


def test_from_a_git_url(dist, project, tmp_path):
    for command in (["init"], ["add", "."], ["commit", "-m", "Release"]):
        run("git", *command, cwd=dist.parent, env=GIT_IDENTITY)
    bin_ = new_environment(tmp_path / "env")
    pip_install(f"cudaaot @ git+file://localhost{dist.parent}", python=bin_ / "python")
    assert builds_and_loads(bin_, project)


def test_from_an_sdist_with_no_c_compiler(dist, project, tmp_path):
    bin_ = new_environment(tmp_path / "env")
    bare = {"PATH": bin_, "CC": "gcc"}
    pip_install(*dist.glob("*.tar.gz"), python=bin_ / "python", env=bare)
    assert not builds_and_loads(bin_, project, bare)
    checks = json.loads(run(bin_ / "cudaaot", "doctor", "--json", env=bare).stdout)["checks"]
    (launcher,) = (check for check in checks if check["name"] == "launcher")
    assert launcher["status"] == "warning" and "install a C compiler" in launcher["detail"]


def has_system_toolkit():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(discovery.sys, "path", [])
        try:
            return bool(discovery.find_toolkit())
        except ToolchainError:
            return False


@pytest.mark.skipif(has_system_toolkit(), reason="needs a machine with no system toolkit")
def test_with_no_toolkit_it_reads_packages_and_says_how_to_build(dist, project, tmp_path):
    cudaaot.build(project)
    bin_ = new_environment(tmp_path / "env", toolkit=False)
    pip_install(*dist.glob("*.whl"), python=bin_ / "python")
    assert run(bin_ / "python", "-c", DESCRIBE, cwd=project).stdout.split()[-1] == "mark"
    assert "mark(uint32_t* out)" in run(bin_ / "cudaaot", "inspect", "build/demo.cudaaot", cwd=project).stdout
    run(bin_ / "cudaaot", "export", "build/demo.cudaaot", "--format", "wheel", cwd=project)
    for command in (["build"], ["export", "build/demo.cudaaot", "--format", "fatbin"]):
        error = run(bin_ / "cudaaot", *command, cwd=project, status=1).stderr
        assert error.startswith("error: ") and "pip install 'cuda-toolkit[" in error


LAUNCH = """
import cudaaot
from paths import in_c
kernel, stream = cudaaot.load("build/demo.cudaaot").kernel("mark"), cudaaot.Stream()
out = stream.empty(1, "uint32")
in_c(lambda: kernel(out, grid=1, block=1, stream=stream))
print(cudaaot.__file__)
"""


def test_a_manylinux_wheel_launches_in_c_with_no_compiler(dist, project, tmp_path):
    pytest.importorskip("auditwheel")
    checkout = shutil.copytree(dist.parent, tmp_path / "checkout", ignore=shutil.ignore_patterns("dist", ".git"))
    (checkout / "scripts").mkdir()
    script = shutil.copy(ROOT / "scripts/build-wheel", checkout / "scripts")
    tools = {"PYTHON": sys.executable, "PATH": f"{Path(program('patchelf')).parent}:{os.environ['PATH']}"}
    assert "did not compile" in run(script, "--no-isolation", env=tools | {"CC": "false"}, status=1).stderr
    run(script, "--no-isolation", env=tools)
    (wheel,) = checkout.glob("dist/*-manylinux*.whl")

    cudaaot.build(project)
    bin_ = new_environment(tmp_path / "env", toolkit=False)
    bare = {"PATH": bin_, "PYTHONPATH": ROOT / "tests", "LD_LIBRARY_PATH": standin.build(tmp_path).parent}
    pip_install(wheel, python=bin_ / "python", env=bare)
    (launcher,) = bin_.parent.glob("lib/*/site-packages/cudaaot/runtime/_launcher*.so")
    assert run(program("patchelf"), "--print-rpath", launcher).stdout.strip() == ""
    assert run(bin_ / "python", "-c", LAUNCH, cwd=project, env=bare).stdout.startswith(str(bin_.parent))
