/* Describing an array, and holding it to what its parameter points to. */
#include "core.h"

/* Only those of dtypes.py, since a pointer that takes any dtype would not check. */
static bool is_known_dtype(const DLTensor *tensor) {
    unsigned code = tensor->code, bits = tensor->bits;
    if (tensor->lanes != 1 || (bits & (bits - 1))) return false;
    if (code == DLPACK_INT || code == DLPACK_UINT) return bits >= 8 && bits <= 64;
    if (code == DLPACK_FLOAT) return bits >= 16 && bits <= 64;
    if (code == DLPACK_BFLOAT) return bits == 16;
    if (code == DLPACK_COMPLEX) return bits >= 32;
    return code >= DLPACK_BOOL && code <= DLPACK_LAST_FP8 && bits == 8;
}

/* A DLTensor does not say whether it is writable, so that is left to the caller. */
bool read_tensor(const DLTensor *tensor, int device, ArrayRef *array) {
    if (tensor->device_type != DLPACK_CUDA || tensor->device_id != device || !is_known_dtype(tensor)) return false;
    int64_t elements = 1;
    bool dense = true;
    for (int axis = tensor->ndim - 1; axis >= 0; axis--) {
        if (tensor->strides && tensor->shape[axis] != 1 && tensor->strides[axis] != elements) dense = false;
        if (__builtin_mul_overflow(elements, tensor->shape[axis], &elements)) return false;
    }
    array->address = elements ? tensor->data + tensor->byte_offset : 0;
    array->dtype = tensor->code << 8 | tensor->bits;
    array->itemsize = tensor->bits / 8;
    array->dense = dense || !elements;
    return tensor->data || !elements;
}

bool read_axes(const DLTensor *tensor, ArrayRef *array) {
    if (tensor->ndim > MAX_AXES) return false;
    array->ndim = tensor->ndim;
    int64_t elements = 1;
    for (int axis = tensor->ndim - 1; axis >= 0; elements *= tensor->shape[axis--]) {
        array->shape[axis] = tensor->shape[axis];
        array->strides[axis] = tensor->strides ? tensor->strides[axis] : elements;
    }
    return true;
}

/* The elements from the first to the last of a tensor that is not empty. */
int64_t tensor_span(const DLTensor *tensor) {
    int64_t span = 1;
    for (int axis = 0; axis < tensor->ndim; axis++)
        span += (tensor->shape[axis] - 1) * (tensor->strides ? tensor->strides[axis] : span);
    return span;
}

static bool rescale(int64_t *items, int64_t from, int64_t to) {
    int64_t bytes;
    if (__builtin_mul_overflow(*items, from, &bytes) || bytes % to) return false;
    *items = bytes / to;
    return true;
}

/* The same bytes as items of another size, which changes the last axis. */
bool reinterpret(ArrayRef *array, int64_t itemsize) {
    int last = array->ndim - 1;
    if (itemsize == array->itemsize) return true;
    if (last < 0 || (array->shape[last] > 1 && array->strides[last] != 1)) return false;
    for (int axis = 0; axis < last; axis++)
        if (!rescale(&array->strides[axis], array->itemsize, itemsize)) return false;
    if (!rescale(&array->shape[last], array->itemsize, itemsize)) return false;
    array->strides[last] = 1;
    array->itemsize = itemsize;
    return true;
}

bool count_items(const int64_t *shape, int ndim, int64_t *items) {
    *items = 1;
    for (int axis = 0; axis < ndim; axis++)
        if (__builtin_mul_overflow(*items, shape[axis], items)) return false;
    return true;
}

/* Those of all its items, and those from its first to the end of its last. It fails for a negative stride. */
bool count_bytes(const ArrayRef *array, int64_t *bytes, int64_t *span) {
    *span = 1;
    for (int axis = 0; array->address && axis < array->ndim; axis++) {
        int64_t reach;
        if (__builtin_mul_overflow(array->shape[axis] - 1, array->strides[axis], &reach) || reach < 0 ||
            __builtin_add_overflow(*span, reach, span))
            return false;
    }
    return count_items(array->shape, array->ndim, bytes) && !__builtin_mul_overflow(*bytes, array->itemsize, bytes) &&
           !__builtin_mul_overflow(*span, array->itemsize, span);
}

static bool takes_dtype(const Pointee *pointee, const ArrayRef *array) {
    for (int i = 0; i < MAX_DTYPES && pointee->dtypes[i]; i++)
        if (pointee->dtypes[i] == array->dtype) return true;
    return pointee->any_dtype || (pointee->takes_records && !array->address);
}

bool takes_array(const Pointee *pointee, const ArrayRef *array) {
    return takes_dtype(pointee, array) && (array->dense || array->any_strides || pointee->any_strides) &&
           (array->writable || !pointee->written) && !(array->address & (pointee->align - 1));
}
