/* From a `stream=` argument to its device's FastPath, and recording the stream in the resources that it uses. */
#include "launcher.h"

static bool read_handle(PyObject *number, uintptr_t *handle) {
    if (!PyLong_CheckExact(number)) return false;
    long value = long_of(number);
    *handle = value ? (uintptr_t)value : LEGACY_STREAM;
    return value >= 0 && value < 1LL << 56;
}

static bool ask_for_handle(PyObject *stream, uintptr_t *handle) {
    PyObject *readers = state.handle_readers;
    PyObject *reader = PyDict_GET_SIZE(readers) ? PyDict_GetItem(readers, (PyObject *)Py_TYPE(stream)) : NULL;
    if (reader) {
        Py_INCREF(reader);
        PyObject *number = PyObject_CallOneArg(reader, stream);
        bool found = number && read_handle(number, handle);
        Py_XDECREF(number);
        Py_DECREF(reader);
        return found;
    }
    PyObject *pair = PyObject_VectorcallMethod(names.__cuda_stream__, &stream, 1, NULL);
    if (!pair) return false;
    bool found = PyTuple_CheckExact(pair) && PyTuple_GET_SIZE(pair) == 2 &&
                 PyLong_CheckExact(PyTuple_GET_ITEM(pair, 0)) && PyObject_Not(PyTuple_GET_ITEM(pair, 0)) &&
                 read_handle(PyTuple_GET_ITEM(pair, 1), handle);
    Py_DECREF(pair);
    return found;
}

static bool take(Call *call, PyObject *path) {
    if (!path) return false;
    call->fast_path = Py_NewRef(path);
    call->layout = layout_of(path);
    if (call->device == ANY_DEVICE) call->device = call->layout->destination.device;
    return call->device == call->layout->destination.device;
}

static bool for_stream_ref(Call *call, PyObject *paths, PyObject *ref) {
    if (!ref || ref == Py_None) return false;
    call->stream_ref = Py_NewRef(ref);
    return read_handle(FIELD(ref, StreamRef, handle), &call->stream.handle) &&
           take(call, PyDict_GetItemWithError(paths, FIELD(ref, StreamRef, device)));
}

/* Borrowed, or null. Without a context it goes by the device. */
static PyObject *path_for(PyObject *paths, void *context, int device) {
    PyObject *path;
    for (Py_ssize_t position = 0; PyDict_Next(paths, &position, NULL, &path);) {
        const Destination *destination = &layout_of(path)->destination;
        if (context ? destination->context == context : destination->device == device) return path;
    }
    return NULL;
}

/* Unless the call knows its device, it is the current context's, or 0. An array on another then declines the call. */
static bool for_default_stream(Call *call, PyObject *paths) {
    void *context;
    if (state.driver.cuCtxGetCurrent(&context)) return false; /* it reads a thread-local, and never waits */
    bool knows_device = call->device != ANY_DEVICE, is_legacy = call->stream.handle == LEGACY_STREAM;
    PyObject *path = path_for(paths, context, knows_device ? call->device : 0);
    if (context && knows_device && is_legacy && (!path || layout_of(path)->destination.device != call->device)) {
        int device;
        if (state.driver.cuCtxGetDevice(&device) || device == call->device) return false;
        path = path_for(paths, context = NULL, call->device);
    }
    call->stream.needs_context = !context;
    call->stream.is_queried = is_legacy; /* which never captures */
    return take(call, path);
}

/* Handles get reused, so the driver is asked every time. */
static bool for_unknown_stream(Call *call, PyObject *paths) {
    void *context;
    bool is_known;
    Py_BEGIN_ALLOW_THREADS
    is_known = !state.driver.cuStreamGetCtx((void *)call->stream.handle, &context) &&
               query_capture(&state.driver, &call->stream);
    Py_END_ALLOW_THREADS
    return is_known && take(call, path_for(paths, context, ANY_DEVICE));
}

static bool for_handle(Call *call, PyObject *paths) {
    static PyObject *latest_ref; /* its owner keeps its handle from being reused */
    static uintptr_t latest_handle;
    if (call->stream.handle <= PER_THREAD_STREAM) return for_default_stream(call, paths);
    if (call->stream.handle == latest_handle) return for_stream_ref(call, paths, latest_ref);
    PyObject *key = PyLong_FromUnsignedLongLong(call->stream.handle);
    if (!key) return false;
    PyObject *ref = PyDict_GetItem(state.foreign_streams, key);
    Py_DECREF(key);
    if (!ref) return for_unknown_stream(call, paths);
    bool found = for_stream_ref(call, paths, ref);
    if (found) {
        latest_handle = call->stream.handle;
        Py_XSETREF(latest_ref, Py_NewRef(ref));
    }
    return found;
}

