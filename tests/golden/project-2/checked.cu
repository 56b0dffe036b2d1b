#include <cuda.h>

#include <cuda/std/mdspan>
#include <cuda/std/span>

#if __CUDA_ARCH__ >= 900
constexpr int kShared = 2048;
#else
constexpr int kShared = 1024;
#endif

template <class T, int VEC>
__global__ void norm(const T* x, T* w, const T* bias, T* out, int d, int x_stride) {
    if (threadIdx.x < d) out[blockIdx.x * d + threadIdx.x] = x[blockIdx.x * x_stride + threadIdx.x] * w[threadIdx.x];
}

struct Tiling {
    void* out;
    int rows;
    bool paired;
};
__global__ void tiles(const __grid_constant__ CUtensorMap map, Tiling p) { *static_cast<int*>(p.out) = p.rows; }

using Matrix = cuda::std::mdspan<const float, cuda::std::extents<int, cuda::std::dynamic_extent, 4>>;
__global__ void views(Matrix matrix, cuda::std::span<float> sums) {
    if (threadIdx.x < matrix.extent(0)) sums[threadIdx.x] = matrix(threadIdx.x, 0) + matrix(threadIdx.x, 3);
}

__global__ void unchecked(int* p) { *p = kShared; }
