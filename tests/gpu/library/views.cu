#include <cuda/std/mdspan>
#include <cuda/std/span>

using namespace cuda::std;

// Each writes its extents, and then its elements in C order.
template <class Matrix>
__device__ void list(Matrix m, span<float> out) {
    out[0] = m.extent(0), out[1] = m.extent(1);
    for (int i = 0; i < m.size(); i++) out[2 + i] = m(i / m.extent(1), i % m.extent(1));
    out[out.size() - 1] = out.size();
}
__global__ void right(mdspan<const float, dextents<int, 2>> m, span<float> out) { list(m, out); }
__global__ void left(mdspan<const float, extents<size_t, 4, dynamic_extent>, layout_left> m, span<float> out) { list(m, out); }
__global__ void strided(mdspan<const float, dextents<signed char, 2>, layout_stride> m, span<float> out) { list(m, out); }

struct Views {
    span<const int, 4> four;
    mdspan<float4, dextents<unsigned, 1>, layout_stride> vectors;
    span<const float2> pairs;
};
__global__ void held(Views v) { v.vectors(v.vectors.extent(0) - 1).y = v.four[3] + v.pairs.size(); }
