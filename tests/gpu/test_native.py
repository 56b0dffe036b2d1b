"""The programs of native/, in C and in Rust, get right results from exported kernels."""

import shutil
from pathlib import Path

import pytest
from installs import run
from projects import ROOT

import cudaaot
from cudaaot.export.formats import export
from cudaaot.targets import Target
from tests.export.native.programs import rust_program

pytestmark = pytest.mark.gpu

SOURCES = Path(__file__).with_name("native")
# Each program's project, and how many results it reports.
PROGRAMS = {"basics": ("kernels", 4), "rules": ("tests/gpu/library", 2), "product": ("kernels/gemm", 2)}


@pytest.fixture(scope="module", params=PROGRAMS)
def built(request, tmp_path_factory):
    major, minor = cudaaot.Device().capability
    if request.param != "basics" and (major, minor) != (9, 0):
        pytest.skip("needs compute capability 9.0")
    if request.param == "product":
        pytest.importorskip("cutlass_library")
    output, target = tmp_path_factory.mktemp("native") / "k.cudaaot", Target(10 * major + minor)
    package = cudaaot.build(ROOT / PROGRAMS[request.param][0], output=output, targets=[str(target)]).package
    return request.param, package, target


def in_c(name, package, target, folder):
    _, source = export(package, "c", folder, [target]).files
    run("gcc", "-O2", "-I.", SOURCES / f"{name}.c", source, "-o", name, "-pthread", "-ldl", cwd=folder)
    return folder / name


def in_rust(name, package, target, folder):
    crate = export(package, "rust", folder, [target]).files[0].parent.name
    shutil.copy(SOURCES / "driver.rs", folder)
    return rust_program(folder, (SOURCES / f"{name}.rs").read_text(), crate)


@pytest.mark.parametrize("compiled", [in_c, in_rust])
def test_a_program_gets_right_results(compiled, built, tmp_path):
    lines = run(compiled(*built, tmp_path)).stdout.splitlines()
    assert [line.rpartition(": ")[2] for line in lines] == ["right"] * PROGRAMS[built[0]][1], lines
