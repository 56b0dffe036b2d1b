"""A module's `constants`."""

import json

import pytest
from building import FILL, build, code, images, needs_nvcc

from cudaaot.builder.runners.process import WorkerProcess
from cudaaot.errors import CompileError, ManifestError
from cudaaot.package.lookup import find_kernel, find_kernels
from cudaaot.package.reader import PackageFile

pytestmark = pytest.mark.slow

COMPILERS = ["nvrtc", pytest.param("nvcc", marks=needs_nvcc)]
TWO_TARGETS = 'targets = ["sm_80", "sm_90"]'
SOURCE = """
    #include <cuda_fp16.h>
    #define TWICE(x) (2 * (x))
    #define value 1
    template <class T, int N> struct Traits { static constexpr size_t bytes = sizeof(T) * N; enum { rows = N + 1 }; };
    template <int N> struct Int { __host__ __device__ constexpr operator int() const { return N; } };
    template <int N> struct Even { static_assert(N % 2 == 0, "odd"); static const int half = N / 2; };
    enum class Mode : short { back = -2 };
    enum class Flag : bool { on = true };
    enum Wide : unsigned long long { every = ~0ull };
    __device__ constexpr int square(int x) { return x * x; }
    namespace { const int hidden = 7; }
    __device__ int counter;
    template <class T> __global__ void scale(T* x) { *x = *x * *x; }
    __global__ void fill(int* x) { *x = 1; }
"""
VALUES = {
    "-5": -5,
    "sizeof(long) == 8": 1,
    "Mode::back": -2,
    "Flag::on": 1,
    "Traits<double, 3>::bytes": 24,
    "Traits<char, 3>::rows": 4,
    "TWICE(hidden) + value": 15,
    "square(4) >> 1": 8,
    "Int<9>{}": 9,
    "'}' + sizeof(\");\") + 1'000": 1128,
    "-9223372036854775807 - 1": -(1 << 63),
    "~0ull >> 1": (1 << 63) - 1,
    "~0u": (1 << 32) - 1,
    "(__int128)-3": -3,
}


def module(constants, more='sources = ["k.cu"]'):
    return f"{more}\nconstants = {{ {', '.join(f'{name} = {json.dumps(text)}' for name, text in constants.items())} }}"


def constants_of(result, name, **variant):
    """By target."""
    with PackageFile(result.package) as file:
        match = find_kernel(file, name, variant)
        return {str(image.target): dict(match.alias_in(image, info).constants) for image, info in match.holders}


@pytest.mark.parametrize("compiler", COMPILERS)
def test_constants_change_no_image_and_cost_no_job(tmp_path, compiler):
    plain = 'sources = ["k.cu"]\nkernels = ["scale<{T}>"]\nmatrix = { T = ["float", "__half"] }'
    constants = {f"C{n}": text for n, text in enumerate(VALUES)} | {"ITEM": "sizeof({T})"}
    settings = {"compiler": compiler, "cache_dir": tmp_path / "cache"}
    result = build(tmp_path, SOURCE, module(constants, plain), TWO_TARGETS, **settings)
    expected = {f"C{n}": value for n, value in enumerate(VALUES.values())}
    assert constants_of(result, "scale", T="__half") == dict.fromkeys(("sm_80", "sm_90"), expected | {"ITEM": 2})
    assert constants_of(result, "scale<float>")["sm_90"]["ITEM"] == 4
    assert constants_of(result, "fill")["sm_90"] == expected  # it has no one T
    assert not [job for job in result.reasons if job.endswith("constants")]

    with_them = code(result), [image.variables for image in images(result)]
    without = build(tmp_path, SOURCE, plain, TWO_TARGETS, **settings)
    assert without.compiled == 0
    assert (code(without), [image.variables for image in images(without)]) == with_them


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize(
    ("header", "text", "values", "jobs"),
    [
        ("cuda_fp16.h", "sizeof(__half)", (2, 2), 3),
        ("cuda_fp16.h", "__CUDA_ARCH__", (800, 900), 4),
        ("cooperative_groups.h", 'sizeof(SPELL(_CG_HAS_CLUSTER_GROUP)) == sizeof("")', (0, 1), 4),
    ],
)
def test_each_target_has_its_own_values(tmp_path, compiler, header, text, values, jobs):
    source = f"#include <{header}>\n#define QUOTE(x) #x\n#define SPELL(x) QUOTE(x)\n{FILL}"
    result = build(tmp_path, source, module({"C": text}), TWO_TARGETS, compiler=compiler, cache_dir=tmp_path / "cache")
    assert constants_of(result, "fill") == {"sm_80": {"C": values[0]}, "sm_90": {"C": values[1]}}
    assert len(result.reasons) == jobs


