// The GEMM for sm_90a. A block stays on its multiprocessor and works through many tiles of C. One producer thread keeps
// a ring of shared memory full by TMA. Each consumer warpgroup multiplies 64 rows of the tile with wgmma, and stores
// them by TMA while the producer already loads the next tile.
//
// TMA reads zeros outside an array and writes nothing there, which is all that ragged edges need.
#pragma once

#include <cuda.h>

#include "common.cuh"

#include <cutlass/arch/barrier.h>
#include <cutlass/arch/reg_reconfig.h>

namespace hopper {

using namespace cute;
using cutlass::arch::ClusterBarrier;
using cutlass::arch::ClusterTransactionBarrier;
using cutlass::arch::NamedBarrier;

constexpr int Warpgroup = 128;  // threads
constexpr int Slice = 64;       // the rows that one wgmma covers
constexpr int RowBytes = 128;   // of a stage of A or B: the widest swizzle

// A CUtensorMap that says which box and swizzle it must have, so that a launch can make it from an array.
template <class Box, int Swizzle>
union TensorMapOf {
    CUtensorMap map;
    Box* box;
};

// Row-major tiles in shared memory whose rows are exactly one swizzle wide, as TMA writes and reads them.
template <class T, int Rows, int Columns, int Count>
__device__ auto swizzled(void* first) {
    constexpr int Bytes = Columns * sizeof(T);
    static_assert(Bytes == 32 || Bytes == 64 || Bytes == 128);
    using Atom = conditional_t<Bytes == 128, GMMA::Layout_K_SW128_Atom<T>,
                               conditional_t<Bytes == 64, GMMA::Layout_K_SW64_Atom<T>, GMMA::Layout_K_SW32_Atom<T>>>;
    auto layout = tile_to_shape(Atom{}, Shape<Int<Rows>, Int<Columns>, Int<Count>>{});
    return make_tensor(make_smem_ptr(static_cast<T*>(first)), layout);
}

template <class T, int N>
using Wgmma = decltype(make_tiled_mma(GMMA::ss_op_selector<T, T, float, Shape<Int<Slice>, Int<N>, _32>>()));

// Where one side is in the ring. The phase flips at each lap, as that of the barriers does.
template <int Stages>
struct Cursor {
    int stage = 0, phase = 0;

    __device__ void advance() {
        if (++stage == Stages) {
            stage = 0;
            phase ^= 1;
        }
    }
};

// A block's shared memory. On sm_90a it may be static beyond 48 KB, so no launch has to know its size.
template <class T, int TileM, int TileN>
struct Shared {
    static constexpr int TileK = RowBytes / sizeof(T);
    static constexpr int Consumers = TileM / Slice;
    // Low tiles leave room for a second block, which may be the next kernel's.
    static constexpr int Stages = (Consumers > 1 ? 192 : 96) * 1024 / ((TileM + TileN) * RowBytes);
    // C leaves in strips, since a whole tile would take the place of a stage or two.
    static constexpr int Strip = TileN < 64 ? TileN : 64;

    // Low tiles are for few rows. They load A in short boxes, and leave out those that would hold nothing but zeros.
    static constexpr int RowsOfA = Consumers > 1 ? TileM : 8;

    using MapA = TensorMapOf<const T[RowsOfA][TileK], RowBytes>;
    using MapB = TensorMapOf<const T[TileN][TileK], RowBytes>;
    using MapC = TensorMapOf<Output<T>[Slice][Strip], Strip * sizeof(Output<T>)>;

    alignas(1024) char a[Stages][TileM * RowBytes];
    alignas(1024) char b[Stages][TileN * RowBytes];
    alignas(1024) Output<T> c[Consumers][2][Slice * Strip];
    uint64_t full[Stages], empty[Stages];

