/* A stand-in for libcuda.so.1. It runs no kernels: it records what it is asked, keeps the rules that the runtime relies
 * on, and fails on request.
 *
 * Device memory is host memory, and copies happen at once. A stream is idle unless a test holds it. Using a destroyed
 * handle, or breaking a capture, is counted as a misuse, since the real driver might crash. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OK, INVALID_VALUE, OUT_OF_MEMORY, INVALID_CONTEXT = 201, INVALID_HANDLE = 400, NOT_FOUND = 500, NOT_READY = 600 };
enum { CAPTURE_UNSUPPORTED = 900, CAPTURE_INVALIDATED = 901 };
enum { CONTEXT = 1, STREAM, EVENT, LIBRARY, KERNEL, GRAPH, EXECUTABLE, USER_OBJECT, MEMORY, PINNED, REGISTERED, MANAGED };
enum { DEVICES = 4, DEVICE_BYTES = 1 << 26, SHARED_BYTES = 232448, RELAXED = 2, MOST_PARAMETERS = 256 };

typedef struct Object {
    int kind, device;
    struct Object *next;  /* among those alive */
    struct Object *owner; /* a stream's capture, an event's stream, a kernel's library, a graph's user object */
    char *data;           /* memory, or a kernel's name */
    size_t size;          /* of memory; a kernel's dynamic shared memory; a stream's priority */
    bool held, broken;
    void (*function)(void *); /* a user object's destructor, or a graph's host call */
} Object;

/* Tests read and write these. */
int standin_version = 13000, standin_device_count = DEVICES, standin_misuses;
int standin_capabilities[DEVICES] = {90, 80, 89, 103};
int standin_max_threads = 1024, standin_static_shared, standin_elapsed_us = 1500;
int standin_parameter_sizes[MOST_PARAMETERS]; /* of the next launches, up to the first zero */

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static Object contexts[DEVICES], default_streams[DEVICES], *alive;
static __thread Object *stack[16];
static __thread int depth, capture_mode;
static char failing[64], *log_text;
static int failure, failures_left;
static size_t log_size;
static FILE *log_file;

static void unlock(int *unused) { (void)unused, pthread_mutex_unlock(&lock); }
#define LOCKED __attribute__((cleanup(unlock))) int locked = pthread_mutex_lock(&lock)
#define LOG(...) fprintf(log_file ? log_file : (log_file = open_memstream(&log_text, &log_size)), __VA_ARGS__)
#define ENTER                                                                    \
    LOCKED;                                                                      \
    LOG("\n%s", __func__);                                                       \
    if (!strcmp(failing, __func__) && failures_left > 0 && failures_left--) return failure
#define NEED_CONTEXT if (!current()) return INVALID_CONTEXT
#define NEED(object, its_kind) if (!(object) || (object)->kind != (its_kind)) return standin_misuses++, INVALID_HANDLE
#define NEED_STREAM(stream)                                    \
    if ((uintptr_t)stream <= 2) {                              \
        NEED_CONTEXT;                                          \
        stream = &default_streams[current()->device];          \
    }                                                          \
    NEED(stream, STREAM)
#define UNSAFE if (capture_mode != RELAXED && break_captures()) return CAPTURE_UNSUPPORTED

static Object *current(void) { return depth ? stack[depth - 1] : NULL; }

static Object *make(int kind) {
    Object *object = calloc(1, sizeof *object);
    *object = (Object){kind, current() ? current()->device : 0, alive};
    return alive = object;
}

/* The object itself stays, so that a later use can be noticed. */
static int destroy(Object *object, int kind) {
    NEED(object, kind);
    Object **link = &alive;
    while (*link != object) link = &(*link)->next;
    *link = object->next;
    object->kind = 0;
    return OK;
}

static bool break_captures(void) {
    bool any = false;
    for (Object *object = alive; object; object = object->next)
        if (object->kind == STREAM && object->owner) object->owner->broken = any = true;
    standin_misuses += any;
    return any;
}