def test_a_key_that_only_constants_use_tells_variants_apart(tmp_path):
    result = build(tmp_path, FILL, module({"BIG": "{N} > 100"}, 'sources = ["k.cu"]\nmatrix = { N = [1, 2, 200] }'))
    assert len(images(result)) == 1
    assert [constants_of(result, "fill", N=n)["sm_90"]["BIG"] for n in (1, 2, 200)] == [0, 0, 1]
    assert len(find_kernels(PackageFile(result.package), "fill")) == 3


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize(
    "problems",
    [
        {"1.5f": "is no integer", "2.0": "is no integer", "~0ull": "does not fit", "every": "does not fit"}
        | {"(__int128)1 << 64": "does not fit", '"text"': "is no integer"},
        {"counter": "constant", "nothing": '"nothing" is undefined', "Even<3>::half": "odd", "float": "expression"},
    ],
)
def test_a_wrong_constant_is_named_with_its_source(tmp_path, compiler, problems):
    constants = {f"C{n}": text for n, text in enumerate(problems)} | {"GOOD": "1"}
    with pytest.raises(CompileError) as caught:
        build(tmp_path, SOURCE, module(constants), compiler=compiler)
    lines = str(caught.value).splitlines()[1:]
    assert len(lines) == len(problems)
    for n, problem in enumerate(problems.values()):
        (line,) = (line for line in lines if f"k.cu: error: constants.C{n} of [modules.m]" in line)
        assert problem in line and "__cudaaot" not in line


def test_a_constant_that_only_a_later_target_lacks(tmp_path):
    with pytest.raises(CompileError, match=r"for sm_90\n.*k.cu: error: constants.C of"):
        build(tmp_path, FILL, module({"C": "1 / (900 - __CUDA_ARCH__)"}), TWO_TARGETS)


@pytest.mark.parametrize(
    "text",
    [
        "1)); int x = ((2",
        "1; 2",
        "4 // 2",
        "1 /* 2",
        "1\n#error",
        "(1",
        "1 %> <% 2",
        "'",
        'R"(")")"',
        " ",
        "1\\",
        "{N}",
    ],
)
def test_text_cannot_leave_its_place(tmp_path, text):
    matrix = '\nmatrix = { N = ["1) + (2"] }' if text == "{N}" else ""
    with pytest.raises(ManifestError, match=r"constants.C must be one C\+\+ expression, to be evaluated in k.cu"):
        build(tmp_path, FILL, module({"C": text}) + matrix)


@pytest.mark.parametrize(
    ("own", "defaults", "message"),
    [
        ("", 'constants = { C = "1" }', r"\[build\] cannot have constants"),
        ("constants = { C = 1.5 }", "", "constants.C must be a C"),
        ('constants = { "a.b" = "1" }', "", "cannot name a constant"),
        ('constants = { C = "{N}" }', "", "which its matrix does not fill"),
    ],
)
def test_mistakes_in_the_manifest(tmp_path, own, defaults, message):
    with pytest.raises(ManifestError, match=message):
        build(tmp_path, FILL, f'sources = ["k.cu"]\n{own}', f"targets = 90\n{defaults}")


PAIR = {
    "a.cu": "const int N = 1, M = 3; __global__ void a() {}",
    "b.cu": "const int N = 2, M = 3; __global__ void b() {}",
}
PTX = ".version 8.0\n.target sm_80\n.address_size 64\n.visible .entry p() { ret; }\n"


def test_each_source_has_its_own_values_and_ptx_has_none(tmp_path):
    result = build(tmp_path, None, module({"C": "N"}, 'sources = ["*.cu", "p.ptx"]'), files={**PAIR, "p.ptx": PTX})
    assert [constants_of(result, name)["sm_90"] for name in "abp"] == [{"C": 1}, {"C": 2}, {}]
    with pytest.raises(ManifestError, match=r"constants.C needs a C\+\+ source .* only p.ptx"):
        build(tmp_path, None, module({"C": "1"}, 'sources = ["p.ptx"]'))


@pytest.mark.parametrize("link", ["rdc", "lto"])
def test_linked_sources_must_agree(tmp_path, link):
    linked = f'sources = ["*.cu"]\nlink = "{link}"'
    assert constants_of(build(tmp_path, None, module({"C": "M"}, linked), files=PAIR), "b") == {"sm_90": {"C": 3}}
    with pytest.raises(CompileError, match=r"b.cu: error: constants.C .* is 2 there, but 1 in a.cu"):
        build(tmp_path, None, module({"C": "N"}, linked))


def test_constants_outlive_a_failed_signature_job(tmp_path, monkeypatch):
    def failing(worker, job, *rest):
        return send(worker, job._replace(defines=(("BROKEN", "1"),)) if job.product == "signatures" else job, *rest)

    send = WorkerProcess.send
    monkeypatch.setattr(WorkerProcess, "send", failing)
    result = build(tmp_path, f"#ifdef BROKEN\n#error no\n#endif\n{FILL}", module({"C": "6 * 7"}), compiler="nvrtc")
    assert "checked by parameter size alone" in result.messages[0]
    assert constants_of(result, "fill") == {"sm_90": {"C": 42}}
