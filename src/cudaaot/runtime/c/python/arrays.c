/* Reading a Buffer, a view or another library's array, as memory/foreign.py does. */
#include "launcher.h"

const DLPackExchangeAPI *exchange_api_of(PyObject *library) {
    return (void *)long_of(FIELD(library, Library, exchange_api));
}

/* Null for a type that Python has not read. A Library lasts as long as the process. */
PyObject *library_of(PyObject *value, const DLPackExchangeAPI **api) {
    /* The arrays of one launch are mostly of one type, so the last is cached. `array_types` keeps it alive. */
    static PyTypeObject *latest_type;
    static PyObject *latest_library;
    static const DLPackExchangeAPI *latest_api;
    if (Py_TYPE(value) != latest_type) {
        PyObject *library = PyDict_GetItem(state.array_types, (PyObject *)Py_TYPE(value));
        if (!library) return NULL;
        latest_type = Py_TYPE(value);
        latest_library = library;
        latest_api = exchange_api_of(library);
    }
    *api = latest_api;
    return latest_library;
}

bool suits_stream(const Call *call, PyObject *library) {
    return !call->library || library == call->library || library == Py_None ||
           FIELD(library, Library, current_stream) == Py_None;
}

static bool keeps_owners(const Call *call) { return call->owners || call->owner; }

/* Steals the reference, which may be null. */
bool keep_owner(Call *call, PyObject *owner) {
    if (call->owner) return (call->owner->object = owner);
    bool kept = owner && PyList_Append(call->owners, owner) == 0;
    Py_XDECREF(owner);
    return kept;
}

static bool storage_holds(TorchTensor tensor, int64_t bytes) {
    int64_t size;
    return !state.torch.storage_size(tensor, &size) && bytes <= size;
}

static bool lies_at(TorchTensor tensor, uint64_t address, int64_t storage_bytes) {
    void *now;
    return state.torch.data_ptr && storage_holds(tensor, storage_bytes) && !state.torch.data_ptr(tensor, &now) &&
           (uint64_t)now == address;
}

static bool is_unmoved(PyObject *alias) {
    void *impl = (void *)long_of(FIELD(alias, TensorAlias, impl));
    long address = long_of(FIELD(alias, TensorAlias, address));
    return lies_at(&impl, address, long_of(FIELD(alias, TensorAlias, storage_bytes)));
}

bool are_unmoved(PyObject *aliases) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(aliases); i++)
        if (!is_unmoved(PyTuple_GET_ITEM(aliases, i))) return false;
    return true;
}

bool is_in_place(const Owner *owner) {
    if (owner->alias) return lies_at(owner->alias, owner->address, owner->storage_bytes);
    return !owner->object || !IS(owner->object, TensorAlias) || is_unmoved(owner->object);
}

PyObject *tuple_of(const int64_t *numbers, int count, int64_t factor) {
    PyObject *tuple = PyTuple_New(count);
    for (int at = 0; tuple && at < count; at++) {
        PyTuple_SET_ITEM(tuple, at, PyLong_FromLongLong((int64_t)((uint64_t)numbers[at] * factor)));
        if (!PyTuple_GET_ITEM(tuple, at)) Py_CLEAR(tuple);
    }
    return tuple;
}

/* Freeing a storage can run Python, which must not see an exception that is on its way. */
static void delete_tensor(TorchTensor tensor) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    state.torch.delete(tensor);
    PyErr_Restore(type, value, traceback);
}

static void delete_alias(PyObject *capsule) { delete_tensor(PyCapsule_GetPointer(capsule, NULL)); }

/* A borrowed reference. An alias becomes a TensorAlias, whose `tensor` is a capsule. */
PyObject *owner_object(Owner *owner, const int64_t *shape, int ndim) {
    if (!owner->alias) return owner->object;
    /* Before Python 3.12 an allocation can run finalizers, and so another thread that shares this TensorMap. */
    bool was_collecting = PyGC_Disable();
    PyObject *alias = BEGIN_RECORD(TensorAlias);
    PyObject *capsule = alias ? PyCapsule_New((void *)owner->alias, NULL, delete_alias) : NULL;
    if (capsule) {
        FIELD(alias, TensorAlias, tensor) = capsule;
        FIELD(alias, TensorAlias, impl) = PyLong_FromVoidPtr(*owner->alias);
        FIELD(alias, TensorAlias, address) = PyLong_FromUnsignedLongLong(owner->address);
        FIELD(alias, TensorAlias, storage_bytes) = PyLong_FromLongLong(owner->storage_bytes);
        FIELD(alias, TensorAlias, shape) = tuple_of(shape, ndim, 1);
        owner->alias = NULL;
    }
    owner->object = FINISH_RECORD(TensorAlias, alias);
    if (was_collecting) PyGC_Enable();
    return owner->object;
}

