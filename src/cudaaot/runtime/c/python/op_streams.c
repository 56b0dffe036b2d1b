/* The Arrays of a call that ops.c makes, and what its stream allocates. ops/streams.py has all that this declines. */
#include "ops.h"

/* Steals the references to `value` and `shape`, either of which may be null. */
PyObject *lend_array(PyObject *stream, PyObject *value, PyObject *shape, const ArrayRef *array, PyObject *dtype) {
    int64_t size;
    PyObject *lent = value && shape && dtype ? PyType_GenericAlloc(ops.array_type, 0) : NULL;
    if (!lent) {
        Py_XDECREF(value);
        Py_XDECREF(shape);
        return NULL;
    }
    OP_FIELD(lent, Array, _value) = value;
    OP_FIELD(lent, Array, shape) = shape;
    OP_FIELD(lent, Array, _stream) = Py_NewRef(stream);
    OP_FIELD(lent, Array, _is_new) = Py_NewRef(Py_False);
    OP_FIELD(lent, Array, _is_writable) = Py_NewRef(array->writable ? Py_True : Py_False);
    OP_FIELD(lent, Array, dtype) = Py_NewRef(dtype);
    OP_FIELD(lent, Array, ndim) = PyLong_FromLong(array->ndim);
    OP_FIELD(lent, Array, strides) = tuple_of(array->strides, array->ndim, 1);
    OP_FIELD(lent, Array, size) = count_items(array->shape, array->ndim, &size) ? PyLong_FromLongLong(size) : NULL;
    FIELD(lent, Borrowed, _described) = PyBytes_FromStringAndSize((const char *)array, sizeof *array);
    if (!OP_FIELD(lent, Array, strides) || !OP_FIELD(lent, Array, size) || !FIELD(lent, Borrowed, _described))
        Py_CLEAR(lent);
    return lent;
}

/* `order` is the axes from the outermost in memory, or null for C order. */
static bool lay_out(ArrayRef *array, const int *order) {
    int64_t stride = 1;
    for (int at = array->ndim - 1; at >= 0; at--) {
        int axis = order ? order[at] : at;
        array->strides[axis] = stride;
        if (__builtin_mul_overflow(stride, array->shape[axis], &stride)) return false;
    }
    return true;
}

/* Gives it C order. An empty array is declined. */
static bool read_shape(PyObject *shape, ArrayRef *array) {
    bool is_one = PyLong_CheckExact(shape);
    if (!is_one && (!is_sequence(shape) || PySequence_Fast_GET_SIZE(shape) > MAX_AXES)) return false;
    array->ndim = is_one ? 1 : (int)PySequence_Fast_GET_SIZE(shape);
    for (int axis = 0; axis < array->ndim; axis++) {
        PyObject *length = is_one ? shape : PySequence_Fast_GET_ITEM(shape, axis);
        if (!PyLong_CheckExact(length) || (array->shape[axis] = long_of(length)) < 1) {
            PyErr_Clear();
            return false;
        }
    }
    return lay_out(array, NULL);
}

static bool is_open_in_c(PyObject *stream) {
    return ops.array_type && OP_FIELD(stream, OpStream, _framework) && OP_FIELD(stream, OpStream, _is_open) == Py_True;
}

/* One of the stream's own Arrays. `dense` gets its shape in C order, and `strides` those that it has. */
static bool read_own(PyObject *stream, PyObject *array, ArrayRef *dense, int64_t *strides) {
    if (!is_open_in_c(stream) || !Py_IS_TYPE(array, ops.array_type) || OP_FIELD(array, Array, _stream) != stream)
        return false;
    PyObject *shape = OP_FIELD(array, Array, shape), *steps = OP_FIELD(array, Array, strides);
    if (!shape || !steps || !OP_FIELD(array, Array, dtype) || !read_shape(shape, dense) || !PyTuple_CheckExact(steps) ||
        PyTuple_GET_SIZE(steps) != dense->ndim)
        return false;
    for (int axis = 0; axis < dense->ndim; axis++) {
        PyObject *step = PyTuple_GET_ITEM(steps, axis);
        int overflow;
        strides[axis] = PyLong_CheckExact(step) ? PyLong_AsLongLongAndOverflow(step, &overflow) : -1;
        if (strides[axis] < 0) return false;
    }
    return true;
}

static bool is_packed_as(const ArrayRef *dense, const int64_t *strides) {
    for (int axis = 0; axis < dense->ndim; axis++)
        if (dense->shape[axis] > 1 && strides[axis] != dense->strides[axis]) return false;
    return true;
}

/* As `OpStream._order_of` does. False if that is C order. */
static bool find_order(const ArrayRef *made, const int64_t *strides, int *order) {
    bool is_permuted = false;
    for (int axis = 0; axis < made->ndim; axis++) {
        if (!strides[axis] && made->shape[axis] != 1) return false;
        int at = axis;
        for (; at > 0 && strides[order[at - 1]] < strides[axis]; at--) order[at] = order[at - 1];
        order[at] = axis;
        is_permuted |= at != axis;
    }
    return is_permuted;
}

