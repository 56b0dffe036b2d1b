/* The parts of XLA's FFI that the handler needs, so that it builds without jaxlib. A struct that XLA owns may go on
 * past the fields here. A test holds these to jaxlib's xla/ffi/api/c_api.h. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { FFI_MAJOR = 0, FFI_MINOR = 1 }; /* XLA refuses a handler that is newer than itself */
enum { FFI_EXTENSION_METADATA = 1, FFI_COMMAND_BUFFER_COMPATIBLE = 1 };
enum { FFI_INVALID_ARGUMENT = 3, FFI_NOT_FOUND = 5, FFI_INTERNAL = 13 };
enum { FFI_ARRAY = 1, FFI_STRING = 4 };

typedef struct FfiError FfiError;

#define FFI_HEADER \
    size_t struct_size; \
    void *extension_start

typedef struct {
    FFI_HEADER;
    int major_version, minor_version;
} FfiVersion;

typedef struct {
    size_t struct_size;
    FfiVersion api_version;
    uint32_t traits;
} FfiMetadata;

typedef struct {
    size_t struct_size;
    int type;
    void *next;
    FfiMetadata *metadata; /* if that is its type */
} FfiExtension;

typedef struct {
    FFI_HEADER;
    const char *message;
    int errc;
} FfiErrorCreate;

typedef struct {
    FFI_HEADER;
    FfiError *error;
} FfiErrorDestroy;

typedef struct {
    FFI_HEADER;
    void *ctx, *stream;
} FfiStreamGet;

typedef struct {
    FFI_HEADER;
    FfiVersion api_version;
    void *internal_api;
    FfiError *(*create_error)(FfiErrorCreate *);
    void *describe_error;
    void (*destroy_error)(FfiErrorDestroy *);
    void *register_handler;
    FfiError *(*get_stream)(FfiStreamGet *);
} FfiApi;

typedef struct {
    FFI_HEADER;
    int dtype;
    void *data;
} FfiBuffer;

typedef struct {
    FFI_HEADER;
    int64_t size;
    int *types;
    FfiBuffer **buffers;
} FfiBuffers;

typedef struct {
    const char *ptr;
    size_t len;
} FfiString;

typedef struct {
    int dtype;
    size_t size;
    void *data;
} FfiArray;

typedef struct {
    FFI_HEADER;
    int64_t size;
    int *types;
    FfiString **names;
    void **attrs; /* sorted by name */
} FfiAttributes;

typedef struct {
    FFI_HEADER;
    const FfiApi *api;
    void *ctx;
    int stage;
    FfiBuffers args, rets;
    FfiAttributes attrs;
} FfiCallFrame;