static Object *memory_at(const char *address) {
    for (Object *object = alive; object; object = object->next)
        if (object->kind >= MEMORY && address >= object->data && address < object->data + object->size) return object;
    return NULL;
}

static size_t bytes_in_use(int device) {
    size_t total = 0;
    for (Object *object = alive; object; object = object->next)
        if (object->kind == MEMORY && object->device == device) total += object->size;
    return total;
}

static int allocate(char **address, size_t size, int kind) {
    NEED_CONTEXT;
    if (size > DEVICE_BYTES - bytes_in_use(current()->device)) return OUT_OF_MEMORY;
    Object *memory = make(kind);
    memory->size = size;
    *address = memory->data = memset(aligned_alloc(256, (size + 255) / 256 * 256), 0xAA, size);
    return OK;
}

static int release(char *address, int kind) {
    Object *memory = memory_at(address);
    LOG(" %zu", (size_t)address);
    if (memory && memory->kind == kind && kind != REGISTERED) free(address);
    return destroy(memory, kind);
}

/* For tests */

const char *standin_take_log(void) {
    static char *taken;
    LOCKED;
    LOG("\n");
    fclose(log_file);
    log_file = NULL;
    free(taken);
    return taken = log_text;
}
void standin_fail(const char *function, int status, int times) {
    snprintf(failing, sizeof failing, "%s", function), failure = status, failures_left = times;
}
void standin_hold(Object *stream, bool held) { stream->held = held; }
int standin_count(int kind) {
    LOCKED;
    int count = 0;
    for (Object *object = alive; object; object = object->next) count += object->kind == kind;
    return count;
}
bool standin_is_allocated(const char *address) { LOCKED; return memory_at(address); }

/* Devices and contexts */

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *found) {
    (void)flags;
    if (!strcmp(name, "cuGetProcAddress")) name = "cuGetProcAddress_v2";
    if (!strcmp(name, "cuStreamGetCaptureInfo") && version >= 12030) name = "cuStreamGetCaptureInfo_v3";
    Dl_info self;
    dladdr(standin_capabilities, &self);
    *function = dlsym(dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD), name);
    if (found) *found = !*function;
    return OK;
}
int cuInit(unsigned flags) {
    ENTER;
    for (int i = 0; i < DEVICES; i++) contexts[i] = (Object){CONTEXT, i}, default_streams[i] = (Object){STREAM, i};
    return standin_device_count ? OK : 100;
}
int cuDriverGetVersion(int *version) { ENTER; *version = standin_version; return OK; }
int cuDeviceGetCount(int *count) { ENTER; *count = standin_device_count; return OK; }
int cuDeviceGetName(char *name, int size, int device) { ENTER; snprintf(name, size, "Stand-in %d", device); return OK; }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
    static const int table[128] = {
        [1] = 1024,  [2] = 1024,  [3] = 1024, [4] = 64,        [5] = INT32_MAX, [6] = 65535,
        [7] = 65535, [10] = 32,   [16] = 132, [38] = 50 << 20, [39] = 2048,     [81] = 233472,
        [82] = 65536, [91] = 1,   [115] = 1,  [97] = SHARED_BYTES,
    };
    ENTER;
    int capability = standin_capabilities[device];
    *value = attribute == 75 ? capability / 10 : attribute == 76 ? capability % 10 : table[attribute];
    return OK;
}
int cuDevicePrimaryCtxRetain(Object **context, int device) { ENTER; *context = &contexts[device]; return OK; }
int cuCtxPushCurrent(Object *context) { ENTER; NEED(context, CONTEXT); stack[depth++] = context; return OK; }
int cuCtxPopCurrent(Object **context) { ENTER; NEED_CONTEXT; *context = stack[--depth]; return OK; }
int cuCtxGetCurrent(Object **context) { ENTER; *context = current(); return OK; }
int cuCtxGetDevice(int *device) { ENTER; NEED_CONTEXT; *device = current()->device; return OK; }
int cuCtxSynchronize(void) {
    ENTER;
    NEED_CONTEXT;
    for (Object *object = alive; object; object = object->next) object->held &= object->device != current()->device;
    return break_captures() ? CAPTURE_UNSUPPORTED : OK;
}
int cuProfilerStart(void) { ENTER; NEED_CONTEXT; return OK; }
int cuProfilerStop(void) { ENTER; NEED_CONTEXT; return OK; }

