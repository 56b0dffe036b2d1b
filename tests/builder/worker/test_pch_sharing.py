"""Precompiled headers that outlive a source. Each result is held to that of a build in which none is made."""

import tempfile
from contextlib import closing

import pytest
from building import ANSWER, answer
from projects import manifest, write_project
from toolkits import LIBRARY, precompiled, private_toolkit

import cudaaot
from cudaaot.builder.build import build_plan, load_project
from cudaaot.builder.inputs import pch_family
from cudaaot.builder.plan import planned
from cudaaot.builder.runners.process import WorkerProcess
from cudaaot.builder.runners.workers import Workers
from cudaaot.builder.settings import Progress, resolve_settings

pytestmark = pytest.mark.slow

USER = "#include <lib/all.h>\n#define N VALUE\n" + ANSWER


class Builds:
    """Builds of one folder by the same workers, as under --watch."""

    def __init__(self, folder, scratch):
        self.folder, self.scratch = folder, scratch
        self.settings = resolve_settings(jobs=1, cache=False)
        self.workers = Workers(self.settings, lasting=True)

    def __call__(self, files=()):
        write_project(self.folder, dict(files))
        with planned(load_project(self.folder, None, None), self.settings) as plan:
            return build_plan(plan, None, None, Progress(), self.workers)[0]


