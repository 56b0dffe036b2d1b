/* What Python sees, as _launcher.pyi describes it. */
#include "launcher.h"

#include <structmember.h>

#include "../xla/handler.h"

State state;
Names names;

_Static_assert(sizeof(void *) == sizeof(unsigned long), "addresses are parsed with the format k");

/* Python will raise an ordinary exception again, with its own message. A KeyboardInterrupt would be lost. */
bool may_go_to_python(void) {
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return false;
    PyErr_Clear();
    return true;
}

/* Steals the reference to `plain`, which may be null. */
PyObject *finish_record(PyTypeObject *type, PyObject *plain) {
    bool is_filled = plain;
    for (Py_ssize_t i = 0; is_filled && i < PyTuple_GET_SIZE(plain); i++) is_filled = PyTuple_GET_ITEM(plain, i);
    PyObject *arguments = is_filled ? PyTuple_Pack(1, plain) : NULL;
    PyObject *record = arguments ? PyTuple_Type.tp_new(type, arguments, NULL) : NULL;
    Py_XDECREF(arguments);
    Py_XDECREF(plain);
    return record;
}

static bool find_function(PyObject *address_of, const char *name, int version, void *out) {
    PyObject *found = PyObject_CallFunction(address_of, "si", name, version);
    bool parsed = found && PyArg_Parse(found, "k", out);
    Py_XDECREF(found);
    return parsed;
}

bool find_field(PyObject *locate, const char *type, const char *name, Py_ssize_t *offset) {
    PyObject *found = PyObject_CallFunction(locate, "ss", type, name);
    if (!found) return false;
    if (Py_IS_TYPE(found, &PyMemberDescr_Type)) *offset = ((PyMemberDescrObject *)found)->d_member->offset;
    else *offset = offsetof(PyTupleObject, ob_item) + PyLong_AsSize_t(found) * sizeof(PyObject *);
    Py_DECREF(found);
    return !PyErr_Occurred();
}

/* The reference is never dropped, so the objects in `state` live as long as the process. */
static bool find_type(PyObject *types, const char *name, PyTypeObject **type, Py_ssize_t *length) {
    if (!(*type = (PyTypeObject *)PyMapping_GetItemString(types, name))) return false;
    if (!PyType_IsSubtype(*type, &PyTuple_Type)) return true;
    PyObject *fields = PyObject_GetAttrString((PyObject *)*type, "_fields");
    *length = fields ? PyTuple_Size(fields) : -1;
    Py_XDECREF(fields);
    return *length >= 0;
}

#define FIND_FUNCTION(name, version) if (!find_function(address_of, #name, version, &state.driver.name)) return NULL;
#define FIND_FIELD(type, name) if (!find_field(locate, #type, #name, &state.type##_##name)) return NULL;
#define FIND_TYPE(type) if (!find_type(types, #type, &state.type##_type, &state.type##_length)) return NULL;
#define FIND_TABLE(name) if (!(state.name = PyMapping_GetItemString(tables, #name))) return NULL;

static PyObject *connect_driver(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords) {
    static char *keys[] = {"address_of", "locate", "types", "tables", NULL};
    PyObject *address_of, *locate, *types, *tables;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "OOOO", keys, &address_of, &locate, &types, &tables))
        return NULL;
    DRIVER_FUNCTIONS(FIND_FUNCTION)
    FIELDS(FIND_FIELD)
    TYPES(FIND_TYPE)
    TABLES(FIND_TABLE)
    state.TensorMap_type->tp_vectorcall = call_tensor_map_type; /* which spares a tuple and a dict */
    state.connected = true;
    Py_RETURN_NONE;
}

static PyObject *connect_torch(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords) {
    static char *keys[] = {"data_ptr", "storage_size", "storage_offset", "is_neg", "reinterpret", "delete",
                           "current_stream", NULL};
    Torch torch = {0};
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "kkkkkk|k", keys, &torch.data_ptr, &torch.storage_size,
                                     &torch.storage_offset, &torch.is_neg, &torch.reinterpret, &torch.delete,
                                     &torch.current_stream))
        return NULL;
    state.torch = torch;
    Py_RETURN_NONE;
}

#define FIND_FOR_CORE(name, version) if (!find_function(address_of, #name, version, &xla_driver.core.name)) return NULL;
#define FIND_FOR_XLA(name, version) if (!find_function(address_of, #name, version, &xla_driver.name)) return NULL;

static PyObject *connect_xla(PyObject *Py_UNUSED(module), PyObject *address_of) {
    DRIVER_FUNCTIONS(FIND_FOR_CORE)
    XLA_DRIVER_FUNCTIONS(FIND_FOR_XLA)
    return PyLong_FromVoidPtr(handle_xla_call);
}

