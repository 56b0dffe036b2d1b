"""A short run of scripts/sanitize.py, on the examples that are quick to build."""

import shutil
import sys

import pytest
from installs import run
from projects import ROOT

import cudaaot

pytestmark = pytest.mark.gpu


def test_random_launches_are_refused_or_clean_and_an_overrun_is_seen(tmp_path):
    pytest.importorskip("torch")
    if not shutil.which("compute-sanitizer"):
        pytest.skip("needs compute-sanitizer")
    packages = [
        cudaaot.build(project, output=tmp_path / f"{project.name}.cudaaot", targets=["native"]).package
        for project in (ROOT / "kernels", ROOT / "kernels/app")
    ]
    output = run(sys.executable, ROOT / "scripts/sanitize.py", *packages, "--count", 100).stdout
    assert "the overrun was seen" in output and output.count("; clean") == 2
