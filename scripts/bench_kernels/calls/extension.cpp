// The peer of bench_calls.py: a PyTorch extension for the same kernels, with the checks that such extensions make.
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <cudaTypedefs.h>
#include <torch/csrc/utils/pybind.h>

#include "calls.h"

void launch_saxpy(float a, const float* x, float* y, int n, cudaStream_t stream);
template <class T>
void launch_gated(const Gated<T>& p, cudaStream_t stream);
template <class T>
void launch_rmsnorm(int vec, const T* x, T* w, const T* bias, T* out, int rows, int d, int x_stride, float eps,
                    cudaStream_t stream);

namespace {

using at::Tensor;

#define CHECK_TENSOR(t, first, type)                                                                \
    TORCH_CHECK((t).is_cuda() && (t).device() == (first).device(), #t " must be on the same GPU"); \
    TORCH_CHECK((t).scalar_type() == (type), #t " must have the dtype ", type)
#define CHECK_SHAPE(t, ...) TORCH_CHECK((t).sizes() == at::IntArrayRef({__VA_ARGS__}), #t " has the wrong shape")
#define CHECK_DENSE(t) TORCH_CHECK((t).is_contiguous(), #t " must be contiguous")
#define CHECK_ROWS(t) TORCH_CHECK((t).stride(-1) == 1, #t " must have a contiguous last axis")

template <class Body>
void dispatch(at::ScalarType type, Body body) {
    switch (type) {
        case at::kFloat: return body(float{});
        case at::kHalf: return body(__half{});
        case at::kBFloat16: return body(__nv_bfloat16{});
        default: TORCH_CHECK(false, "no kernel for ", type);
    }
}

template <class T>
T* data(const Tensor& t) {
    return static_cast<T*>(t.data_ptr());
}

void saxpy(double a, const Tensor& x, const Tensor& y) {
    CHECK_TENSOR(x, x, at::kFloat);
    CHECK_TENSOR(y, x, at::kFloat);
    CHECK_DENSE(x);
    CHECK_DENSE(y);
    TORCH_CHECK(x.sizes() == y.sizes() && x.numel() <= INT_MAX, "x and y must have one shape that fits an int");
    c10::cuda::CUDAGuard guard(x.device());
    launch_saxpy(a, data<float>(x), data<float>(y), x.numel(), c10::cuda::getCurrentCUDAStream());
    C10_CUDA_KERNEL_LAUNCH_CHECK();
}

void gated(const Tensor& x, const Tensor& gate, const Tensor& residual, const Tensor& weight, const Tensor& bias,
           const Tensor& row_scale, const Tensor& hidden, const Tensor& out, double alpha, double beta) {
    TORCH_CHECK(x.dim() == 3, "x must have three axes");
    int64_t batch = x.size(0), rows = x.size(1), columns = x.size(2);
    for (const Tensor* each : {&x, &gate, &residual, &hidden, &out}) {
        CHECK_TENSOR(*each, x, x.scalar_type());
        CHECK_SHAPE(*each, batch, rows, columns);
        CHECK_ROWS(*each);
    }
    for (const Tensor* each : {&weight, &bias}) {
        CHECK_TENSOR(*each, x, x.scalar_type());
        CHECK_SHAPE(*each, columns);
        CHECK_DENSE(*each);
    }
    CHECK_TENSOR(row_scale, x, at::kFloat);
    CHECK_SHAPE(row_scale, batch, rows);
    CHECK_ROWS(row_scale);

    c10::cuda::CUDAGuard guard(x.device());
    dispatch(x.scalar_type(), [&](auto zero) {
        using T = decltype(zero);
        Gated<T> p{};
        p.x = data<T>(x), p.gate = data<T>(gate), p.residual = data<T>(residual);
        p.weight = data<T>(weight), p.bias = data<T>(bias), p.row_scale = data<float>(row_scale);
        p.hidden = data<T>(hidden), p.out = data<T>(out);
        p.batch = batch, p.rows = rows, p.columns = columns;
        p.x_batch_stride = x.stride(0), p.x_row_stride = x.stride(1);
        p.gate_batch_stride = gate.stride(0), p.gate_row_stride = gate.stride(1);
        p.residual_batch_stride = residual.stride(0), p.residual_row_stride = residual.stride(1);
        p.row_scale_batch_stride = row_scale.stride(0);
        p.hidden_batch_stride = hidden.stride(0), p.hidden_row_stride = hidden.stride(1);
        p.out_batch_stride = out.stride(0), p.out_row_stride = out.stride(1);
        p.alpha = alpha, p.beta = beta, p.silu = true;
        launch_gated(p, c10::cuda::getCurrentCUDAStream());
    });
    C10_CUDA_KERNEL_LAUNCH_CHECK();
}

Tensor rmsnorm(const Tensor& x, const Tensor& w, const std::optional<Tensor>& bias, double eps) {
    TORCH_CHECK(x.dim() == 2, "x must have two axes");
    int64_t rows = x.size(0), d = x.size(1), stride = x.stride(0);
    CHECK_TENSOR(x, x, x.scalar_type());
    CHECK_ROWS(x);
    TORCH_CHECK(rows * stride <= INT_MAX, "x is too large");
    CHECK_TENSOR(w, x, x.scalar_type());
    CHECK_SHAPE(w, d);
    CHECK_DENSE(w);
    if (bias) {
        CHECK_TENSOR(*bias, x, x.scalar_type());
        CHECK_SHAPE(*bias, d);
        CHECK_DENSE(*bias);
    }

    c10::cuda::CUDAGuard guard(x.device());
    Tensor out = at::empty({rows, d}, x.options());
    dispatch(x.scalar_type(), [&](auto zero) {
        using T = decltype(zero);
        const T* shift = bias ? data<T>(*bias) : nullptr;
        auto addresses = uintptr_t(x.data_ptr()) | uintptr_t(w.data_ptr()) | uintptr_t(shift);
        int vec = d % 4 == 0 && stride % 4 == 0 && addresses % (4 * sizeof(T)) == 0 ? 4 : 1;
        launch_rmsnorm(vec, data<T>(x), data<T>(w), shift, data<T>(out), rows, d, stride, eps,
                       c10::cuda::getCurrentCUDAStream());
    });
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}

// The GEMM comes as a cubin, as in libraries that compile their kernels apart, so the extension needs no CUTLASS.
struct {
    cudaKernel_t float16, bfloat16;
    int64_t resident;
    PFN_cuTensorMapEncodeTiled_v12000 encode;
} gemms;

void load_gemms(const std::string& cubin, const std::string& float16, const std::string& bfloat16, int64_t resident) {
    cudaLibrary_t library;
    C10_CUDA_CHECK(cudaLibraryLoadFromFile(&library, cubin.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0));
    C10_CUDA_CHECK(cudaLibraryGetKernel(&gemms.float16, library, float16.c_str()));
    C10_CUDA_CHECK(cudaLibraryGetKernel(&gemms.bfloat16, library, bfloat16.c_str()));
    auto encode = reinterpret_cast<void**>(&gemms.encode);
    C10_CUDA_CHECK(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", encode, 12000, cudaEnableDefault));
    gemms.resident = resident;
}

CUtensorMap tensor_map(const Tensor& t, cuuint32_t box_rows) {
    cuuint64_t shape[] = {cuuint64_t(t.size(1)), cuuint64_t(t.size(0))};
    cuuint64_t strides[] = {cuuint64_t(t.stride(0) * t.element_size())};
    cuuint32_t box[] = {64, box_rows}, steps[] = {1, 1};
    auto type = t.scalar_type() == at::kHalf ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16 : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
    CUtensorMap map;
    CUresult status = gemms.encode(&map, type, 2, t.data_ptr(), shape, strides, box, steps,
                                   CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                   CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    TORCH_CHECK(status == CUDA_SUCCESS, "rows must start at multiples of 16 bytes");
    return map;
}

void gemm(const Tensor& a, const Tensor& b, const Tensor& c, float alpha) {
    TORCH_CHECK(a.scalar_type() == at::kHalf || a.scalar_type() == at::kBFloat16, "no kernel for ", a.scalar_type());
    for (const Tensor* each : {&a, &b, &c}) {
        CHECK_TENSOR(*each, a, a.scalar_type());
        TORCH_CHECK(each->dim() == 2, "each array must have two axes");
        CHECK_ROWS(*each);
    }
    int m = a.size(0), n = b.size(0), k = a.size(1);
    CHECK_SHAPE(b, n, k);
    CHECK_SHAPE(c, m, n);

    c10::cuda::CUDAGuard guard(a.device());
    CUtensorMap map_a = tensor_map(a, 8), map_b = tensor_map(b, 64), map_c = tensor_map(c, 64);
    cudaLaunchAttribute dependent{};
    dependent.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    dependent.val.programmaticStreamSerializationAllowed = 1;
    int64_t tiles = int64_t((m + 63) / 64) * ((n + 63) / 64);
    cudaLaunchConfig_t config{dim3(std::min(tiles, gemms.resident)), dim3(256), 0, c10::cuda::getCurrentCUDAStream(),
                              &dependent, 1};
    void* arguments[] = {&map_a, &map_b, &map_c, &m, &n, &k, &alpha};
    cudaKernel_t kernel = a.scalar_type() == at::kHalf ? gemms.float16 : gemms.bfloat16;
    C10_CUDA_CHECK(cudaLaunchKernelExC(&config, kernel, arguments));
}

}  // namespace

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
    module.def("saxpy", saxpy);
    module.def("gated", gated);
    module.def("rmsnorm", rmsnorm);
    module.def("load_gemms", load_gemms);
    module.def("gemm", gemm);
}
