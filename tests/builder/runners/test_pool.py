import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from building import FILL, build
from projects import manifest, write_project
from services import wait_until

import cudaaot
from cudaaot.builder.runners.cores import default_jobs

# The preprocessor works on this for hours.
ENDLESS = "#define A0 0+\n" + "".join(f"#define A{n + 1} A{n} A{n}\n" for n in range(50)) + "#if A50 0\n#endif\n"


def workers(parent):
    children = Path(f"/proc/{parent.pid}/task/{parent.pid}/children")
    if children.exists():
        return [int(pid) for pid in children.read_text().split()]
    states = (stat.read_text().rpartition(")") for stat in Path("/proc").glob("[0-9]*/stat") if stat.exists())
    return [int(head.split()[0]) for head, _, tail in states if int(tail.split()[1]) == parent.pid]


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
