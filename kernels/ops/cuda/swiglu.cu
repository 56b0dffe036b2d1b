// silu(gate) * up, with a thread for each element.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

__device__ inline float sigmoid(float x) { return 1 / (1 + expf(-x)); }

template <class T>
__global__ void swiglu(const T* gate, const T* up, T* out, size_t n) {
    size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float g = gate[i];
    out[i] = T(g * sigmoid(g) * float(up[i]));
}

template <class T>
__global__ void swiglu_backward(const T* grad, const T* gate, const T* up, T* dgate, T* dup, size_t n) {
    size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float g = gate[i], s = sigmoid(g);
    dgate[i] = T(float(grad[i]) * float(up[i]) * s * (1 + g * (1 - s)));
    dup[i] = T(float(grad[i]) * g * s);
}
