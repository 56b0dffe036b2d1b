/* `Package.kernel`, which remembers what its `_find` method in Python has found. */
#include "launcher.h"

#include <structmember.h>

enum { MAX_KEY_ITEMS = 64, MAX_FOUND = 4096, RECENT = 32 };

typedef struct {
    PyObject_HEAD
    PyObject *found; /* a dict, which closing the package empties */
    /* Lookups by the identity of their objects: each a tuple of the kernel, the keywords and the arguments. */
    PyObject *recent[RECENT];
} Finder;

/* Types are part of it, since 1, 1.0 and True are equal but are not the same matrix value. Null if there is none. */
static PyObject *key_of(PyObject *const *arguments, PyObject *keywords) {
    PyObject *items[MAX_KEY_ITEMS];
    Py_ssize_t count = 0, values = 1 + (keywords ? PyTuple_GET_SIZE(keywords) : 0);
    items[count++] = keywords ? keywords : Py_None;
    for (PyObject *const *value = arguments; value < arguments + values; value++) {
        Py_ssize_t inner = PyTuple_Check(*value) ? PyTuple_GET_SIZE(*value) : 0;
        if (count + inner + 2 > MAX_KEY_ITEMS) return NULL;
        items[count++] = (PyObject *)Py_TYPE(*value);
        for (Py_ssize_t at = 0; at < inner; at++) {
            if (PyTuple_Check(PyTuple_GET_ITEM(*value, at))) return NULL;
            items[count++] = (PyObject *)Py_TYPE(PyTuple_GET_ITEM(*value, at));
        }
        items[count++] = *value;
    }
    PyObject *key = PyTuple_New(count);
    for (Py_ssize_t at = 0; key && at < count; at++) PyTuple_SET_ITEM(key, at, Py_NewRef(items[at]));
    return key;
}

static PyObject *by_value(PyObject *self, PyObject *const *arguments, Py_ssize_t count, PyObject *keywords,
                          bool *is_kept) {
    PyObject *found = Py_XNewRef(((Finder *)self)->found);
    PyObject *key = count == 1 && found && PyDict_CheckExact(found) ? key_of(arguments, keywords) : NULL;
    PyObject *kernel = key ? Py_XNewRef(PyDict_GetItemWithError(found, key)) : NULL;
    if (!kernel) {
        if (PyErr_Occurred()) Py_CLEAR(key); /* a value has no hash */
        PyObject *method = may_go_to_python() ? PyObject_GetAttr(self, names._find) : NULL;
        kernel = method ? PyObject_Vectorcall(method, arguments, count, keywords) : NULL;
        Py_XDECREF(method);
        if (kernel && key && PyDict_GET_SIZE(found) >= MAX_FOUND) PyDict_Clear(found);
        if (kernel && key && PyDict_SetItem(found, key, kernel)) Py_CLEAR(kernel);
    }
    *is_kept = kernel && key;
    Py_XDECREF(key);
    Py_XDECREF(found);
    return kernel;
}

static PyObject *find_kernel(PyObject *self, PyObject *const *arguments, Py_ssize_t count, PyObject *keywords) {
    Finder *finder = (Finder *)self;
    Py_ssize_t total = count + (keywords ? PyTuple_GET_SIZE(keywords) : 0);
    PyObject *names_or_none = keywords ? keywords : Py_None;
    uint64_t hash = 0;
    for (Py_ssize_t at = 0; at < total; at++) hash = (hash ^ (uintptr_t)arguments[at]) * 0x9E3779B97F4A7C15;
    PyObject **place = &finder->recent[(hash >> 32) % RECENT], *entry = *place;
    if (entry && PyTuple_GET_SIZE(entry) == total + 2 && PyTuple_GET_ITEM(entry, 1) == names_or_none &&
        !memcmp(((PyTupleObject *)entry)->ob_item + 2, arguments, total * sizeof *arguments) &&
        PyDict_Size(finder->found) > 0)
        return Py_NewRef(PyTuple_GET_ITEM(entry, 0));

    bool is_kept;
    PyObject *kernel = by_value(self, arguments, count, keywords, &is_kept);
    if (!is_kept) return kernel;
    if (!(entry = PyTuple_New(total + 2))) Py_CLEAR(kernel);
    for (Py_ssize_t at = 0; entry && at < total + 2; at++)
        PyTuple_SET_ITEM(entry, at, Py_NewRef(at == 0 ? kernel : at == 1 ? names_or_none : arguments[at - 2]));
    Py_XSETREF(*place, entry);
    return kernel;
}

static int traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(((Finder *)self)->found);
    for (int at = 0; at < RECENT; at++) Py_VISIT(((Finder *)self)->recent[at]);
    return 0;
}

static int clear(PyObject *self) {
    Py_CLEAR(((Finder *)self)->found);
    for (int at = 0; at < RECENT; at++) Py_CLEAR(((Finder *)self)->recent[at]);
    return 0;
}

static void deallocate(PyObject *self) {
    PyObject_GC_UnTrack(self);
    clear(self);
    PyObject_GC_Del(self);
}

PyTypeObject finder_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "cudaaot.runtime._launcher.Finder",
    .tp_basicsize = sizeof(Finder),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_members = (PyMemberDef[]){{"_found", T_OBJECT_EX, offsetof(Finder, found), 0, NULL}, {0}},
    .tp_methods = (PyMethodDef[]){
        {"kernel", (PyCFunction)(void (*)(void))find_kernel, METH_FASTCALL | METH_KEYWORDS,
         "kernel(self, name, /, **variant)\n--\n\n"
         "Find a kernel by its C++ name and its matrix values. This touches no GPU."},
        {0},
    },
    .tp_new = PyType_GenericNew,
    .tp_traverse = traverse,
    .tp_clear = clear,
    .tp_dealloc = deallocate,
};