void drop_owner(Owner *owner) {
    TorchTensor alias = owner->alias;
    owner->alias = NULL;
    if (alias) delete_tensor(alias);
    Py_CLEAR(owner->object);
}

static bool keep_alias(Call *call, TorchTensor tensor, const DLTensor *described, uint64_t address, int64_t bytes) {
    Owner own = {0}, *owner = call->owner ? call->owner : &own;
    *owner = (Owner){.address = address, .storage_bytes = bytes};
    if (state.torch.reinterpret(tensor, 0, NULL, NULL, 0, &owner->alias)) return false; /* of its first element */
    if (call->owner) return true;
    bool kept = keep_owner(call, Py_XNewRef(owner_object(owner, described->shape, described->ndim)));
    drop_owner(owner);
    return kept;
}

static bool read_ref_axes(PyObject *ref, ArrayRef *array) {
    PyObject *shape = FIELD(ref, ArrayRef, shape), *strides = FIELD(ref, ArrayRef, strides);
    if (PyTuple_GET_SIZE(shape) > MAX_AXES || array->itemsize < 1) return false;
    array->ndim = (int)PyTuple_GET_SIZE(shape);
    for (int axis = 0; axis < array->ndim; axis++) {
        int64_t bytes = long_of(PyTuple_GET_ITEM(strides, axis));
        array->shape[axis] = long_of(PyTuple_GET_ITEM(shape, axis));
        array->strides[axis] = bytes / array->itemsize;
        if (bytes % array->itemsize) return false;
    }
    return !PyErr_Occurred();
}

bool read_array_ref(Call *call, PyObject *ref, bool with_axes, ArrayRef *array) {
    if (!ref || ref == Py_None || call->resource_count == call->max_resources) return false;
    if (FIELD(ref, ArrayRef, op) != (call->op ? call->op : Py_None)) return false;
    PyObject *owner = FIELD(ref, ArrayRef, owner), *resource = FIELD(ref, ArrayRef, resource);
    if (IS(owner, TensorAlias) && !is_unmoved(owner)) return false;
    if (resource != Py_None) call->resources[call->resource_count++] = Py_NewRef(resource);
    if (keeps_owners(call) && !keep_owner(call, Py_NewRef(owner))) return false;
    array->address = PyLong_AsUnsignedLongMask(FIELD(ref, ArrayRef, address));
    array->dtype = long_of(FIELD(ref, ArrayRef, code));
    array->dense = FIELD(ref, ArrayRef, dense) == Py_True;
    array->writable = FIELD(ref, ArrayRef, writable) == Py_True;
    array->any_strides = false;
    if (with_axes) array->itemsize = long_of(FIELD(ref, ArrayRef, itemsize));
    long device = long_of(FIELD(ref, ArrayRef, device));
    if (call->device == ANY_DEVICE) call->device = (int)device;
    return (device == call->device || device == long_of(state.pinned)) &&
           suits_stream(call, FIELD(ref, ArrayRef, library)) && (!with_axes || read_ref_axes(ref, array));
}

static bool read_described(Call *call, const DLTensor *tensor, bool with_axes, ArrayRef *array) {
    if (call->device == ANY_DEVICE) call->device = tensor->device_id;
    array->any_strides = false;
    return read_tensor(tensor, call->device, array) && (!with_axes || read_axes(tensor, array));
}

/* With the checks of torch_tensors.py. */
static bool read_torch(Call *call, const DLPackExchangeAPI *api, PyObject *value, bool with_axes, ArrayRef *array) {
    DLTensor described;
    if (!state.torch.is_neg || api->major != DLPACK_MAJOR || !api->describe || api->describe(value, &described) != 0)
        return false;
    array->writable = true;
    /* A complex tensor may be a lazy conjugate, which is left to Python. */
    if (described.code == DLPACK_COMPLEX || !read_described(call, &described, with_axes, array)) return false;
    if (!array->address) return true;
    TorchTensor tensor = (TorchTensor)(value + 1); /* Python has seen that it follows the object's head */
    int64_t offset;
    if (state.torch.is_neg(tensor) || state.torch.storage_offset(tensor, &offset)) return false;
    int64_t bytes = (offset + tensor_span(&described)) * array->itemsize;
    if (!storage_holds(tensor, bytes)) return false;
    return !keeps_owners(call) || keep_alias(call, tensor, &described, array->address, bytes);
}

