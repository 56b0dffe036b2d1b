/* The parts of CUDA's and DLPack's binary interfaces that a launch needs, so that it builds without their headers. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
    unsigned x, y, z;
} dim3;

enum { LEGACY_STREAM = 1, PER_THREAD_STREAM = 2 };
enum { ATTRIBUTE_COOPERATIVE = 2, ATTRIBUTE_CLUSTER = 4, ATTRIBUTE_DEPENDENT = 6 };
enum { CAPTURE_NONE, CAPTURE_ACTIVE };
enum { USER_OBJECT_NO_DESTRUCTOR_SYNC = 1, USER_OBJECT_MOVE = 1 };
enum { MAP_UINT8, MAP_UINT16, MAP_UINT32, MAP_INT32, MAP_UINT64, MAP_INT64, MAP_FLOAT16, MAP_FLOAT32, MAP_FLOAT64,
       MAP_BFLOAT16 };

typedef struct {
    _Alignas(128) unsigned char bytes[128];
} CUtensorMap;

typedef struct {
    int id;
    union {
        uint64_t whole[8];
        int flag;
        dim3 cluster;
    } value;
} CUlaunchAttribute;

typedef struct {
    dim3 grid, block;
    unsigned shared_bytes;
    void *stream;
    CUlaunchAttribute *attributes;
    unsigned attribute_count;
} CUlaunchConfig;

typedef struct {
    int (*cuLaunchKernel)(void *function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                          unsigned shared_bytes, void *stream, void **parameters, void **extra);
    int (*cuLaunchKernelEx)(const CUlaunchConfig *, void *function, void **parameters, void **extra);
    int (*cuStreamIsCapturing)(void *stream, int *state);
    int (*cuStreamGetCaptureInfo)(void *stream, int *state, uint64_t *id, void **graph, void ***nodes, size_t *count);
    int (*cuStreamGetCtx)(void *stream, void **context);
    int (*cuCtxGetCurrent)(void **context);
    int (*cuCtxGetDevice)(int *device);
    int (*cuCtxPushCurrent)(void *context);
    int (*cuCtxPopCurrent)(void **context);
    int (*cuKernelGetFunction)(void **function, void *kernel);
    int (*cuOccupancyMaxActiveBlocksPerMultiprocessor)(int *blocks, void *function, int threads, size_t shared_bytes);
    int (*cuOccupancyMaxActiveClusters)(int *clusters, void *function, const CUlaunchConfig *);
    int (*cuTensorMapEncodeTiled)(CUtensorMap *, int dtype, uint32_t rank, uint64_t address, const uint64_t *lengths,
                                  const uint64_t *strides, const uint32_t *box, const uint32_t *steps, int interleave,
                                  int swizzle, int l2_promotion, int fill_nan);
    int (*cuUserObjectCreate)(void **object, void *data, void (*destroy)(void *), unsigned references, unsigned flags);
    int (*cuGraphRetainUserObject)(void *graph, void *object, unsigned references, unsigned flags);
} Driver;

/* Each with the CUDA version that gave it the form above, for cuGetProcAddress. */
#define DRIVER_FUNCTIONS(X) \
    X(cuLaunchKernel, 4000) X(cuLaunchKernelEx, 11060) X(cuStreamIsCapturing, 10000) X(cuStreamGetCaptureInfo, 11030) \
    X(cuStreamGetCtx, 9020) X(cuCtxGetCurrent, 4000) X(cuCtxGetDevice, 2000) X(cuCtxPushCurrent, 4000) \
    X(cuCtxPopCurrent, 4000) X(cuKernelGetFunction, 12000) X(cuOccupancyMaxActiveBlocksPerMultiprocessor, 6050) \
    X(cuOccupancyMaxActiveClusters, 11070) X(cuTensorMapEncodeTiled, 12000) X(cuUserObjectCreate, 11030) \
    X(cuGraphRetainUserObject, 11030)

enum { DLPACK_MAJOR = 1, DLPACK_MINOR = 1, DLPACK_CUDA = 2, DLPACK_READ_ONLY = 1, DLPACK_IS_COPY = 2 };
enum { DLPACK_INT, DLPACK_UINT, DLPACK_FLOAT, DLPACK_OPAQUE, DLPACK_BFLOAT, DLPACK_COMPLEX, DLPACK_BOOL };
enum { DLPACK_LAST_FP8 = 14 };

#define DLPACK_LEGACY_NAME "dltensor"
#define DLPACK_VERSIONED_NAME "dltensor_versioned"

typedef struct {
    uint64_t data;
    int32_t device_type, device_id, ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} DLTensor;

typedef struct {
    DLTensor tensor;
    void *manager, *deleter;
} DLManagedTensor;

typedef struct {
    uint32_t major, minor;
    void *manager, *deleter;
    uint64_t flags;
    DLTensor tensor;
} DLManagedTensorVersioned;

typedef struct {
    uint32_t major, minor;
    void *earlier_version, *allocate, *export_managed, *import_managed;
    int (*describe)(void *object, DLTensor *tensor); /* may be null */
    int (*current_work_stream)(int32_t device_type, int32_t device, void **stream);
} DLPackExchangeAPI;
