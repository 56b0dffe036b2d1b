// The extension's launches. This file has no header of PyTorch's, which nvcc would take a minute to read.
#include "calls.cu"

void launch_saxpy(float a, const float* x, float* y, int n, cudaStream_t stream) {
    saxpy<<<(n + 255) / 256, 256, 0, stream>>>(a, x, y, n);
}

template <class T>
void launch_gated(const Gated<T>& p, cudaStream_t stream) {
    gated<<<dim3(p.rows, p.batch), 128, 0, stream>>>(p);
}

template <class T>
void launch_rmsnorm(int vec, const T* x, T* w, const T* bias, T* out, int rows, int d, int x_stride, float eps,
                    cudaStream_t stream) {
    auto kernel = vec == 4 ? rmsnorm<T, 4> : rmsnorm<T, 1>;
    int block = min(1024, (d / vec + 31) / 32 * 32);
    kernel<<<rows, block, Traits<T>::kSmemSize + 4 * d, stream>>>(x, w, bias, out, d, x_stride, eps);
}

#define INSTANTIATE(T)                                         \
    template void launch_gated(const Gated<T>&, cudaStream_t); \
    template void launch_rmsnorm(int, const T*, T*, const T*, T*, int, int, int, float, cudaStream_t);

INSTANTIATE(float)
INSTANTIATE(__half)
INSTANTIATE(__nv_bfloat16)
