/* An op's plain call on PyTorch's or CuPy's arrays. */
#include "ops.h"

#include <structmember.h>

enum { MAX_PARAMETERS = 64 };

Ops ops;

#define FIND_OP_FIELD(type, name) if (!find_field(locate, #type, #name, &ops.type##_##name)) return NULL;

PyObject *connect_ops(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *locate;
    if (!PyArg_ParseTuple(arguments, "OO!O!", &locate, &PyType_Type, &ops.array_type, &PyDict_Type, &ops.frameworks))
        return NULL;
    Py_INCREF(arguments); /* never freed, so they live as long as the process */
    OP_FIELDS(FIND_OP_FIELD)
    return (ops.dtype_keyword = PyTuple_Pack(1, names.dtype)) ? Py_NewRef(Py_None) : NULL;
}

typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    PyObject *body, *fallback, *unwrapped, *name, *keywords, *kinds, *optional, *results;
    PyObject *with_gradient; /* may be null */
    int returns_tuple, is_guarded;
} Eager;

typedef struct { /* one call */
    PyObject *framework, *stream; /* the stream and the values are owned */
    PyObject *values[MAX_PARAMETERS + 1];
    Py_ssize_t count;
    int device;
    bool needs_gradient;
} OpCall;

static bool is_false(PyObject *result) {
    bool is = result && (result == Py_False || result == Py_None || PyObject_Not(result) == 1);
    Py_XDECREF(result);
    return is;
}

static bool passes_guards(PyObject *framework) {
    PyObject *guards = OP_FIELD(framework, Framework, guards), *forward_ad = OP_FIELD(framework, Framework, forward_ad);
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(guards); at++)
        if (!is_false(PyObject_CallNoArgs(PyTuple_GET_ITEM(guards, at)))) return false;
    if (forward_ad == Py_None) return true;
    PyObject *level = PyObject_GetAttr(forward_ad, names._current_level);
    bool is_off = level && PyLong_AsLong(level) == -1 && !PyErr_Occurred();
    Py_XDECREF(level);
    return is_off;
}

static bool begin_stream(const Eager *op, OpCall *call, PyObject *like) {
    PyObject *framework = call->framework, *current_device = OP_FIELD(framework, Framework, current_device);
    if (current_device != Py_None) {
        PyObject *device = PyObject_CallNoArgs(current_device);
        bool is_current = device && PyLong_AsLong(device) == call->device;
        Py_XDECREF(device);
        if (!is_current) return false;
    }
    PyObject *stream = PyType_GenericAlloc((PyTypeObject *)OP_FIELD(framework, Framework, stream_type), 0);
    if (!(call->stream = stream)) return false;
    OP_FIELD(stream, OpStream, _name) = Py_NewRef(op->name);
    OP_FIELD(stream, OpStream, _is_open) = Py_NewRef(Py_True);
    OP_FIELD(stream, OpStream, _target) = Py_NewRef(OP_FIELD(framework, Framework, library));
    OP_FIELD(stream, OpStream, _framework) = Py_NewRef(framework);
    OP_FIELD(stream, OpStream, _like) = Py_NewRef(like);
    return (OP_FIELD(stream, OpStream, _device) = PyLong_FromLong(call->device));
}

static void close_stream(PyObject *stream) {
    Py_XSETREF(OP_FIELD(stream, OpStream, _is_open), Py_NewRef(Py_False));
    Py_XSETREF(OP_FIELD(stream, OpStream, _target), Py_NewRef(Py_None));
    Py_XSETREF(OP_FIELD(stream, OpStream, _like), Py_NewRef(Py_None));
}

