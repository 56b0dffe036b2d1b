"""The types that nvcc's compile of an image gives are those of debug information, or it gives none."""

import re
from pathlib import Path

import pytest
from building import TOOLKIT, build, from_whole_sources, images, kernels, needs_nvcc, signature_jobs

from cudaaot.builder.runners.process import WorkerProcess
from cudaaot.toolchain.gpu_file import RESOLVED_TYPEDEFS

pytestmark = [needs_nvcc, pytest.mark.slow, pytest.mark.skipif(TOOLKIT.release < (13, 0), reason="needs CUDA 13")]

PRELUDE = """
    #include <cstddef>
    #include <cstdint>
    typedef float real;
    using index_t = std::int64_t;
    typedef const real* Input;
    struct Traits { typedef short type; };
    template <class T> struct Of { using type = T; };
    enum Plain { plain };
    enum class Scoped : int { a };
    namespace own { struct float2 { float y, x; }; struct __half { short bits; }; }
"""
PLAIN = f"""{PRELUDE}
    #include <cassert>
    #include <cuComplex.h>
    #include <cuda_bf16.h>
    #include <cuda_fp16.h>
    #include <cuda_fp8.h>
    namespace ops {{ typedef __nv_bfloat16 floatX; using Count = unsigned; }}
    __global__ void none() {{}}
    __global__ void numbers(char a, signed char b, unsigned char c, short d, unsigned short e, int f, unsigned g,
                            long h, unsigned long i, long long j, unsigned long long k, float l, double m, bool n) {{}}
    __global__ void signs(signed a, signed short b, signed long int c, signed long long* d, int16_t e, int32_t f) {{}}
    __global__ void assigned(real* x, int n) {{ assert(x); x += n++; *x = *(float*)&n; }}
    __global__ void pointers(const float* a, float* const b, const float* __restrict__ c, volatile int* d, void* e,
                             const void* f, float** g, const char* const* h, const int n) {{ *d = n; }}
    __global__ void aliases(real a, index_t b, Input c, const Input d, size_t e, std::size_t f, uint8_t* g,
                            const ops::floatX* h, ops::Count i, std::ptrdiff_t j, Traits::type k) {{}}
    __global__ void toolkit(float4 a, const int2* b, dim3 c, half d, __half2* e, nv_bfloat16* f, __nv_fp8_e4m3* g,
                            cuFloatComplex* h, uchar3 i, double2 j) {{}}
    extern "C" __global__ void unmangled(real* x, int n) {{}}
    namespace ops {{ extern "C" __global__ void scoped(floatX* x) {{}} __global__ void twin(int x) {{}} }}
    __global__ void twin(float y) {{}}
    namespace {{ __global__ void hidden(real* x) {{}} }}
    static __global__ void internal(real* x) {{}}
    template <class T, int N> __global__ void __launch_bounds__(128) generic(const T* x, T y, real z) {{}}
    void launch() {{
        generic<real, 1><<<1, 1>>>(0, 0, 0);
        generic<half, 2><<<1, 1>>>(0, {{}}, 0);
        hidden<<<1, 1>>>(0);
        internal<<<1, 1>>>(0);
    }}
"""
OTHERS = {
    "enum": "__global__ void k(Plain x) {}",
    "scoped-enum": 'extern "C" __global__ void k(Scoped x, Scoped* y) {}',
    "reference": "__global__ void k(const float& x) {}",
    "namesake": 'extern "C" __global__ void k(own::float2 x, own::__half* y) {}',
    "characters": "__global__ void k(wchar_t x, char16_t* y, char32_t z) {}",
    "byte": "__global__ void k(std::byte* x) {}",
    "wide": "__global__ void k(__int128* x) {}",
    "unnamed": "__global__ void k(int, float* x) {}",
    "renamed": "__global__ void k(int before);\n__global__ void k(int after) {}",
    "grid-constant": "__global__ void k(const __grid_constant__ float4 x, float* y) { *y = x.x; }",
    "array": "__global__ void k(float x[], int (*y)[4]) {}",
    "function": "__global__ void k(float (*f)(int)) {}",
    "pack": "template <class... T> __global__ void k(T... x) {}\ntemplate __global__ void k(int, float);",
    "dependent": "template <class T> __global__ void k(typename Of<T>::type* x) {}\n"
    "template __global__ void k<int>(int*);",
    "alias-template": "template <class T> using Ptr = T*;\n__global__ void k(Ptr<real> x, Of<real>::type y) {}",
    "aligned": "typedef float __align__(16) Wide;\n__global__ void k(char c, Wide* x) {}",
    "decltype": "__global__ void k(decltype(real()) x, decltype(nullptr)* y) {}",
    "texture": "__global__ void k(cudaTextureObject_t x, const cudaSurfaceObject_t* y) {}",
    "variable": "__device__ real total;\n__global__ void k(real x) { total = x; }",
}


def both_ways(folder, source, targets):
    arguments = folder, source, 'sources = "k.cu"', f'targets = {targets}\ncompiler = "nvcc"'
    with from_whole_sources():
        expected = images(build(*arguments, cache=False))
    result = build(*arguments, cache=False)
    assert images(result) == expected
    return result


def test_plain_parameters_need_no_signature_job(tmp_path):
    result = both_ways(tmp_path, PLAIN, [80, 120])
    assert signature_jobs(result) == []
    spelled = [(param.name, param.type.name) for param in kernels(result)["aliases"].params[:3]]
    assert spelled == [("a", "real"), ("b", "index_t"), ("c", "Input")]


@pytest.mark.parametrize("name", OTHERS)
def test_any_other_parameter_is_as_debug_information_has_it(tmp_path, name):
    both_ways(tmp_path, PRELUDE + OTHERS[name], [90])


def test_every_typedef_that_the_front_end_resolves_is_listed():
    texts = (header.read_text(errors="replace") for header in Path(TOOLKIT.include["cudart"]).glob("*.h"))
    builtin = re.compile(r"typedef\s+__device_builtin__\s+(?!struct|union|enum)[\w\s]+?(\w+);")
    assert {name for text in texts for name in builtin.findall(text)} == set(RESOLVED_TYPEDEFS)


def test_the_image_names_the_classes_that_the_signature_job_must_ask_about(tmp_path, monkeypatch):
    source = """
        namespace a { struct __align__(32) Cell { int v[8]; }; enum class Mode : unsigned char { on }; }
        struct Grid { a::Cell* cells; a::Mode mode; };
        __global__ void k(Grid grid, int* out) { *out = grid.cells->v[int(grid.mode)]; }
    """
    sent, send = [], WorkerProcess.send
    monkeypatch.setattr(WorkerProcess, "send", lambda *call: sent.append(call[1]) or send(*call))
    cells, mode = kernels(both_ways(tmp_path, source, [90]))["k"].params[0].type.fields
    assert (cells.type.element.align, mode.type.dtype, sent[-1].classes) == (32, "uint8", ("a::Cell", "a::Mode"))
