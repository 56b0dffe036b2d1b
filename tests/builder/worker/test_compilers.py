import pytest
from building import TOOLKIT, build, code, images, kernels, machine_code, needs_nvcc, nvcc_cubin

import cudaaot
from cudaaot.binary.cubin import read_cubin

HOST = """
    #include <vector>
    namespace { template <class T> __global__ void scale(T* x, T by) { x[threadIdx.x] *= by; } }
    int main() { std::vector<float> x(4); scale<<<1, 4>>>(x.data(), 2.f); }
"""
HEADERS = """
    algorithm assert.h cassert cfloat cinttypes climits cmath cstddef cstdint cstdio cstdlib cstring
    cuda.h cuda_runtime.h float.h inttypes.h iostream limits limits.h math.h stdbool.h stddef.h
    stdint.h stdio.h stdlib.h string.h type_traits utility
"""
STANDARD = """
    struct Pair { char a; double b; };
    static_assert(offsetof(Pair, b) == 8 && std::is_same<int64_t, long>::value);
    static_assert(std::is_same_v<uint_fast16_t, size_t>);
    static_assert(std::is_same_v<decltype(UINT64_MAX), unsigned long> && std::is_same_v<decltype(INFINITY), float>);
    static_assert(std::numeric_limits<short>::min() == -32768 && std::numeric_limits<uint8_t>::max() == 255);
    static_assert(std::is_unsigned_v<bool> && std::is_signed_v<const float> && !std::is_integral_v<int*>);
    template <class T> __global__ typename std::enable_if<std::is_integral<T>::value>::type only(T* x) { *x = 1; }
    template __global__ void only(int8_t*);
    __global__ void integers(int64_t* a, uint64_t* b, std::uintptr_t c, ssize_t d, uint e, int_fast32_t f, std::byte) {
      a[0] = INT64_MIN, a[1] = LONG_MAX, a[2] = INT_MIN, a[3] = std::max<long>(c, d), a[4] = std::abs(d);
      b[0] = SIZE_MAX;
    }
    __global__ void reals(float* f, double* d) {
      f[0] = std::sqrt(f[0]) + std::abs(f[1]) + std::fmax(f[2], f[3]), f[1] = FLT_MAX, f[2] = FLT_MIN;
      f[3] = FLT_EPSILON;
      f[4] = -INFINITY, f[5] = NAN, f[6] = std::numeric_limits<float>::lowest(), f[7] = std::isnan(f[8]);
      d[0] = M_PI, d[1] = M_E, d[2] = M_SQRT1_2, d[3] = M_2_SQRTPI, d[4] = M_LN2, d[5] = M_LOG2E, d[6] = DBL_MAX;
      d[7] = DBL_MIN, d[8] = DBL_EPSILON, d[9] = M_LN10, d[10] = M_LOG10E, d[11] = M_1_PI, d[12] = M_2_PI;
    }
"""


@pytest.mark.slow
@needs_nvcc
def test_the_shims_give_nvccs_symbols_and_machine_code(tmp_path):
    source = "".join(f"#include <{header}>\n" for header in HEADERS.split()) + STANDARD
    result = build(tmp_path, source, 'sources = "k.cu"\ncompiler = "nvrtc"')
    assert result.messages == ()
    assert machine_code(code(result)[0]) == machine_code(nvcc_cubin(tmp_path / "k.cu", "--expt-relaxed-constexpr"))


def test_libcudacxx_agrees_with_the_shims_on_integers(tmp_path):
    source = "#include <cuda/std/cstdint>\n#include <stdint.h>\n__global__ void k(cuda::std::int64_t, uint64_t) {}"
    assert kernels(build(tmp_path, source, 'sources = "k.cu"\ncompiler = "nvrtc"'))["k"].symbol == "_Z1klm"


def test_the_users_own_header_typedef_and_macro_win(tmp_path):
    source = """
        #include <stdint.h>
        typedef unsigned long long uint64_t;
        using uint = unsigned char;
        #define M_PI 3
        static_assert(MINE && M_PI == 3);
        __global__ void k(uint64_t, uint, int32_t) {}
    """
    result = build(
        tmp_path,
        source,
        'sources = "k.cu"\ncompiler = "nvrtc"\ninclude = "inc"',
        files={"inc/stdint.h": "#define MINE 1"},
    )
    assert kernels(result)["k"].symbol == "_Z1kyhi"
    assert result.messages == ()


@pytest.mark.slow
@needs_nvcc
def test_host_code_goes_to_nvcc_and_the_build_says_why(tmp_path):
    first, again = (build(tmp_path, HOST, 'sources = "k.cu"\nkernels = "scale<int>"') for _ in range(2))
    assert images(first)[0].compiler == f"nvcc {TOOLKIT.version}"
    assert {kernel.signature for kernel in kernels(first).values()} == {
        "scale<float>(float* x, float by)",
        "scale<int>(int* x, int by)",
    }
    assert "nvcc compiled k.cu, since it includes <vector>, which NVRTC lacks" in first.messages[0]
    assert (again.compiled, again.messages) == (0, first.messages)


