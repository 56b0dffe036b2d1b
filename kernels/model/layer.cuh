// What a feed-forward layer needs beside its two GEMMs: the norm, and an epilogue for each.
#pragma once

#include "../gemm/common.cuh"

// The exact form, with erf.
struct Gelu {
    __device__ float operator()(float sum, int, int) const { return 0.5f * sum * (1.0f + erff(sum * 0.70710678f)); }
};

// `x` may be the GEMM's own output: each element is read before it is written, by the thread whose sum it is.
struct AddResidual {
    const float16* x;
    int width;

    __device__ float operator()(float sum, int row, int column) const {
        return sum + float(x[int64_t(row) * width + column]);
    }
};

struct alignas(16) Eight {
    float16 values[8];
};

constexpr int NormThreads = 256;

// The sum of one value from each thread, returned to all of them.
inline __device__ float block_sum(float value) {
    __shared__ float of_warp[NormThreads / 32];
    for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    float sum = 0;
    for (float part : of_warp) sum += part;
    return sum;
}

// One block for each row. `width` is a multiple of 8.
__global__ void __launch_bounds__(NormThreads)
rms_norm(const float16* x, const float16* gain, float16* out, int width, float epsilon) {
    take_turn();
    auto row = reinterpret_cast<const Eight*>(x + int64_t(blockIdx.x) * width);
    auto out_row = reinterpret_cast<Eight*>(out + int64_t(blockIdx.x) * width);

    float squares = 0;
    for (int i = threadIdx.x; i < width / 8; i += NormThreads) {
        Eight eight = row[i];
        for (float16 value : eight.values) squares += float(value) * float(value);
    }
    float scale = rsqrtf(block_sum(squares) / width + epsilon);

    for (int i = threadIdx.x; i < width / 8; i += NormThreads) {
        Eight eight = row[i], gains = reinterpret_cast<const Eight*>(gain)[i];
        for (int j = 0; j < 8; ++j) eight.values[j] = float16(float(eight.values[j]) * scale * float(gains.values[j]));
        out_row[i] = eight;
    }
}