/* Streams and events */

int cuStreamCreateWithPriority(Object **stream, unsigned flags, int priority) {
    ENTER;
    NEED_CONTEXT;
    (*stream = make(STREAM))->size = priority < -5 ? 5 : priority > 0 ? 0 : -priority;
    return OK;
}
int cuStreamDestroy(Object *stream) { ENTER; return destroy(stream, STREAM); }
int cuStreamGetPriority(Object *stream, int *priority) { ENTER; NEED_STREAM(stream); *priority = -stream->size; return OK; }
int cuStreamGetCtx(Object *stream, Object **context) { ENTER; NEED_STREAM(stream); *context = &contexts[stream->device]; return OK; }
int cuStreamQuery(Object *stream) {
    ENTER;
    NEED_STREAM(stream);
    return stream->owner && break_captures() ? CAPTURE_UNSUPPORTED : stream->held ? NOT_READY : OK;
}
int cuStreamSynchronize(Object *stream) {
    ENTER;
    NEED_STREAM(stream);
    stream->held = false;
    return stream->owner && break_captures() ? CAPTURE_UNSUPPORTED : OK;
}
int cuStreamWaitEvent(Object *stream, Object *event, unsigned flags) {
    ENTER;
    LOG(" %zu %zu", (size_t)stream, (size_t)event->owner);
    NEED_STREAM(stream);
    NEED(event, EVENT);
    return OK;
}
int cuEventCreate(Object **event, unsigned flags) { ENTER; NEED_CONTEXT; *event = make(EVENT); return OK; }
int cuEventDestroy(Object *event) { ENTER; return destroy(event, EVENT); }
int cuEventRecord(Object *event, Object *stream) {
    ENTER;
    NEED_STREAM(stream);
    NEED(event, EVENT);
    if (event->device != stream->device) return INVALID_HANDLE;
    event->owner = stream;
    return OK;
}
int cuCtxRecordEvent(Object *context, Object *event) {
    ENTER;
    NEED(event, EVENT);
    for (Object *object = alive; object; object = object->next)
        if (object->held && object->device == context->device) event->owner = object;
    return break_captures() ? CAPTURE_UNSUPPORTED : OK;
}
int cuEventQuery(Object *event) { ENTER; UNSAFE; NEED(event, EVENT); return event->owner && event->owner->held ? NOT_READY : OK; }
int cuEventSynchronize(Object *event) { ENTER; NEED(event, EVENT); if (event->owner) event->owner->held = false; return OK; }
int cuEventElapsedTime(float *ms, Object *start, Object *end) { ENTER; NEED(start, EVENT); NEED(end, EVENT); *ms = standin_elapsed_us / 1e3f; return OK; }

static void *run_call(void *call) { return ((Object *)call)->function(((Object *)call)->data), NULL; }
static int run_on_another_thread(void (*function)(void *), void *data) {
    pthread_t thread;
    Object call = {.function = function, .data = data};
    return pthread_create(&thread, NULL, run_call, &call) || pthread_join(thread, NULL);
}
int cuLaunchHostFunc(Object *stream, void (*function)(void *), void *data) {
    {
        ENTER;
        NEED_STREAM(stream);
        if (stream->owner) return stream->owner->function = function, stream->owner->data = data, OK;
    }
    return run_on_another_thread(function, data);
}

/* Memory */

