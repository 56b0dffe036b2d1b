// Each kernel writes out what it was given, as doubles, so that the GPU's own reading of the bytes is what is checked.
#include <cuda/std/complex>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

template <class... Values>
__device__ void report(double* out, Values... values) { ((*out++ = double(values)), ...); }

enum class Mode : short { slow = -3, fast = 7 };

__global__ void integers(double* out, signed char a, unsigned char b, short c, unsigned short d, int e, unsigned f,
                         long long g, unsigned long long h, __int128 i, bool j, Mode k) {
    report(out, a, b, c, d, e, f, g, h, (long long)(i >> 64), (long long)i, j, short(k));
}

__global__ void reals(double* out, __half a, __nv_bfloat16 b, __nv_fp8_e4m3 c, __nv_fp8_e5m2 d, float e, double f,
                      cuda::std::complex<float> g, double2 h, __half2 i) {
    report(out, float(a), float(b), float(c), float(d), e, f, g.real(), g.imag(), h.x, h.y, float(i.x), float(i.y));
}

__global__ void pointer_then_short(int* out, short value) { *out = value; }

struct Padded {
    char small;
    double large;
};
__global__ void padded(char a, float4 b, Padded c, double* out) { report(out, a, b.x, b.y, b.z, b.w, c.small, c.large); }

struct Large {
    int values[1280];
};
__global__ void large(Large all, int* out) {
    for (int i = 0; i < 1280; i++) out[i] = all.values[i];
}

struct Empty {};
struct Nested : Padded {
    Padded pair[2];
    const float* data;
    int low : 3;
    unsigned high : 9;
    union {
        int whole;
        float real;
    };
};
__global__ void nested(Empty, Nested n, double* out) {
    report(out, n.small, n.large, n.pair[0].small, n.pair[1].large, n.data[1], n.low, n.high, n.real);
}

__global__ void narrow_arrays(const __nv_bfloat16* a, const __nv_fp8_e4m3* b, const __half* c, float* out) {
    int i = threadIdx.x;
    out[i] = float(a[i]) + float(b[i]) + float(c[i]);
}
