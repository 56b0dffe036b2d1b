#include "calls.h"

__global__ void saxpy(float a, const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}

// hidden = x * weight + bias, and out = alpha * row_scale * gate * hidden + beta * residual. The grid is (rows, batch).
template <class T>
__global__ void gated(Gated<T> p) {
    int row = blockIdx.x, batch = blockIdx.y;
    float scale = p.alpha * p.row_scale[batch * p.row_scale_batch_stride + row];
    for (int i = threadIdx.x; i < p.columns; i += blockDim.x) {
        auto at = [&](long batch_stride, long row_stride) { return batch * batch_stride + row * row_stride + i; };
        float hidden = float(p.x[at(p.x_batch_stride, p.x_row_stride)]) * float(p.weight[i]) + float(p.bias[i]);
        float gate = p.gate[at(p.gate_batch_stride, p.gate_row_stride)];
        float residual = p.residual[at(p.residual_batch_stride, p.residual_row_stride)];
        if (p.silu) gate /= 1 + expf(-gate);
        if (p.causal && i > row + p.causal_offset) gate = 0;
        float out = scale * gate * hidden + p.beta * residual;
        p.hidden[at(p.hidden_batch_stride, p.hidden_row_stride)] = T(hidden);
        p.out[at(p.out_batch_stride, p.out_row_stride)] = T(p.clamp ? fminf(fmaxf(out, p.low), p.high) : out);
    }
}

template <class T, int VEC>
struct alignas(VEC * sizeof(T)) Pack {
    T values[VEC];
};

// A block of whole warps for each row, which it keeps as floats in shared memory, after the warps' sums.
template <class T, int VEC>
__global__ void rmsnorm(const T* x, T* w, const T* bias, T* out, int d, int x_stride, float eps) {
    using P = Pack<T, VEC>;
    extern __shared__ float sums[];
    float* row = sums + Traits<T>::kSmemSize / sizeof(float);

    float squares = 0;
    for (int i = threadIdx.x; i < d / VEC; i += blockDim.x) {
        P pack = reinterpret_cast<const P*>(x + blockIdx.x * x_stride)[i];
        for (int j = 0; j < VEC; ++j) {
            float value = row[i * VEC + j] = pack.values[j];
            squares += value * value;
        }
    }
    for (int distance = 16; distance > 0; distance /= 2) squares += __shfl_xor_sync(~0u, squares, distance);
    if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = squares;
    __syncthreads();
    float total = 0;
    for (int warp = 0; warp < blockDim.x / 32; ++warp) total += sums[warp];
    float scale = rsqrtf(total / d + eps);

    for (int i = threadIdx.x; i < d / VEC; i += blockDim.x) {
        P pack = reinterpret_cast<const P*>(w)[i], shift = bias ? reinterpret_cast<const P*>(bias)[i] : P{};
        for (int j = 0; j < VEC; ++j)
            pack.values[j] = T(row[i * VEC + j] * scale * float(pack.values[j]) + float(shift.values[j]));
        reinterpret_cast<P*>(out + long(blockIdx.x) * d)[i] = pack;
    }
}
