/* Launches in a loop: through the C export, and with nothing but cuLaunchKernel. Each array has 4 * n floats. */
#include "native.h"

typedef int Launch(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **,
                   void **);

int saxpy(void *stream, float *x, float *y, int n, int count) {
    int status = 0;
    while (count-- && !status) status = native_saxpy(&(native_launch){.stream = stream}, 2, x, 4 * n, y, 4 * n, n);
    return status;
}

int rmsnorm(void *stream, float *x, float *y, int n, int count) {
    int status = 0;
    native_launch launch = {.stream = stream};
    while (count-- && !status)
        status = native_rmsnorm_float_4(&launch, x, 4 * n, x, n, x, n, y, 4 * n, n, n, 1e-6f, 4);
    return status;
}

int bare_saxpy(Launch *launch, void *kernel, void *stream, float *x, float *y, int n, int count) {
    float a = 2;
    int status = 0;
    void *parameters[] = {&a, &x, &y, &n};
    while (count-- && !status) status = launch(kernel, n / 256, 1, 1, 256, 1, 1, 0, stream, parameters, 0);
    return status;
}

int bare_rmsnorm(Launch *launch, void *kernel, void *stream, float *x, float *y, int n, int count) {
    float eps = 1e-6f;
    int status = 0, shared_bytes = native_rmsnorm_float_4_SMEM + 4 * n;
    void *parameters[] = {&x, &x, &x, &y, &n, &n, &eps};
    while (count-- && !status) status = launch(kernel, 4, 1, 1, n / 4, 1, 1, shared_bytes, stream, parameters, 0);
    return status;
}
