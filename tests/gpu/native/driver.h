/* What a program needs of the driver beside an export: a context, a stream and memory. */
#include <dlfcn.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

static void *context, *stream;
static int failures;

static void *function(const char *name, int version) {
    int (*find)(const char *, void **, int, uint64_t, int *);
    void *address = NULL;
    find = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2");
    find(name, &address, version, 0, NULL);
    return address;
}

#define CUDA(name, version, parameters, ...) \
    do { \
        int result = ((int(*) parameters)function(#name, version))(__VA_ARGS__); \
        if (result) printf(#name " failed with %d\n", result), exit(1); \
    } while (0)

#define LAUNCH(package, call) \
    if (package##_##call) printf("%s\n", package##_error()), failures++

static void push(void) { CUDA(cuCtxPushCurrent, 4000, (void *), context); }
static void pop(void) { CUDA(cuCtxPopCurrent, 4000, (void **), &context); }

/* No context is current between these functions. */
static void start(void) {
    CUDA(cuInit, 2000, (unsigned), 0);
    CUDA(cuDevicePrimaryCtxRetain, 7000, (void **, int), &context, 0);
    push();
    CUDA(cuStreamCreateWithPriority, 5050, (void **, unsigned, int), &stream, 0, 0);
    pop();
}

/* The default stream waits for the other. */
static void copy(void *to, const void *from, size_t bytes) {
    push();
    CUDA(cuMemcpyAsync, 4000, (void *, const void *, size_t, void *), to, from, bytes, NULL);
    CUDA(cuStreamSynchronize, 2000, (void *), NULL);
    pop();
}

static void *upload(const void *from, size_t bytes) {
    void *to;
    push();
    CUDA(cuMemAlloc, 3020, (void **, size_t), &to, bytes);
    pop();
    copy(to, from, bytes);
    return to;
}

static void report(const char *name, int is_right) {
    printf("%s: %s\n", name, is_right ? "right" : "WRONG");
    failures += !is_right;
}
