// What the kernels share with the extension's host code, which g++ compiles.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

// The argument of `gated`: 30 fields, 8 of them arrays. Strides are in elements, and each last axis is dense.
template <class T>
struct Gated {
    const T *x, *gate, *residual;  // (batch, rows, columns)
    const T *weight, *bias;        // (columns)
    const float* row_scale;        // (batch, rows)
    T *hidden, *out;               // (batch, rows, columns)

    int batch, rows, columns;
    long x_batch_stride, x_row_stride;
    long gate_batch_stride, gate_row_stride;
    long residual_batch_stride, residual_row_stride;
    long row_scale_batch_stride;
    long hidden_batch_stride, hidden_row_stride;
    long out_batch_stride, out_row_stride;
    float alpha, beta;
    bool silu;

    // Options that most calls leave zero.
    bool clamp;
    float low, high;
    bool causal;
    int causal_offset;
};

template <class T>
struct Traits {
    static constexpr int kSmemSize = 32 * sizeof(float);  // a sum for each warp
};
