/* What ops.c and op_streams.c share. ops/eager.py is the other side. */
#pragma once
#include "launcher.h"

#define OP_FIELDS(X) \
    X(Array, _stream) X(Array, _value) X(Array, _is_new) X(Array, _is_writable) X(Array, shape) X(Array, strides) \
    X(Array, ndim) X(Array, size) X(Array, dtype) X(OpStream, _name) X(OpStream, _device) X(OpStream, _is_open) \
    X(OpStream, _target) X(OpStream, _framework) X(OpStream, _like) X(Framework, stream_type) X(Framework, library) \
    X(Framework, empty) X(Framework, zeros) X(Framework, empty_strided) X(Framework, dtypes) \
    X(Framework, current_device) X(Framework, guards) X(Framework, forward_ad) X(Framework, is_grad_enabled) \
    X(Framework, mark_mutated) X(Framework, direct_empty) X(Framework, direct_device)

typedef struct {
    OP_FIELDS(DECLARE_OFFSET)
    PyTypeObject *array_type;
    PyObject *frameworks, *dtype_keyword;
} Ops;

extern Ops ops;

#define OP_FIELD(object, type, name) (*(PyObject **)((char *)(object) + ops.type##_##name))

PyObject *lend_array(PyObject *stream, PyObject *value, PyObject *shape, const ArrayRef *array, PyObject *dtype);
