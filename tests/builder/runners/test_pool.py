import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from building import ENDLESS, FILL, build
from projects import manifest, write_project
from services import wait_until, workers

import cudaaot
from cudaaot.builder.runners.cores import default_jobs


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.fixture
def stuck_build(tmp_path):
    """A build whose two workers are both in a compile that does not end, and their process ids."""
    build(tmp_path / "warm-up", FILL)
    write_project(tmp_path, {"cudaaot.toml": manifest(), "k.cu": ENDLESS + FILL, "scratch/.keep": ""})
    environment = {**os.environ, "TMPDIR": str(tmp_path / "scratch")}
    # A shell's background job inherits an ignored SIGINT.
    main = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); import cudaaot.__main__"
    command = [sys.executable, "-c", main, "build", tmp_path, "-j2"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as running:
        try:
            wait_until(lambda: len(list(tmp_path.glob("scratch/*/stage/*/k.cu"))) == 2, "both jobs to start")
            yield running, workers(running)
        finally:
            running.kill()


@pytest.mark.slow
def test_a_hung_compiler_fails_its_job_and_the_others_stay_cached(tmp_path):
    source = FILL.replace("1", "5150")
    with pytest.raises(
        cudaaot.CompileError, match=r"hang\.cu: error: the compiler took longer than the limit of 5 s"
    ) as caught:
        build(tmp_path, source, 'sources = "*.cu"', files={"hang.cu": ENDLESS}, timeout=5, jobs=3)
    assert "k.cu" not in str(caught.value)
    assert build(tmp_path, source).compiled == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "complaint"),
    [(signal.SIGSEGV, "crashed (Segmentation"), (signal.SIGKILL, "was killed, most likely for lack of memory")],
)
def test_a_dead_compiler_fails_its_job_by_name(stuck_build, how, complaint):
    running, pids = stuck_build
    for pid in pids:
        os.kill(pid, how)
    errors = running.communicate(timeout=60)[1]
    assert running.returncode == 1
    assert f"k.cu: error: the compiler {complaint}" in errors
    assert "Traceback" not in errors


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_build_leaves_no_worker_and_no_files(stuck_build, tmp_path, how):
    running, pids = stuck_build
    running.send_signal(how)
    assert "Traceback" not in running.communicate(timeout=60)[1]
    wait_until(lambda: not any(map(is_running, pids)), "the workers to end")
    assert len(pids) == 2
    assert not list(tmp_path.glob("scratch/cudaaot-*"))


def test_too_many_images_are_refused_at_once(tmp_path):
    module = 'sources = "k.cu"\ndefines = { N = "{A}{B}" }\nmatrix = { A = %s, B = %s }' % ((list(range(150)),) * 2)
    with pytest.raises(cudaaot.ManifestError, match="images, the limit"):
        build(tmp_path, FILL, module, "targets = [80, 86, 90]")


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"0::/a/b": {"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}}, 3),
        ({"0::/": {"memory.max": str(9 << 30)}}, 4),
        ({"3:cpu:/x": {"cpu/x/cpu.cfs_quota_us": "200000", "cpu/x/cpu.cfs_period_us": "100000"}}, 2),
        ({"3:cpu:/": {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}}, 64),
        ({"4:memory:/": {"memory/memory.limit_in_bytes": "1000"}}, 1),
    ],
)
def test_the_default_number_of_jobs_fits_the_container(tmp_path, monkeypatch, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64))
    monkeypatch.setattr(os, "sysconf", lambda name: 1 << 20)
    ((membership, limits),) = files.items()
    write_project(tmp_path, {"proc/self/cgroup": membership, **{f"sys/fs/cgroup/{k}": v for k, v in limits.items()}})
    assert default_jobs(tmp_path) == expected
