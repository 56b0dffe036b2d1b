/* Making a TensorMap, and passing one or an array for a CUtensorMap. */
#include "launcher.h"

/* A TensorMap that C has made is all here. Its attributes are set only if Python asks for one. */
typedef struct {
    PyObject_HEAD
    bool is_made;
    int device;
    char bytes[sizeof(CUtensorMap)];
    MapOptions options;
    Owner owner;
    PyObject *resource, *op, *library; /* each may be null. The first two are owned */
    ArrayRef array;
} Encodable;

static bool encode(const Destination *destination, const ArrayRef *array, const MapOptions *options, char *out) {
    bool encoded;
    Py_BEGIN_ALLOW_THREADS
    encoded = encode_map(&state.driver, destination, array, options, out);
    Py_END_ALLOW_THREADS
    return encoded;
}

static bool read_per_axis(PyObject *given, uint32_t *numbers, int *rank) {
    if (!given || !is_sequence(given) || PySequence_Fast_GET_SIZE(given) > MAX_MAP_AXES) return false;
    *rank = (int)PySequence_Fast_GET_SIZE(given);
    for (int axis = 0; axis < *rank; axis++)
        if (!read_count(PySequence_Fast_GET_ITEM(given, axis), 1, &numbers[axis])) return false;
    return true;
}

PyObject *library_of_map(PyObject *map, int *device) {
    const Encodable *made = (Encodable *)map;
    PyObject *ref = FIELD(map, TensorMap, _array), *index = FIELD(map, TensorMap, _device);
    *device = made->is_made || !index ? made->device : long_of(index);
    return made->is_made || !ref ? made->library : FIELD(ref, ArrayRef, library);
}

static bool read_made(Call *call, Encodable *map, PassedArray *passed, char *out) {
    if (map->device != call->device || map->op != call->op || !is_in_place(&map->owner) ||
        call->resource_count == call->max_resources || (map->library && !suits_stream(call, map->library)))
        return false;
    if (map->resource) call->resources[call->resource_count++] = Py_NewRef(map->resource);
    memcpy(out, map->bytes, sizeof map->bytes);
    passed->array = map->array;
    passed->map = map->options;
    return !call->owners || keep_owner(call, Py_XNewRef(owner_object(&map->owner, map->array.shape, map->array.ndim)));
}

static bool read_attributes(Call *call, PyObject *map, PassedArray *passed, char *out) {
    PyObject *bytes = FIELD(map, TensorMap, _bytes), *swizzle = FIELD(map, TensorMap, _swizzle);
    if (!bytes || !swizzle) return false;
    memcpy(out, PyBytes_AS_STRING(bytes), sizeof(CUtensorMap));
    return read_array_ref(call, FIELD(map, TensorMap, _array), true, &passed->array) &&
           read_per_axis(FIELD(map, TensorMap, _box), passed->map.box, &passed->map.rank) &&
           read_count(swizzle, 0, &passed->map.swizzle);
}

bool pack_tensor_map(Call *call, const Member *member, PyObject *value, char *out) {
    const MapOptions *declared = &member->map;
    bool is_given = IS(value, TensorMap), is_checked = declared->rank || member->rule;
    if (value == Py_None || (!is_given && !is_checked)) return value == Py_None && member->rule;
    PassedArray unnamed, *passed = member->rule ? &call->arrays[member->rule - 1] : &unnamed;
    const ArrayRef *array = &passed->array;
    const MapOptions *given = &passed->map;
    passed->is_present = true;
    passed->map.rank = 0;
    bool is_read = !is_given                       ? read_array(call, value, true, &passed->array)
                   : ((Encodable *)value)->is_made ? read_made(call, (Encodable *)value, passed, out)
                                                   : read_attributes(call, value, passed, out);
    if (!is_read || !is_checked) return is_read;
    if (!takes_array(&member->pointee, array)) return false;
    if (!declared->rank) return true; /* the contract has its box */
    if (array->itemsize != member->element_size) return false;
    if (!is_given) return encode(&call->layout->destination, array, declared, out);
    return given->rank == declared->rank && given->swizzle == declared->swizzle &&
           !memcmp(given->box, declared->box, given->rank * sizeof *given->box);
}

