/* From the start of a process to its first result: through the C export, or with BARE, from a cubin and a symbol.
 * It prints the monotonic clock's seconds when it has the driver's context, and when it has the result. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "native.h"

static int (*find)(const char *, void **, int, uint64_t, int *);

static void *function(const char *name, int version) {
    void *address = NULL;
    find(name, &address, version, 0, NULL);
    return address;
}

#define CUDA(name, version, parameters, ...) \
    if (((int(*) parameters)function(#name, version))(__VA_ARGS__)) return fputs(#name " failed\n", stderr), 1

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(__attribute__((unused)) int count, __attribute__((unused)) char **arguments) {
    float a = 2, value = 3, *y;
    int n = 1;
    void *context;
    find = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2");
    CUDA(cuInit, 2000, (unsigned), 0);
    CUDA(cuDevicePrimaryCtxRetain, 7000, (void **, int), &context, 0);
    CUDA(cuCtxPushCurrent, 4000, (void *), context);
    CUDA(cuMemAlloc, 3020, (float **, size_t), &y, 4);
    CUDA(cuMemcpyAsync, 4000, (void *, void *, size_t, void *), y, &value, 4, NULL);
    double ready = now();
#ifdef BARE
    static _Alignas(64) char cubin[1 << 20];
    void *library, *kernel, *parameters[] = {&a, &y, &y, &n};
    if (!fread(cubin, 1, sizeof cubin, fopen(arguments[1], "rb"))) return 1;
    CUDA(cuLibraryLoadData, 12000, (void **, void *, void *, void *, int, void *, void *, int), &library, cubin, 0, 0,
         0, 0, 0, 0);
    CUDA(cuLibraryGetKernel, 12000, (void **, void *, char *), &kernel, library, arguments[2]);
    CUDA(cuLaunchKernel, 4000, (void *, int, int, int, int, int, int, int, void *, void **, void *), kernel, 1, 1, 1,
         256, 1, 1, 0, NULL, parameters, NULL);
#else
    if (native_saxpy(NULL, a, y, 1, y, 1, n)) return fputs(native_error(), stderr), 1;
#endif
    CUDA(cuMemcpyAsync, 4000, (void *, void *, size_t, void *), &value, y, 4, NULL);
    CUDA(cuStreamSynchronize, 2000, (void *), NULL);
    printf("%.6f %.6f %g\n", ready, now(), value);
    return 0;
}
