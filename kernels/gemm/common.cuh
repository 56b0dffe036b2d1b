// What both paths share. Each computes C = epilogue(A · Bᵀ) for row-major A (m × k), B (n × k) and C (m × n), and
// accumulates in float. The rows of all three are multiples of 16 bytes.
//
// An epilogue is a struct that the kernel takes by value, and calls as `epilogue(sum, row, column)` for each element.
// It may be called again for one on the edge of C, and that result dropped, so it must have no side effect.
#pragma once

#include <cute/tensor.hpp>

// Spelled as cudaaot spells dtypes.
using float16 = cute::half_t;
using bfloat16 = cute::bfloat16_t;
using float8_e4m3fn = cute::float_e4m3_t;

// The elements of C. A sum needs more range and precision than fp8 has.
template <class T>
using Output = cute::conditional_t<sizeof(T) == 1, bfloat16, T>;

struct Scale {
    float alpha;

    __device__ float operator()(float sum, int, int) const { return alpha * sum; }
};

// Lets the next kernel start, then waits for the results of the one before. Both matter only with `dependent=True`.
inline __device__ void take_turn() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The first row and column of a tile.
struct Corner {
    int top, left;
};

// Numbers the tiles of C down narrow bands, not along whole rows. The blocks that run together then cover a near
// square, and find most of their rows of A and B in L2.
template <int TileM, int TileN>
struct Tiles {
    static constexpr int Band = 16;
    int down, across;

    __device__ Tiles(int m, int n) : down(cute::ceil_div(m, TileM)), across(cute::ceil_div(n, TileN)) {}

    __device__ int count() const { return down * across; }

    __device__ Corner corner(int tile) const {
        int top = tile / (Band * across) * Band;
        int height = min(Band, down - top);
        int within = tile - top * across;
        return {(top + within % height) * TileM, within / height * TileN};
    }
};
