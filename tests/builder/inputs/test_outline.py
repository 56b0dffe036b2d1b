"""Signatures from an outline are those of the whole source, and an edit to a body keeps them."""

import pytest
from building import TOOLKIT, build, from_whole_sources, images, kernels, needs_nvcc, signature_jobs

from cudaaot.builder.job import MAY_TEST_ARCH
from cudaaot.builder.runners.process import WorkerProcess
from cudaaot.toolchain import process
from cudaaot.toolchain.discovery import host_compiler

COMPILERS = ["nvrtc", pytest.param("nvcc", marks=[needs_nvcc, pytest.mark.slow])]
KERNEL = "struct P { char bytes[N]; };\n__global__ void k(P p, int* out) { *out = p.bytes[0]; }\n"
STRUCTS = """
    struct __align__(16) Item { float weight; enum Kind : unsigned char { a, b } kind; };
    struct Large { Item* items; int sizes[64]; };
    __device__ float weigh(const Item& item) { return item.weight * 2; }
    __global__ void k(const __grid_constant__ Large large, float* out) { *out = weigh(large.items[STEP]); }
"""
# Each makes N 3 by what is in a body. With that emptied, it would be another number or none.
TELLING = {
    "constexpr": "__device__ constexpr int n() { return 3; }\n#define N n()",
    "constexpr-first": "constexpr __device__ int n() { return 3; }\n#define N n()",
    "constexpr-by-macro": "#define CX constexpr\nCX __device__ int n() { return 3; }\n#define N n()",
    "auto": "__device__ auto n() { return char3(); }\n#define N sizeof(n())",
    "lambda": "__device__ auto f() { return [] { return char3(); }; }\n#define N sizeof(f()())",
    "define": "__device__ void f() {\n#define N 3\n; }\n#ifndef N\n#define N 4\n#endif",
    "undef": "#define M\n__device__ void f() { ;\n#undef M\n}\n#ifdef M\n#define N 4\n#else\n#define N 3\n#endif",
    "line": "__device__ void f() { ;\n}\nenum { N = __LINE__ };",
    "line-by-macro": "#define HERE __LINE__\n__device__ void f() { ;\n}\nenum { N = HERE - 1 };",
    "counter": "enum { FIRST = __COUNTER__ };\n__device__ int f() { return __COUNTER__; }\n"
    "enum { N = __COUNTER__ - FIRST + 1 };",
    "pack": '__device__ void f() { _Pragma("pack(1)"); }\nstruct Q { char a; short b; };\n#define N sizeof(Q)',
    "brace-in-macro": "#define NEXT } enum { N = 3 }; __device__ void g() {\n__device__ void f() { ; NEXT ; }",
    "brace-in-branch": "__device__ void f() { ;\n#if 1\n} enum { N = 3 }; __device__ void g() {\n#endif\n; }",
    "brace-in-literal": "__device__ int f() { return '}' + sizeof(R\"(})\"); /* } */ }\nenum { N = 3 };",
    "friend": "struct Flag { friend auto is_set(Flag); };\n"
    "template <class> struct Set { friend auto is_set(Flag) { return 0; } };\n"
    "__device__ int f() { return sizeof(Set<int>); }\n"
    "template <class F> auto n(F flag) -> decltype(is_set(flag), char3());\nchar4 n(...);\n#define N sizeof(n(Flag()))",
    "initialiser": "struct __device__ alignas(1) Q { char a[3]; };\n#define N sizeof(Q)",
}


def both_ways(folder, *arguments, **settings):
    """A build, after a check that its package is that of one with no shortcut."""
    with from_whole_sources():
        expected = build(folder, *arguments, cache=False, **settings).package.read_bytes()
    result = build(folder, *arguments, cache=False, **settings)
    assert result.package.read_bytes() == expected
    return result


@pytest.mark.parametrize("name", TELLING)
def test_what_a_body_decides_is_kept(tmp_path, name):
    module = 'sources = "k.cu"\nconstants = { C = "N" }'
    result = build(tmp_path, f"{TELLING[name]}\n{KERNEL}", module, cache=False)
    assert kernels(result)["k"].params[0].type.fields[0].type.size == 3
    assert [dict(alias.constants) for alias in kernels(result)["k"].aliases] == [{"C": 3}]


