"""Builds on a real `dask scheduler` with two `dask worker` processes."""

import base64
import random
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from objects import BY, FACTOR, archive, nvcc
from projects import ROOT, manifest, run_cli, write_project
from services import Dask, Relay, free_ports, require, wait_until, why_no_dask
from watching import Build, empty_cache, variants

import cudaaot
from cudaaot.builder import rounds
from cudaaot.builder.inputs import pch_family, tools
from cudaaot.errors import BuildError, CompileError

pytestmark = pytest.mark.slow

KERNEL = "__global__ void k(int* p) { *p = 1; }\n"
NEEDS_NVCC = KERNEL + "int main() { k<<<1, 1>>>(nullptr); }\n"
# The preprocessor would take years over this.
ENDLESS = "#define A0 0\n" + "".join(f"#define A{n + 1} A{n}+A{n}\n" for n in range(50)) + "#if A50\n#endif\n" + KERNEL


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    require(why_no_dask())
    with ExitStack() as stack:
        cluster = Dask(tmp_path_factory.mktemp("dask"), stack)
        cluster.workers = [cluster.add_worker(name) for name in ("alpha", "beta")]
        cluster.wait_for("alpha", "beta")
        yield cluster


@pytest.fixture(scope="module")
def observer(dask):
    from distributed import Client

    with Client(dask.address, set_as_default=False) as client:
        yield client


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    """A project of twelve jobs, and its package as this machine builds it."""
    require(why_no_dask())
    folder = tmp_path_factory.mktemp("local")
    project = variants(folder, 6)
    return project, Build(folder).run(project).package


@pytest.fixture
def third_worker(dask, observer):
    """Starts one more worker for one test."""
    started = []

    def start(name, **environment):
        started.append(dask.add_worker(name, environment=environment))
        dask.wait_for(name)
        return started[-1]

    yield start
    for process in started:
        process.kill()
    wait_until(lambda: len(observer.nthreads()) == 2, "the worker to leave")


def compilers(*workers):
    import psutil

    return [child for worker in workers for child in psutil.Process(worker.pid).children()]


def busy_compiler(workers):
    """Wait for a compiler to spend longer than any small job takes."""
    import psutil

    first_seen = {}

    def look():
        with suppress(psutil.NoSuchProcess):
            for compiler in compilers(*workers):
                used = compiler.cpu_times().user
                if used > first_seen.setdefault(compiler, used) + 2:
                    return compiler
        return None

    return wait_until(look, "a compiler to be busy")


def edited_copy(folder, name):
    """A copy of cudaaot with a line added to one file."""
    copy = shutil.copytree(Path(cudaaot.__file__).parent, folder / "cudaaot")
    with open(copy / name, "a") as file:
        file.write("\n")
    return copy


