/* Checking, packing and queueing a launch, with no Python in it. A function that returns false has queued nothing. */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "abi.h"

enum { MAX_DTYPES = 28, MAX_AXES = 16, MAX_MAP_AXES = 5 };

typedef struct { /* a kernel as one device has loaded it */
    int device, capability, multiprocessors;
    void *context, *function;
} Destination;

typedef struct {
    uintptr_t handle;
    bool needs_context; /* a default stream, on a thread where the destination's context is not current */
    bool is_queried;    /* the next three are known */
    bool is_capturing;
    uint64_t capture_id;
    void *graph;
} Stream;

/* In these two, a cluster or a requirement whose x is 0 is absent. */
typedef struct {
    dim3 grid, block, cluster;
    unsigned shared_bytes, cooperative, dependent;
} LaunchConfig;

typedef struct {
    dim3 max_grid, max_block, required_block, required_cluster;
    bool blocks_are_clusters; /* the grid counts clusters */
    unsigned max_threads, max_shared_bytes, max_cluster_blocks;
} LaunchLimits;

typedef struct {
    uint64_t address; /* 0 if it is empty */
    long dtype;       /* DLPack's type code << 8 | bits. Above those, a number that Python has given a record */
    int64_t itemsize;
    bool dense, writable;
    bool any_strides; /* a view waives `dense` */
    int ndim;         /* from here on, read only for what needs them */
    int64_t shape[MAX_AXES], strides[MAX_AXES]; /* in items */
} ArrayRef;

typedef struct { /* what a pointer, a span or a tensor map needs of its array */
    uint64_t align;
    bool written, any_strides, any_dtype, takes_records;
    int dtypes[MAX_DTYPES]; /* up to the first 0 */
} Pointee;

typedef struct { /* a float narrower than 32 bits. The last three are bit patterns without the sign, or 0 for none */
    unsigned char exponent_bits, fraction_bits;
    bool one_zero; /* negative zero's pattern is its NaN, and its bias is one greater */
    uint16_t largest, infinity, nan;
} FloatFormat;

typedef struct {
    int rank;
    uint32_t box[MAX_MAP_AXES], steps[MAX_MAP_AXES]; /* in the array's order of axes. A step of 0 is the default */
    unsigned swizzle, l2_promotion;                  /* in bytes */
    bool has_l2_promotion, fill_nan;
} MapOptions;

#define KINDS(X) \
    X(KIND_OTHER) X(KIND_INTEGER) X(KIND_REAL) X(KIND_POINTER) X(KIND_TENSOR_MAP) X(KIND_ARRAY) X(KIND_STRUCT) \
    X(KIND_UNION) X(KIND_SPAN) X(KIND_MDSPAN_RIGHT) X(KIND_MDSPAN_LEFT) X(KIND_MDSPAN_STRIDE)
#define ENUMERATOR(name) name,

/* A parameter, or a part of one. A kernel's stand in one table, with its parameters first. */
typedef struct {
    enum { KINDS(ENUMERATOR) } kind;
    unsigned size, offset; /* from the start of what holds it */
    /* Its parts: a struct's fields; an array's one element, `count` times; an mdspan's pointer, then its `count`
     * extents and as many strides. A static extent has no size, and one value. */
    unsigned first, count;
    unsigned rule, variable; /* in the contract's tables, counted from 1 */
    long long min;           /* of the integers that it takes */
    unsigned long long max;
    unsigned char bits, bit_offset; /* of a bit-field */
    bool takes_bytes, is_untyped;
    bool wraps;            /* a struct that also takes what its first field takes */
    unsigned element_size; /* of an mdspan or a declared tensor map */
    FloatFormat format;
    Pointee pointee;
    MapOptions map; /* of a declared one; else its rank is 0 */
} Member;

/* arrays.c */
bool read_tensor(const DLTensor *tensor, int device, ArrayRef *array);
bool read_axes(const DLTensor *tensor, ArrayRef *array);
int64_t tensor_span(const DLTensor *tensor);
bool reinterpret(ArrayRef *array, int64_t itemsize);
bool count_items(const int64_t *shape, int ndim, int64_t *items);
bool count_bytes(const ArrayRef *array, int64_t *bytes, int64_t *span);
bool takes_array(const Pointee *pointee, const ArrayRef *array);

/* packing.c. Each `out` is the member's own place, and starts as zeros. */
bool pack_integer(const Member *member, uint64_t bits, bool negative, char *out);
bool pack_real(const Member *member, double number, char *out);
bool pack_mdspan(const Member *member, const Member *parts, const ArrayRef *array, char *out);

/* tensor_maps.c */
bool encode_map(const Driver *driver, const Destination *destination, const ArrayRef *array, const MapOptions *options,
                char *out);

/* launch.c */
typedef struct {
    int code; /* a CUresult */
    const char *function;
} Status;

void fill_in_block(dim3 *block, const LaunchLimits *limits);
bool blocks_fit(const LaunchConfig *config, const LaunchLimits *limits);
bool config_fits(const LaunchConfig *config, const LaunchLimits *limits);
bool count_resident(const Driver *driver, const Destination *destination, const LaunchLimits *limits,
                    const LaunchConfig *config, int64_t *blocks);
bool grid_is_within(const LaunchConfig *config, const LaunchLimits *limits, int64_t blocks);
int describe_capture(const Driver *driver, Stream *stream, int *state, void **node);
bool query_capture(const Driver *driver, Stream *stream);
bool launch(const Driver *driver, const Destination *destination, const LaunchConfig *config, const Stream *stream,
            void **parameters, Status *status);

static inline bool is_empty(const LaunchConfig *config) {
    return !config->grid.x || !config->grid.y || !config->grid.z;
}