int cuMemAlloc(char **address, size_t size) { ENTER; UNSAFE; return allocate(address, size, MEMORY); }
int cuMemAllocManaged(char **address, size_t size, unsigned flags) { ENTER; return allocate(address, size, MANAGED); }
int cuMemHostAlloc(char **address, size_t size, unsigned flags) { ENTER; UNSAFE; return allocate(address, size, PINNED); }
int cuMemAllocAsync(char **address, size_t size, Object *stream) {
    ENTER;
    NEED_STREAM(stream);
    return stream->owner ? standin_misuses++, INVALID_VALUE : allocate(address, size, MEMORY);
}
int cuMemFree(char *address) { ENTER; UNSAFE; return release(address, MEMORY); }
int cuMemFreeHost(char *address) { ENTER; UNSAFE; return release(address, PINNED); }
int cuMemFreeAsync(char *address, Object *stream) {
    ENTER;
    LOG(" %zu", (size_t)stream);
    NEED_STREAM(stream);
    return stream->owner ? standin_misuses++, INVALID_VALUE : release(address, MEMORY);
}
int cuMemHostRegister(char *address, size_t size, unsigned flags) {
    ENTER;
    NEED_CONTEXT;
    if (memory_at(address)) return 712;
    Object *memory = make(REGISTERED);
    memory->data = address, memory->size = size;
    return OK;
}
int cuMemHostUnregister(char *address) { ENTER; UNSAFE; return release(address, REGISTERED); }
int cuMemGetInfo(size_t *left, size_t *total) {
    ENTER;
    NEED_CONTEXT;
    *total = DEVICE_BYTES, *left = DEVICE_BYTES - bytes_in_use(current()->device);
    return OK;
}
int cuPointerGetAttribute(void *value, int attribute, char *address) {
    ENTER;
    Object *memory = memory_at(address);
    if (!memory) return INVALID_VALUE;
    if (attribute == 2) *(unsigned *)value = memory->kind == PINNED || memory->kind == REGISTERED ? 1 : 2;
    if (attribute == 3) *(char **)value = address;
    if (attribute == 8) *(bool *)value = memory->kind == MANAGED;
    if (attribute == 9) *(int *)value = memory->device;
    return OK;
}
int cuMemcpyAsync(char *to, char *from, size_t size, Object *stream) {
    ENTER;
    NEED_STREAM(stream);
    if (!stream->owner) memcpy(to, from, size);
    return OK;
}
int cuMemcpyPeerAsync(char *to, Object *to_context, char *from, Object *from_context, size_t size, Object *stream) {
    ENTER;
    if (memory_at(to)->device != to_context->device || memory_at(from)->device != from_context->device) return INVALID_VALUE;
    return memcpy(to, from, size), OK;
}
static int set(char *to, unsigned value, size_t width, size_t count, Object *stream) {
    NEED_STREAM(stream);
    if (!memory_at(to) || memory_at(to) != memory_at(to + width * count - 1) || (size_t)to % width) return INVALID_VALUE;
    for (size_t i = 0; i < count && !stream->owner; i++) memcpy(to + i * width, &value, width);
    return OK;
}
int cuMemsetD8Async(char *to, uint8_t value, size_t count, Object *stream) { ENTER; return set(to, value, 1, count, stream); }
int cuMemsetD16Async(char *to, uint16_t value, size_t count, Object *stream) { ENTER; return set(to, value, 2, count, stream); }
int cuMemsetD32Async(char *to, unsigned value, size_t count, Object *stream) { ENTER; return set(to, value, 4, count, stream); }

int cuDeviceGetMemPool(Object **pool, int device) { ENTER; *pool = &contexts[device]; return OK; }
int cuMemPoolSetAttribute(Object *pool, int attribute, size_t *value) { ENTER; pool->size = *value; return OK; }
int cuMemPoolGetAttribute(Object *pool, int attribute, size_t *value) {
    ENTER;
    *value = attribute == 4 ? pool->size : bytes_in_use(pool->device);
    return OK;
}
int cuMemPoolTrimTo(Object *pool, size_t keep) { ENTER; LOG(" %zu", keep); return OK; }

