"""Installing into folders of the tests' own, with no network, and running what was installed."""

import os
import re
import shutil
import site
import subprocess
import sys
import venv
from functools import cache
from pathlib import Path
from textwrap import dedent

import pytest
from projects import ROOT

# Build tools and dependencies come from the environment that runs the tests.
OFFLINE_PIP = {
    "PIP_NO_INDEX": "1",
    "PIP_NO_DEPS": "1",
    "PIP_NO_CACHE_DIR": "1",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PIP_COMPILE": "0",
}
GIT_IDENTITY = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "test"), ("EMAIL", "test@example.com"))
}


def run(*command, cwd=None, env=None, status=0):
    environment = {**os.environ, **OFFLINE_PIP, **{key: str(value) for key, value in (env or {}).items()}}
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, cwd=cwd, env=environment)
    assert result.returncode == status, result.stdout + result.stderr
    return result


def run_python(script, *arguments, **options):
    return run(sys.executable, "-c", dedent(script), *arguments, **options)


def importing(*folders):
    """The environment of a process that imports from those, and then as this one does from any folder."""
    return {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, [*folders, *sys.path]))}


def pip_install(*arguments, python=sys.executable, **options):
    return run(python, "-m", "pip", "install", "--no-build-isolation", *arguments, **options)


def new_environment(folder, *, toolkit=True):
    """A virtual environment with links to the tests' packages, but not to cudaaot. Returns its bin/."""
    venv.create(folder, symlinks=True)
    (packages,) = Path(folder).glob("lib/*/site-packages")
    left_out = ("cudaaot", "__editable__", "__pycache__", *([] if toolkit else ["nvidia", "cuda_toolkit"]))
    for entry in (entry for source in site.getsitepackages() for entry in Path(source).glob("*")):
        if not entry.name.startswith(left_out) and not (packages / entry.name).exists():
            (packages / entry.name).symlink_to(entry)
    pip = Path(folder, "bin/pip")
    pip.write_text('#!/bin/sh\nexec "$(dirname "$0")/python" -m pip "$@"\n')
    pip.chmod(0o755)
    return Path(folder, "bin")


@cache
def release(base):
    """A copy of the checkout's sources under `base`, with its sdist in dist/ and a wheel built from that."""
    pytest.importorskip("build")
    folder = base / "release"
    folder.mkdir()
    for name in ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    shutil.copytree(ROOT / "src", folder / "src", ignore=shutil.ignore_patterns("*.so", "*.egg-info", "__pycache__"))
    run(sys.executable, "-m", "build", "--no-isolation", cwd=folder)
    return folder


def type_check(calls, package, folder):
    """The lines that mypy blames in the calls and in an exported package, those marked "# wrong", and its report."""
    pytest.importorskip("mypy")
    lines = dedent(calls).splitlines()
    (folder / "calls.py").write_text("\n".join(lines))
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "calls.py", package]
    report = run(*command, cwd=folder, env={"MYPYPATH": f"{package.parent}:{ROOT / 'src'}"}, status=1).stdout
    marked = {f"calls.py:{at}" for at, line in enumerate(lines, 1) if line.endswith("# wrong")}
    return set(re.findall(r"^(\S+?:\d+): error", report, re.MULTILINE)), marked, report
