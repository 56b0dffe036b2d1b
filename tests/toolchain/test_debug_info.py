"""Types that DWARF alone gets wrong or leaves open."""

import os

import pytest
from building import TOOLKIT, build, images, kernels, needs_nvcc

from cudaaot.binary.ptx import read_ptx
from cudaaot.toolchain import nvrtc
from cudaaot.toolchain.debug_info import probe
from cudaaot.toolchain.debug_info.dwarf import DebugInfo
from cudaaot.toolchain.debug_info.reader import TypeReader

SOURCE = """
    #include <cuda_fp16.h>
    #include "numbers.h"
    namespace geo { struct float2 { float y, x; }; struct int4 { short a[8]; }; }
    namespace q { struct half_t { short fixed; }; struct Half { short fixed; }; struct __half { short fixed; }; }
    struct bfloat16_t { short fixed; };
    struct __nv_bfloat16 { short fixed; };
    struct __nv_fp8_e4m3 { unsigned char __x; };
    namespace c10 { struct Half { unsigned short x; }; template <class T> struct complex { T real_, imag_; }; }
    namespace torch { namespace headeronly { struct BFloat16 { unsigned short x; }; } }
    namespace at { using c10::Half; }
    template <class T> struct complex { T a, b; };
    namespace one { struct P { float x; }; } namespace two { struct P { double y; }; }

    typedef float2 Pair;
    using Own = geo::float2;
    class Holder { Own own; Pair pair; at::Half* halves; q::Half* others; enum class Kind : unsigned char { a } kind; };
    struct Unused { at::Half h; q::Half other; Unused* next; };
    struct __align__(32) E { int v[8]; };
    struct Opaque;
    enum class Byte : unsigned char { a = 1 };
    enum class Signed : signed char { a = 1 };
    enum Flags : unsigned { flag = 1 };
    enum class Wide : unsigned long long { all = ~0ull };
    enum Plain { plain };
    struct Shared { int v; };
    struct Virtual : virtual Shared { int w; };
    struct Derived : Virtual { int z; };

    template <class T> __device__ T table[2];
    __device__ geo::float2 origin;
    __device__ Byte mode;

    #define KERNEL(name) __global__ void name( \\
        Own own, Pair pair, geo::int4* own4, int4* cuda4, q::half_t* own_half, cutlass::half_t* cutlass_half, \\
        const __half* half, q::__half* scoped, bfloat16_t global, __nv_bfloat16* unlike, __nv_fp8_e4m3* copy, \\
        at::Half* torch_half, torch::headeronly::BFloat16 torch_bf16, c10::complex<at::Half>* torch_complex, \\
        c10::complex<q::Half>* other_complex, complex<float> own_complex, one::P* p1, two::P* p2, Holder holder, \\
        Unused* unused, const E (*rows)[4], Opaque* opaque, Byte byte, Signed signed_, Flags flags, Wide wide, \\
        Plain plain_, Virtual virtual_, Derived derived, void (*function)(int)) { table<double>[0] = 1; }
    KERNEL(mangled)
    extern "C" KERNEL(unmangled)
    namespace inner { extern "C" __global__ void scoped(c10::Half* torch_half, float2* pairs, E* e) {} }
"""
HEADER = "namespace cutlass { struct half_t { unsigned short storage; }; }"


@pytest.fixture(scope="module", params=["nvrtc", pytest.param("nvcc", marks=[needs_nvcc, pytest.mark.slow])])
def built(request, tmp_path_factory):
    module = f'sources = "k.cu"\ncompiler = "{request.param}"\noptions = "-w"'
    return build(tmp_path_factory.mktemp("types"), SOURCE, module, files={"numbers.h": HEADER})


@pytest.fixture(params=["mangled", "unmangled"])
def found(request, built):
    return {param.name: param.type for param in kernels(built)[request.param].params}


def core(type_):
    return type_.element if type_.kind == "pointer" else type_


def names(type_):
    return [field.name for field in core(type_).fields]


def test_a_namesake_of_a_librarys_class_has_its_own_fields(found):
    own = ("own", "own4", "own_half", "scoped", "global", "unlike", "other_complex", "own_complex")
    assert {core(found[name]).kind for name in own} == {"struct"}
    assert [names(found[name]) for name in own] == [["y", "x"], ["a"], *[["fixed"]] * 4, ["real_", "imag_"], ["a", "b"]]


def test_a_librarys_class_is_known_however_it_is_spelled(found):
    numbers = ("cutlass_half", "half", "copy", "torch_half", "torch_bf16", "torch_complex")
    assert [core(found[name]).dtype for name in numbers] == [
        *("float16", "float16", "float8_e4m3fn", "float16", "bfloat16", "complex32")
    ]
    assert [(core(found[name]).kind, core(found[name]).align) for name in ("pair", "cuda4")] == [
        ("vector", 8),
        ("vector", 16),
    ]
    assert names(found["torch_half"]) == ["x"]


