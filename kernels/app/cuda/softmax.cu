struct Matrix {
  float* data;
  int rows, columns;
};

// Every lane gets the result over its warp.
template <class Combine>
__device__ float across_warp(float value, Combine combine) {
  for (int offset = 16; offset > 0; offset /= 2) value = combine(value, __shfl_xor_sync(0xffffffff, value, offset));
  return value;
}

// Replaces each row by its softmax. Launch it with one warp a row: a block of (32, any).
__global__ void softmax(Matrix matrix, float temperature) {
  int number = blockIdx.x * blockDim.y + threadIdx.y;
  if (number >= matrix.rows) return;
  float* row = matrix.data + long(number) * matrix.columns;

  // Subtracting the largest keeps expf from overflowing.
  float largest = -INFINITY;
  for (int i = threadIdx.x; i < matrix.columns; i += 32) largest = fmaxf(largest, row[i]);
  largest = across_warp(largest, [](float a, float b) { return fmaxf(a, b); });

  float sum = 0;
  for (int i = threadIdx.x; i < matrix.columns; i += 32) sum += row[i] = expf((row[i] - largest) / temperature);
  sum = across_warp(sum, [](float a, float b) { return a + b; });

  for (int i = threadIdx.x; i < matrix.columns; i += 32) row[i] /= sum;
}
