// RMS normalisation, with a block for each row. Sums are in float whatever T is.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

__device__ inline float warp_sum(float value) {
    for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
    return value;
}

// Every thread gets the sum.
__device__ inline float block_sum(float value) {
    __shared__ float sums[32];
    unsigned lane = threadIdx.x % 32;
    value = warp_sum(value);
    __syncthreads();  // an earlier call may still be reading `sums`
    if (lane == 0) sums[threadIdx.x / 32] = value;
    __syncthreads();
    return warp_sum(lane < blockDim.x / 32 ? sums[lane] : 0);
}

template <class T>
__device__ float inverse_rms(const T* row, int d, float eps) {
    float squares = 0;
    for (unsigned i = threadIdx.x; i < d; i += blockDim.x) squares += float(row[i]) * float(row[i]);
    return rsqrtf(block_sum(squares) / d + eps);
}

template <class T>
__global__ void rmsnorm(const T* x, const T* w, T* out, int d, float eps) {
    size_t start = size_t(blockIdx.x) * d;
    x += start, out += start;
    float scale = inverse_rms(x, d, eps);
    for (unsigned i = threadIdx.x; i < d; i += blockDim.x) out[i] = T(float(x[i]) * scale * float(w[i]));
}

// Each row adds its part to `dw`, which must start as zeros.
template <class T>
__global__ void rmsnorm_backward(const T* grad, const T* x, const T* w, T* dx, float* dw, int d, float eps) {
    size_t start = size_t(blockIdx.x) * d;
    grad += start, x += start, dx += start;
    float scale = inverse_rms(x, d, eps), dot = 0;
    for (unsigned i = threadIdx.x; i < d; i += blockDim.x) dot += float(grad[i]) * float(w[i]) * float(x[i]);
    float through_scale = block_sum(dot) * scale * scale / d;
    for (unsigned i = threadIdx.x; i < d; i += blockDim.x) {
        dx[i] = T(scale * (float(grad[i]) * float(w[i]) - float(x[i]) * through_scale));
        atomicAdd(&dw[i], float(grad[i]) * float(x[i]) * scale);
    }
}
