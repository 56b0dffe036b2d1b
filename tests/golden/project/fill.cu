namespace ops {
template <class T>
__global__ void __launch_bounds__(128) fill_with(T* out) {
    out[threadIdx.x] = VALUE;
}
}
