#include <cuda.h>

enum class Mode : short { fast = -1, exact = 2 };

struct Config {
    Mode mode;
    unsigned low : 3, high : 5;
    float weights[3];
    union {
        int whole;
        float real;
    } either;
    const double* input;
};

__constant__ float table[4] = {1, 2, 3, 4};
__device__ unsigned calls;

__global__ void configured(char c, float4 v, Config config, float* out) {
    *out = c + v.w + config.weights[2] + config.high + table[1];
    calls++;
}

template <class Box, int Swizzle>
union TensorMapOf {
    CUtensorMap map;
    Box* box;
};
__global__ void mapped(const __grid_constant__ TensorMapOf<const float[8][16], 64> tiles) {}

__global__ void clear(int* p) { *p = 0; }
__global__ void clear(float* p) { *p = 0; }
