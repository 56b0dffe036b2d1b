// Only the signatures matter: the stand-in driver runs nothing.
#include <cuda.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

struct alignas(32) Wide {
    float values[8];
};
enum Color { red, green = 5 };
template <class Box, int Swizzle = 0>
union TensorMapOf {
    CUtensorMap map;
    Box* box;
};
using Loaded = TensorMapOf<const float[8][16], 64>;
struct Stored {
    TensorMapOf<float[8][16]> tiles;
};

#define TAKES(name, type) __global__ void takes_##name(type value) {}
TAKES(int8, signed char)
TAKES(uint16, unsigned short)
TAKES(int, int)
TAKES(unsigned, unsigned)
TAKES(int64, long long)
TAKES(uint64, unsigned long long)
TAKES(bool, bool)
TAKES(enum, Color)
TAKES(float, float)
TAKES(double, double)
TAKES(half, __half)
TAKES(bfloat16, __nv_bfloat16)
TAKES(float2, float2)
TAKES(floats, float*)
TAKES(const_floats, const float*)
TAKES(doubles, double*)
TAKES(ints, int*)
TAKES(bools, bool*)
TAKES(anything, void*)
TAKES(chars, char*)
TAKES(unsigned_chars, unsigned char*)
TAKES(float4s, const float4*)
TAKES(pointers, float**)
TAKES(structs, Wide*)
TAKES(tensor_map, const __grid_constant__ CUtensorMap)
TAKES(loaded, const __grid_constant__ Loaded)
TAKES(stored, const __grid_constant__ Stored)

__global__ void takes_char4s(char4* value) { value->x = 0; }
__global__ void nothing() {}
__global__ void unnamed(int, float) {}
__global__ void keywords(int grid, int stream) {}
__global__ void __launch_bounds__(128) bounded() {}
__global__ void __cluster_dims__(2, 1, 1) clustered() {}
