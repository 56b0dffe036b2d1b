import sys

import pytest
from projects import write_project

import cudaaot
from cudaaot.toolchain.discovery import find_toolkit

NVRTC = ["lib/libnvrtc.so.13", "lib/libnvrtc-builtins.so.13.77"]
REST = ["bin/ptxas", "include/cuda_fp16.h", "include/crt/x.h", "include/cccl/cub/x.cuh"]


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lay out empty files as wheels, or as a system toolkit, in place of this environment's."""
    monkeypatch.setattr(sys, "path", [str(tmp_path / "site")])
    monkeypatch.setattr("cudaaot.toolchain.discovery._USUAL_HOME", str(tmp_path / "system"))
    for name in ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX", "CUDAAOT_TOOLKIT", "PATH"):
        monkeypatch.setenv(name, "")

    def install(wheels=(), system=(), system_version=13770):
        write_project(tmp_path / "site/nvidia/cu13", dict.fromkeys(wheels, ""))
        write_project(tmp_path / "system", dict.fromkeys(system, ""))
        write_project(tmp_path / "system", {"include/cuda_runtime_api.h": f"#define CUDART_VERSION {system_version}"})

    return install


def test_with_no_toolkit_the_error_is_the_install_command(install):
    with pytest.raises(cudaaot.ToolchainError, match=r"pip install 'cuda-toolkit\[nvrtc,.*\]==13\.\*'"):
        find_toolkit()


def test_a_missing_component_is_named_with_its_install_command(install):
    install(wheels=NVRTC + REST[:-1])
    with pytest.raises(cudaaot.ToolchainError, match=r"lacks CCCL.*pip install 'cuda-toolkit\[cccl\]==13\.77\.\*'"):
        find_toolkit()


def test_a_system_toolkit_of_the_same_release_fills_in(install, tmp_path):
    install(wheels=NVRTC, system=REST)
    parts = find_toolkit().parts
    assert (parts["nvrtc"], parts["ptxas"]) == (
        f"{tmp_path}/site/nvidia/cu13/{NVRTC[0]}",
        f"{tmp_path}/system/bin/ptxas",
    )


def test_releases_are_never_mixed(install, tmp_path):
    install(wheels=NVRTC, system=REST, system_version=13000)
    with pytest.raises(cudaaot.ToolchainError, match=r"CUDA 13\.77 toolkit lacks"):
        find_toolkit()
    install(system=[NVRTC[0], "lib/libnvrtc-builtins.so.13.0"])
    assert all(path.startswith(f"{tmp_path}/system") for path in find_toolkit().parts.values())
