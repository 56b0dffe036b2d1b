/* From a `stream=` argument to a device's plan, and telling resources which stream uses them. */
#include "launcher.h"

enum { QUEUE_DEVICE, QUEUE_HANDLE }; /* as in queues.py */

static bool read_handle(PyObject *number, uintptr_t *handle) {
    if (!PyLong_CheckExact(number)) return false;
    long long value = PyLong_AsLongLong(number);
    *handle = value ? (uintptr_t)value : LEGACY_STREAM;
    return value >= 0 && value < 1LL << 56;
}

static bool ask_for_handle(PyObject *stream, uintptr_t *handle) {
    PyObject *answer = PyObject_VectorcallMethod(names.cuda_stream, &stream, 1, NULL);
    if (!answer) return false;
    bool found = PyTuple_CheckExact(answer) && PyTuple_Size(answer) == 2 &&
                 PyLong_CheckExact(PyTuple_GetItem(answer, 0)) && PyObject_Not(PyTuple_GetItem(answer, 0)) &&
                 read_handle(PyTuple_GetItem(answer, 1), handle);
    Py_DECREF(answer);
    return found;
}

static const Target *target_of(PyObject *plan) {
    return (const Target *)PyBytes_AsString(PyTuple_GetItem(plan, PLAN_LAYOUT));
}

static bool take_plan(Call *call, PyObject *plan) {
    if (!plan) return false;
    call->plan = Py_NewRef(plan);
    call->target = target_of(plan);
    return true;
}

static bool choose_for_our_stream(Call *call, PyObject *plans) {
    call->queue = PyObject_GetAttr(call->stream, names.queue);
    return call->queue && call->queue != Py_None &&
           read_handle(PyTuple_GetItem(call->queue, QUEUE_HANDLE), &call->handle) &&
           take_plan(call, PyDict_GetItem(plans, PyTuple_GetItem(call->queue, QUEUE_DEVICE)));
}

/* Handles get reused, so the driver is asked every time. A default stream is taken to be of the current context, or of
 * device 0: if an array then turns out to be elsewhere, the call is declined. */
static bool choose_for_handle(Call *call, PyObject *plans) {
    void *context = NULL, *stream = (void *)call->handle;
    bool is_default = call->handle <= PER_THREAD_STREAM;
    int status, capture = 0;
    Py_BEGIN_ALLOW_THREADS
    status = is_default ? state.driver.current_context(&context) : state.driver.context_of_stream(stream, &context);
    if (!status && call->handle != LEGACY_STREAM) status = state.driver.is_capturing(stream, &capture);
    Py_END_ALLOW_THREADS
    if (status || capture) return false;
    call->not_capturing = true;
    call->needs_context = !context;

    PyObject *plan;
    for (Py_ssize_t position = 0; PyDict_Next(plans, &position, NULL, &plan);) {
        const Target *target = target_of(plan);
        if (context ? target->context == context : target->device == 0) return take_plan(call, plan);
    }
    return false;
}

static bool is_in_host_callback(void) {
    if (PySet_Size(state.callback_threads) == 0) return false;
    PyObject *thread = PyLong_FromUnsignedLong(PyThread_get_thread_ident());
    bool found = !thread || PySet_Contains(state.callback_threads, thread) != 0;
    Py_XDECREF(thread);
    return found;
}

bool choose_plan(Call *call, PyObject *plans) {
    if (!state.connected || !call->stream || !plans || !PyDict_CheckExact(plans) || is_in_host_callback()) return false;
    if ((PyObject *)Py_TYPE(call->stream) == state.stream_type) return choose_for_our_stream(call, plans);
    bool found = PyLong_Check(call->stream) ? read_handle(call->stream, &call->handle)
                                            : ask_for_handle(call->stream, &call->handle);
    return found && choose_for_handle(call, plans);
}

/* A captured launch goes to Python, which sees that the graph keeps what it uses. */
bool confirm_not_capturing(Call *call) {
    if (!call->not_capturing) {
        int status, capture = 0;
        Py_BEGIN_ALLOW_THREADS
        status = state.driver.is_capturing((void *)call->handle, &capture);
        Py_END_ALLOW_THREADS
        call->not_capturing = !status && !capture;
    }
    return call->not_capturing;
}

static bool note(const Call *call, PyObject *resource, PyObject *key) {
    PyObject *users = PyObject_GetAttr(resource, names.users);
    int known = users ? PyDict_Contains(users, key) : -1;
    Py_XDECREF(users);
    if (known) return known > 0;

    PyObject *device = PyLong_FromLong(call->target->device);
    if (!device) return false;
    PyObject *result = PyObject_CallMethodObjArgs(resource, names.note_stream, call->stream, device, NULL);
    Py_DECREF(device);
    Py_XDECREF(result);
    return result != NULL;
}

bool note_resources(Call *call) {
    PyObject *key = PyLong_FromUnsignedLongLong((uint64_t)call->handle << 8 | (unsigned)call->target->device);
    PyObject *of_plan = PyTuple_GetItem(call->plan, PLAN_RESOURCES);
    bool noted = key != NULL;
    for (Py_ssize_t i = 0, count = PyTuple_Size(of_plan); noted && i < count; i++)
        noted = note(call, PyTuple_GetItem(of_plan, i), key);
    for (Py_ssize_t i = 0; noted && i < call->resource_count; i++) noted = note(call, call->resources[i], key);
    Py_XDECREF(key);
    return noted;
}
