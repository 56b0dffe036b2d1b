/* The part of a C export that is the same for every package. It is C99 and C++11, for GCC and Clang on Linux.
 *
 * Each kernel's function hands `run` a pointer to each of its arguments. `run` finds the device, loads the kernel there
 * at its first use, lets the kernel's generated `Check` hold the launch to its contract, and calls the driver. What is
 * loaded is written once under `lock`, published atomically and never freed, so a later launch takes no lock. */
#include "runtime.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC diagnostic ignored "-Woverlength-strings"  /* the images: a list of numbers is far slower to compile */
#pragma GCC diagnostic ignored "-Wunused-function"     /* no contract needs them all */
#pragma GCC diagnostic ignored "-Wint-in-bool-context" /* in a contract, any number is a condition */

typedef PACKAGE_status Status;

#define TRY(call) \
    do { \
        Status failure = (call); \
        if (failure) return failure; \
    } while (0)

/* The driver's binary interface, so that this builds without cuda.h. */

typedef struct {
    int id;
    union {
        uint64_t whole[8];
        unsigned numbers[3];
    } value;
} Attribute;

typedef struct {
    unsigned grid[3], block[3], shared_bytes;
    void *stream;
    Attribute *attributes;
    unsigned count;
} Config;

/* Each with the CUDA version that gave it this form. */
#define FUNCTIONS(X) \
    X(cuInit, 2000, (unsigned)) \
    X(cuDriverGetVersion, 2020, (int *)) \
    X(cuDeviceGetCount, 2000, (int *)) \
    X(cuDeviceGetAttribute, 2000, (int *, int, int)) \
    X(cuDevicePrimaryCtxRetain, 7000, (void **, int)) \
    X(cuCtxGetCurrent, 4000, (void **)) \
    X(cuCtxGetDevice, 2000, (int *)) \
    X(cuCtxPushCurrent, 4000, (void *)) \
    X(cuCtxPopCurrent, 4000, (void **)) \
    X(cuStreamGetCtx, 9020, (void *, void **)) \
    X(cuThreadExchangeStreamCaptureMode, 10010, (int *)) \
    X(cuLibraryLoadData, 12000, (void **, const void *, void *, void *, unsigned, void *, void *, unsigned)) \
    X(cuLibraryGetKernel, 12000, (void **, void *, const char *)) \
    X(cuKernelGetAttribute, 12000, (int *, int, void *, int)) \
    X(cuKernelSetAttribute, 12000, (int, int, void *, int)) \
    X(cuKernelGetFunction, 12000, (void **, void *)) \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessor, 6050, (int *, void *, int, size_t)) \
    X(cuOccupancyMaxActiveClusters, 11070, (int *, void *, const Config *)) \
    X(cuTensorMapEncodeTiled, 12000, \
      (void *, int, unsigned, uint64_t, const int64_t *, const int64_t *, const unsigned *, const unsigned *, int, \
       int, int, int)) \
    X(cuLaunchKernel, 4000, \
      (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **)) \
    X(cuLaunchKernelEx, 11060, (const Config *, void *, void **, void **))
#define DECLARE(name, version, parameters) int(*name) parameters;

static struct {
    FUNCTIONS(DECLARE)
    int (*cuGetErrorName)(int, const char **);
    int version, devices;
    bool started;
    void *primary; /* device 0's context, once a launch has had no other */
} driver;

enum { STUB = 34, NODEVICE = 100, PERTHREAD = 2, RELAXED = 2, MAXCLUSTER = 16 };
enum { GRID, BLOCK, CLUSTER, SHARED, COOPERATIVE, DEPENDENT, KEYWORDS };

/* What the generated tables are made of. */

typedef struct Call Call;
typedef Status Check(Call *);

typedef struct {
    const char *code;
    uint64_t sms[4]; /* a bit for each compute capability that runs it */
    bool ptx;
    int release; /* the CUDA version that PTX needs, or that built a cubin */
    void *library;
} Image;