int cuTensorMapEncodeTiled(uint64_t *map, int type, unsigned rank, char *address, uint64_t *lengths, uint64_t *strides,
                           unsigned *box, unsigned *steps, int interleave, int swizzle, int l2, int fill) {
    ENTER;
    LOG(" %d %d %d %d", type, swizzle, l2, fill);
    for (unsigned i = 0; i < rank; i++) LOG(" %zu,%zu,%u,%u", lengths[i], i ? strides[i - 1] : 0, box[i], steps[i]);
    memset(map, 0, 128);
    *map = (uint64_t)address;
    return OK;
}

/* Kernels */

int cuLibraryLoadData(Object **library, const char *image) {
    ENTER;
    UNSAFE;
    LOG(" %s", memcmp(image, "\177ELF", 4) ? "ptx" : "cubin");
    *library = make(LIBRARY);
    return OK;
}
int cuLibraryUnload(Object *library) {
    ENTER;
    UNSAFE;
    for (Object *object = alive; object; object = object->next)
        if (object->kind == KERNEL && object->owner == library) destroy(object, KERNEL);
    if (library->data) release(library->data, MEMORY);
    return destroy(library, LIBRARY);
}
int cuLibraryGetKernel(Object **kernel, Object *library, const char *name) {
    ENTER;
    NEED(library, LIBRARY);
    *kernel = make(KERNEL);
    (*kernel)->owner = library, (*kernel)->data = strdup(name), (*kernel)->size = 49152 - standin_static_shared;
    return OK;
}
/* Every variable of a library is the same memory, of the first parameter size. */
int cuLibraryGetGlobal(char **address, size_t *size, Object *library, const char *name) {
    ENTER;
    NEED(library, LIBRARY);
    int status = library->data ? OK : allocate(&library->data, 4096, MEMORY);
    *address = library->data, *size = standin_parameter_sizes[0];
    return status;
}
int cuKernelGetFunction(Object **function, Object *kernel) { ENTER; NEED_CONTEXT; *function = kernel; return OK; }
int cuKernelGetAttribute(int *value, int attribute, Object *kernel, int device) {
    ENTER;
    NEED(kernel, KERNEL);
    *value = attribute == 0 ? standin_max_threads : attribute == 1 ? standin_static_shared : 32;
    return OK;
}
int cuKernelSetAttribute(int attribute, int value, Object *kernel, int device) {
    ENTER;
    LOG(" %d %d", attribute, value);
    NEED(kernel, KERNEL);
    if (attribute == 8 && value + standin_static_shared > SHARED_BYTES) return INVALID_VALUE;
    if (attribute == 8) kernel->size = value;
    return OK;
}
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, Object *kernel, int threads) { ENTER; *blocks = 2048 / threads; return OK; }
int cuOccupancyMaxPotentialBlockSize(int *grid, int *block) { ENTER; *grid = 264, *block = standin_max_threads; return OK; }

/* `shape` is the grid, the block and the shared bytes. */
static int log_launch(Object *kernel, const unsigned shape[7], unsigned char **parameters) {
    NEED(kernel, KERNEL);
    LOG(" symbol=%s shape=", kernel->data);
    for (int i = 0; i < 7; i++) LOG("%u,", shape[i]);
    LOG(" parameters=");
    for (int i = 0; parameters && standin_parameter_sizes[i]; i++, LOG(","))
        for (int at = 0; at < standin_parameter_sizes[i]; at++) LOG("%02x", parameters[i][at]);
    return shape[0] && shape[3] * shape[4] * shape[5] <= 1024 && shape[6] <= kernel->size ? OK : INVALID_VALUE;
}
static int launch(Object *kernel, const unsigned shape[7], Object *stream, unsigned char **parameters) {
    LOG(" stream=%zu", (size_t)stream);
    NEED_STREAM(stream);
    LOG(" device=%d captured=%d", stream->device, stream->owner != NULL);
    return log_launch(kernel, shape, parameters);
}
int cuLaunchKernel(Object *kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, Object *stream, unsigned char **parameters) {
    ENTER;
    return launch(kernel, (unsigned[]){gx, gy, gz, bx, by, bz, shared}, stream, parameters);
}
typedef struct {
    unsigned shape[7];
    Object *stream;
    struct { int id, padding; unsigned value[16]; } *attributes;
    unsigned count;
} Config;
int cuLaunchKernelEx(Config *config, Object *kernel, unsigned char **parameters) {
    ENTER;
    for (unsigned i = 0; i < config->count; i++) {
        unsigned id = config->attributes[i].id, *value = config->attributes[i].value;
        if (id == 4) LOG(" cluster=%u,%u,%u,", value[0], value[1], value[2]);
        else LOG(" %s=%u", id == 2 ? "cooperative" : id == 6 ? "dependent" : "unknown", value[0]);
    }
    return launch(kernel, config->shape, config->stream, parameters);
}

