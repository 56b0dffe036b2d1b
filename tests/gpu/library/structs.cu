#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "tiles.cuh"

enum class Mode : short { slow = -3, fast = 7 };
struct Empty {};
struct Point {
    float x, y, z;
};
struct Operand {
    const float* data;
    long long strides[2];
};
struct Pair {
    const float* ends[2];
};
struct Params {
    Operand operands[2];
    float* out;
    const Point* points;
    void* scratch;
    Pair pair;
    __half scale;
    __nv_bfloat16 shift;
    __nv_fp8_e4m3 tiny;
    Mode mode;
    bool flag;
    int low : 3;
    unsigned high : 9;
    uint2 size;
    double weight;
    Empty nothing;
    union {
        const int* index;
        struct {
            int begin, end;
        };
    };
};
__global__ void deep(int before, Params p, float* after) {
    float values[] = {p.operands[1].data[p.operands[1].strides[0]], float(p.scale), float(p.shift), float(p.tiny),
                      float(p.mode), float(p.low), float(p.high), float(p.size.y), float(p.end), float(before)};
    for (int i = 0; i < 10; i++) p.out[i] = values[i];
}

struct Many {
    const float* inputs[600];
    float* out;
};
__global__ void many(Many m) {
    for (const float* input : m.inputs) *m.out += *input;
}

union Either {
    float* reals;
    unsigned long long bits;
};
__global__ void either(Either e, Pair pair, Point point) {}

struct Tiled {
    TensorMapOf<const float[8][16]> declared;
    CUtensorMap plain;
    float* out;
};
__global__ void tiled(const __grid_constant__ Tiled t) {
    copy_first_tile(blockIdx.x ? t.plain : t.declared.map, 128, t.out + 128 * blockIdx.x);
}
__global__ void stores(const __grid_constant__ TensorMapOf<__half[2][4][16], 32> map) {}