static PyObject *lend_argument(const Eager *op, OpCall *call, PyObject *value, bool is_mutated) {
    PyObject *framework = PyDict_GetItemWithError(ops.frameworks, (PyObject *)Py_TYPE(value));
    if (!framework) return NULL;
    if (!call->framework) {
        call->framework = framework;
        if (op->is_guarded && !passes_guards(framework)) return NULL;
    }
    Call reading = {.device = call->device};
    ArrayRef array;
    if (framework != call->framework || !read_array(&reading, value, true, &array)) return NULL;
    if (op->is_guarded && !call->needs_gradient && OP_FIELD(framework, Framework, is_grad_enabled) != Py_None)
        call->needs_gradient = !is_false(PyObject_GetAttr(value, names.requires_grad));
    call->device = reading.device;
    array.writable &= is_mutated;
    PyObject *code = PyErr_Occurred() ? NULL : PyLong_FromLong(array.dtype);
    PyObject *dtype = code ? PyDict_GetItemWithError(state.dtypes, code) : NULL;
    Py_XDECREF(code);
    if (!dtype || (!call->stream && !begin_stream(op, call, value))) return NULL;
    return lend_array(call->stream, Py_NewRef(value), tuple_of(array.shape, array.ndim, 1), &array, dtype);
}

static PyObject *take_scalar(char kind, PyObject *value) {
    if (kind == 'f' && PyLong_CheckExact(value)) return PyNumber_Float(value);
    bool is_exact = kind == 'f'   ? PyFloat_CheckExact(value)
                    : kind == 'b' ? PyBool_Check(value)
                    : kind == 's' ? PyUnicode_CheckExact(value)
                                  : PyLong_CheckExact(value) && (long_of(value) != -1 || !PyErr_Occurred());
    return is_exact ? Py_NewRef(value) : NULL;
}

static bool take_values(const Eager *op, OpCall *call, PyObject *const *arguments) {
    const char *kinds = PyBytes_AS_STRING(op->kinds), *optional = PyBytes_AS_STRING(op->optional);
    for (; call->count < PyBytes_GET_SIZE(op->kinds); call->count++) {
        PyObject *value = arguments[call->count];
        char kind = kinds[call->count];
        if (value == Py_None) value = optional[call->count] ? Py_NewRef(value) : NULL;
        else if (kind == 'a' || kind == 'm') value = lend_argument(op, call, value, kind == 'm');
        else value = take_scalar(kind, value);
        if (!(call->values[call->count] = value)) return false;
    }
    if (call->needs_gradient)
        call->needs_gradient = !is_false(PyObject_CallNoArgs(OP_FIELD(call->framework, Framework, is_grad_enabled)));
    return call->stream && !PyErr_Occurred();
}

static bool mark_mutated(const Eager *op, const OpCall *call, PyObject *const *arguments) {
    PyObject *mark = OP_FIELD(call->framework, Framework, mark_mutated), *mutated[MAX_PARAMETERS];
    Py_ssize_t count = 0;
    for (Py_ssize_t at = 0; at < call->count; at++)
        if (PyBytes_AS_STRING(op->kinds)[at] == 'm' && arguments[at] != Py_None) mutated[count++] = arguments[at];
    if (!count || mark == Py_None) return true;
    PyObject *all = PyTuple_New(count);
    for (Py_ssize_t at = 0; all && at < count; at++) PyTuple_SET_ITEM(all, at, Py_NewRef(mutated[at]));
    PyObject *result = all ? PyObject_CallOneArg(mark, all) : NULL;
    Py_XDECREF(all);
    Py_XDECREF(result);
    return result != NULL;
}

static PyObject *value_of_result(PyObject *stream, PyObject *item) {
    bool is_new = Py_IS_TYPE(item, ops.array_type) && OP_FIELD(item, Array, _stream) == stream &&
                  OP_FIELD(item, Array, _is_new) == Py_True;
    return is_new ? OP_FIELD(item, Array, _value) : NULL;
}

/* Null, with no exception, for a result that Python must refuse. */
static PyObject *unwrap(const Eager *op, PyObject *stream, PyObject *result) {
    Py_ssize_t count = PyBytes_GET_SIZE(op->results);
    if (!count) return result == Py_None ? Py_NewRef(result) : NULL;
    if (!op->returns_tuple) return Py_XNewRef(value_of_result(stream, result));
    PyObject *values = PyTuple_Check(result) && PyTuple_GET_SIZE(result) == count ? PyTuple_New(count) : NULL;
    for (Py_ssize_t at = 0; values && at < count; at++) {
        PyObject *item = PyTuple_GET_ITEM(result, at);
        PyObject *value = item == Py_None && PyBytes_AS_STRING(op->results)[at] ? item : value_of_result(stream, item);
        for (Py_ssize_t earlier = 0; item != Py_None && earlier < at; earlier++)
            if (PyTuple_GET_ITEM(result, earlier) == item) value = NULL;
        if (value) PyTuple_SET_ITEM(values, at, Py_NewRef(value));
        else Py_CLEAR(values);
    }
    return values;
}

