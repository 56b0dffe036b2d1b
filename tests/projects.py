"""Small projects for tests, and the command line as a user runs it."""

import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

ROOT = Path(__file__).parent.parent


def write_project(folder, files):
    """Write `{relative path: text or bytes}`, and return the path of the manifest."""
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else dedent(content).encode())
    return Path(folder, "cudaaot.toml")


def manifest(module='sources = ["k.cu"]', build='targets = ["sm_90"]'):
    """A manifest with one module, `m`."""
    return f'[package]\nname = "demo"\n\n[build]\n{dedent(build)}\n\n[modules.m]\n{dedent(module)}\n'


def run_cli(*arguments, cwd=None, env=None):
    command = [sys.executable, "-m", "cudaaot", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, cwd=cwd, env={**os.environ, **(env or {})})
    assert "Traceback" not in result.stderr, result.stderr
    return result
