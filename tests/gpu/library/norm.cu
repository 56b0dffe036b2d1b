#include <cuda_fp16.h>

template <class T>
struct Traits {
    static constexpr int kSmemSize = 4 * sizeof(T);
};

template <class T, int VEC>
__global__ void rmsnorm(const T* x, T* w, const T* bias, T* out, int d, int x_stride, float eps) {
    extern __shared__ float row[];
    for (int i = threadIdx.x * VEC; i < d; i += blockDim.x * VEC)
        for (int j = i; j < i + VEC; j++) row[j] = float(x[blockIdx.x * x_stride + j]);
    __syncthreads();
    float sum = 0;
    for (int i = 0; i < d; i++) sum += row[i] * row[i];
    for (int i = threadIdx.x; i < d; i += blockDim.x)
        out[blockIdx.x * d + i] = T(row[i] * rsqrtf(sum / d + eps) * float(w[i]) + (bias ? float(bias[i]) : 0));
}