/* Ours and the library's, for a name or one of our dtypes. A borrowed pair. */
static PyObject *find_dtype(PyObject *framework, PyObject *dtype) {
    PyObject *name = PyUnicode_Check(dtype) ? PyUnicode_FromObject(dtype) : NULL;
    PyObject *pair = name ? PyDict_GetItem(OP_FIELD(framework, Framework, dtypes), name) : NULL;
    Py_XDECREF(name);
    return pair;
}

typedef enum { EMPTY, ZEROS, EMPTY_STRIDED } Maker;

/* Steals the reference, which may be null. It gives -1 after an exception. */
static long take_long(PyObject *number) {
    long value = number ? PyLong_AsLong(number) : -1;
    Py_XDECREF(number);
    return value;
}

/* Completes the description of an array that the library has just made. */
static bool describe_new(PyObject *value, bool is_torch, PyObject *dtype, ArrayRef *array) {
    void *address = NULL;
    if (is_torch) {
        if (!PyDict_GetItem(ops.frameworks, (PyObject *)Py_TYPE(value)) ||
            state.torch.data_ptr((TorchTensor)(value + 1), &address))
            return false;
    } else {
        PyObject *memory = PyObject_GetAttr(value, names.data);
        address = (void *)take_long(memory ? PyObject_GetAttr(memory, names.ptr) : NULL);
        Py_XDECREF(memory);
    }
    ArrayRef packed;
    packed.ndim = array->ndim;
    memcpy(packed.shape, array->shape, array->ndim * sizeof *array->shape);
    array->address = (uintptr_t)address;
    array->dense = lay_out(&packed, NULL) && is_packed_as(&packed, array->strides);
    array->writable = true;
    array->any_strides = false;
    return !PyErr_Occurred() && (array->dtype = take_long(PyObject_GetAttr(dtype, names.code))) != -1 &&
           (array->itemsize = take_long(PyObject_GetAttr(dtype, names.itemsize))) != -1 && address;
}

static PyObject *call_maker(PyObject *stream, PyObject *function, bool with_strides, PyObject *shape,
                            const ArrayRef *array, PyObject *their_dtype) {
    PyObject *framework = OP_FIELD(stream, OpStream, _framework);
    bool is_method = OP_FIELD(framework, Framework, current_device) == Py_None &&
                     function != OP_FIELD(framework, Framework, direct_empty);
    PyObject *strides = with_strides ? tuple_of(array->strides, array->ndim, 1) : NULL, *arguments[4];
    if (with_strides && !strides) return NULL;
    size_t count = 0;
    if (is_method) arguments[count++] = OP_FIELD(stream, OpStream, _like);
    arguments[count++] = shape;
    if (strides) arguments[count++] = strides;
    arguments[count] = their_dtype; /* a tensor's methods take it by name */
    PyObject *keywords = is_method ? ops.dtype_keyword : NULL;
    PyObject *value = PyObject_Vectorcall(function, arguments, count + !is_method, keywords);
    Py_XDECREF(strides);
    return value;
}

/* It has declined only if it gives null with no exception. `given` is the object that `array`'s shape was read from. */
static PyObject *allocate(PyObject *stream, Maker maker, PyObject *given, ArrayRef *array, PyObject *dtype) {
    PyObject *framework = OP_FIELD(stream, OpStream, _framework), *pair = find_dtype(framework, dtype);
    PyObject *function = maker == EMPTY   ? OP_FIELD(framework, Framework, empty)
                         : maker == ZEROS ? OP_FIELD(framework, Framework, zeros)
                                          : OP_FIELD(framework, Framework, empty_strided);
    if (function == Py_None || !pair) return NULL;
    bool is_direct = maker != ZEROS && OP_FIELD(framework, Framework, direct_empty) != Py_None &&
                     take_long(PyObject_CallNoArgs(OP_FIELD(framework, Framework, direct_device))) ==
                         long_of(OP_FIELD(stream, OpStream, _device));
    if (PyErr_Occurred()) return NULL;
    if (is_direct) function = OP_FIELD(framework, Framework, direct_empty);

    PyObject *ours = PyTuple_GET_ITEM(pair, 0), *theirs = PyTuple_GET_ITEM(pair, 1), *value = NULL;
    PyObject *shape = PyTuple_CheckExact(given) ? Py_NewRef(given) : tuple_of(array->shape, array->ndim, 1);
    Py_INCREF(pair); /* Python may replace it in the table meanwhile */
    if (shape) value = call_maker(stream, function, is_direct || maker == EMPTY_STRIDED, shape, array, theirs);
    bool is_torch = OP_FIELD(framework, Framework, current_device) == Py_None;
    if (value && !describe_new(value, is_torch, ours, array)) Py_CLEAR(value);
    PyObject *lent = lend_array(stream, value, shape, array, ours);
    Py_DECREF(pair);
    if (lent) Py_SETREF(OP_FIELD(lent, Array, _is_new), Py_NewRef(Py_True));
    return lent;
}