def use_another_host_compiler(folder, monkeypatch):
    wrapper = folder / "g++"
    wrapper.write_text(f'#!/bin/sh\nexec {shutil.which("g++")} "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("NVCC_CCBIN", str(wrapper))


def test_workers_that_cannot_see_the_project_build_the_same_package(tmp_path, dask):
    modules = """
        sources = ["src/k.cu", "scale.ptx", "host.cu"]
        include = ["include"]
        [modules.linked]
        sources = ["caller.cu", "callee.cu", "by.o"]
        link = "rdc"
        options = ["-L.", "-lvendor"]
    """
    files = {
        "cudaaot.toml": manifest(modules),
        "by.o": nvcc(BY),
        "libvendor.a": archive(factor=nvcc(FACTOR)),
        "src/k.cu": "#include <outer.h>\nnamespace { __global__ void f(float* p) { assert(*p); *p *= N; } }\n",
        "include/outer.h": '#include <assert.h>\n#include "../inner.h"\n',
        "inner.h": "#define N 7\n",
        "scale.ptx": (ROOT / "kernels/basics/scale.ptx").read_bytes(),
        "host.cu": NEEDS_NVCC,
        "caller.cu": "__device__ int twice(int);\n__global__ void call(int* p) { *p = twice(*p); }\n",
        "callee.cu": "__device__ int by(int);\n__device__ int twice(int x) { return by(x); }\n",
    }
    folder = tmp_path / "project"
    expected = Build(tmp_path).run(write_project(folder, files), jobs=2).package
    # The folder goes after the client has read it, and before any job starts.
    build = Build(tmp_path, on_planned=lambda: shutil.rmtree(folder, ignore_errors=True))
    assert build.run(folder, scheduler=dask.address).package == expected
    assert build.result.compiled == 4 and not folder.exists()


def test_variants_go_in_batches_that_share_a_precompiled_header(tmp_path, dask, observer, monkeypatch):
    from distributed import get_task_stream

    project = variants(tmp_path, 3)
    source = project.with_name("k.cu")
    source.write_text("#include <cuda_fp16.h>\n" + source.read_text())
    expected = Build(tmp_path).run(project).package
    monkeypatch.setattr(pch_family, "MIN_HEADERS_FOR_PCH", 10)  # the headers that really qualify take seconds
    with get_task_stream(observer) as stream:
        assert Build(tmp_path).run(project, scheduler=dask.address).package == expected
    assert sum("compile" in task["key"][0] for task in stream.data) == 2  # the images, and their signatures


def test_a_header_whose_name_only_the_compiler_knows_still_arrives(tmp_path, dask):
    source = """
        #define TEXT(x) #x
        #define PASTED(n) TEXT(tile_##n.h)
        #define HEADER(n) PASTED(n)
        #include HEADER(__CUDACC_VER_MAJOR__)
        __global__ void k(int* p) { *p = TILE; }
    """
    headers = {f"tile_{major}.h": "#define TILE 32\n" for major in (12, 13)}
    project = write_project(tmp_path, {"cudaaot.toml": manifest(), "k.cu": source, **headers})
    build = Build(tmp_path).run(project, scheduler=dask.address)
    assert build.labels.count("m/k.cu sm_90") == 2  # the first try did lack it
    assert build.package == Build(tmp_path).run(project).package


def test_a_header_travels_once_to_each_worker_and_is_then_forgotten(tmp_path, dask, observer):
    def received(dask_worker):
        return sum(transfer["total"] for transfer in dask_worker.transfer_incoming_log)

    size = 500_000
    noise = base64.b64encode(random.Random(0).randbytes(size)).decode()
    project = variants(tmp_path, 6, f"#define SCALE 3\n// {noise}\n")
    before = sum(observer.run(received).values())
    with ExitStack() as stack:
        relay = Relay(int(dask.address.rpartition(":")[2]), 0, stack)
        Build(tmp_path).run(project, scheduler=f"tcp://127.0.0.1:{relay.port}")
    assert size < relay.sent < 2 * size
    assert size < sum(observer.run(received).values()) - before < 2 * size  # from the first worker to the second
    wait_until(lambda: not any(observer.has_what().values()), "the workers to drop the build's data")


def test_a_cluster_fills_the_remote_cache_and_runs_only_what_that_lacks(tmp_path, dask, local):
    project, package = local
    settings = {"scheduler": dask.address, "remote_cache": str(tmp_path / "store")}
    Build(tmp_path).run(variants(tmp_path / "fewer", 4), **settings)
    build = Build(tmp_path).run(project, **settings)
    assert (build.result.compiled, build.package) == (2, package)


def test_a_killed_workers_jobs_run_again(tmp_path, dask, local, third_worker):
    project, package = local
    doomed = third_worker("doomed")

    def kill_in_its_first_job():
        wait_until(lambda: compilers(doomed), "its first job")
        doomed.kill()

    with ThreadPoolExecutor(1) as beside:
        killing = beside.submit(kill_in_its_first_job)
        build = Build(tmp_path).run(project, scheduler=dask.address)
        killing.result()
    assert (build.package, build.messages) == (package, [])


def test_a_compiler_crash_fails_one_job_and_a_termination_none(tmp_path, dask, observer, monkeypatch):
    shutil.copy(ROOT / "kernels/basics/scale.ptx", tmp_path / "good.ptx")
    module = 'sources = ["endless.cu", "good.ptx"]\ncompiler = "nvrtc"'
    # Only the image's compile hangs, and not the one for signatures.
    source, signature_job = f"#ifndef QUICK\n{ENDLESS}#endif\n", rounds.signature_job
    monkeypatch.setattr(rounds, "signature_job", lambda *of: signature_job(*of)._replace(defines=(("QUICK", "1"),)))
    project = write_project(tmp_path, {"cudaaot.toml": manifest(module), "endless.cu": source})
    workers = set(observer.nthreads())

    def terminate_then_crash():
        for number in (signal.SIGTERM, signal.SIGSEGV):
            compiler = busy_compiler(dask.workers)
            compiler.send_signal(number)
            wait_until(lambda compiler=compiler: not compiler.is_running(), "the compiler to go")

    with ThreadPoolExecutor(1) as beside, pytest.raises(CompileError) as error:
        signalling = beside.submit(terminate_then_crash)
        Build(tmp_path).run(project, scheduler=dask.address, timeout=120)
    signalling.result()
    assert str(error.value).startswith("cannot compile m/endless.cu for sm_90\n")
    assert "crashed (Segmentation fault)" in str(error.value)
    assert set(observer.nthreads()) == workers


def test_a_worker_with_another_cudaaot_is_refused_by_name_and_the_rest_go_on(tmp_path, dask, local, third_worker):
    project, package = local
    edited_copy(tmp_path, "builder/worker/image.py")
    stale = third_worker("stale", PYTHONPATH=str(tmp_path))
    build = Build(tmp_path).run(project, scheduler=dask.address)
    (warning,) = build.messages
    assert warning.startswith("warning: refused the Dask worker stale at tcp://127.0.0.1:")
    assert "its cudaaot is" in warning
    assert build.package == package and not compilers(stale)


def test_a_worker_with_no_cudaaot_is_refused_and_the_rest_go_on(tmp_path, dask, local, third_worker):
    project, package = local
    (tmp_path / "cudaaot.py").write_text("raise ModuleNotFoundError(\"No module named 'cudaaot'\")")
    third_worker("bare", PYTHONPATH=str(tmp_path))
    build = Build(tmp_path).run(project, scheduler=dask.address)
    (warning,) = build.messages
    assert "refused the Dask worker bare at tcp://127.0.0.1:" in warning and "cannot import cudaaot" in warning
    assert build.package == package


@pytest.mark.parametrize("part", ["compiler", "header", "nvcc or host compiler"])
def test_a_build_ends_when_every_worker_differs(tmp_path, dask, monkeypatch, part):
    if part == "compiler":
        monkeypatch.setattr(tools, "_fingerprint", lambda path: "another build")
    elif part == "header":
        monkeypatch.setattr(tools, "_HOME", str(edited_copy(tmp_path, f"toolchain/include/{tools.PRELUDE}")))
    else:
        use_another_host_compiler(tmp_path, monkeypatch)
    source = NEEDS_NVCC if "nvcc" in part else KERNEL
    project = write_project(tmp_path / "project", {"cudaaot.toml": manifest(), "k.cu": source})
    with pytest.raises(BuildError, match="every worker of the Dask scheduler") as error:
        Build(tmp_path).run(project, scheduler=dask.address)
    reasons = sorted(str(error.value).splitlines()[1:])
    assert [reason.split()[0] for reason in reasons] == ["alpha", "beta"]
    assert all(f": its {part} " in reason for reason in reasons)


def test_a_job_that_fails_for_want_of_nvcc_runs_on_the_client(tmp_path, dask, observer):
    def set_host_compiler(name):
        import os

        os.environ["NVCC_CCBIN"] = name

    project = write_project(tmp_path, {"cudaaot.toml": manifest(), "k.cu": NEEDS_NVCC})
    observer.run(set_host_compiler, "/absent/g++")
    try:
        # Another timeout makes the workers start new compilers, which see the variable.
        build = Build(tmp_path).run(project, scheduler=dask.address, timeout=321)
    finally:
        observer.run(set_host_compiler, "")
    assert build.result.compiled == 1
    assert "ran on this machine" in build.messages[0]


def test_an_absent_scheduler_is_an_error_that_names_it(tmp_path, local, monkeypatch):
    monkeypatch.setattr("cudaaot.builder.runners.cluster.CONNECT_S", 0.5)
    address = f"tcp://127.0.0.1:{free_ports(1)[0]}"
    with pytest.raises(BuildError, match=f"cannot connect to the Dask scheduler at {address}"):
        Build(tmp_path).run(local[0], scheduler=address)


def test_a_misspelt_address_is_one_line_of_error(local):
    result = run_cli("build", local[0], "--no-cache", "--scheduler", "tpc://127.0.0.1:1")
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and "cannot connect" in line and "unknown address scheme 'tpc'" in line


def test_a_build_waits_for_workers_but_not_for_good_nor_for_a_lost_scheduler(tmp_path, local, monkeypatch):
    with ExitStack() as stack:
        empty = Dask(tmp_path, stack)
        build = Build(tmp_path)
        with pytest.raises(BuildError, match="had no worker for 1 s"):
            build.run(local[0], scheduler=empty.address, timeout=1)
        assert build.messages == [f"note: waiting for a worker to join the Dask scheduler at {empty.address}"]
        monkeypatch.setattr("cudaaot.builder.runners.cluster.CONNECT_S", 2)
        with pytest.raises(BuildError, match="lost the connection to the Dask scheduler"):
            Build(tmp_path, on_planned=empty.process.kill).run(local[0], scheduler=empty.address)


def test_long_jobs_start_first_on_a_cluster_with_tls(tmp_path):
    require(why_no_dask() or (None if shutil.which("openssl") else "needs openssl"))
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=dask -keyout key.pem -out cert.pem"
    subprocess.run(request.split(), cwd=tmp_path, check=True, capture_output=True)
    prefix = "DASK_DISTRIBUTED__COMM__"
    tls = {f"{prefix}REQUIRE_ENCRYPTION": "True", f"{prefix}TLS__CA_FILE": f"{tmp_path}/cert.pem"}
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        tls |= {f"{prefix}TLS__{role}__{part.upper()}": f"{tmp_path}/{part}.pem" for part in ("cert", "key")}
    counts = [3, 1, 5, 2, 4]
    files = {f"k{count}.cu": "".join(f'#include "{n}.h"\n' for n in range(count)) + KERNEL for count in counts}
    files |= {f"{n}.h": f"// {n}\n" for n in range(5)}
    sources = [f"k{count}.cu" for count in counts]
    project = write_project(tmp_path / "project", {"cudaaot.toml": manifest(f"sources = {sources}"), **files})
    with ExitStack() as stack:
        secure = Dask(tmp_path, stack, tls)
        secure.add_worker("only")
        secure.wait_for("only")
        result = run_cli("build", project, "--cache-dir", empty_cache(tmp_path), "--scheduler", secure.address, env=tls)
    assert secure.address.startswith("tls://") and result.returncode == 0, result.stderr
    images = [line.split()[1] for line in result.stderr.splitlines() if line.endswith(" sm_90")]
    assert images == [f"m/k{count}.cu" for count in (5, 4, 3, 2, 1)]
