__global__ void only_on_hopper(int* out) { *out = 90; }
