#include "../gemm/ampere.cuh"
#include "layer.cuh"
