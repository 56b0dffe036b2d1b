__global__ void saxpy(float a, const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}

__global__ void add(unsigned long long* total, unsigned long long amount) { atomicAdd(total, amount); }

__global__ void gather(const float* x, long long stride, float* y) { y[threadIdx.x] = x[threadIdx.x * stride]; }

__device__ unsigned long long nanoseconds() {
    unsigned long long time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

// Holds up its stream, so that what is queued behind it has certainly not run when the host goes on.
__global__ void stall(int milliseconds) {
    unsigned long long end = nanoseconds() + milliseconds * 1000000ull;
    while (nanoseconds() < end) {}
}

struct Settings {
    short offset;
    double scale;
};
__constant__ float weights[4];
__constant__ Settings settings;
__device__ int launches = 40;
__managed__ int shared_flag;
namespace notes { __device__ int only_the_host_reads[2][3] = {{1, 2, 3}, {4, 5, 6}}; }

__global__ void use_variables(double* out) {
    out[threadIdx.x] = weights[threadIdx.x] * settings.scale + settings.offset + shared_flag;
    if (threadIdx.x == 0) launches++;
}
