#include "tiles.cuh"

struct Shift {
    const void* x;
    const void* bias;
    short rows;
    int2 size;
    struct {
        float* out;
        long long pitch;
    } inner;
    unsigned char scale;
};
__global__ void shift(Shift p) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, row = i / p.size.x, column = i % p.size.x;
    float bias = p.bias ? p.scale * ((const float*)p.bias)[column] : 0;
    if (row < p.rows) p.inner.out[row * p.inner.pitch + column] = ((const float*)p.x)[i] + bias;
}

__global__ void first_tile(const __grid_constant__ CUtensorMap map, int columns, float* out) {
    copy_first_tile(map, 8 * min(columns, 16), out);
}

__global__ void spread(int* out, int n) {
    for (int i = blockIdx.x * 64 + threadIdx.x; i < n; i += gridDim.x * 64) out[i] = gridDim.x;
}

// The tests give these contracts of their own.
__global__ void numbers(long long a, long long b, long long c, long long expected) {}
__global__ void arrays(const float* x, void* y, float4* z, int m, unsigned char n, unsigned long long k) {}

namespace c10 {
struct alignas(2) Half { unsigned short x; };
}
__global__ void widths(c10::Half* halves, float* floats, char n) {}
