// y = a * x + y, one element a thread.
//
// No extern "C" and no declaration in Python: the build reads this signature, and each launch is checked against it.
__global__ void saxpy(float a, const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = a * x[i] + y[i];
}
