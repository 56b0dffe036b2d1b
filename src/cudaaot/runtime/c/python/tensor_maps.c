/* Making a TensorMap, and passing one or an array for a CUtensorMap. */
#include "launcher.h"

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

bool pack_tensor_map(Call *call, const Member *member, PyObject *value, char *out) {
    const MapOptions *declared = &member->map;
    bool is_given = IS(value, TensorMap), is_checked = declared->rank || member->rule;
    if (value == Py_None || (!is_given && !is_checked)) return value == Py_None && member->rule;
    PassedArray unnamed, *passed = member->rule ? &call->arrays[member->rule - 1] : &unnamed;
    ArrayRef *array = &passed->array;
    MapOptions *given = &passed->map;
    passed->is_present = true;
    given->rank = 0;
    if (is_given) {
        PyObject *bytes = FIELD(value, TensorMap, _bytes), *swizzle = FIELD(value, TensorMap, _swizzle);
        if (!bytes || !swizzle || !read_array_ref(call, FIELD(value, TensorMap, _array), is_checked, array))
            return false;
        memcpy(out, PyBytes_AS_STRING(bytes), sizeof(CUtensorMap));
        if (!is_checked) return true;
        if (!read_per_axis(FIELD(value, TensorMap, _box), given->box, &given->rank)) return false;
        if (!read_count(swizzle, 0, &given->swizzle)) return false;
    } else if (!read_array(call, value, true, array)) {
        return false;
    }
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

static bool read_options(PyObject *arguments, PyObject *keywords, MapOptions *options) {
    Py_ssize_t count = PyTuple_GET_SIZE(arguments);
    PyObject *box = count == 2 ? PyTuple_GET_ITEM(arguments, 1) : NULL, *name, *value;
    int steps = 0;
    for (Py_ssize_t position = 0; keywords && PyDict_Next(keywords, &position, &name, &value);)
        if (!read_option(name, value, options, &box, &steps)) return false;
    return (count == 1 || count == 2) && read_per_axis(box, options->box, &options->rank) &&
           (!steps || steps == options->rank);
}

static PyObject *tuple_of(const int64_t *numbers, int count, int64_t factor) {
    PyObject *tuple = PyTuple_New(count);
    for (int at = 0; tuple && at < count; at++) {
        PyTuple_SET_ITEM(tuple, at, PyLong_FromLongLong((int64_t)((uint64_t)numbers[at] * factor)));
        if (!PyTuple_GET_ITEM(tuple, at)) Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *make_array_ref(const Call *call, PyObject *value, const ArrayRef *array) {
    const DLPackExchangeAPI *api;
    PyObject *library = library_of(IS(value, View) ? FIELD(FIELD(value, View, _parts), ViewParts, array) : value, &api);
    PyObject *ref = BEGIN_RECORD(ArrayRef), *code = ref ? PyLong_FromLong(array->dtype) : NULL;
    if (code) {
        FIELD(ref, ArrayRef, code) = code;
        FIELD(ref, ArrayRef, dtype) = Py_XNewRef(PyDict_GetItem(state.dtypes, code)); /* it has no records */
        FIELD(ref, ArrayRef, address) = PyLong_FromUnsignedLongLong(array->address);
        FIELD(ref, ArrayRef, itemsize) = PyLong_FromLongLong(array->itemsize);
        FIELD(ref, ArrayRef, device) = PyLong_FromLong(call->device);
        FIELD(ref, ArrayRef, dense) = PyBool_FromLong(array->dense);
        FIELD(ref, ArrayRef, writable) = PyBool_FromLong(array->writable);
        FIELD(ref, ArrayRef, resource) = Py_NewRef(call->resource_count ? call->resources[0] : Py_None);
        FIELD(ref, ArrayRef, shape) = tuple_of(array->shape, array->ndim, 1);
        FIELD(ref, ArrayRef, strides) = tuple_of(array->strides, array->ndim, array->itemsize);
        FIELD(ref, ArrayRef, owner) = Py_NewRef(PyList_GET_ITEM(call->owners, 0));
        FIELD(ref, ArrayRef, library) = Py_NewRef(library ? library : Py_None);
    }
    return FINISH_RECORD(ArrayRef, ref);
}

static bool try_encode(PyObject *self, Call *call, PyObject *arguments, PyObject *keywords) {
    MapOptions options = {0};
    ArrayRef array;
    char bytes[sizeof(CUtensorMap)];
    if (!state.connected || !IS(self, TensorMap) || FIELD(self, TensorMap, _bytes) || is_in_host_callback() ||
        !read_options(arguments, keywords, &options) || !(call->owners = PyList_New(0)) ||
        !read_array(call, PyTuple_GET_ITEM(arguments, 0), true, &array))
        return false;
    PyObject *device = PyLong_FromLong(call->device), *layout = device ? PyDict_GetItem(state.devices, device) : NULL;
    Py_XSETREF(FIELD(self, TensorMap, _device), device);
    if (!layout || !encode(&((const Layout *)PyBytes_AS_STRING(layout))->destination, &array, &options, bytes))
        return false;

    int64_t box[MAX_MAP_AXES];
    for (int axis = 0; axis < options.rank; axis++) box[axis] = options.box[axis];
    Py_XSETREF(FIELD(self, TensorMap, _box), tuple_of(box, options.rank, 1));
    Py_XSETREF(FIELD(self, TensorMap, _swizzle), PyLong_FromLong(options.swizzle));
    Py_XSETREF(FIELD(self, TensorMap, _array), make_array_ref(call, PyTuple_GET_ITEM(arguments, 0), &array));
    if (!FIELD(self, TensorMap, _array) || PyErr_Occurred()) return false;
    return (FIELD(self, TensorMap, _bytes) = PyBytes_FromStringAndSize(bytes, sizeof bytes));
}

static int initialize(PyObject *self, PyObject *arguments, PyObject *keywords) {
    PyObject *resource;
    Call call = {.device = ANY_DEVICE, .resources = &resource, .max_resources = 1};
    bool encoded = try_encode(self, &call, arguments, keywords);
    if (call.resource_count) Py_DECREF(resource);
    Py_XDECREF(call.owners);
    if (encoded) return 0;
    PyObject *method = may_go_to_python() ? PyObject_GetAttr(self, names._encode) : NULL;
    PyObject *result = method ? PyObject_Call(method, arguments, keywords) : NULL;
    Py_XDECREF(method);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

PyTypeObject encodable_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "cudaaot.runtime._launcher.Encodable",
    .tp_doc = "Encodable(array, box, *, swizzle=0, l2_promotion=None, steps=None, fill_nan=False)\n--\n\n",
    .tp_basicsize = sizeof(PyObject),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_init = initialize,
};