@pytest.mark.parametrize("compiler", COMPILERS)
def test_an_outline_gives_what_the_whole_gives(tmp_path, compiler):
    result = both_ways(tmp_path, STRUCTS.replace("STEP", "1"), compiler=compiler)
    item = kernels(result)["k"].params[0].type.fields[0].type.element
    assert (item.align, item.fields[1].type.dtype, signature_jobs(result)) == (16, "uint8", ["outline"])


@pytest.mark.parametrize("compiler", COMPILERS)
def test_an_edit_to_a_body_compiles_only_the_image(tmp_path, compiler):
    source = f"// {tmp_path}\n{STRUCTS}"  # no other test has cached this
    assert signature_jobs(build(tmp_path, source.replace("STEP", "1"), compiler=compiler)) == ["outline"]
    edited = build(tmp_path, source.replace("STEP", "\n2\n"), compiler=compiler)
    assert (edited.compiled, signature_jobs(edited)) == (1, [])
    retyped = build(tmp_path, source.replace("STEP", "1").replace("int sizes", "float sizes"), compiler=compiler)
    assert kernels(retyped)["k"].params[0].type.fields[1].type.element.dtype == "float32"


@pytest.mark.parametrize("compiler", COMPILERS)
def test_targets_that_differ_only_in_a_body_share_an_outline(tmp_path, compiler):
    source = STRUCTS.replace("STEP", "\n#if __CUDA_ARCH__ >= 900\n1\n#else\n2\n#endif\n")
    result = both_ways(tmp_path, source, defaults="targets = [80, 90, 100]", compiler=compiler)
    assert signature_jobs(result) == ["outline"]


@pytest.mark.parametrize(("size", "runs"), [("64", 1), ("STEP", 3), ("LATER", 3)])
def test_variants_share_an_outline_unless_it_reads_their_define(tmp_path, monkeypatch, size, runs):
    sent, send = [], WorkerProcess.send
    monkeypatch.setattr(WorkerProcess, "send", lambda *call: sent.append(call[1].product) or send(*call))
    module = 'sources = "k.cu"\ndefines = { STEP = "{S}", LATER = "STEP" }\nmatrix = { S = [1, 2, 3] }'
    result = build(tmp_path, STRUCTS.replace("64", size), module, cache=False)
    counts = [image.kernels[0].params[0].type.fields[1].type.count for image in images(result)]
    assert (counts, sent.count("signatures")) == ([64] * 3 if runs == 1 else [1, 2, 3], runs)


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize(
    "source",
    [
        "template <class T> __device__ T table[2];\n__global__ void k(int* x) { table<short>[*x] += 1; }",
        "template <class T> __global__ void made(T* x) { *x = 1; }\n"
        "__global__ void k(void** x) { *x = (void*)made<int>; }\n__device__ int variable;",
        'namespace a { struct S { int x; }; extern "C" __global__ void k(S* s) { s->x = 1; } }',
    ],
    ids=["variable", "kernel", "unnameable"],
)
def test_the_whole_gives_what_only_a_body_brings(tmp_path, compiler, source):
    both_ways(tmp_path, source, compiler=compiler)


@needs_nvcc
@pytest.mark.slow
def test_the_headers_that_count_as_alike_for_all_targets_differ_only_in_macros_that_do_not(tmp_path):
    headers = ("cuda_runtime.h", "cuda_fp16.h", "cuda_bf16.h", "cuda_fp8.h", "cuComplex.h", "nv/target")
    (source := tmp_path / "k.cu").write_text("".join(f"#include <{header}>\n" for header in headers))

    def macros(sm):
        command = [TOOLKIT.parts["nvcc"], "-ccbin", host_compiler(), "-E", f"-arch=sm_{sm}", "-Xcompiler", "-dM"]
        return {line for line in process.run([*command, str(source)])[1].splitlines() if line.startswith("#define")}

    differing = {line.split()[1] for line in macros(75) ^ macros(120)}
    assert "__CUDA_ARCH__" in differing
    assert [name for name in differing if not MAY_TEST_ARCH.search(name.encode())] == []