static PyObject *add_kernel_for_xla(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const Digest *digest;
    Py_ssize_t size;
    void *context, *function;
    if (!PyArg_ParseTuple(arguments, "y#kk", &digest, &size, &context, &function)) return NULL;
    if (size != sizeof *digest) return PyErr_Format(PyExc_ValueError, "a digest has %zu bytes", sizeof *digest);
    return add_xla_kernel(digest, context, function) ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

static PyObject *check_aliases(PyObject *Py_UNUSED(module), PyObject *aliases) {
    return PyBool_FromLong(state.connected && PyTuple_CheckExact(aliases) && are_unmoved(aliases));
}

static PyObject *disconnect_driver(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    state.connected = false;
    Py_RETURN_NONE;
}

/* A consumer may call a deleter on any thread, while an exception is being raised, or after Python has shut down. */
static void drop_manager(void *manager) {
    if (!Py_IsInitialized()) return;
    PyGILState_STATE gil = PyGILState_Ensure();
    Py_DECREF((PyObject *)manager);
    PyGILState_Release(gil);
}

static void delete_legacy(DLManagedTensor *tensor) { drop_manager(tensor->manager); }

static void delete_versioned(DLManagedTensorVersioned *tensor) { drop_manager(tensor->manager); }

/* A consumer renames the capsule, and then calls the deleter itself. */
static void destroy_capsule(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, DLPACK_LEGACY_NAME))
        delete_legacy(PyCapsule_GetPointer(capsule, DLPACK_LEGACY_NAME));
    else if (PyCapsule_IsValid(capsule, DLPACK_VERSIONED_NAME))
        delete_versioned(PyCapsule_GetPointer(capsule, DLPACK_VERSIONED_NAME));
}

static PyObject *dlpack_deleters(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return Py_BuildValue("kkk", (uintptr_t)delete_legacy, (uintptr_t)delete_versioned, (uintptr_t)destroy_capsule);
}

static PyObject *new_launchable(PyTypeObject *type, PyObject *Py_UNUSED(arguments), PyObject *Py_UNUSED(keywords)) {
#if PY_VERSION_HEX < 0x030C0000
    /* Before Python 3.12, a class written in Python does not inherit this flag. */
    if (type->tp_call == PyVectorcall_Call) type->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;
#endif
    Launchable *self = (Launchable *)PyType_GenericAlloc(type, 0);
    if (self) self->vectorcall = call_launchable;
    return (PyObject *)self;
}

static int traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(((Launchable *)self)->fast_paths);
    return 0;
}

static int clear(PyObject *self) {
    Py_CLEAR(((Launchable *)self)->fast_paths);
    return 0;
}

static void deallocate(PyObject *self) {
    PyObject_GC_UnTrack(self);
    clear(self);
    PyObject_GC_Del(self);
}

static PyTypeObject launchable_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "cudaaot.runtime._launcher.Launchable",
    .tp_basicsize = sizeof(Launchable),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_vectorcall_offset = offsetof(Launchable, vectorcall),
    .tp_members = (PyMemberDef[]){{"_fast_paths", T_OBJECT_EX, offsetof(Launchable, fast_paths), 0, NULL}, {0}},
    .tp_new = new_launchable,
    .tp_call = PyVectorcall_Call,
    .tp_traverse = traverse,
    .tp_clear = clear,
    .tp_dealloc = deallocate,
};

#define INTERN(name) if (!(names.name = PyUnicode_InternFromString(#name))) return NULL;

PyMODINIT_FUNC PyInit__launcher(void) {
    static PyMethodDef functions[] = {
        {"connect", (PyCFunction)(void (*)(void))connect_driver, METH_VARARGS | METH_KEYWORDS, NULL},
        {"connect_torch", (PyCFunction)(void (*)(void))connect_torch, METH_VARARGS | METH_KEYWORDS, NULL},
        {"connect_ops", connect_ops, METH_VARARGS, NULL},
        {"connect_xla", connect_xla, METH_O, NULL},
        {"add_xla_kernel", add_kernel_for_xla, METH_VARARGS, NULL},
        {"are_unmoved", check_aliases, METH_O, NULL},
        {"disconnect", disconnect_driver, METH_NOARGS, NULL},
        {"make_layout", (PyCFunction)(void (*)(void))make_layout, METH_VARARGS | METH_KEYWORDS, NULL},
        {"dlpack_deleters", dlpack_deleters, METH_NOARGS, NULL},
        {0},
    };
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_launcher", .m_size = -1, .m_methods = functions};
    NAMES(INTERN)
    if (!(state.dlpack_keywords = PyTuple_Pack(2, names.stream, names.max_version)) ||
        !(state.dlpack_version = Py_BuildValue("ii", DLPACK_MAJOR, DLPACK_MINOR)))
        return NULL;
    PyObject *module = PyModule_Create(&definition);
    PyTypeObject *types[] = {&launchable_type, &encodable_type, &finder_type, &allocator_type, &eager_type, NULL};
    for (PyTypeObject **type = types; module && *type; type++)
        if (PyModule_AddType(module, *type)) Py_CLEAR(module);
    return module;
}