def test_a_signature_spells_the_namespace_of_pytorchs_classes(built):
    assert "c10::Half* torch_half" in kernels(built)["mangled"].signature


def test_private_members_are_told_apart_too(found):
    assert [(core(field.type).kind, core(field.type).dtype) for field in found["holder"].fields] == [
        ("struct", None),
        ("vector", None),
        ("scalar", "float16"),
        ("struct", None),
        ("enum", "uint8"),
    ]


def test_an_unmangled_kernel_in_a_namespace_has_its_types(built):
    half, pairs, e = (param.type.element for param in kernels(built)["scoped"].params)
    assert (half.dtype, pairs.kind, e.align) == ("float16", "vector", 32)


def test_a_pointee_has_its_fields_one_pointer_deep(found):
    assert [names(found[name]) for name in ("p1", "p2", "opaque")] == [["x"], ["y"], []]
    half, other, next_ = (field.type for field in found["unused"].element.fields)
    assert (half.dtype, names(other), next_.element.size, names(next_)) == ("float16", ["fixed"], 16, [])


def test_a_pointer_to_an_array_has_its_elements_alignment(found):
    assert (found["rows"].element.size, found["rows"].element.align) == (128, 32)


def test_an_enum_has_the_sign_of_its_underlying_type(found):
    enums = ("byte", "signed_", "flags", "wide", "plain_")
    assert [found[name].dtype for name in enums] == ["uint8", "int8", "uint32", "uint64", "int32"]
    assert found["wide"].values == (("all", 2**64 - 1),)


def test_a_class_with_a_virtual_base_has_no_fields_to_give(found):
    assert [(found[name].size, found[name].fields) for name in ("virtual_", "derived")] == [(16, ()), (24, ())]
    assert found["function"].element.kind == "function"


def test_variables_have_their_true_types(built):
    types = {variable.name: variable.type for variable in images(built)[0].variables}
    assert (types["table<double>"].element.dtype, names(types["origin"])) == ("float64", ["y", "x"])
    assert types["mode"].dtype == "uint8"


def test_numbers_and_the_toolkits_types_need_no_second_compile():
    source = b"""
        #include <cuda_fp16.h>
        struct Config { float4 v; const __half* data; int n; };
        __constant__ float2 scale;
        __global__ void k(float* x, int4* y, const __half2* z, __half h, dim3 d, Config c, void* raw, float3** rows) {}
    """
    folders = [os.path.join(os.path.realpath(folder), "") for folder in TOOLKIT.include.values()]
    options = ["--device-debug", "--gpu-architecture=compute_90", *(f"-I{folder}" for folder in folders)]
    ptx = nvrtc.compile_source(TOOLKIT, "k.cu", source, options, []).code
    (kernel,), variables = read_ptx(ptx).kernels, [variable.symbol for variable in read_ptx(ptx).variables]
    reader, compiles = TypeReader(DebugInfo(ptx, [kernel.symbol, *variables]), folders), []
    probe.settle(reader, [kernel.symbol], variables, [], lambda text: compiles.append(text) or "")
    assert compiles == []
    assert reader.type_of(reader.debug.parameters(kernel.symbol)[2]).element.kind == "vector"


@needs_nvcc
@pytest.mark.slow
def test_a_std_tuples_fields_are_in_the_order_of_its_elements(tmp_path):
    source = """
        #include <tuple>
        #include <complex>
        __global__ void k(std::tuple<char, short, std::tuple<int, float>> t, std::complex<double>* z) {}
    """
    t, z = kernels(build(tmp_path, source, 'sources = "k.cu"\ncompiler = "nvcc"'))["k"].params
    assert [(field.type.dtype, field.offset) for field in t.type.fields] == [("char", 10), ("int16", 8), (None, 0)]
    assert [(field.type.dtype, field.offset) for field in t.type.fields[2].type.fields] == [
        ("int32", 4),
        ("float32", 0),
    ]
    assert z.type.element.dtype == "complex128"


@pytest.mark.slow
def test_a_pointee_too_deep_for_a_package_loses_only_its_fields(tmp_path):
    source = """
        template <int N> struct Nest { Nest<N - 1> inner; };
        template <> struct Nest<0> { float value; };
        __global__ void k(Nest<110>* deep) { *deep = deep[1]; }
    """
    (deep,) = kernels(build(tmp_path, source))["k"].params
    assert (deep.type.element.size, deep.type.element.fields) == (4, ())


@pytest.mark.parametrize("target", [90, 100])
def test_bit_fields_in_either_version_of_dwarf(tmp_path, target):
    source = "struct C { short m; unsigned low : 3, high : 5; float w[40]; int a : 7; }; __global__ void k(C c) {}"
    (param,) = kernels(build(tmp_path, source, defaults=f"targets = {target}"))["k"].params
    found = {f.name: (f.offset, f.bits, f.bit_offset) for f in param.type.fields if f.bits}
    assert found == {"low": (2, 3, 0), "high": (2, 5, 3), "a": (164, 7, 0)}
