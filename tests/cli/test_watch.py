"""`cudaaot build --watch`, as a process beside an editor."""

import json
import os
import queue
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest
from building import ANSWER, ENDLESS, FILL, constants, needs_nvcc
from projects import manifest, run_cli, write_project
from services import wait_until, workers
from toolkits import precompiled, private_toolkit

import cudaaot
from cudaaot.package.reader import PackageFile

pytestmark = pytest.mark.slow

# A shell's background job inherits an ignored SIGINT.
MAIN = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); import cudaaot.__main__"


def source(value, head=""):
    return f"{head}#define N {value}\n{ANSWER}"


class Watcher:
    def __init__(self, folder, scratch, flags):
        self.folder, self.scratch, self.log = folder, scratch, folder / "watch.log"
        with open(self.log, "w") as log:  # in the watched folder, where each line raises an event
            self.process = subprocess.Popen(
                [sys.executable, "-c", MAIN, "build", "--watch", *map(str, flags)],
                cwd=folder,
                env={**os.environ, "TMPDIR": str(scratch)},
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self.lines = queue.SimpleQueue()
        threading.Thread(target=lambda: list(map(self.lines.put, self.process.stdout)), daemon=True).start()

    def save(self, files):
        """As editors do that rename a new file over the old, so that no build sees half of one."""
        for name, text in files.items():
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.with_name(".saving").write_text(text)
            path.with_name(".saving").replace(path)

    def build(self, files=()):
        self.save(dict(files))
        return json.loads(self.lines.get(timeout=90))

    def answer(self, files=()):
        result = self.build(files)
        assert result["error"] is None
        with PackageFile(self.folder / result["package"]) as package:
            return int.from_bytes(constants(package.read(package.images()[0]))["answer"], "little")

    def is_quiet(self, seconds=1.5):
        try:
            return not self.lines.get(timeout=seconds)
        except queue.Empty:
            return True

    def workers(self):
        return set(workers(self.process))

    def is_compiling(self, text):
        try:
            return any(text in path.read_text() for path in self.scratch.glob("*/stage/*/k.cu"))
        except OSError:
            return False

    def close(self):
        self.process.terminate()
        self.process.wait(60)
        assert "Traceback" not in self.log.read_text()


@pytest.fixture
def watch(tmp_path):
    def start(files, *flags, as_json=True):
        folder = write_project(tmp_path / "project", {"cudaaot.toml": manifest(), **files}).parent
        (tmp_path / "scratch").mkdir()
        watcher = Watcher(folder, tmp_path / "scratch", [*flags, "--json"] if as_json else flags)
        cleanup.callback(watcher.close)
        return watcher

    with ExitStack() as cleanup:
        yield start


def test_each_save_gives_the_package_of_a_cold_build_by_the_same_workers(watch, tmp_path):
    watcher = watch({"k.cu": source(1, '#include "n.h"\n'), "n.h": ""}, "--no-cache", "-j1")
    assert watcher.answer() == 1
    pids = watcher.workers()
    assert watcher.answer({"k.cu": source("M", '#include "n.h"\nenum { M = 2 };\n')}) == 2
    assert watcher.answer({"n.h": "namespace { struct Unused {}; }"}) == 2
    with open(watcher.folder / "k.cu", "a") as file:  # in place
        file.write("__global__ void more(float x) {}\n")
    assert watcher.build()["compiled"] == 1
    cold = cudaaot.build(watcher.folder, output=tmp_path / "cold.cudaaot", cache=False)
    assert (watcher.folder / "build/demo.cudaaot").read_bytes() == cold.package.read_bytes()
    assert len(pids) == 1 and watcher.workers() == pids


def test_errors_are_shown_and_leave_the_last_package(watch):
    watcher = watch({"cudaaot.toml": "[package"})
    assert "cudaaot.toml" in watcher.build()["error"]
    assert "matches no source" in watcher.build({"cudaaot.toml": manifest()})["error"]
    assert watcher.answer({"k.cu": source(1)}) == 1
    package = (watcher.folder / "build/demo.cudaaot").read_bytes()
    failed = watcher.build({"k.cu": source("mistake")})
    assert failed["package"] is None and "mistake" in failed["error"]
    assert "but NVRTC" in watcher.build({"cudaaot.toml": manifest(build="targets = [99]")})["error"]
    assert watcher.is_quiet()
    assert (watcher.folder / "build/demo.cudaaot").read_bytes() == package
    assert 'identifier "mistake" is undefined' in watcher.log.read_text()
    assert watcher.answer({"cudaaot.toml": manifest('sources = "k.cu"\ndefines = { mistake = 2 }')}) == 2


def test_new_files_are_noticed(watch):
    module = 'sources = "**/*.cu"\ninclude = ["first", "second"]\ncompiler = "nvrtc"'
    files = {"cudaaot.toml": manifest(module), "first/.keep": "", "second/.keep": ""}
    watcher = watch({**files, "a.cu": "#include <deep/n.h>\n" + ANSWER})
    assert "deep/n.h" in watcher.build()["error"]
    assert watcher.answer({"second/deep/n.h": "#define N 1"}) == 1
    assert watcher.answer({"first/deep/n.h": "#define N 2"}) == 2
    shutil.rmtree(watcher.folder / "first/deep")
    assert watcher.answer() == 1
    result = watcher.build({"new/folder/b.cu": FILL.replace("fill", "other")})
    assert result["compiled"] + result["cached"] == 2


def test_a_header_behind_a_link_is_followed(watch, tmp_path):
    write_project(tmp_path, {"one/n.h": "#define N 1", "two/n.h": "#define N 3", "project/.keep": ""})
    (link := tmp_path / "project/n.h").symlink_to(tmp_path / "one/n.h")
    watcher = watch({"k.cu": '#include "n.h"\n' + ANSWER})
    assert watcher.answer() == 1
    assert watcher.answer({"../one/n.h": "#define N 2"}) == 2
    link.with_name("new").symlink_to(tmp_path / "two/n.h")
    link.with_name("new").replace(link)
    assert watcher.answer() == 3


@needs_nvcc
def test_a_header_that_only_nvcc_finds_is_followed(watch, tmp_path):
    write_project(tmp_path, {"host/n.h": "#define N 1"})
    module = f'sources = "k.cu"\ncompiler = "nvcc"\noptions = ["-Xcompiler", "-I{tmp_path}/host"]'
    watcher = watch({"cudaaot.toml": manifest(module), "k.cu": "#include <n.h>\n" + ANSWER})
    assert watcher.answer() == 1
    assert watcher.answer({"../host/n.h": "#define N 2"}) == 2


def test_a_toolkit_header_is_precompiled_before_the_first_save_and_again_after_its_edit(watch, tmp_path, monkeypatch):
    include, head = private_toolkit(tmp_path / "toolkit", monkeypatch), "#include <lib/all.h>\n"
    files = {"cudaaot.toml": manifest(), "k.cu": source("VALUE", head)}
    cudaaot.build(write_project(tmp_path / "project", files))
    watcher = watch(files, "-j1")
    assert watcher.build()["compiled"] == 0
    made = wait_until(lambda: precompiled(watcher.scratch), "a precompiled header")
    assert watcher.is_quiet()
    assert watcher.answer({"k.cu": source("VALUE + 10", head)}) == 11
    assert made <= precompiled(watcher.scratch)
    assert watcher.answer({include / "cccl/lib/value.h": "#define VALUE 2\n"}) == 12


def test_a_save_during_a_build_is_built_next(watch):
    watcher = watch({"k.cu": source(1)}, "-j1", "--no-cache")
    assert watcher.answer() == 1
    (worker,) = watcher.workers()
    os.kill(worker, signal.SIGSTOP)
    watcher.save({"k.cu": source(2)})
    wait_until(lambda: is_waiting_for_a_job(watcher.process.pid), "the build to start")
    watcher.save({"k.cu": source(3)})
    os.kill(worker, signal.SIGCONT)
    assert watcher.build()["error"] is None
    assert watcher.answer() == 3


def is_waiting_for_a_job(pid):
    """Only a running build has closed its inotify descriptor. It stays so, unlike the moment between two."""
    looks = []

    def has_looked_enough():
        looks.append(any("inotify" in os.path.realpath(link) for link in Path(f"/proc/{pid}/fd").iterdir()))
        return len(looks) == 10

    wait_until(has_looked_enough, "ten looks")
    return not any(looks)


def test_its_own_files_and_those_of_others_start_no_build(watch):
    files = {"cudaaot.toml": manifest('sources = "**/*.cu"'), "k.cu": source(1)}
    watcher = watch(files, "--depfile", "k.d", "--explain", "--target", "80", "--no-cache", as_json=False)
    assert watcher.lines.get(timeout=90).startswith("build/demo.cudaaot: 1 image (1 compiled")
    watcher.save({"notes.txt": "", ".k.cu.swp": "", os.fsdecode(b"caf\xe9"): ""})
    assert watcher.is_quiet(2.5)
    assert "m/k.cu sm_80: the cache is off" in watcher.log.read_text()
    assert "k.cu" in (watcher.folder / "k.d").read_text()
    (watcher.folder / "k.cu").touch()
    assert "1 compiled" in watcher.lines.get(timeout=90)


def test_a_worker_that_died_while_idle_fails_no_build(watch):
    watcher = watch({"k.cu": source(1)}, "-j1", "--no-cache")
    assert watcher.answer() == 1
    (worker,) = watcher.workers()
    os.kill(worker, signal.SIGKILL)
    wait_until(lambda: not os.path.exists(f"/proc/{worker}/cwd"), "the worker to end")
    assert watcher.answer({"k.cu": source(2)}) == 2
    assert len(list(watcher.scratch.iterdir())) == 1


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("is_building", [False, True])
def test_a_signal_ends_it_and_leaves_nothing(watch, how, is_building):
    watcher = watch({"k.cu": source(1)}, "--no-cache")
    watcher.build()
    if is_building:
        watcher.save({"k.cu": source(1, ENDLESS)})
        wait_until(lambda: watcher.is_compiling("A50"), "the job to start")
    pids = watcher.workers()
    watcher.process.send_signal(how)
    assert watcher.process.wait(60) == 0
    assert pids and not any(os.path.exists(f"/proc/{pid}") for pid in pids)
    assert not list(watcher.scratch.iterdir())


def test_memory_does_not_grow_with_the_edits(watch):
    def resident_mb():
        pids = [watcher.process.pid, *watcher.workers()]
        return (
            sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in pids) * os.sysconf("SC_PAGE_SIZE")
            >> 20
        )

    head = '#if 0\n#include "large.fatbin"\n#endif\n'
    watcher, sizes = watch({"k.cu": source(1, head)}, "-j1"), []
    watcher.build()
    for number in range(16):
        assert watcher.build({"large.fatbin": str(number).ljust(5_000_000)})["compiled"] == 1
        sizes.append(resident_mb())
    assert min(sizes[-3:]) - max(sizes[3:6]) < 15  # to keep each file once would take 40


def test_without_watchfiles_the_error_says_what_to_install(tmp_path):
    write_project(tmp_path, {"watchfiles.py": "raise ImportError"})
    result = run_cli("build", "--watch", cwd=tmp_path)
    assert result.returncode == 1 and "pip install watchfiles" in result.stderr