/* A kernel in one image. */
typedef struct {
    Image *image;
    const char *symbol;
    int64_t block[3], cluster[3]; /* what it was compiled for, or zeros */
    bool counts_clusters;         /* its grid does, as `__block_size__` has it */
    Check *check;
    const int64_t *constants; /* of its contract */
} Entry;

/* A kernel on one device. */
typedef struct Loaded {
    struct Loaded *next;
    const Entry *entry;
    void *handle;
    int device, capability, sms, threads, shared_bytes, grid[3], block[3];
} Loaded;

typedef struct {
    const char *name, *targets;
    const Entry *entries; /* the best first */
    int count;
    Loaded *loaded;
} Kernel;

/* A launch in progress. */
struct Call {
    Kernel *kernel;
    const Loaded *loaded;
    void **arguments, *stream;
    bool entered, pushed;          /* the stream's context is current; and it must be popped */
    int64_t keywords[KEYWORDS][3]; /* the caller's, until the contract sets them. A cluster of zeros is none */
    int64_t resident;
    const char *undefined; /* why an expression has no value */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static __thread char message[2048];

/* Messages */

const char *PACKAGE_error(void) { return message; }

static void vappend(const char *format, va_list values) {
    size_t used = strlen(message);
    vsnprintf(message + used, sizeof message - used, format, values);
}

__attribute__((format(printf, 1, 2))) static void append(const char *format, ...) {
    va_list values;
    va_start(values, format);
    vappend(format, values);
    va_end(values);
}

__attribute__((cold, format(printf, 3, 4))) static Status fail(const Call *c, Status status, const char *format, ...) {
    va_list values;
    snprintf(message, sizeof message, "%s: ", c->kernel->name);
    va_start(values, format);
    vappend(format, values);
    va_end(values);
    return status;
}

/* Adds a generated text, where `{3}` stands for `v[3]`, and `{3x}` for the same in hex. */
__attribute__((cold, noinline)) static Status explain(Status status, const char *text, const int64_t *v) {
    const char *brace;
    while ((brace = strchr(text, '{'))) {
        char *end;
        long long value = v[strtol(brace + 1, &end, 10)];
        append("%.*s", (int)(brace - text), text);
        append(*end == 'x' ? "0x%llx" : "%lld", value);
        text = strchr(end, '}') + 1;
    }
    append("%s", text);
    return status;
}

__attribute__((cold, noinline)) static Status refuse(const char *text, const int64_t *v, const Call *c) {
    return explain(fail(c, PACKAGE_invalid_launch, "%s", ""), text, v);
}

__attribute__((cold, noinline)) static Status undefined(const char *text, const int64_t *v, const Call *c) {
    return explain(fail(c, PACKAGE_invalid_launch, "%s in ", c->undefined), text, v);
}

static Status checked(const Call *c, const char *function, int result) {
    const char *name = NULL;
    if (!result) return PACKAGE_ok;
    if (result == STUB)
        return fail(c, PACKAGE_no_driver, "libcuda.so.1 is the toolkit's stub; take its folder off LD_LIBRARY_PATH");
    if (result == NODEVICE)
        return fail(c, PACKAGE_no_driver, "the driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES");
    if (driver.cuGetErrorName) driver.cuGetErrorName(result, &name);
    return fail(c, PACKAGE_driver_error, "%s failed with %s (%d)", function, name ? name : "a CUDA error", result);
}

#define CUDA(function, arguments) checked(c, #function, driver.function arguments)

/* The driver, contexts and loading */

static Status start(const Call *c) {
    static const char old[] = "the NVIDIA driver is older than CUDA 12; update it";
    int (*find)(const char *, void **, int, uint64_t, int *);
    void *address, *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library)
        return fail(c, PACKAGE_no_driver,
                    "no NVIDIA driver was found (libcuda.so.1); install it, or give the container access to the GPU");
    if (!(address = dlsym(library, "cuGetProcAddress_v2"))) return fail(c, PACKAGE_no_driver, old);
    memcpy(&find, &address, sizeof find);
    if (!find("cuGetErrorName", &address, 6000, 0, NULL)) memcpy(&driver.cuGetErrorName, &address, sizeof address);
#define FIND(name, version, parameters) \
    TRY(checked(c, "cuGetProcAddress", find(#name, &address, version, 0, NULL))); \
    if (!address) return fail(c, PACKAGE_no_driver, old); \
    memcpy(&driver.name, &address, sizeof address);
    FUNCTIONS(FIND)
    TRY(CUDA(cuInit, (0)));
    TRY(CUDA(cuDriverGetVersion, (&driver.version)));
    TRY(CUDA(cuDeviceGetCount, (&driver.devices)));
    __atomic_store_n(&driver.started, true, __ATOMIC_RELEASE);
    return PACKAGE_ok;
}

static Status retain(const Call *c) {
    void *context;
    if (driver.primary) return PACKAGE_ok;
    TRY(CUDA(cuDevicePrimaryCtxRetain, (&context, 0)));
    __atomic_store_n(&driver.primary, context, __ATOMIC_RELEASE);
    return PACKAGE_ok;
}

/* Makes the stream's context current. That of a default stream is the current one, or else device 0's primary one. */
static Status enter(Call *c) {
    void *current, *context;
    if (c->entered) return PACKAGE_ok;
    TRY(CUDA(cuCtxGetCurrent, (&current)));
    context = current;
    if ((uintptr_t)c->stream > PERTHREAD) {
        TRY(CUDA(cuStreamGetCtx, (c->stream, &context)));
    } else if (!current && !(context = __atomic_load_n(&driver.primary, __ATOMIC_ACQUIRE))) {
        Status status;
        int mode = RELAXED;
        pthread_mutex_lock(&lock);
        driver.cuThreadExchangeStreamCaptureMode(&mode);
        status = retain(c);
        driver.cuThreadExchangeStreamCaptureMode(&mode);
        context = driver.primary;
        pthread_mutex_unlock(&lock);
        TRY(status);
    }
    if (context != current) TRY(CUDA(cuCtxPushCurrent, (context)));
    c->pushed = context != current;
    c->entered = true;
    return PACKAGE_ok;
}

static Status choose(const Call *c, Loaded *on) {
    int sm = on->capability, bit = sm < 255 ? sm : 255, needs = 0, has = driver.version;
    for (int i = 0; i < c->kernel->count; i++) {
        const Image *image = c->kernel->entries[i].image;
        if (!(image->sms[bit / 64] >> bit % 64 & 1)) continue;
        if (image->ptx && image->release > has) {
            if (!needs || image->release < needs) needs = image->release;
            continue;
        }
        if (image->release / 1000 > has / 1000)
            return fail(c, PACKAGE_no_image,
                        "it was built with CUDA %d.%d, and the driver is for CUDA %d.%d; update the driver, or rebuild "
                        "with CUDA %d",
                        image->release / 1000, image->release % 1000 / 10, has / 1000, has % 1000 / 10, has / 1000);
        on->entry = &c->kernel->entries[i];
        return PACKAGE_ok;
    }
    if (needs)
        return fail(c, PACKAGE_no_image,
                    "it has only PTX for device %d, of compute capability %d.%d. That PTX needs a driver for CUDA "
                    "%d.%d, and this one is for CUDA %d.%d; add \"sm_%d\" to targets and rebuild, or update the driver",
                    on->device, sm / 10, sm % 10, needs / 1000, needs % 1000 / 10, has / 1000, has % 1000 / 10, sm);
    return fail(c, PACKAGE_no_image,
                "it has no image for device %d, of compute capability %d.%d. It is built for %s; add \"sm_%d\" to "
                "targets and rebuild",
                on->device, sm / 10, sm % 10, c->kernel->targets, sm);
}

/* It opts in to all shared memory and cluster sizes, so that no launch sets an attribute. */
static Status prepare(const Call *c, Loaded *on) {
    enum { MAXBLOCK = 2, MAXGRID = 5, SMS = 16, MAJOR = 75, MINOR = 76, MAXSHARED = 97 }; /* of a device */
    enum { THREADS = 0, STATIC = 1, DYNAMIC = 8, NONPORTABLE = 14 };                      /* of a kernel */
    int device = on->device, major, minor, total, fixed;
    Image *image;
    TRY(CUDA(cuDeviceGetAttribute, (&major, MAJOR, device)));
    TRY(CUDA(cuDeviceGetAttribute, (&minor, MINOR, device)));
    TRY(CUDA(cuDeviceGetAttribute, (&on->sms, SMS, device)));
    TRY(CUDA(cuDeviceGetAttribute, (&total, MAXSHARED, device)));
    for (int axis = 0; axis < 3; axis++) {
        TRY(CUDA(cuDeviceGetAttribute, (&on->block[axis], MAXBLOCK + axis, device)));
        TRY(CUDA(cuDeviceGetAttribute, (&on->grid[axis], MAXGRID + axis, device)));
    }
    on->capability = 10 * major + minor;
    TRY(choose(c, on));
    image = on->entry->image;
    if (!image->library) {
        void *library;
        TRY(CUDA(cuLibraryLoadData, (&library, image->code, NULL, NULL, 0, NULL, NULL, 0)));
        image->library = library;
    }
    TRY(CUDA(cuLibraryGetKernel, (&on->handle, image->library, on->entry->symbol)));
    TRY(CUDA(cuKernelGetAttribute, (&on->threads, THREADS, on->handle, device)));
    TRY(CUDA(cuKernelGetAttribute, (&fixed, STATIC, on->handle, device)));
    on->shared_bytes = total - fixed;
    TRY(CUDA(cuKernelSetAttribute, (DYNAMIC, on->shared_bytes, on->handle, device)));
    /* Where this is refused, launching a cluster of more than eight blocks is too. */
    if (on->capability >= 90) driver.cuKernelSetAttribute(NONPORTABLE, 1, on->handle, device);
    for (int axis = 0; axis < 3 && on->entry->counts_clusters; axis++)
        if (on->entry->cluster[axis]) on->grid[axis] = (int)(on->grid[axis] / on->entry->cluster[axis]);
    return PACKAGE_ok;
}

static const Loaded *lookup(Kernel *kernel, int device) {
    const Loaded *on = __atomic_load_n(&kernel->loaded, __ATOMIC_ACQUIRE);
    while (on && on->device != device) on = on->next;
    return on;
}

/* In relaxed capture mode, since loading would break a capture that is in progress. */
static Status install(Call *c, int device) {
    Status status;
    Loaded *on;
    int mode = RELAXED;
    if ((c->loaded = lookup(c->kernel, device))) return PACKAGE_ok;
    if (!(on = (Loaded *)calloc(1, sizeof *on))) return fail(c, PACKAGE_driver_error, "the host is out of memory");
    on->device = device;
    on->next = c->kernel->loaded;
    driver.cuThreadExchangeStreamCaptureMode(&mode);
    status = prepare(c, on);
    driver.cuThreadExchangeStreamCaptureMode(&mode);
    if (status) {
        free(on);
        return status;
    }
    c->loaded = on;
    __atomic_store_n(&c->kernel->loaded, on, __ATOMIC_RELEASE);
    return PACKAGE_ok;
}

/* Finds the kernel for the stream's device. */
static Status locate(Call *c) {
    Status status = PACKAGE_ok;
    int device = 0;
    if (!__atomic_load_n(&driver.started, __ATOMIC_ACQUIRE)) {
        pthread_mutex_lock(&lock);
        if (!driver.started) status = start(c);
        pthread_mutex_unlock(&lock);
        TRY(status);
    }
    /* A launch on a stream of the only GPU needs no current context. */
    if (driver.devices > 1 || (uintptr_t)c->stream <= PERTHREAD) TRY(enter(c));
    if (driver.devices > 1) TRY(CUDA(cuCtxGetDevice, (&device)));
    if ((c->loaded = lookup(c->kernel, device))) return PACKAGE_ok;
    TRY(enter(c));
    pthread_mutex_lock(&lock);
    status = install(c, device);
    pthread_mutex_unlock(&lock);
    return status;
}

/* A contract's arithmetic, which is Python's within 64 bits. What has no value gives 0, and says why in the call. */

static inline int64_t lacking(const char *why, Call *c) {
    if (!c->undefined) c->undefined = why;
    return 0;
}

static inline int64_t overflow(Call *c) { return lacking("a number overflows 64 bits", c); }
static inline int64_t add(int64_t a, int64_t b, Call *c) { return __builtin_add_overflow(a, b, &a) ? overflow(c) : a; }
static inline int64_t sub(int64_t a, int64_t b, Call *c) { return __builtin_sub_overflow(a, b, &a) ? overflow(c) : a; }
static inline int64_t mul(int64_t a, int64_t b, Call *c) { return __builtin_mul_overflow(a, b, &a) ? overflow(c) : a; }

static inline int64_t modulo(int64_t a, int64_t b, Call *c) {
    int64_t rest = !b ? lacking("a number is divided by zero", c) : b == -1 ? 0 : a % b;
    return rest && (rest < 0) != (b < 0) ? rest + b : rest;
}

static inline int64_t quotient(int64_t a, int64_t b, Call *c) {
    if (!b) return modulo(a, b, c);
    return b == -1 ? sub(0, a, c) : a / b - (a % b && (a < 0) != (b < 0));
}

static inline int64_t cdiv(int64_t a, int64_t b, Call *c) { return quotient(a, b, c) + (modulo(a, b, c) != 0); }
static inline int64_t align(int64_t a, int64_t b, Call *c) { return b == -1 ? a : mul(cdiv(a, b, c), b, c); }

static inline int64_t power(int64_t base, int64_t exponent, Call *c) {
    int64_t result = 1;
    if (exponent < 0) return lacking("an exponent is negative", c);
    for (; exponent; exponent >>= 1) {
        if (exponent & 1) result = mul(result, base, c);
        if (exponent > 1) base = mul(base, base, c);
    }
    return result;
}

/* These two take the bits of an unsigned number. */
static inline int64_t natural(int64_t a, Call *c) { return a < 0 ? overflow(c) : a; }
static inline int64_t capped(int64_t a, int64_t limit) { return a < 0 || a > limit ? limit : a; }

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t divides(int64_t a, int64_t b) { return a > 0 && !(a & (a - 1) ? b % a : b & (a - 1)); }
static inline int64_t eq(int64_t a, int64_t b) { return a == b; }
static inline int64_t ne(int64_t a, int64_t b) { return a != b; }
static inline int64_t lt(int64_t a, int64_t b) { return a < b; }
static inline int64_t le(int64_t a, int64_t b) { return a <= b; }
static inline int64_t gt(int64_t a, int64_t b) { return a > b; }
static inline int64_t ge(int64_t a, int64_t b) { return a >= b; }

/* Reading and completing the arguments. Every host that CUDA runs on is little-endian. */

static inline char *place(int argument, int offset, const Call *c) { return (char *)c->arguments[argument] + offset; }

static inline int64_t load(int argument, int offset, size_t size, int is_signed, const Call *c) {
    uint64_t bits = 0, sign = is_signed ? (uint64_t)1 << (8 * size - 1) : 0;
    memcpy(&bits, place(argument, offset, c), size);
    return (int64_t)((bits ^ sign) - sign);
}

static inline void store(int argument, int offset, size_t size, int64_t value, const Call *c) {
    memcpy(place(argument, offset, c), &value, size);
}

static inline void clear(int argument, int offset, size_t size, const Call *c) {
    memset(place(argument, offset, c), 0, size);
}

/* `numbers` are the address, the swizzle, the L2 promotion, whether the array is small and not dense, and then its
 * lengths, its box and its strides in bytes, each from the innermost axis out. */
static Status encode(int argument, int offset, int type, unsigned rank, const int64_t *numbers, const char *text,
                     const int64_t *v, Call *c) {
    __attribute__((aligned(128))) unsigned char map[128];
    const int64_t *lengths = numbers + 4;
    int64_t strides[5] = {0};
    unsigned box[5], steps[5] = {1, 1, 1, 1, 1};
    int sm = c->loaded->capability, swizzle = (int)least(numbers[1] / 32, 3), promotion = numbers[2] == 256 ? 3 : 2;
    Status status;
    if (sm < 90) {
        fail(c, PACKAGE_invalid_launch, "device %d lacks compute capability 9.0", c->loaded->device);
        return explain(PACKAGE_invalid_launch, text, v);
    }
    for (unsigned axis = 0; axis < rank; axis++) box[axis] = (unsigned)lengths[rank + axis];
    memcpy(strides, lengths + 2 * rank, (rank - 1) * sizeof *strides);
    TRY(enter(c));
    status = CUDA(cuTensorMapEncodeTiled,
                  (map, type, rank, (uint64_t)numbers[0], lengths, strides, box, steps, 0, swizzle, promotion, 0));
    if (status) return explain(status, text, v);
    /* On Blackwell the driver sets bit 85 for some such arrays, and reading them then faults now and then. */
    if (numbers[3] && sm >= 100 && sm < 130) map[85 / 8] &= (unsigned char)~(1 << 85 % 8);
    memcpy(place(argument, offset, c), map, sizeof map);
    return PACKAGE_ok;
}

/* The launch's shape, which is checked here since the driver answers nearly every mistake with INVALID_VALUE. */

#define SHAPE "(%lld, %lld, %lld)"
#define AXES(shape) (long long)(shape)[0], (long long)(shape)[1], (long long)(shape)[2]

static const char *const names[KEYWORDS] = {"grid", "block", "cluster", "shared_bytes", "cooperative", "dependent"};

static inline int64_t volume(const int64_t *shape) { return shape[0] * shape[1] * shape[2]; }
static inline bool any(const int64_t *shape) { return (shape[0] | shape[1] | shape[2]) != 0; }
static inline bool same(const int64_t *a, const int64_t *b) { return a[0] == b[0] && a[1] == b[1] && a[2] == b[2]; }
static inline bool ones(const int64_t *shape) { return shape[0] == 1 && shape[1] == 1 && shape[2] == 1; }

static inline Status within(const Call *c, int which, const int64_t *shape, int low, const int *high) {
    for (int axis = 0; axis < 3; axis++)
        if (shape[axis] < low || shape[axis] > high[axis])
            return fail(c, PACKAGE_invalid_launch, "%s.%c is %lld, but must be %d to %d", names[which], "xyz"[axis],
                        (long long)shape[axis], low, high[axis]);
    return PACKAGE_ok;
}

static inline Status compiled(const Call *c, int which, const int64_t *shape, const int64_t *required) {
    if (!required[0] || same(shape, required)) return PACKAGE_ok;
    return fail(c, PACKAGE_invalid_launch, "it was compiled for %s = " SHAPE ", but got " SHAPE, names[which],
                AXES(required), AXES(shape));
}

static Status validate(const Call *c, int which, int64_t *value) {
    static const int clusters[3] = {MAXCLUSTER, MAXCLUSTER, MAXCLUSTER};
    const Loaded *on = c->loaded;
    switch (which) {
        case GRID: return within(c, which, value, 0, on->grid);
        case BLOCK:
            TRY(within(c, which, value, 1, on->block));
            /* Where the grid counts clusters, a block of 1 is CUDA's placeholder for the required one. */
            if (on->entry->counts_clusters && ones(value)) memcpy(value, on->entry->block, 3 * sizeof *value);
            TRY(compiled(c, which, value, on->entry->block));
            if (volume(value) <= on->threads) return PACKAGE_ok;
            return fail(c, PACKAGE_invalid_launch, "the block has %lld threads, but the kernel allows %d on device %d",
                        (long long)volume(value), on->threads, on->device);
        case CLUSTER:
            if (on->capability < 90)
                return fail(c, PACKAGE_invalid_launch, "clusters need compute capability 9.0, which device %d lacks",
                            on->device);
            TRY(within(c, which, value, 1, clusters));
            TRY(compiled(c, which, value, on->entry->cluster));
            if (volume(value) <= MAXCLUSTER) return PACKAGE_ok;
            return fail(c, PACKAGE_invalid_launch, "a cluster has at most 16 blocks, but got " SHAPE, AXES(value));
        case SHARED:
            if (*value >= 0 && *value <= on->shared_bytes) return PACKAGE_ok;
            return fail(c, PACKAGE_invalid_launch, "shared_bytes is %lld, but must be 0 to %d on device %d",
                        (long long)*value, on->shared_bytes, on->device);
        default: *value = *value != 0; return PACKAGE_ok;
    }
}

/* The keywords that are left to the caller, with a bit for each. To inline these two would slow the compiler. */
__attribute__((noinline)) static Status take(unsigned bits, Call *c) {
    for (int which = 0; which < KEYWORDS; which++)
        if (bits >> which & 1 && (which <= BLOCK || any(c->keywords[which])))
            TRY(validate(c, which, c->keywords[which]));
    return PACKAGE_ok;
}

/* A keyword that the contract sets. The caller's is zero, or the same. */
__attribute__((noinline)) static Status settle(int which, int64_t x, int64_t y, int64_t z, const char *text,
                                               const int64_t *v, Call *c) {
    int64_t value[3] = {x, y, z}, *given = c->keywords[which];
    bool is_none = which == CLUSTER && ones(value);
    Status status = is_none ? PACKAGE_ok : validate(c, which, value);
    if (!status && any(given) && !(status = validate(c, which, given)) && !same(given, value))
        status = which > CLUSTER
                     ? fail(c, PACKAGE_invalid_launch, "%s is %lld, but can be left at zero", names[which],
                            (long long)*given)
                     : fail(c, PACKAGE_invalid_launch, "%s is " SHAPE ", but can be left at zero", names[which],
                            AXES(given));
    for (int axis = 0; axis < 3; axis++) given[axis] = is_none ? 0 : value[axis];
    return status ? explain(status, text, v) : status;
}

static inline int64_t keyword(int which, int axis, const Call *c) { return c->keywords[which][axis]; }
static inline int64_t constant(int at, const Call *c) { return c->loaded->entry->constants[at]; }
static inline int64_t sms(const Call *c) { return c->loaded->sms; }
static inline int64_t resident(const Call *c) { return c->resident; }

static inline const int64_t *cluster(const Call *c) {
    return c->keywords[CLUSTER][0] ? c->keywords[CLUSTER] : c->loaded->entry->cluster;
}

static void configure(Config *config, const int64_t *grid, Attribute *attributes, const Call *c) {
    for (int axis = 0; axis < 3; axis++) {
        config->grid[axis] = (unsigned)grid[axis];
        config->block[axis] = (unsigned)c->keywords[BLOCK][axis];
    }
    config->shared_bytes = (unsigned)c->keywords[SHARED][0];
    config->stream = NULL;
    config->attributes = attributes;
    config->count = 0;
}

static void attach(Config *config, int which, const int64_t *value) {
    Attribute *attribute = &config->attributes[config->count++];
    memset(attribute, 0, sizeof *attribute);
    attribute->id = which == CLUSTER ? 4 : which == COOPERATIVE ? 2 : 6;
    for (int axis = 0; axis < 3; axis++) attribute->value.numbers[axis] = (unsigned)value[axis];
}

/* Counts the blocks that the device runs at once. Even clusters of one block can fit fewer than plain blocks do. */
static Status occupy(Call *c) {
    const int64_t *shape = cluster(c);
    Attribute attribute;
    Config config;
    void *function;
    int count = 0, threads = (int)volume(c->keywords[BLOCK]);
    if (c->resident) return PACKAGE_ok;
    TRY(enter(c));
    TRY(CUDA(cuKernelGetFunction, (&function, c->loaded->handle)));
    configure(&config, shape, &attribute, c);
    attach(&config, CLUSTER, shape);
    TRY(shape[0] ? CUDA(cuOccupancyMaxActiveClusters, (&count, function, &config))
                 : CUDA(cuOccupancyMaxActiveBlocksPerMultiprocessor, (&count, function, threads, config.shared_bytes)));
    c->resident = count * (shape[0] ? volume(shape) : c->loaded->sms);
    return PACKAGE_ok;
}

/* The rules that join several keywords. */
static Status fit(Call *c) {
    const int64_t *grid = c->keywords[GRID], *shape = cluster(c);
    bool counts_clusters = c->loaded->entry->counts_clusters;
    for (int axis = 0; axis < 3 && !counts_clusters; axis++)
        if (shape[axis] && grid[axis] % shape[axis])
            return fail(c, PACKAGE_invalid_launch, "the grid " SHAPE " is not a multiple of the cluster " SHAPE,
                        AXES(grid), AXES(shape));
    if (!c->keywords[COOPERATIVE][0]) return PACKAGE_ok;
    TRY(occupy(c));
    if (volume(grid) * (counts_clusters ? volume(shape) : 1) <= c->resident) return PACKAGE_ok;
    return fail(c, PACKAGE_invalid_launch,
                "a cooperative grid must be resident all at once, which %lld such blocks can be on device %d, but got "
                "the grid " SHAPE,
                (long long)c->resident, c->loaded->device, AXES(grid));
}

static Status submit(Call *c) {
    Attribute attributes[3];
    Config it;
    TRY(locate(c));
    TRY(c->loaded->entry->check(c));
    TRY(fit(c));
    if (!volume(c->keywords[GRID])) return PACKAGE_ok;
    configure(&it, c->keywords[GRID], attributes, c);
    it.stream = c->stream;
    for (int which = CLUSTER; which < KEYWORDS; which++)
        if (which != SHARED && c->keywords[which][0]) attach(&it, which, c->keywords[which]);
    if (it.count) return CUDA(cuLaunchKernelEx, (&it, c->loaded->handle, c->arguments, NULL));
    return CUDA(cuLaunchKernel, (c->loaded->handle, it.grid[0], it.grid[1], it.grid[2], it.block[0], it.block[1],
                                 it.block[2], it.shared_bytes, it.stream, c->arguments, NULL));
}

__attribute__((noinline)) static Status run(Kernel *kernel, const PACKAGE_launch *given, void **arguments) {
    Call c;
    Status status;
    void *popped;
    memset(&c, 0, sizeof c);
    c.kernel = kernel;
    c.arguments = arguments;
    if (given) {
        for (int axis = 0; axis < 3; axis++) {
            c.keywords[GRID][axis] = given->grid[axis];
            c.keywords[BLOCK][axis] = given->block[axis];
            c.keywords[CLUSTER][axis] = given->cluster[axis];
        }
        c.keywords[SHARED][0] = given->shared_bytes;
        c.keywords[COOPERATIVE][0] = given->cooperative;
        c.keywords[DEPENDENT][0] = given->dependent;
        c.stream = given->stream;
    }
    status = submit(&c);
    if (c.pushed) driver.cuCtxPopCurrent(&popped);
    return status;
}