    __device__ auto ring_a() { return swizzled<T, TileM, TileK, Stages>(a); }
    __device__ auto ring_b() { return swizzled<T, TileN, TileK, Stages>(b); }
    __device__ auto strips(int consumer) { return swizzled<Output<T>, Slice, Strip, 2>(c[consumer]); }
};

template <class T, int TileM, int TileN>
__device__ void produce(Shared<T, TileM, TileN>& shared, const CUtensorMap& a, const CUtensorMap& b,
                        int m, int n, int k) {
    using S = Shared<T, TileM, TileN>;
    constexpr auto hint = uint64_t(TMA::CacheHintSm90::EVICT_NORMAL);

    Tiles<TileM, TileN> tiles(m, n);
    Cursor<S::Stages> at;
    for (int tile = blockIdx.x; tile < tiles.count(); tile += gridDim.x) {
        auto [top, left] = tiles.corner(tile);
        // What is left in the stage below these rows reaches only rows of C that do not exist.
        int rows = round_up(min(m - top, TileM), Int<S::RowsOfA>{});
        CUTE_NO_UNROLL
        for (int depth = 0; depth < k; depth += S::TileK, at.advance()) {
            uint64_t* full = &shared.full[at.stage];
            ClusterBarrier::wait(&shared.empty[at.stage], at.phase ^ 1);  // the lap before, so the first does not wait
            ClusterTransactionBarrier::arrive_and_expect_tx(full, (rows + TileN) * RowBytes);
            CUTE_UNROLL
            for (int row = 0; row < TileM; row += S::RowsOfA) {
                if (row > 0 && row >= rows) break;
                SM90_TMA_LOAD_2D::copy(&a, full, hint, &shared.a[at.stage][row * RowBytes], depth, top + row);
            }
            SM90_TMA_LOAD_2D::copy(&b, full, hint, shared.b[at.stage], depth, left);
        }
    }
}

// One warpgroup, and its slice of each tile.
template <class T, int TileM, int TileN>
struct Consumer {
    using S = Shared<T, TileM, TileN>;
    using Mma = Wgmma<T, TileN>;

    S& shared;
    int index, thread;
    Cursor<S::Stages> at;
    int buffer = 0;  // which of its two strips is filled next

    // Returns this thread's share of the slice's sums.
    __device__ auto multiply(int k) {
        Mma mma;
        auto share = mma.get_slice(0);  // all threads pass the same descriptors of shared memory
        Tensor slice = local_tile(shared.ring_a(), Shape<Int<Slice>, Int<S::TileK>>{}, make_coord(index, 0));
        Tensor a = share.partition_fragment_A(slice);            // (descriptor, 1, step, stage)
        Tensor b = share.partition_fragment_B(shared.ring_b());  // the same
        Tensor sums = partition_fragment_C(mma, Shape<Int<Slice>, Int<TileN>>{});
        clear(sums);

        int earlier = 0;
        CUTE_NO_UNROLL  // unrolling hides nothing here, and only adds arithmetic on addresses
        for (int depth = 0; depth < k; depth += S::TileK, at.advance()) {
            ClusterBarrier::wait(&shared.full[at.stage], at.phase);
            warpgroup_fence_operand(sums);
            warpgroup_arrive();
            cute::gemm(mma, a(_, _, _, at.stage), b(_, _, _, at.stage), sums);
            warpgroup_commit_batch();
            // Waiting only for the stage before keeps the tensor cores busy with this one.
            warpgroup_wait<1>();
            if (depth > 0) release(earlier);
            earlier = at.stage;
        }
        warpgroup_wait<0>();
        warpgroup_fence_operand(sums);
        release(earlier);
        return sums;
    }

    __device__ void release(int stage) {
        if (thread % 32 == 0) ClusterBarrier::arrive(&shared.empty[stage]);
    }

