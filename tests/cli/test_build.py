import json
import os
import pty
import subprocess
import sys
import time
from contextlib import suppress

import pytest
from building import FILL, program
from projects import manifest, run_cli, write_project


def project(folder, source=FILL, module='sources = ["k.cu"]'):
    return write_project(folder, {"cudaaot.toml": manifest(module), "k.cu": source})


def test_results_go_to_stdout_and_progress_to_stderr(tmp_path):
    project(tmp_path, FILL.replace("fill", "fill_4201"))
    first, again = (run_cli("build", "--json", "--explain", cwd=tmp_path) for _ in range(2))
    assert json.loads(first.stdout).items() >= {"package": "build/demo.cudaaot", "compiled": 1, "cached": 0}.items()
    assert json.loads(again.stdout).items() >= {"compiled": 0, "cached": 1}.items()
    assert "[2/2] m/k.cu" in first.stderr
    assert "m/k.cu sm_90: this is the project's first build" in first.stderr
    assert again.stderr == "no job ran\n"


@pytest.mark.slow
def test_a_terminal_gets_a_bar_and_still_the_warnings(tmp_path):
    project(tmp_path, "__global__ void k() { int idle[4202]; }")
    reader, terminal = pty.openpty()
    command = [sys.executable, "-m", "cudaaot", "build"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=terminal, env={**os.environ, "TERM": "xterm"}):
        os.close(terminal)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(reader, 4096):
                shown += chunk
    os.close(reader)
    assert "━" in shown.decode()
    assert b"int idle[4202];" in shown
    assert b"[1/2]" not in shown


def test_target_and_output_override_the_manifest(tmp_path):
    path = project(tmp_path, module='sources = "k.cu"\n[modules.hopper]\nsources = "k.cu"\ntargets = "sm_90a"')
    result = run_cli("build", path, "--target", "8.0", "--target", "compute_80", "-o", tmp_path / "out/x.pkg")
    assert "skipped module hopper" in result.stderr
    listed = json.loads(run_cli("inspect", tmp_path / "out/x.pkg", "--json").stdout)["images"]
    assert [image["target"] for image in listed] == ["sm_80", "compute_80"]


@pytest.mark.parametrize(
    ("arguments", "status", "complaint"),
    [
        (["--target", "ampere"], 2, "is not a target"),
        (["-j", "0"], 2, "--jobs"),
        (["absent.toml"], 1, "absent.toml does not exist"),
        (["k.cu"], 1, "k.cu is a source, not a manifest"),
        (["-o", "k.cu/x"], 1, "cannot write"),
    ],
)
def test_wrong_usage_exits_2_and_failed_work_1(tmp_path, arguments, status, complaint):
    project(tmp_path)
    result = run_cli("build", *arguments, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (status, "")
    assert complaint in result.stderr


def test_a_sources_escape_codes_do_not_reach_the_terminal(tmp_path):
    result = run_cli("build", project(tmp_path, "#error \x1b[2J [bold]\n", 'sources = "k.cu"\ncompiler = "nvrtc"'))
    assert "\x1b" not in result.stderr
    assert "[bold]" in result.stderr


def test_a_build_with_nothing_to_do_imports_nothing_heavy(tmp_path):
    run_cli("build", project(tmp_path))
    imported = run_cli("build", tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr.split()
    assert "cudaaot.builder.cache.local" in imported
    assert not {"rich", "elftools", "cuda", "numpy", "fsspec", "distributed"} & set(imported)


@pytest.mark.slow
@pytest.mark.parametrize("tool", ["ninja", "make"])
def test_a_depfile_lets_a_build_tool_drive(tmp_path, tool):
    command = f"{sys.executable} -m cudaaot build 'my src' -o out/k.cudaaot --depfile out/k.d"
    write_project(
        tmp_path,
        {
            "my src/cudaaot.toml": manifest('sources = "*.cu"\ninclude = ["first", "second"]'),
            "my src/k.cu": "#include <h.h>\n" + FILL,
            "my src/first/.keep": "",
            "my src/second/h.h": "",
            "build.ninja": f"rule aot\n  command = {command}\n  depfile = out/k.d\nbuild out/k.cudaaot: aot\n",
            "Makefile": f"out/k.cudaaot:\n\t{command}\n-include out/k.d\n",
        },
    )

    def ran(edits=()):
        time.sleep(0.02)  # beyond the file system's clock tick
        write_project(tmp_path, dict(edits))
        return (
            "1 image" in (out := subprocess.check_output([program(tool)], cwd=tmp_path, text=True)) or "images" in out
        )

    assert [ran(), ran()] == [True, False]
    for edit in ({"my src/second/h.h": "// edited"}, {"my src/first/h.h": ""}, {"my src/new.cu": FILL}):
        assert [ran(edit), ran()] == [True, False]
    (tmp_path / "my src/first/h.h").unlink()
    assert [ran(), ran()] == [True, False]


def test_native_with_no_gpu_says_to_name_a_target(tmp_path):
    write_project(tmp_path, {"cudaaot.toml": manifest(), "k.cu": FILL})
    result = run_cli("build", "--target", "native", cwd=tmp_path, env={"CUDA_VISIBLE_DEVICES": ""})
    assert result.returncode == 1 and 'name a target such as "sm_90"' in result.stderr