def test_compiler_nvrtc_never_falls_back(tmp_path):
    with pytest.raises(cudaaot.CompileError, match='cannot open source file "vector"'):
        build(tmp_path, HOST, compiler="nvrtc")
    with pytest.raises(cudaaot.CompileError, match='cannot open source file "vector"'):
        build(tmp_path, HOST, 'sources = "k.cu"\ncompiler = "nvrtc"')


def test_without_nvcc_the_error_says_what_host_code_needs(tmp_path, monkeypatch):
    monkeypatch.setenv("NVCC_CCBIN", str(tmp_path / "absent"))
    with pytest.raises(cudaaot.CompileError, match=r"if k\.cu has host code, it needs nvcc"):
        build(tmp_path, HOST, cache=False)


@pytest.mark.slow
@needs_nvcc
def test_a_header_that_only_nvcc_finds_is_part_of_the_cache_key(tmp_path):
    module = f'sources = "k.cu"\ncompiler = "nvcc"\noptions = ["-Xcompiler", "-isystem,{tmp_path}/system"]'
    source = "#include <outside.h>\n__global__ void k(int* x) { *x = N; }"
    results = [code(build(tmp_path, source, module, files={"system/outside.h": f"#define N {n}"})) for n in (1, 2)]
    assert results[0] != results[1]


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["nvrtc", pytest.param("nvcc", marks=needs_nvcc)])
def test_options_from_an_nvcc_build_reach_their_stages(tmp_path, compiler):
    source = """
        static_assert(__cplusplus >= 202002L && FROM_D == 2 && FROM_INCLUDE);
        __global__ void k(float* x) {
          float v[64];
          for (int i = 0; i < 64; i++) v[i] = __sinf(x[i * threadIdx.x]);
          __syncthreads();
          for (int i = 0; i < 64; i++) x[i] = v[i] / v[63 - i];
        }
    """
    options = (
        '"-O3", "--expt-relaxed-constexpr", "-Xcompiler", "-fPIC", "-std=c++20", "-Xptxas=-v", "-maxrregcount", "24"'
    )
    options += ', "-use_fast_math", "-DFROM_D=2", "-Iinc", "-include", "first.h"'
    module = f'sources = "k.cu"\ncompiler = "{compiler}"\noptions = [{options}]\nptx = 90'
    result = build(tmp_path, source, module, files={"inc/first.h": "#define FROM_INCLUDE 1"})
    kernel = images(result)[0].kernels[0]
    assert kernel.registers == 24
    assert kernel.spill_bytes > 0
    assert f"{kernel.spill_bytes} bytes spill stores" in result.messages[0]
    assert b"div.approx" in code(result)[1]


SPLIT = {
    "main.cu": """
        extern __device__ float helper(float);
        extern __device__ int calls;
        namespace { __device__ int private_count; }
        template <class T> __global__ void apply(T* x) { *x = helper(*x) + calls++ + private_count++; }
        static __global__ void hidden(short n) {}
    """,
    "helpers.cu": """
        namespace { __device__ int private_count; }
        __device__ int calls, only_the_host_reads_this;
        __device__ float helper(float x) { return x * 3 + private_count++; }
    """,
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("link", "compiler"),
    [
        ("rdc", "auto"),
        ("lto", "auto"),
        pytest.param("rdc", "nvcc", marks=needs_nvcc),
        pytest.param("lto", "nvcc", marks=needs_nvcc),
    ],
)
def test_linked_sources_become_one_image(tmp_path, link, compiler):
    module = f"""
        sources = "*.cu"
        link = "{link}"
        kernels = "apply<float>"
        compiler = "{compiler}"
        options = ["-lineinfo", "-w"]
    """
    result, elsewhere = (build(tmp_path / name, None, module, files=SPLIT, cache=False) for name in ("a", "bb"))
    (image,) = images(result)
    assert image.source == "helpers.cu+main.cu"
    assert {kernel.signature for kernel in image.kernels} == {"apply<float>(float* x)", "hidden(short n)"}
    assert {"calls", "only_the_host_reads_this"} <= {variable.name for variable in image.variables}
    assert all(kernel.spill_bytes == 0 for kernel in image.kernels)
    assert result.package.read_bytes() == elsewhere.package.read_bytes()


def test_a_kernel_can_launch_a_kernel_in_a_linked_module(tmp_path):
    source = """
        template <int N> __global__ void child(int* x) { x[threadIdx.x] = N; }
        __global__ void parent(int* x) { child<2><<<1, 32>>>(x); }
    """
    result = build(tmp_path, source, 'sources = "k.cu"\nlink = "rdc"')
    assert {kernel.signature for kernel in kernels(result).values()} == {"parent(int* x)", "child<2>(int* x)"}
    assert len(read_cubin(code(result)[0]).kernels) >= 2
    assert result.messages == ()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("link", "complaint"), [("", 'set link = "rdc"'), ('link = "rdc"', "missing"), ('link = "lto"', "missing")]
)
def test_an_undefined_function_is_named(tmp_path, link, complaint):
    with pytest.raises(cudaaot.CompileError, match=complaint):
        build(
            tmp_path,
            "__device__ int missing();\n__global__ void k(int* x) { *x = missing(); }",
            f'sources = "k.cu"\n{link}',
        )