    template <class Sums, class Epilogue>
    __device__ void store(const Sums& sums, const CUtensorMap& c, int top, int left, int m, int n, Epilogue epilogue) {
        Tensor places = Mma{}.get_slice(thread).partition_C(make_identity_tensor(Shape<Int<Slice>, Int<TileN>>{}));
        // A thread's sums run from left to right, so each strip is a run of them, laid out as a narrower wgmma's.
        auto shape = partition_shape_C(Wgmma<T, S::Strip>{}, Shape<Int<Slice>, Int<S::Strip>>{});
        Tensor values = make_tensor<Output<T>>(shape);
        CUTE_UNROLL
        for (int strip = 0; strip < TileN / S::Strip; ++strip) {
            CUTE_UNROLL
            for (int i = 0; i < size(values); ++i) {
                int which = strip * size(values) + i;
                int row = top + get<0>(places(which)), column = left + get<1>(places(which));
                // TMA drops what is past the edge. A branch for each element would make each wait for the one before.
                values(i) = Output<T>(epilogue(sums(which), min(row, m - 1), min(column, n - 1)));
            }
            send(values, c, top, left + strip * S::Strip);
        }
    }

    template <class Values>
    __device__ void send(const Values& values, const CUtensorMap& c, int top, int left) {
        auto to_shared = make_tiled_copy_C(Copy_Atom<SM90_U32x4_STSM_N, Output<T>>{}, Wgmma<T, S::Strip>{});
        auto share = to_shared.get_slice(thread);
        Tensor strips = share.partition_D(as_position_independent_swizzle_tensor(shared.strips(index)));

        if (thread == 0) tma_store_wait<1>();  // until the store before last has read this buffer
        NamedBarrier::sync(Warpgroup, index);
        copy(to_shared, share.retile_S(values), strips(_, _, _, buffer));
        tma_store_fence();
        NamedBarrier::sync(Warpgroup, index);
        if (thread == 0) {
            SM90_TMA_STORE_2D::copy(&c, shared.c[index][buffer], left, top);
            tma_store_arrive();
        }
        buffer ^= 1;
    }
};

// A block is a warpgroup for each consumer, then one for the producer.
template <int TileM>
constexpr int Threads = (TileM / Slice + 1) * Warpgroup;

// Any grid will do.
template <class T, int TileM, int TileN, class Epilogue>
__global__ void __launch_bounds__(Threads<TileM>, 1)
gemm(const __grid_constant__ typename Shared<T, TileM, TileN>::MapA a,
     const __grid_constant__ typename Shared<T, TileM, TileN>::MapB b,
     const __grid_constant__ typename Shared<T, TileM, TileN>::MapC c, int m, int n, int k, Epilogue epilogue) {
    using S = Shared<T, TileM, TileN>;
    __shared__ S shared;

    // The shuffle tells the compiler that a warp agrees on this, so that it keeps descriptors in uniform registers.
    int group = __shfl_sync(~0u, threadIdx.x / Warpgroup, 0);
    int thread = threadIdx.x % Warpgroup;
    if (threadIdx.x < S::Stages) {
        ClusterBarrier::init(&shared.full[threadIdx.x], 1);
        ClusterBarrier::init(&shared.empty[threadIdx.x], S::Consumers * Warpgroup / 32);
        cutlass::arch::fence_view_async_shared();
    }
    if (threadIdx.x == 0) {
        const CUtensorMap* maps[] = {&a.map, &b.map, &c.map};
        for (auto map : maps) prefetch_tma_descriptor(reinterpret_cast<const TmaDescriptor*>(map));
    }
    __syncthreads();
    take_turn();

    // An even split of the registers is too little for a wide tile's sums, so the producer gives most of its own away.
    constexpr bool wide = S::Consumers == 2 && TileN > 128;
    if (group == S::Consumers) {
        if constexpr (wide) cutlass::arch::warpgroup_reg_dealloc<40>();
        if (thread < 32 && elect_one_sync()) produce(shared, a.map, b.map, m, n, k);
    } else {
        if constexpr (wide) cutlass::arch::warpgroup_reg_alloc<232>();
        Tiles<TileM, TileN> tiles(m, n);
        Consumer<T, TileM, TileN> consumer{shared, group, thread};
        for (int tile = blockIdx.x; tile < tiles.count(); tile += gridDim.x) {
            auto [top, left] = tiles.corner(tile);
            consumer.store(consumer.multiply(k), c.map, top + group * Slice, left, m, n, epilogue);
        }
        tma_store_wait<0>();  // shared memory must outlive the stores that read it
    }
}

}  // namespace hopper
