#include <cuda.h>

template <class Box, int Swizzle = 0>
union TensorMapOf {
    CUtensorMap map;
    Box* box;
};

// Copies a map's first tile, of `count` floats, with TMA.
inline __device__ void copy_first_tile(const CUtensorMap& map, int count, float* out) {
#if __CUDA_ARCH__ >= 900
    __shared__ alignas(128) float tile[8 * 16];
    __shared__ unsigned long long arrival;
    unsigned to = __cvta_generic_to_shared(tile), barrier = __cvta_generic_to_shared(&arrival);
    asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" ::"r"(barrier) : "memory");
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier), "r"(4 * count) : "memory");
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {0, 0}], [%2];"
                 ::"r"(to), "l"(&map), "r"(barrier) : "memory");
    for (int done = 0; !done;)
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.s32 %0, 1, 0, p; }"
                     : "=r"(done) : "r"(barrier) : "memory");
    for (int i = 0; i < count; i++) out[i] = tile[i];
#endif
}
