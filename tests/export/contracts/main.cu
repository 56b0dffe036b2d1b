#include <cuda/std/mdspan>
#include <cuda/std/span>

using Matrix = cuda::std::mdspan<float, cuda::std::extents<int, cuda::std::dynamic_extent, 4>>;
struct Views { Matrix matrix; int count; };

template <class T> __global__ void copy(const T* in, T* out) { *out = *in; }
__global__ void first(cuda::std::span<const float> in, Matrix out) { out(0, 0) = in[0]; }
__global__ void clear(Views views) { views.matrix(0, 0) = 0; }
