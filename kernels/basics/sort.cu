#include <cub/block/block_load.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_store.cuh>

constexpr int THREADS = 128;
constexpr int KEYS_PER_THREAD = 8;
constexpr int TILE = THREADS * KEYS_PER_THREAD;

// Sorts each tile of 1,024 keys in place, one block of 128 threads a tile. The last tile may be short.
__global__ void __launch_bounds__(THREADS) sort_tiles(int* keys, int n) {
  using Load = cub::BlockLoad<int, THREADS, KEYS_PER_THREAD, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
  using Sort = cub::BlockRadixSort<int, THREADS, KEYS_PER_THREAD>;
  using Store = cub::BlockStore<int, THREADS, KEYS_PER_THREAD, cub::BLOCK_STORE_WARP_TRANSPOSE>;

  // The three steps take turns with one piece of shared memory.
  __shared__ union {
    Load::TempStorage load;
    Sort::TempStorage sort;
    Store::TempStorage store;
  } shared;

  int* tile = keys + blockIdx.x * TILE;
  int count = min(TILE, n - int(blockIdx.x) * TILE);
  int mine[KEYS_PER_THREAD];

  Load(shared.load).Load(tile, mine, count, INT_MAX);  // the padding sorts to the end
  __syncthreads();
  Sort(shared.sort).Sort(mine);
  __syncthreads();
  Store(shared.store).Store(tile, mine, count);
}