/* The producer makes the stream that it is given wait, which must not happen in a capture. */
static PyObject *stream_for_producer(Call *call) {
    bool is_known = !call->stream_object || call->stream.is_queried;
    if (!is_known) {
        Py_BEGIN_ALLOW_THREADS
        is_known = query_capture(&state.driver, &call->stream);
        Py_END_ALLOW_THREADS
    }
    if (!is_known) return NULL;
    bool is_ordered = call->stream_object && !call->stream.is_capturing;
    return is_ordered ? PyLong_FromUnsignedLongLong(call->stream.handle) : PyLong_FromLong(-1);
}

static bool read_dlpack(Call *call, PyObject *value, bool with_axes, ArrayRef *array) {
    PyObject *handle = stream_for_producer(call);
    if (!handle) return false;
    PyObject *arguments[] = {value, handle, state.dlpack_version};
    PyObject *capsule = PyObject_VectorcallMethod(names.__dlpack__, arguments, 1, state.dlpack_keywords);
    Py_DECREF(handle);
    if (!capsule) return false;

    /* The capsule is left unconsumed, so it cleans up after itself. */
    const DLManagedTensorVersioned *managed = PyCapsule_GetPointer(capsule, DLPACK_VERSIONED_NAME);
    bool usable = managed && managed->major == DLPACK_MAJOR && !(managed->flags & DLPACK_IS_COPY) &&
                  read_described(call, &managed->tensor, with_axes, array) &&
                  (!keeps_owners(call) || keep_owner(call, PyTuple_Pack(2, value, capsule)));
    if (usable) array->writable = !(managed->flags & DLPACK_READ_ONLY);
    Py_DECREF(capsule);
    return usable;
}

/* Views never nest, so this reads one array. */
static bool read_view(Call *call, PyObject *parts, bool with_axes, ArrayRef *array) {
    if (!parts || !read_array(call, FIELD(parts, ViewParts, array), with_axes, array)) return false;
    array->any_strides = FIELD(parts, ViewParts, strided) == Py_True;
    array->writable |= FIELD(parts, ViewParts, writable) == Py_True;
    if (FIELD(parts, ViewParts, code) == Py_None) return true;
    array->dtype = long_of(FIELD(parts, ViewParts, code));
    int64_t itemsize = long_of(FIELD(parts, ViewParts, itemsize));
    return !with_axes || (itemsize > 0 && reinterpret(array, itemsize));
}

/* Only the axes that it has. */
static bool copy_array(ArrayRef *to, const ArrayRef *from) {
    memcpy(to, from, offsetof(ArrayRef, shape));
    for (int axis = 0; axis < from->ndim; axis++)
        to->shape[axis] = from->shape[axis], to->strides[axis] = from->strides[axis];
    return true;
}

/* The stream of an op's Array, if C may launch on it. Else null. */
PyObject *op_of(PyObject *value) {
    PyObject *op = PyObject_TypeCheck(value, state.Borrowed_type) ? FIELD(value, Borrowed, _stream) : NULL;
    return op && FIELD(op, Lender, _target) != Py_None ? op : NULL;
}

static bool read_borrowed(Call *call, PyObject *value, bool with_axes, ArrayRef *array) {
    PyObject *op = call->op;
    if (op_of(value) != op) return false;
    PyObject *described = FIELD(value, Borrowed, _described);
    if (described && !keeps_owners(call)) return copy_array(array, (const ArrayRef *)PyBytes_AS_STRING(described));
    call->op = NULL;
    bool is_read = read_array(call, FIELD(value, Borrowed, _value), with_axes, array);
    call->op = op;
    array->writable = is_read && array->writable && FIELD(value, Borrowed, _is_writable) == Py_True;
    return is_read;
}

bool read_array(Call *call, PyObject *value, bool with_axes, ArrayRef *array) {
    if (IS(value, View)) return read_view(call, FIELD(value, View, _parts), with_axes, array);
    if (call->op) return read_borrowed(call, value, with_axes, array);
    if (IS(value, Buffer)) return read_array_ref(call, FIELD(value, Buffer, _array), with_axes, array);
    const DLPackExchangeAPI *api;
    PyObject *library = library_of(value, &api);
    if (!library || !suits_stream(call, library)) return false;
    ReadArrays *read = with_axes && !call->owners ? call->read : NULL;
    for (unsigned at = 0; read && at < read->count; at++)
        if (read->values[at] == value) return copy_array(array, &read->arrays[at]);
    if (!(api ? read_torch(call, api, value, with_axes, array) : read_dlpack(call, value, with_axes, array)))
        return false;
    if (!read || read->count == Py_ARRAY_LENGTH(read->values)) return true;
    read->values[read->count] = Py_NewRef(value);
    return copy_array(&read->arrays[read->count++], array);
}