/* Graphs */

int cuThreadExchangeStreamCaptureMode(int *mode) {
    ENTER;
    int earlier = capture_mode;
    capture_mode = *mode, *mode = earlier;
    return OK;
}
int cuStreamBeginCapture(Object *stream, int mode) { ENTER; LOG(" %d", mode); NEED_STREAM(stream); stream->owner = make(GRAPH); return OK; }
int cuStreamEndCapture(Object *stream, Object **graph) {
    ENTER;
    NEED_STREAM(stream);
    *graph = stream->owner, stream->owner = NULL;
    return (*graph)->broken ? destroy(*graph, GRAPH), CAPTURE_INVALIDATED : OK;
}
int cuStreamIsCapturing(Object *stream, int *state) {
    ENTER;
    NEED_STREAM(stream);
    *state = stream->owner ? 1 + stream->owner->broken : 0;
    return OK;
}
int cuStreamGetCaptureInfo_v3(Object *stream, int *state, Object **id, Object **graph, Object ***nodes, void **edges, size_t *count) {
    static char no_edge_data[8];
    ENTER;
    NEED_STREAM(stream);
    *state = stream->owner ? 1 + stream->owner->broken : 0;
    *id = *graph = stream->owner, *nodes = &stream->owner, *count = stream->owner != NULL;
    if (edges) *edges = no_edge_data;
    return OK;
}
int cuStreamGetCaptureInfo(Object *stream, int *state, Object **id, Object **graph, Object ***nodes, size_t *count) {
    return cuStreamGetCaptureInfo_v3(stream, state, id, graph, nodes, NULL, count);
}
int cuGraphInstantiateWithFlags(Object **executable, Object *graph) { ENTER; NEED(graph, GRAPH); (*executable = make(EXECUTABLE))->owner = graph; return OK; }
int cuGraphExecDestroy(Object *executable) { ENTER; return destroy(executable, EXECUTABLE); }
int cuGraphDestroy(Object *graph) {
    ENTER;
    if (graph->owner) graph->owner->function(graph->owner->data), destroy(graph->owner, USER_OBJECT);
    return destroy(graph, GRAPH);
}
int cuGraphLaunch(Object *executable, Object *stream) {
    {
        ENTER;
        NEED(executable, EXECUTABLE);
        NEED_STREAM(stream);
    }
    Object *graph = executable->owner;
    return graph->function ? run_on_another_thread(graph->function, graph->data) : OK;
}
typedef struct {
    Object *function;
    unsigned shape[7];
    unsigned char **parameters;
} KernelNode;
int cuGraphExecKernelNodeSetParams(Object *executable, Object *node, KernelNode *given) {
    ENTER;
    NEED(executable, EXECUTABLE);
    NEED(node, GRAPH);
    return log_launch(given->function, given->shape, given->parameters);
}
int cuUserObjectCreate(Object **object, void *data, void (*destructor)(void *)) {
    ENTER;
    *object = make(USER_OBJECT);
    (*object)->data = data, (*object)->function = destructor;
    return OK;
}
int cuGraphRetainUserObject(Object *graph, Object *object) { ENTER; NEED(graph, GRAPH); graph->owner = object; return OK; }