static bool read_option(PyObject *name, PyObject *value, MapOptions *options, PyObject **box, int *steps) {
    if (name == names.box && !*box) return (*box = value);
    if (name == names.swizzle) return read_count(value, 0, &options->swizzle);
    if (name == names.steps) return value == Py_None || read_per_axis(value, options->steps, steps);
    if (name == names.fill_nan) return (options->fill_nan = value == Py_True) || value == Py_False;
    if (name != names.l2_promotion) return false;
    options->has_l2_promotion = value != Py_None;
    return value == Py_None || read_count(value, 0, &options->l2_promotion);
}

static bool read_options(PyObject *const *arguments, Py_ssize_t count, PyObject *keywords, MapOptions *options) {
    PyObject *box = count == 2 ? arguments[1] : NULL;
    int steps = 0;
    for (Py_ssize_t i = 0; keywords && i < PyTuple_GET_SIZE(keywords); i++)
        if (!read_option(PyTuple_GET_ITEM(keywords, i), arguments[count + i], options, &box, &steps)) return false;
    return (count == 1 || count == 2) && read_per_axis(box, options->box, &options->rank) &&
           (!steps || steps == options->rank);
}

static bool try_encode(Encodable *map, PyObject *value) {
    const DLPackExchangeAPI *api;
    Call call = {.device = ANY_DEVICE, .owner = &map->owner, .resources = &map->resource, .max_resources = 1};
    PyObject *parts = IS(value, View) ? FIELD(value, View, _parts) : NULL;
    PyObject *array = parts ? FIELD(parts, ViewParts, array) : value;
    if ((call.op = map->op = Py_XNewRef(op_of(array)))) array = FIELD(array, Borrowed, _value);
    if (!read_array(&call, value, true, &map->array) || (map->array.dtype >> 8 & 0xFF) == DLPACK_OPAQUE) return false;
    map->device = call.device;
    map->library = library_of(array, &api);
    PyObject *device = PyLong_FromLong(call.device);
    PyObject *layout = device ? PyDict_GetItemWithError(state.devices, device) : NULL;
    Py_XDECREF(device);
    if (!layout) return false;
    return encode(&((Layout *)PyBytes_AS_STRING(layout))->destination, &map->array, &map->options, map->bytes);
}

static int clear(PyObject *self) {
    Encodable *map = (Encodable *)self;
    map->is_made = false;
    drop_owner(&map->owner);
    Py_CLEAR(map->resource);
    Py_CLEAR(map->op);
    return 0;
}

/* Calling the class. What it declines goes to `_encode`, as the calls of a subclass do by way of `__init__`. */
PyObject *call_tensor_map_type(PyObject *type, PyObject *const *arguments, size_t count, PyObject *keywords) {
    Encodable *map = (Encodable *)PyType_GenericAlloc((PyTypeObject *)type, 0);
    if (!map) return NULL;
    map->is_made = state.connected && !is_in_host_callback() &&
                   read_options(arguments, PyVectorcall_NARGS(count), keywords, &map->options) &&
                   try_encode(map, arguments[0]);
    if (map->is_made) return (PyObject *)map;
    bool may_go = may_go_to_python();
    if (may_go) clear((PyObject *)map);
    PyObject *method = may_go ? PyObject_GetAttr((PyObject *)map, names._encode) : NULL;
    PyObject *result = method ? PyObject_Vectorcall(method, arguments, count, keywords) : NULL;
    Py_XDECREF(method);
    if (!result) Py_CLEAR(map);
    Py_XDECREF(result);
    return (PyObject *)map;
}

