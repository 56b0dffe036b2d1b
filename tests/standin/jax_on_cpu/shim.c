/* Calls the real handler from XLA's CPU backend, with a stream of the stand-in driver. It is compiled with jaxlib's own
 * header, and holds the handler's declarations to that. */
#include <xla/ffi/api/c_api.h>

#include "ffi.h"

#define FIELD(ours, field, theirs, their_field)                                              \
    _Static_assert(offsetof(ours, field) == offsetof(XLA_FFI_##theirs, their_field) &&       \
                       sizeof((ours *)0)->field == sizeof((XLA_FFI_##theirs *)0)->their_field, \
                   #ours "." #field);
#define SAME(ours, theirs, field) FIELD(ours, field, theirs, field)
#define SIZE(ours, theirs) _Static_assert(sizeof(ours) == sizeof(XLA_FFI_##theirs), #ours);
#define VALUE(ours, theirs) _Static_assert((int)ours == (int)XLA_FFI_##theirs, #ours);

SIZE(FfiVersion, Api_Version) SAME(FfiVersion, Api_Version, major_version) SAME(FfiVersion, Api_Version, minor_version)
SAME(FfiMetadata, Metadata, api_version) SAME(FfiMetadata, Metadata, traits)
FIELD(FfiExtension, type, Metadata_Extension, extension_base.type) SAME(FfiExtension, Metadata_Extension, metadata)
SIZE(FfiErrorCreate, Error_Create_Args) SAME(FfiErrorCreate, Error_Create_Args, message)
SAME(FfiErrorCreate, Error_Create_Args, errc)
SIZE(FfiErrorDestroy, Error_Destroy_Args) SAME(FfiErrorDestroy, Error_Destroy_Args, error)
SIZE(FfiStreamGet, Stream_Get_Args) SAME(FfiStreamGet, Stream_Get_Args, ctx) SAME(FfiStreamGet, Stream_Get_Args, stream)
FIELD(FfiApi, create_error, Api, XLA_FFI_Error_Create) FIELD(FfiApi, destroy_error, Api, XLA_FFI_Error_Destroy)
FIELD(FfiApi, get_stream, Api, XLA_FFI_Stream_Get)
SAME(FfiBuffer, Buffer, data)
SAME(FfiBuffers, Args, size) FIELD(FfiBuffers, buffers, Args, args)
SAME(FfiBuffers, Rets, size) FIELD(FfiBuffers, buffers, Rets, rets)
SIZE(FfiString, ByteSpan) SAME(FfiString, ByteSpan, ptr) SAME(FfiString, ByteSpan, len)
SAME(FfiArray, Array, size) SAME(FfiArray, Array, data)
SAME(FfiAttributes, Attrs, size) SAME(FfiAttributes, Attrs, types) SAME(FfiAttributes, Attrs, attrs)
SAME(FfiCallFrame, CallFrame, extension_start) SAME(FfiCallFrame, CallFrame, api) SAME(FfiCallFrame, CallFrame, ctx)
SAME(FfiCallFrame, CallFrame, args) SAME(FfiCallFrame, CallFrame, rets) SAME(FfiCallFrame, CallFrame, attrs)
VALUE(FFI_MAJOR, API_MAJOR) VALUE(FFI_EXTENSION_METADATA, Extension_Metadata)
VALUE(FFI_COMMAND_BUFFER_COMPATIBLE, HANDLER_TRAITS_COMMAND_BUFFER_COMPATIBLE)
VALUE(FFI_INVALID_ARGUMENT, Error_Code_INVALID_ARGUMENT) VALUE(FFI_NOT_FOUND, Error_Code_NOT_FOUND)
VALUE(FFI_INTERNAL, Error_Code_INTERNAL) VALUE(FFI_ARRAY, AttrType_ARRAY) VALUE(FFI_STRING, AttrType_STRING)

/* Tests read and write these. */
XLA_FFI_Handler *handler;
void *stream;        /* if it is null, the handler sees the CPU as it is */
uintptr_t shift;     /* added to the first operand's address */
void *addresses[64]; /* of the last call's operands and then its results, up to the first null */
XLA_FFI_Metadata metadata;

static XLA_FFI_Error *get_stream(XLA_FFI_Stream_Get_Args *query) { return query->stream = stream, NULL; }

XLA_FFI_Error *shim(XLA_FFI_CallFrame *given) {
    if (given->extension_start && given->extension_start->type == XLA_FFI_Extension_Metadata) {
        XLA_FFI_Error *error = handler(given);
        metadata = *((XLA_FFI_Metadata_Extension *)given->extension_start)->metadata;
        return error;
    }
    XLA_FFI_CallFrame frame = *given;
    XLA_FFI_Api api = *given->api;
    if (stream) api.XLA_FFI_Stream_Get = get_stream;
    frame.api = &api;
    XLA_FFI_Buffer **args = (XLA_FFI_Buffer **)frame.args.args, **rets = (XLA_FFI_Buffer **)frame.rets.rets;
    args[0]->data += shift;
    int count = 0;
    for (int i = 0; i < frame.args.size; i++) addresses[count++] = args[i]->data;
    for (int i = 0; i < frame.rets.size; i++) addresses[count++] = rets[i]->data;
    addresses[count] = NULL;
    XLA_FFI_Error *error = handler(&frame);
    args[0]->data -= shift;
    return error;
}

int is_for_command_buffers(void) { return metadata.traits == XLA_FFI_HANDLER_TRAITS_COMMAND_BUFFER_COMPATIBLE; }
