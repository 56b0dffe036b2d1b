#include <cuda_fp16.h>

// Lane 0 gets the sum over its warp.
__device__ float warp_sum(float value) {
  for (int offset = 16; offset > 0; offset /= 2) value += __shfl_down_sync(0xffffffff, value, offset);
  return value;
}

// Adds the sum of x to *total, with any grid and with blocks of BLOCK threads.
// The manifest's matrix lists the T and BLOCK to instantiate.
template <class T, int BLOCK>
__global__ void __launch_bounds__(BLOCK) reduce(const T* x, float* total, int n) {
  constexpr int WARPS = BLOCK / 32;
  __shared__ float partial[WARPS];

  float sum = 0;  // a float even for __half, which would lose the small terms
  for (long i = blockIdx.x * BLOCK + threadIdx.x; i < n; i += gridDim.x * BLOCK) sum += float(x[i]);

  sum = warp_sum(sum);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;
  __syncthreads();

  if (threadIdx.x < 32) {
    sum = warp_sum(threadIdx.x < WARPS ? partial[threadIdx.x] : 0);
    if (threadIdx.x == 0) atomicAdd(total, sum);
  }
}