/* The last stream of one of the `fixed_handle_types`, whose `__cuda_stream__` need not be called again. */
static struct {
    PyObject *object, *ref; /* a default stream has no ref */
    uintptr_t handle;
} latest;

static void remember(const Call *call, PyObject *object) {
    if (call->stream.handle > PER_THREAD_STREAM && !call->stream_ref) return;
    if (PySet_Contains(state.fixed_handle_types, (PyObject *)Py_TYPE(object)) != 1) return;
    PyObject *earlier_object = latest.object, *earlier_ref = latest.ref;
    latest.object = Py_NewRef(object);
    latest.ref = Py_XNewRef(call->stream_ref);
    latest.handle = call->stream.handle;
    Py_XDECREF(earlier_object);
    Py_XDECREF(earlier_ref);
}

static bool for_foreign_stream(Call *call, PyObject *paths, PyObject *object) {
    uintptr_t *handle = &call->stream.handle;
    if (object == latest.object) {
        *handle = latest.handle;
        return latest.ref ? for_stream_ref(call, paths, latest.ref) : for_default_stream(call, paths);
    }
    if (!(PyLong_Check(object) ? read_handle(object, handle) : ask_for_handle(object, handle))) return false;
    bool found = for_handle(call, paths);
    if (found) remember(call, object);
    return found;
}

static bool has_current_stream(PyObject *library) {
    return library && library != Py_None && FIELD(library, Library, current_stream) != Py_None;
}

static bool ask_for_device(PyObject *array, const DLPackExchangeAPI *api, int *device) {
    DLTensor described;
    if (api) {
        if (!api->describe || api->describe(array, &described)) return false;
        *device = described.device_id;
        return true;
    }
    PyObject *place = PyObject_GetAttr(array, names.device), *id = place ? PyObject_GetAttr(place, names.id) : NULL;
    bool found = id && PyArg_Parse(id, "i", device);
    Py_XDECREF(id);
    Py_XDECREF(place);
    return found;
}

/* The first array, at any depth, of a library that has a current stream. It runs no Python, and gives up when deep. */
static PyObject *find_array(PyObject *value, int depth, PyObject **library) {
    const DLPackExchangeAPI *api;
    PyObject *item, *found = NULL;
    if (PyLong_CheckExact(value) || PyFloat_CheckExact(value) || depth > 8) return NULL;
    if (is_dict(value)) {
        for (Py_ssize_t position = 0; !found && PyDict_Next(value, &position, NULL, &item);)
            found = find_array(item, depth + 1, library);
    } else if (is_sequence(value)) {
        for (Py_ssize_t at = 0; !found && at < PySequence_Fast_GET_SIZE(value); at++)
            found = find_array(PySequence_Fast_GET_ITEM(value, at), depth + 1, library);
    } else if (IS(value, View)) {
        item = FIELD(value, View, _parts);
        if (item) found = find_array(FIELD(item, ViewParts, array), depth + 1, library);
    } else {
        int device;
        *library = IS(value, TensorMap) ? library_of_map(value, &device) : library_of(value, &api);
        if (has_current_stream(*library)) found = value;
    }
    return found;
}

/* Packing declines an array of another such library or device. So a kernel that one device has loaded assumes that. */
static bool find_library(Call *call, PyObject *paths, PyObject *const *arguments, Py_ssize_t count) {
    PyObject *path = NULL, *array = NULL, *library;
    for (Py_ssize_t position = 0; PyDict_Next(paths, &position, NULL, &path);) {
        call->device = layout_of(path)->destination.device;
        if (FIELD(path, FastPath, library) != Py_None) return (call->library = FIELD(path, FastPath, library));
    }
    for (Py_ssize_t i = 0; path && !array && i < count; i++) array = find_array(arguments[i], 0, &library);
    if (!array) return false;
    call->library = library;
    if (PyDict_GET_SIZE(paths) == 1) return true;
    if (IS(array, TensorMap)) return library_of_map(array, &call->device);
    Py_INCREF(array);
    bool found = ask_for_device(array, exchange_api_of(library), &call->device);
    Py_DECREF(array);
    return found;
}

