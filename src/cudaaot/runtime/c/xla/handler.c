#include "handler.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

XlaDriver xla_driver;

typedef struct Kernel {
    Digest digest;
    Destination destination;
    const struct Kernel *next;
} Kernel;

static _Atomic(const Kernel *) kernels[256]; /* lists, by the digest's first byte */

typedef struct {
    const FfiCallFrame *frame;
    FfiString op;
    void *stream, *context;
    FfiError *error;
} Execution;

bool add_xla_kernel(const Digest *digest, void *context, void *function) {
    Kernel *kernel = malloc(sizeof *kernel);
    if (!kernel) return false;
    *kernel = (Kernel){*digest, {.context = context, .function = function}, kernels[digest->bytes[0]]};
    kernels[digest->bytes[0]] = kernel;
    return true;
}

static const Kernel *find_kernel(const Digest *digest, void *context) {
    const Kernel *kernel = kernels[digest->bytes[0]];
    while (kernel && (kernel->destination.context != context || memcmp(&kernel->digest, digest, sizeof *digest)))
        kernel = kernel->next;
    return kernel;
}

__attribute__((cold, format(printf, 3, 4))) static bool fail(Execution *run, int code, const char *format, ...) {
    char message[600];
    int start = snprintf(message, sizeof message, "%.*s: ", run->op.len < 200 ? (int)run->op.len : 200, run->op.ptr);
    va_list values;
    va_start(values, format);
    vsnprintf(message + start, sizeof message - start, format, values);
    va_end(values);
    run->error = run->frame->api->create_error(&(FfiErrorCreate){sizeof(FfiErrorCreate), NULL, message, code});
    return false;
}

static bool succeeded(Execution *run, Status status) {
    const char *name;
    if (!status.code) return true;
    if (xla_driver.cuGetErrorName(status.code, &name)) name = "an unknown error";
    return fail(run, FFI_INTERNAL, "%s failed with %s (%d)", status.function, name, status.code);
}

#define CALL(run, driver, function, ...) succeeded(run, (Status){(driver).function(__VA_ARGS__), #function})

static bool resolve(Execution *run, const Place *place, uint64_t *address) {
    const FfiBuffers *args = &run->frame->args, *rets = &run->frame->rets;
    int64_t index = place->buffer;
    const FfiBuffer *buffer = index < args->size ? args->buffers[index] : rets->buffers[index - args->size];
    *address = (uintptr_t)buffer->data + place->offset;
    if (*address % place->align == 0) return true;
    return fail(run, FFI_INVALID_ARGUMENT, "it needs data aligned to %zu bytes, but got an array at %#zx; pass a copy",
                (size_t)place->align, (size_t)*address);
}

static bool apply(Execution *run, const Patch *patch, char *data) {
    uint64_t address;
    if (!resolve(run, &patch->place, &address)) return false;
    if (!patch->is_map) {
        memcpy(data + patch->at, &address, sizeof address);
        return true;
    }
    CUtensorMap map; /* the driver needs it aligned */
    memcpy(&map, data + patch->at, sizeof map);
    if (!CALL(run, xla_driver, cuTensorMapReplaceAddress, &map, address)) return false;
    memcpy(data + patch->at, &map, sizeof map);
    return true;
}

/* Each of these three gives the end of its step, or null after an error. */

static const uint64_t *run_launch(Execution *run, const LaunchStep *step) {
    const Kernel *kernel = find_kernel(&step->kernel, run->context);
    if (!kernel) {
        fail(run, FFI_NOT_FOUND,
             "this process has not traced it with these kernels for this kind of GPU. Before running an executable "
             "from elsewhere, trace the op, as jax.eval_shape does. If this machine's GPUs differ, trace it under "
             "jax.default_device");
        return NULL;
    }
    const Patch *patches = (const Patch *)(step + 1);
    const uint64_t *offsets = (const uint64_t *)(patches + step->patches), *packed = offsets + step->parameters;
    uint64_t data[step->words + 1];
    void *parameters[step->parameters + 1];
    memcpy(data, packed, step->words * sizeof *data);
    for (uint64_t i = 0; i < step->parameters; i++) parameters[i] = (char *)data + offsets[i];
    for (uint64_t i = 0; i < step->patches; i++)
        if (!apply(run, &patches[i], (char *)data)) return NULL;
    Status status = {0};
    Stream stream = {.handle = (uintptr_t)run->stream};
    launch(&xla_driver.core, &kernel->destination, &step->config, &stream, parameters, &status);
    return succeeded(run, status) ? packed + step->words : NULL;
}

