// The GEMM for sm_80 and every later GPU. A block computes one tile of C. All its threads copy A and B into a ring of
// shared memory with cp.async, some stages ahead of where they multiply with ldmatrix and mma.sync.
#pragma once

#include "common.cuh"

namespace ampere {

using namespace cute;

constexpr int TileK = 32;  // two steps of mma.sync
constexpr int Chunk = 8;   // the elements in one copy of 16 bytes

template <class T, int TileM, int TileN>
struct Plan {
    // In a large tile, each warp takes 64 × 64.
    static constexpr int WarpsM = TileN < 128 ? 4 : 2;
    static constexpr int WarpsN = TileN < 128 ? 1 : TileN / 64;
    static constexpr int Threads = 32 * WarpsM * WarpsN;
    // As many as fit the static shared memory that every GPU allows.
    static constexpr int Stages = 48 * 1024 / ((TileM + TileN) * TileK * sizeof(T));

    using Instruction =
        conditional_t<is_same_v<T, float16>, SM80_16x8x16_F32F16F16F32_TN, SM80_16x8x16_F32BF16BF16F32_TN>;
    // Two instructions side by side, so that one ldmatrix fetches B for both.
    using Mma = TiledMMA<MMA_Atom<Instruction>, Layout<Shape<Int<WarpsM>, Int<WarpsN>, _1>>,
                         Tile<Int<16 * WarpsM>, Int<16 * WarpsN>, _16>>;
};

// One stage of A or B. The swizzle spreads the eight rows that ldmatrix reads at once over all the banks.
template <class T, int Rows>
struct alignas(16) Stage {
    T data[Rows * TileK];

    __device__ auto tensor() {
        auto rows = Layout<Shape<Int<Rows>, Int<TileK>>, Stride<Int<TileK>, _1>>{};
        return make_tensor(make_smem_ptr(&data[0]), composition(Swizzle<2, 3, 3>{}, rows));
    }
};

// One thread's part in copying a tile's rows of A or B, from left to right. What lies outside the matrix becomes zero.
template <class T, int Threads>
struct Reader {
    static constexpr int PerRow = TileK / Chunk;
    int row = threadIdx.x / PerRow, column = threadIdx.x % PerRow * Chunk;
    const T* next;
    int k, rows_left, columns_left;

    __device__ Reader(const T* matrix, int rows, int k, int top)
        : next(matrix + int64_t(top + row) * k + column), k(k), rows_left(rows - top - row), columns_left(k - column) {}

    template <int Rows>
    __device__ void fetch(Stage<T, Rows>& stage) {
        constexpr int RowsAtOnce = Threads / PerRow;
        CUTE_UNROLL
        for (int down = 0; down < Rows; down += RowsAtOnce) {
            if (Rows < RowsAtOnce && row >= Rows) break;
            auto source = reinterpret_cast<const uint4*>(next + int64_t(down) * k);
            // The swizzle repeats every eight rows.
            auto place = reinterpret_cast<uint4*>(&stage.tensor()(row, column) + down * TileK);
            SM80_CP_ASYNC_CACHEGLOBAL_ZFILL<uint4>::copy(*source, *place, down < rows_left && columns_left > 0);
        }
        next += TileK;
        columns_left -= TileK;
    }
};

// Copies this warp's operands for one step from a stage into registers.
template <class Copy, class T, int Rows, class Registers>
__device__ void hold(Copy tiled, Stage<T, Rows>& stage, Registers& registers, int step) {
    auto share = tiled.get_slice(threadIdx.x);
    copy(tiled, share.partition_S(stage.tensor())(_, _, step), share.retile_D(registers)(_, _, step));
}

// The grid is one block for each tile.
template <class T, int TileM, int TileN, class Epilogue>
__global__ void __launch_bounds__(Plan<T, TileM, TileN>::Threads)
gemm(const T* a, const T* b, T* c, int m, int n, int k, Epilogue epilogue) {
    using P = Plan<T, TileM, TileN>;
    __shared__ Stage<T, TileM> ring_a[P::Stages];
    __shared__ Stage<T, TileN> ring_b[P::Stages];

    Corner corner = Tiles<TileM, TileN>(m, n).corner(blockIdx.x);
    Reader<T, P::Threads> reader_a(a, m, k, corner.top), reader_b(b, n, k, corner.left);
    // Past the end of k this fetches zeros, so the count of stages in flight never changes.
    auto fetch = [&](int stage) {
        reader_a.fetch(ring_a[stage]);
        reader_b.fetch(ring_b[stage]);
        cp_async_fence();
    };

    typename P::Mma mma;
    auto share = mma.get_slice(threadIdx.x);
    Tensor held_a = share.partition_fragment_A(ring_a[0].tensor());  // (values, repeats, step)
    Tensor held_b = share.partition_fragment_B(ring_b[0].tensor());
    auto load = [&](int stage, int step) {
        using Ldmatrix = Copy_Atom<SM75_U32x4_LDSM_N, T>;
        hold(make_tiled_copy_A(Ldmatrix{}, mma), ring_a[stage], held_a, step);
        hold(make_tiled_copy_B(Ldmatrix{}, mma), ring_b[stage], held_b, step);
    };
    Tensor sums = partition_fragment_C(mma, Shape<Int<TileM>, Int<TileN>>{});
    clear(sums);

    for (int stage = 0; stage < P::Stages; ++stage) fetch(stage);
    cp_async_wait<P::Stages - 1>();
    __syncthreads();
    load(0, 0);
    // Each step is multiplied while the one after it is loaded.
    CUTE_NO_UNROLL
    for (int depth = 0, stage = 0; depth < k; depth += TileK) {
        load(stage, 1);
        cute::gemm(mma, held_a(_, _, 0), held_b(_, _, 0), sums);

        cp_async_wait<P::Stages - 2>();
        __syncthreads();  // the next stage has arrived, and no warp needs this one any more
        int next = stage + 1 < P::Stages ? stage + 1 : 0;
        load(next, 0);
        fetch(stage);
        cute::gemm(mma, held_a(_, _, 1), held_b(_, _, 1), sums);
        stage = next;
    }
    cp_async_wait<0>();

    // A thread's sums come in pairs of neighbouring columns.
    struct alignas(4) Pair { T first, second; };
    Tensor places = share.partition_C(make_identity_tensor(Shape<Int<TileM>, Int<TileN>>{}));
    CUTE_UNROLL
    for (int i = 0; i < size(sums); i += 2) {
        int row = corner.top + get<0>(places(i)), column = corner.left + get<1>(places(i));
        if (row < m && column < n) {
            Pair pair{T(epilogue(sums(i), row, column)), T(epilogue(sums(i + 1), row, column + 1))};
            *reinterpret_cast<Pair*>(c + int64_t(row) * n + column) = pair;
        }
    }
}

}  // namespace ampere