static PyObject *current_stream_object(const Call *call) {
    PyObject *device = PyLong_FromLong(call->device);
    PyObject *stream = device ? PyObject_CallOneArg(FIELD(call->library, Library, current_stream), device) : NULL;
    Py_XDECREF(device);
    return stream;
}

static bool for_current_stream(Call *call, PyObject *paths) {
    const DLPackExchangeAPI *api = exchange_api_of(call->library);
    void *handle;
    if (api && api->major == DLPACK_MAJOR && api->current_work_stream) {
        /* DLPack's function gives the same, after asking which accelerator there is. */
        if (state.torch.current_stream ? state.torch.current_stream(call->device, &handle)
                                       : api->current_work_stream(DLPACK_CUDA, call->device, &handle))
            return false;
        call->stream.handle = handle ? (uintptr_t)handle : LEGACY_STREAM;
        return for_handle(call, paths);
    }
    PyObject *object = current_stream_object(call);
    bool found = object && for_foreign_stream(call, paths, object);
    Py_XDECREF(object);
    return found;
}

bool is_in_host_callback(void) {
    if (PySet_GET_SIZE(state.callback_threads) == 0) return false;
    PyObject *thread = PyLong_FromUnsignedLong(PyThread_get_thread_ident());
    bool found = !thread || PySet_Contains(state.callback_threads, thread) != 0;
    Py_XDECREF(thread);
    return found;
}

static bool for_op(Call *call, PyObject *paths) {
    PyObject *target = FIELD(call->stream_object, Lender, _target);
    if (!target || target == Py_None) return false;
    call->op = call->stream_object;
    call->device = long_of(FIELD(call->op, Lender, _device));
    if (IS(target, Stream)) return for_stream_ref(call, paths, FIELD(target, Stream, _ref));
    if (!IS(target, Library)) return false;
    call->library = target;
    return for_current_stream(call, paths);
}

bool resolve_stream(Call *call, PyObject *paths, PyObject *const *arguments, Py_ssize_t count) {
    PyObject *object = call->stream_object;
    if (!object || !paths || !PyDict_CheckExact(paths) || is_in_host_callback()) return false;
    if (IS(object, Stream)) return for_stream_ref(call, paths, FIELD(object, Stream, _ref));
    if (!PyUnicode_CheckExact(object)) {
        bool is_op = object != latest.object && PyObject_TypeCheck(object, state.Lender_type);
        return is_op ? for_op(call, paths) : for_foreign_stream(call, paths, object);
    }
    return (object == names.current || PyUnicode_Compare(object, names.current) == 0) &&
           find_library(call, paths, arguments, count) && for_current_stream(call, paths);
}

/* Resource.record_use. It calls Python only to resolve a stream that is new to both the resource and C. */
static bool record_use(const Call *call, PyObject *resource) {
    PyObject *ref = call->stream_ref, *users = FIELD(resource, Resource, users);
    if (ref && FIELD(resource, Resource, latest) == ref) return true;

    PyObject *key = PyLong_FromUnsignedLongLong(call->stream.handle << 8 | (unsigned)call->device); /* StreamRef.key */
    int known = key ? PyDict_Contains(users, key) : -1;
    if (!known && ref && PyDict_GET_SIZE(users) < PyLong_AsLong(state.max_users))
        known = PyDict_SetItem(users, key, ref) ? -1 : 1;
    Py_XDECREF(key);
    if (known > 0 && ref) Py_XSETREF(FIELD(resource, Resource, latest), Py_NewRef(ref));
    if (known) return known > 0;

    PyObject *given = call->op ? FIELD(call->op, Lender, _target) : call->stream_object;
    PyObject *stream = call->library ? current_stream_object(call) : Py_NewRef(given);
    PyObject *result = stream ? PyObject_CallMethod(resource, "record_launch", "Oi", stream, call->device) : NULL;
    Py_XDECREF(stream);
    Py_XDECREF(result);
    return result != NULL;
}

bool record_uses(Call *call) {
    PyObject *always = FIELD(call->fast_path, FastPath, resources);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(always); i++)
        if (!record_use(call, PyTuple_GET_ITEM(always, i))) return false;
    for (unsigned i = 0; i < call->resource_count; i++)
        if (!record_use(call, call->resources[i])) return false;
    return true;
}