static const uint64_t *run_fill(Execution *run, const FillStep *step) {
    uint64_t to;
    if (!resolve(run, &step->to, &to)) return NULL;
    bool done = step->width == 4   ? CALL(run, xla_driver, cuMemsetD32Async, to, step->value, step->count, run->stream)
                : step->width == 2 ? CALL(run, xla_driver, cuMemsetD16Async, to, step->value, step->count, run->stream)
                                   : CALL(run, xla_driver, cuMemsetD8Async, to, step->value, step->count, run->stream);
    return done ? (const uint64_t *)(step + 1) : NULL;
}

static const uint64_t *run_copy(Execution *run, const CopyStep *step) {
    uint64_t to, from;
    bool done = resolve(run, &step->to, &to) && resolve(run, &step->from, &from) &&
                CALL(run, xla_driver, cuMemcpyAsync, to, from, step->bytes, run->stream);
    return done ? (const uint64_t *)(step + 1) : NULL;
}

static void run_steps(Execution *run, const uint64_t *next, const uint64_t *end) {
    while (next && next < end) {
        const void *step = next + 1;
        if (*next == STEP_LAUNCH) next = run_launch(run, step);
        else if (*next == STEP_FILL) next = run_fill(run, step);
        else next = run_copy(run, step);
    }
}

/* The attributes are `op`, its name, and `program`. */
static bool read_attributes(Execution *run, const FfiArray **program) {
    const FfiAttributes *attributes = &run->frame->attrs;
    if (attributes->size == 2 && attributes->types[0] == FFI_STRING && attributes->types[1] == FFI_ARRAY) {
        run->op = *(const FfiString *)attributes->attrs[0];
        *program = attributes->attrs[1];
        if ((*program)->size && *(const uint64_t *)(*program)->data == PROGRAM_FORMAT) return true;
    }
    return fail(run, FFI_INVALID_ARGUMENT, "another release of cudaaot traced this executable; compile it again");
}

static bool find_stream(Execution *run) {
    const FfiApi *api = run->frame->api;
    FfiStreamGet query = {sizeof query, NULL, run->frame->ctx, NULL};
    FfiError *error = api->get_stream(&query);
    if (error) {
        api->destroy_error(&(FfiErrorDestroy){sizeof(FfiErrorDestroy), NULL, error});
        return fail(run, FFI_INVALID_ARGUMENT, "its arrays must be on a CUDA device, but JAX is running it on the CPU");
    }
    run->stream = query.stream;
    return CALL(run, xla_driver.core, cuStreamGetCtx, run->stream, &run->context);
}

FfiError *handle_xla_call(FfiCallFrame *frame) {
    const FfiExtension *extension = frame->extension_start;
    if (extension && extension->type == FFI_EXTENSION_METADATA) {
        extension->metadata->api_version = (FfiVersion){sizeof(FfiVersion), NULL, FFI_MAJOR, FFI_MINOR};
        extension->metadata->traits = FFI_COMMAND_BUFFER_COMPATIBLE;
        return NULL;
    }
    Execution run = {.frame = frame, .op = {"an op", 5}};
    const FfiArray *program = NULL;
    void *current;
    if (!read_attributes(&run, &program) || !find_stream(&run)) return run.error;
    if (!CALL(&run, xla_driver.core, cuCtxGetCurrent, &current)) return run.error;
    bool pushes = current != run.context;
    if (pushes && !CALL(&run, xla_driver.core, cuCtxPushCurrent, run.context)) return run.error;
    const uint64_t *words = program->data;
    run_steps(&run, words + 1, words + program->size);
    if (pushes) xla_driver.core.cuCtxPopCurrent(&current);
    return run.error;
}
