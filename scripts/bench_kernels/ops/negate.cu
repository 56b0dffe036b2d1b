#include <cuda_fp16.h>

template <class T>
__global__ void negate(const T* x, T* out, int n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = -x[i];
}
