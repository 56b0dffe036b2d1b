template <class T>
__global__ void scaled(T* data) { data[threadIdx.x] *= FACTOR; }
