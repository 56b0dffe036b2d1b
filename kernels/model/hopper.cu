#include "../gemm/hopper.cuh"
#include "layer.cuh"
