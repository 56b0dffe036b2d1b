// Names and types that Python cannot take as they are.

extern "C" __global__ void saxpy(float a, const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = a * x[i] + y[i];
}

__global__ void lambda(int* in, int grid, int self, float) { *in = grid + self; }
__global__ void lambda_(int* out) { *out = 1; }
__global__ void package(int* out) { *out = 2; }
__global__ void tuple() {}
__global__ void _hidden(int* out) { *out = 3; }

__global__ void fill(int* out, int value) { *out = value; }
__global__ void fill(float* out, float value) { *out = value; }
namespace ops {
__global__ void fill(bool* out, bool value) { *out = value; }
}

template <class T, int N> __global__ void shift(T* out) { *out += N; }

enum class Mode { add, multiply };
union Number { int whole; float real; };
struct Empty {};
struct Range { int from, to; };
struct Tile {
  float* data;
  Range range;
  int shape[2];
  float2 scale;
  union { int bits; float bias; };
};
__global__ void apply(Tile tile, Mode mode, Number number, Empty) {
  for (int i = tile.range.from; i < tile.range.to; i++)
    tile.data[i] = (mode == Mode::add ? tile.data[i] + number.real : tile.data[i] * number.real) + tile.bias;
}

#if __CUDA_ARCH__ >= 900
__global__ void by_arch(float* out, float value) { *out = value; }
#else
__global__ void by_arch(float* out) { *out = 0; }
#endif