static PyObject *or_in_python(PyObject *made, PyObject *stream, PyObject *name, PyObject *const *arguments,
                              Py_ssize_t count, PyObject *keywords) {
    PyObject *method = made || PyErr_Occurred() ? NULL : PyObject_GetAttr(stream, name);
    if (method) made = PyObject_Vectorcall(method, arguments, count, keywords);
    Py_XDECREF(method);
    return made;
}

static PyObject *from_shape(Maker maker, PyObject *stream, PyObject *const *arguments, Py_ssize_t count,
                            PyObject *keywords) {
    bool is_by_name = keywords && PyTuple_GET_SIZE(keywords) == 1 && PyTuple_GET_ITEM(keywords, 0) == names.dtype;
    ArrayRef array;
    bool is_plain = (keywords ? is_by_name && count == 1 : count == 2) && is_open_in_c(stream);
    if (!is_plain || !read_shape(arguments[0], &array)) return NULL;
    return allocate(stream, maker, arguments[0], &array, arguments[1]);
}

static PyObject *empty(PyObject *stream, PyObject *const *arguments, Py_ssize_t count, PyObject *keywords) {
    PyObject *made = from_shape(EMPTY, stream, arguments, count, keywords);
    return or_in_python(made, stream, names._empty, arguments, count, keywords);
}

static PyObject *zeros(PyObject *stream, PyObject *const *arguments, Py_ssize_t count, PyObject *keywords) {
    PyObject *made = from_shape(ZEROS, stream, arguments, count, keywords);
    return or_in_python(made, stream, names._zeros, arguments, count, keywords);
}

static PyObject *from_array(PyObject *stream, PyObject *const *arguments, Py_ssize_t count, PyObject *keywords) {
    ArrayRef made;
    int64_t strides[MAX_AXES];
    if (count < 1 || count > 3 || !read_own(stream, arguments[0], &made, strides)) return NULL;
    PyObject *dtype = count > 1 ? arguments[1] : Py_None, *shape = count > 2 ? arguments[2] : Py_None;
    for (Py_ssize_t at = 0; keywords && at < PyTuple_GET_SIZE(keywords); at++) {
        if (count < 2 && PyTuple_GET_ITEM(keywords, at) == names.dtype) dtype = arguments[count + at];
        else if (count < 3 && PyTuple_GET_ITEM(keywords, at) == names.shape) shape = arguments[count + at];
        else return NULL;
    }
    int ndim = made.ndim, order[MAX_AXES];
    if (shape != Py_None && !read_shape(shape, &made)) return NULL;
    bool keeps_order = shape == Py_None ? !is_packed_as(&made, strides) : made.ndim == ndim;
    bool is_permuted = keeps_order && find_order(&made, strides, order) && lay_out(&made, order);
    if (shape == Py_None) shape = OP_FIELD(arguments[0], Array, shape);
    if (dtype == Py_None) dtype = OP_FIELD(arguments[0], Array, dtype);
    return allocate(stream, is_permuted ? EMPTY_STRIDED : EMPTY, shape, &made, dtype);
}

static PyObject *empty_like(PyObject *stream, PyObject *const *arguments, Py_ssize_t count, PyObject *keywords) {
    PyObject *made = from_array(stream, arguments, count, keywords);
    return or_in_python(made, stream, names._empty_like, arguments, count, keywords);
}

static PyObject *dense(PyObject *stream, PyObject *const *arguments, Py_ssize_t count, PyObject *keywords) {
    ArrayRef packed;
    int64_t strides[MAX_AXES];
    bool is_dense =
        count == 1 && !keywords && read_own(stream, arguments[0], &packed, strides) && is_packed_as(&packed, strides);
    return or_in_python(is_dense ? Py_NewRef(arguments[0]) : NULL, stream, names._dense, arguments, count, keywords);
}

#define METHOD(name, doc) {#name, (PyCFunction)(void (*)(void))name, METH_FASTCALL | METH_KEYWORDS, #name doc}

PyTypeObject allocator_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "cudaaot.runtime._launcher.Allocator",
    .tp_basicsize = sizeof(PyObject),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = PyType_GenericNew,
    .tp_methods = (PyMethodDef[]){
        METHOD(empty, "(self, shape, dtype)\n--\n\nA new, uninitialised array in C order."),
        METHOD(zeros, "(self, shape, dtype)\n--\n\nA new array of zeros in C order."),
        METHOD(empty_like, "(self, array, dtype=None, shape=None)\n--\n\nA new array with that one's order of axes."),
        METHOD(dense, "(self, array)\n--\n\nThe array itself if it is dense in C order, and else such a copy."),
        {0},
    },
};
