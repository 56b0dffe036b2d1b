extern "C" __global__ void saxpy(float a, const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}

extern "C" __global__ void sixteen(const float* x0, const float* x1, const float* x2, const float* x3, const float* x4,
                                   const float* x5, const float* x6, float* y, float a0, float a1, float a2, float a3,
                                   int b0, int b1, int b2, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a0 * x0[i] + a1 * x1[i] + a2 * x2[i] + a3 * x3[i] + b0 * x4[i] + b1 * x5[i] + b2 * x6[i];
}
