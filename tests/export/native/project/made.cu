// Parameters that a launch makes from an array.
#include <cuda/std/mdspan>
#include <cuda/std/span>

#include "../../../gpu/library/tiles.cuh"

using namespace cuda::std;

constexpr int ARCH = __CUDA_ARCH__;

struct Spans {
    int before;
    span<const float2> pairs;
    span<const int, 4> four;
};
__global__ void views(mdspan<const float, extents<int, dynamic_extent, 4>> right,
                      mdspan<float, extents<size_t, 3, dynamic_extent>, layout_left> left,
                      mdspan<const short, dextents<signed char, 2>, layout_stride> strided, Spans in) {}

struct Held {
    int before;
    TensorMapOf<double[4]> map;
};
__global__ void maps(const __grid_constant__ TensorMapOf<const short[2][4][16], 32> declared,
                     const __grid_constant__ Held held) {}
