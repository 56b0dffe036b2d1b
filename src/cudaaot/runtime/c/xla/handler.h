/* The one XLA FFI handler behind every op in JAX. It has no Python in it.
 *
 * Tracing an op records a program: its launches, already checked and packed, with its fills and its copies. The program
 * is an attribute of the custom call, and ops/jax/programs.py writes it. The handler puts in the addresses of XLA's
 * buffers and queues each step. It neither loads nor allocates, so XLA may capture it in a command buffer.
 *
 * A program holds nothing of this process, since XLA may cache it on disk. It names each kernel by a digest. */
#pragma once

#include "../core/core.h"
#include "ffi.h"

enum { PROGRAM_FORMAT = 1 }; /* a program's first word. Steps follow, each a kind and then its struct */
enum { STEP_LAUNCH, STEP_FILL, STEP_COPY };

typedef struct {
    uint64_t buffer; /* among the call's operands and then its results */
    uint64_t offset;
    uint64_t align; /* that the step needs. The trace could only assume it */
} Place;

typedef struct {
    Place place;
    uint64_t at, is_map; /* where its address goes in the parameters' bytes, and whether a tensor map is there */
} Patch;

typedef struct {
    unsigned char bytes[16];
} Digest;

typedef struct { /* then come its Patches, each parameter's offset, and the parameters' bytes */
    Digest kernel;
    LaunchConfig config;
    uint64_t patches, parameters, words;
} LaunchStep;

typedef struct {
    Place to;
    uint64_t value, width, count;
} FillStep;

typedef struct {
    Place to, from;
    uint64_t bytes;
} CopyStep;

typedef struct {
    Driver core;
    int (*cuMemsetD8Async)(uint64_t to, unsigned char value, size_t count, void *stream);
    int (*cuMemsetD16Async)(uint64_t to, unsigned short value, size_t count, void *stream);
    int (*cuMemsetD32Async)(uint64_t to, unsigned value, size_t count, void *stream);
    int (*cuMemcpyAsync)(uint64_t to, uint64_t from, size_t bytes, void *stream);
    int (*cuTensorMapReplaceAddress)(CUtensorMap *, uint64_t address);
    int (*cuGetErrorName)(int code, const char **name);
} XlaDriver;

#define XLA_DRIVER_FUNCTIONS(X) \
    X(cuMemsetD8Async, 3020) X(cuMemsetD16Async, 3020) X(cuMemsetD32Async, 3020) X(cuMemcpyAsync, 4000) \
    X(cuTensorMapReplaceAddress, 12000) X(cuGetErrorName, 6000)

extern XlaDriver xla_driver; /* set before the handler is registered */

/* It stays for good. One thread at a time may add, while any number run programs. False if there is no memory. */
bool add_xla_kernel(const Digest *digest, void *context, void *function);

FfiError *handle_xla_call(FfiCallFrame *frame);