static PyObject *run_body(const Eager *op, OpCall *call, PyObject *const *arguments) {
    if (!mark_mutated(op, call, arguments)) return NULL;
    call->values[call->count] = call->stream;
    PyObject *result =
        PyObject_Vectorcall(op->body, call->values, call->count + 1 - PyTuple_GET_SIZE(op->keywords), op->keywords);
    if (!result) return NULL;
    PyObject *values = unwrap(op, call->stream, result);
    if (!values && !PyErr_Occurred()) values = PyObject_CallFunctionObjArgs(op->unwrapped, call->stream, result, NULL);
    Py_DECREF(result);
    return values;
}

static PyObject *call_eager(PyObject *self, PyObject *const *arguments, size_t flagged, PyObject *keywords) {
    const Eager *op = (Eager *)self;
    Py_ssize_t count = PyBytes_GET_SIZE(op->kinds);
    OpCall call;
    call.framework = call.stream = NULL, call.count = 0, call.device = ANY_DEVICE, call.needs_gradient = false;
    bool is_plain = state.connected && !keywords && PyVectorcall_NARGS(flagged) == count + op->is_guarded &&
                    (!op->is_guarded || arguments[count] == Py_None) && take_values(op, &call, arguments);
    PyObject *result = is_plain && !call.needs_gradient ? run_body(op, &call, arguments) : NULL;
    if (call.stream) close_stream(call.stream);
    while (call.count) Py_DECREF(call.values[--call.count]);
    Py_XDECREF(call.stream);
    if (is_plain && !call.needs_gradient) return result;
    if (is_plain && op->with_gradient) return PyObject_Vectorcall(op->with_gradient, arguments, count, NULL);
    return may_go_to_python() ? PyObject_Vectorcall(op->fallback, arguments, flagged, keywords) : NULL;
}

#define OBJECTS(X) X(body) X(fallback) X(unwrapped) X(name) X(keywords) X(kinds) X(optional) X(results) X(with_gradient)
#define VISIT(name) Py_VISIT(op->name);
#define HOLD(name) Py_XINCREF(op->name);
#define DROP(name) Py_CLEAR(op->name);

static PyObject *new_eager(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *keys[] = {"body", "fallback", "unwrapped", "name", "keywords", "kinds", "optional", "results",
                           "returns_tuple", "is_guarded", NULL};
    Eager given = {.vectorcall = call_eager};
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "OOOUO!SSSpp", keys, &given.body, &given.fallback,
                                     &given.unwrapped, &given.name, &PyTuple_Type, &given.keywords, &given.kinds,
                                     &given.optional, &given.results, &given.returns_tuple, &given.is_guarded))
        return NULL;
    if (PyBytes_GET_SIZE(given.kinds) > MAX_PARAMETERS) return PyErr_Format(PyExc_ValueError, "too many parameters");
    Eager *op = (Eager *)PyType_GenericAlloc(type, 0);
    if (!op) return NULL;
    given.ob_base = op->ob_base;
    *op = given;
    OBJECTS(HOLD)
    return (PyObject *)op;
}

static int traverse(PyObject *self, visitproc visit, void *arg) {
    const Eager *op = (Eager *)self;
    OBJECTS(VISIT)
    return 0;
}

/* It has no tp_clear, so it can be called until it is freed. The functions in any cycle have one. */
static void deallocate(PyObject *self) {
    Eager *op = (Eager *)self;
    PyObject_GC_UnTrack(self);
    OBJECTS(DROP)
    PyObject_GC_Del(self);
}

PyTypeObject eager_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "cudaaot.runtime._launcher.Eager",
    .tp_basicsize = sizeof(Eager),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_vectorcall_offset = offsetof(Eager, vectorcall),
    .tp_members = (PyMemberDef[]){{"with_gradient", T_OBJECT, offsetof(Eager, with_gradient), 0, NULL}, {0}},
    .tp_new = new_eager,
    .tp_call = PyVectorcall_Call,
    .tp_traverse = traverse,
    .tp_dealloc = deallocate,
};
