/* A stand-in for libcuda.so.1. It runs no kernels: it records what it is asked, keeps the rules that the runtime relies
 * on, and fails on request.
 *
 * Device memory is host memory, and copies happen at once. A stream is idle unless a test holds it. Using a destroyed
 * handle, or breaking a capture, is counted as a misuse, since the real driver might crash. */
#pragma once

#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    OK,
    INVALID_VALUE,
    OUT_OF_MEMORY,
    INVALID_CONTEXT = 201,
    INVALID_HANDLE = 400,
    NOT_FOUND = 500,
    NOT_READY = 600
};

enum { CAPTURE_UNSUPPORTED = 900, CAPTURE_INVALIDATED = 901 };

enum {
    CONTEXT = 1,
    STREAM,
    EVENT,
    LIBRARY,
    KERNEL,
    GRAPH,
    EXECUTABLE,
    USER_OBJECT,
    MEMORY,
    PINNED,
    REGISTERED,
    MANAGED
};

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
extern int standin_version, standin_device_count, standin_misuses, standin_capabilities[DEVICES];
extern int standin_max_threads, standin_static_shared, standin_elapsed_us;
extern int standin_parameter_sizes[MOST_PARAMETERS]; /* of the next launches, up to the first zero */

extern pthread_mutex_t lock;
extern Object contexts[DEVICES], default_streams[DEVICES], *alive;
extern __thread Object *stack[16]; /* of contexts */
extern __thread int depth, capture_mode;

void unlock(int *unused);
FILE *open_log(void);
int injected_failure(const char *function);
Object *current(void);
Object *make(int kind);
int destroy(Object *object, int kind);
bool break_captures(void);
Object *memory_at(const char *address);
size_t bytes_in_use(int device);
int allocate(char **address, size_t size, int kind);
int release(char *address, int kind);
int run_on_another_thread(void (*function)(void *), void *data);

#define LOCKED __attribute__((cleanup(unlock))) int locked = pthread_mutex_lock(&lock)
#define LOG(...) fprintf(open_log(), __VA_ARGS__)
#define ENTER                                  \
    LOCKED;                                    \
    LOG("\n%s", __func__);                     \
    int injected = injected_failure(__func__); \
    if (injected) return injected
#define NEED_CONTEXT \
    if (!current()) return INVALID_CONTEXT
#define NEED(object, its_kind) \
    if (!(object) || (object)->kind != (its_kind)) return standin_misuses++, INVALID_HANDLE
#define NEED_STREAM(stream)                           \
    if ((uintptr_t)stream <= 2) {                     \
        NEED_CONTEXT;                                 \
        stream = &default_streams[current()->device]; \
    }                                                 \
    NEED(stream, STREAM)
#define UNSAFE \
    if (capture_mode != RELAXED && break_captures()) return CAPTURE_UNSUPPORTED
