template <class T> __global__ void gemm_impl(T* out) { *out = TILE; }
__global__ void twin(int* out) { *out = TILE; }