@pytest.fixture
def warm(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    builds = Builds(tmp_path / "project", scratch)
    write_project(builds.folder, {"cudaaot.toml": manifest('sources = "k.cu"\ninclude = "own"'), "own/.keep": ""})
    with closing(builds.workers):
        yield builds


@pytest.fixture
def include(tmp_path, monkeypatch):
    return private_toolkit(tmp_path / "toolkit", monkeypatch)


def without_precompiling(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pch_family, "MIN_HEADERS_FOR_PCH", 10**9)
        return cudaaot.build(folder, output=folder / "plain.cudaaot", cache=False, jobs=1)


def assert_as_plain(result, folder):
    plain = without_precompiling(folder)
    assert result.package.read_bytes() == plain.package.read_bytes()
    assert result.messages == plain.messages


@pytest.mark.parametrize("options", ["", "-lineinfo", "-G"])
def test_sources_share_one_and_no_byte_changes(warm, include, options):
    # The names of these hold a hash of their source's.
    private = """
        namespace { __device__ int hidden = 3; struct Tag { int x; }; }
        static __device__ __noinline__ int read(Tag tag) { return tag.x + hidden++; }
        static __constant__ int table[2] = {1, 2};
    """
    write_project(include, {"lib/part0.h": private})
    body = "__global__ void k%d(int* x) { *x = read(Tag{*x}) + table[*x] + __LINE__ + sizeof(__FILE__); }\n"
    sources = {
        "a.cu": "#include <lib/all.h>\n" + body % 1,
        "deep/longer.cu": "// A comment.\n\n#include <lib/all.h>\n" + body % 2,
        "c.cu": '#include <lib/all.h>\n#include "own.h"\n#include <stdint.h>\n' + body % 3,
    }
    module = f'sources = "**/*.cu"\noptions = "{options}"'
    result = warm({"cudaaot.toml": manifest(module), "own.h": "#include <cstdio>\n", **sources})
    assert 1 <= len(precompiled(warm.scratch)) <= 2  # for the images, and for the signatures
    assert_as_plain(result, warm.folder)
    for jobs in (1, 3):
        other = cudaaot.build(warm.folder, output=warm.folder / "other.cudaaot", cache=False, jobs=jobs)
        assert other.package.read_bytes() == result.package.read_bytes()


def test_templates_are_instantiated_in_the_order_that_they_are_without_one(warm, include):
    templates = """
        template <int N> __device__ __noinline__ int inner(int x) { return x * N; }
        template <int N> __device__ __noinline__ int outer(int x) { return inner<N>(x) + 1; }
        template <int N> __device__ int state = N;
        template <int N> __device__ int next() { return state<N>++; }
        inline __device__ int in_header(int x) { return outer<2>(x) + next<2>(); }
    """
    write_project(include, {"lib/part0.h": templates})
    source = "#include <lib/all.h>\n__global__ void k(int* x) { *x = state<3>++ + inner<3>(*x) + in_header(*x); }"
    result = warm({"k.cu": source})
    assert precompiled(warm.scratch)
    assert_as_plain(result, warm.folder)


def test_sources_with_cub_share_one_and_no_byte_changes(warm):
    source = """#include <cub/warp/warp_reduce.cuh>
        __global__ void sum%d(int* x) {
          __shared__ cub::WarpReduce<int>::TempStorage storage;
          *x = cub::WarpReduce<int>(storage).Sum(x[threadIdx.x]);
        }"""
    module = 'sources = "*.cu"\noptions = "-lineinfo"'
    warm({"cudaaot.toml": manifest(module), "first.cu": source % 1})
    made = precompiled(warm.scratch)
    (warm.folder / "first.cu").unlink()
    result = warm({"second.cu": source % 2})
    assert made and precompiled(warm.scratch) == made
    assert_as_plain(result, warm.folder)


def test_an_edit_of_the_source_reuses_it(warm, include):
    assert answer(warm({"k.cu": USER})) == 1
    made = precompiled(warm.scratch)
    assert answer(warm({"k.cu": USER.replace("VALUE", "VALUE + part7")})) == 8
    assert made and precompiled(warm.scratch) == made


@pytest.mark.parametrize(
    ("in_toolkit", "in_project"),
    [
        ({"cccl/lib/value.h": "#define VALUE 2\n"}, {}),
        ({"lib/value.h": "#define VALUE 2\n"}, {}),
        ({"lib/optional.h": "#undef VALUE\n#define VALUE 2\n"}, {}),
        ({}, {"own/lib/value.h": "#define VALUE 2\n"}),
        ({}, {"own/lib/optional.h": "#undef VALUE\n#define VALUE 2\n"}),
        ({}, {"cudaaot.toml": manifest('sources = "k.cu"\ninclude = "own"\ndefines = { GIVEN = 2 }')}),
    ],
    ids=["edited", "shadowed", "probed", "shadowed-by-the-project", "probed-in-the-project", "define"],
)
def test_it_is_not_reused_when_the_includes_would_read_other_text(warm, include, in_toolkit, in_project):
    optional = """
        #if __has_include(<lib/optional.h>)
        #include <lib/optional.h>
        #elif defined(GIVEN)
        #undef VALUE
        #define VALUE GIVEN
        #endif
    """
    write_project(include, {"lib/part0.h": optional})
    assert answer(warm({"k.cu": USER})) == 1
    write_project(include, in_toolkit)
    assert answer(warm(in_project)) == 2
    write_project(include, {name: text.replace("2", "3") for name, text in in_toolkit.items()})
    assert answer(warm({name: text.replace("2", "3") for name, text in in_project.items()})) == 3


def test_a_deleted_header_is_not_kept_in_it(warm, include):
    write_project(include, {"lib/value.h": "#define VALUE 2\n"})
    assert answer(warm({"k.cu": USER})) == 2
    (include / "lib/value.h").unlink()
    assert answer(warm()) == 1


def test_a_header_that_was_different_only_during_a_compile_is_not_kept_in_it(warm, include, monkeypatch):
    header, send = include / "cccl/lib/value.h", WorkerProcess.send

    def send_after_an_edit(*arguments):
        header.write_text("#define VALUE 2\n")
        return send(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(WorkerProcess, "send", send_after_an_edit)
        assert answer(warm({"k.cu": USER})) == 2
    header.write_text(LIBRARY["cccl/lib/value.h"])
    assert answer(warm()) == 1


def test_a_header_may_ask_for_the_name_of_the_source(warm, include):
    write_project(include, {"lib/part0.h": "constexpr int length = sizeof(__BASE_FILE__);"})
    for name in ("k.cu", "longer.cu"):
        files = {"cudaaot.toml": manifest(f'sources = "{name}"'), name: USER.replace("VALUE", "length")}
        assert answer(warm(files)) == len(name) + 1


def test_the_warnings_of_a_header_are_given_in_every_build(warm, include):
    write_project(include, {"lib/part0.h": "#warning outdated\n"})
    for _ in range(2):
        assert "outdated" in warm({"k.cu": USER}).messages[0]
    for _ in range(2):
        with pytest.raises(cudaaot.CompileError, match="outdated"):
            warm({"cudaaot.toml": manifest('sources = "k.cu"\noptions = "-Werror all-warnings"')})


def test_a_worker_keeps_only_so_many(warm, include):
    for number in range(warm.workers.capacity):
        source = USER.replace("\n", f"\n#include <lib/more{number}.h>\n", 1)
        write_project(include, {f"lib/more{number}.h": ""})
        assert answer(warm({"k.cu": source})) == 1
    assert len(precompiled(warm.scratch)) == warm.workers.capacity  # each build has made two


@pytest.mark.parametrize(("jobs", "expected"), [(1, True), (4, False)])
def test_a_single_build_precompiles_only_where_a_worker_gets_enough_jobs(
    tmp_path, include, monkeypatch, jobs, expected
):
    send, asked = WorkerProcess.send, []

    def recording(worker, job, contents, precompile):
        asked.append(precompile)
        send(worker, job, contents, precompile)

    monkeypatch.setattr(WorkerProcess, "send", recording)
    sources = {f"k{n}.cu": USER.replace("fill", f"fill{n}") for n in range(3)}
    project = write_project(tmp_path / "project", {"cudaaot.toml": manifest('sources = "*.cu"'), **sources})
    assert cudaaot.build(project, cache=False, jobs=jobs).compiled == 3
    assert set(asked) == {expected}


def test_an_edit_goes_to_the_worker_that_has_its_header(warm, include):
    warm.settings = resolve_settings(jobs=3)
    with closing(Workers(warm.settings, lasting=True)) as warm.workers:
        other = "#include <lib/value.h>\n" + USER.replace("fill", "other")
        files = {"cudaaot.toml": manifest('sources = "*.cu"'), "k.cu": USER, "other.cu": other}
        warm(files)
        made = precompiled(warm.scratch)
        for name in ("k.cu", "other.cu"):
            assert warm({name: files[name].replace("= 1;", "= 7302;")}).compiled == 1
        assert made and precompiled(warm.scratch) == made
