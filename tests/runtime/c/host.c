/* A host with no Python: it launches saxpy through the core, on a driver that prints what it is given. */
#include <stdio.h>

#include "core.h"

static int launch_kernel(void *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                         unsigned shared_bytes, void *stream, void **parameters, void **extra) {
    printf("%s<<<(%u, %u, %u), (%u, %u, %u), %u, %p>>>(%g, %p, %d)\n", (const char *)function, gx, gy, gz, bx, by, bz,
           shared_bytes, stream, *(float *)parameters[0], *(void **)parameters[1], *(int *)parameters[2]);
    return extra != NULL;
}

static void try_launch(const char *label, DLTensor x, int64_t n, unsigned threads) {
    static const Driver driver = {.cuLaunchKernel = launch_kernel};
    static const LaunchLimits limits = {.max_grid = {9, 9, 9}, .max_block = {1024, 1024, 64}, .max_threads = 256};
    static const Member real = {.kind = KIND_REAL, .size = 4};
    static const Member integer = {.kind = KIND_INTEGER, .size = 4, .min = INT32_MIN, .max = INT32_MAX};
    static const Pointee floats = {.align = 4, .written = true, .dtypes = {DLPACK_FLOAT << 8 | 32}};
    float a;
    int count;
    LaunchConfig config = {.grid = {4, 1, 1}, .block = {threads, 1, 1}};
    ArrayRef array = {.writable = true};
    void *packed[] = {&a, &array.address, &count};
    Status status;
    printf("%s: ", label);
    if (!(config_fits(&config, &limits) && pack_real(&real, 2.5, packed[0]) && read_tensor(&x, 0, &array) &&
          takes_array(&floats, &array) && pack_integer(&integer, n, n < 0, packed[2]) &&
          launch(&driver, &(Destination){.function = "saxpy"}, &config, &(Stream){.handle = 0x50}, packed, &status)))
        puts("declined");
}

int main(void) {
    DLTensor floats = {0x1000, DLPACK_CUDA, 0, 1, DLPACK_FLOAT, 32, 1, (int64_t[]){8}, NULL, 16};
    DLTensor doubles = floats, strided = floats;
    doubles.bits = 64;
    strided.strides = (int64_t[]){2};
    try_launch("right", floats, -8, 256);
    try_launch("float64", doubles, 8, 256);
    try_launch("strided", strided, 8, 256);
    try_launch("too large for int", floats, 1LL << 31, 256);
    try_launch("too many threads", floats, 8, 257);
    try_launch("no threads", floats, 8, 0);
}