static int initialize(PyObject *self, PyObject *arguments, PyObject *keywords) {
    clear(self);
    PyObject *method = PyObject_GetAttr(self, names._encode);
    PyObject *result = method ? PyObject_Call(method, arguments, keywords) : NULL;
    Py_XDECREF(method);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

static PyObject *make_array_ref(Encodable *map) {
    const ArrayRef *array = &map->array;
    PyObject *ref = BEGIN_RECORD(ArrayRef), *code = ref ? PyLong_FromLong(array->dtype) : NULL;
    if (code) {
        FIELD(ref, ArrayRef, code) = code;
        FIELD(ref, ArrayRef, dtype) = PyObject_GetItem(state.dtypes, code);
        FIELD(ref, ArrayRef, address) = PyLong_FromUnsignedLongLong(array->address);
        FIELD(ref, ArrayRef, itemsize) = PyLong_FromLongLong(array->itemsize);
        FIELD(ref, ArrayRef, device) = PyLong_FromLong(map->device);
        FIELD(ref, ArrayRef, dense) = PyBool_FromLong(array->dense);
        FIELD(ref, ArrayRef, writable) = PyBool_FromLong(array->writable);
        FIELD(ref, ArrayRef, resource) = Py_NewRef(map->resource ? map->resource : Py_None);
        FIELD(ref, ArrayRef, shape) = tuple_of(array->shape, array->ndim, 1);
        FIELD(ref, ArrayRef, strides) = tuple_of(array->strides, array->ndim, array->itemsize);
        FIELD(ref, ArrayRef, owner) = Py_XNewRef(owner_object(&map->owner, array->shape, array->ndim));
        FIELD(ref, ArrayRef, op) = Py_NewRef(map->op ? map->op : Py_None);
        FIELD(ref, ArrayRef, library) = Py_NewRef(map->library ? map->library : Py_None);
    }
    return FINISH_RECORD(ArrayRef, ref);
}

static PyObject *get_attribute(PyObject *self, PyObject *name) {
    Encodable *map = (Encodable *)self;
    if (map->is_made && !FIELD(self, TensorMap, _array)) {
        bool was_collecting = PyGC_Disable(); /* as in owner_object */
        int64_t box[MAX_MAP_AXES];
        for (int axis = 0; axis < map->options.rank; axis++) box[axis] = map->options.box[axis];
        Py_XSETREF(FIELD(self, TensorMap, _box), tuple_of(box, map->options.rank, 1));
        Py_XSETREF(FIELD(self, TensorMap, _swizzle), PyLong_FromLong(map->options.swizzle));
        Py_XSETREF(FIELD(self, TensorMap, _device), PyLong_FromLong(map->device));
        Py_XSETREF(FIELD(self, TensorMap, _bytes), PyBytes_FromStringAndSize(map->bytes, sizeof map->bytes));
        if (!PyErr_Occurred()) Py_XSETREF(FIELD(self, TensorMap, _array), make_array_ref(map));
        if (was_collecting) PyGC_Enable();
        if (PyErr_Occurred()) return NULL;
    }
    return PyObject_GenericGetAttr(self, name);
}

static int traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(((Encodable *)self)->owner.object);
    Py_VISIT(((Encodable *)self)->resource);
    Py_VISIT(((Encodable *)self)->op);
    return 0;
}

static void deallocate(PyObject *self) {
    PyObject_GC_UnTrack(self);
    clear(self);
    PyObject_GC_Del(self);
}

PyTypeObject encodable_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "cudaaot.runtime._launcher.Encodable",
    .tp_doc = "Encodable(array, box, *, swizzle=0, l2_promotion=None, steps=None, fill_nan=False)\n--\n\n",
    .tp_basicsize = sizeof(Encodable),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_new = PyType_GenericNew,
    .tp_init = initialize,
    .tp_getattro = get_attribute,
    .tp_traverse = traverse,
    .tp_clear = clear,
    .tp_dealloc = deallocate,
};
