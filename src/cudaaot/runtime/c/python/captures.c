/* A launch on a capturing stream: the graph must keep what it uses, by the rules of core/captures.py. */
#include "launcher.h"

#include <semaphore.h>

static void post(void *semaphore) { sem_post(semaphore); }

/* What ForeignCapture.__init__ and capture_on do. Gives a new reference. */
static PyObject *adopt(const Stream *stream, PyObject *id) {
    sem_t *semaphore = malloc(sizeof *semaphore);
    void *token;
    int code;
    if (!semaphore || sem_init(semaphore, 0, 0)) return NULL;
    Py_BEGIN_ALLOW_THREADS
    code = state.driver.cuUserObjectCreate(&token, semaphore, post, 1, USER_OBJECT_NO_DESTRUCTOR_SYNC);
    if (code) free(semaphore);
    else code = state.driver.cuGraphRetainUserObject(stream->graph, token, 1, USER_OBJECT_MOVE);
    Py_END_ALLOW_THREADS
    PyObject *capture = code ? NULL : PyType_GenericAlloc(state.ForeignCapture_type, 0), *result = NULL;
    if (!capture) return NULL;
    FIELD(capture, Capture, id) = Py_NewRef(id);
    FIELD(capture, Capture, resources) = PySet_New(NULL);
    FIELD(capture, Capture, objects) = PyList_New(0);
    FIELD(capture, Capture, launches) = PyList_New(0);
    FIELD(capture, ForeignCapture, semaphore) = PyLong_FromVoidPtr(semaphore);
    if (!PyErr_Occurred()) result = PyObject_CallMethodOneArg(state.pending, names.append, capture);
    if (!result || PyDict_SetItem(state.foreign_captures, id, capture)) Py_CLEAR(capture);
    Py_XDECREF(result);
    return capture;
}

static PyObject *resources_of(const Call *call) {
    PyObject *always = FIELD(call->fast_path, FastPath, resources);
    Py_ssize_t count = PyTuple_GET_SIZE(always);
    PyObject *all = PyTuple_New(count + call->resource_count);
    for (Py_ssize_t i = 0; all && i < PyTuple_GET_SIZE(all); i++)
        PyTuple_SET_ITEM(all, i, Py_NewRef(i < count ? PyTuple_GET_ITEM(always, i) : call->resources[i - count]));
    return all;
}

/* Not the foreign arrays: PyTorch reuses their memory within its graph once they are dropped. */
static bool keep_for_foreign(const Call *call, PyObject *id) {
    PyObject *capture = Py_XNewRef(PyDict_GetItem(state.foreign_captures, id));
    if (!capture) capture = adopt(&call->stream, id);
    PyObject *resources = capture ? resources_of(call) : NULL;
    bool kept = resources;
    for (Py_ssize_t i = 0; kept && i < PyTuple_GET_SIZE(resources); i++)
        kept = PySet_Add(FIELD(capture, Capture, resources), PyTuple_GET_ITEM(resources, i)) == 0;
    Py_XDECREF(resources);
    Py_XDECREF(capture);
    return kept;
}

#define XYZ(shape) (shape).x, (shape).y, (shape).z

/* Its node is 0 for now. */
static PyObject *describe_launch(const Call *call, const LaunchConfig *config) {
    PyObject *launch = BEGIN_RECORD(CapturedLaunch), *path = call->fast_path;
    if (launch) {
        FIELD(launch, CapturedLaunch, node) = PyLong_FromLong(0);
        FIELD(launch, CapturedLaunch, kernel) = Py_NewRef(FIELD(path, FastPath, kernel));
        FIELD(launch, CapturedLaunch, resources) = resources_of(call);
        FIELD(launch, CapturedLaunch, owners) =
            call->layout->is_bound ? Py_NewRef(FIELD(path, FastPath, owners)) : PyList_AsTuple(call->owners);
        FIELD(launch, CapturedLaunch, config) = Py_BuildValue(
            "(III)(III)INNN", XYZ(config->grid), XYZ(config->block), config->shared_bytes,
            config->cluster.x ? Py_BuildValue("(III)", XYZ(config->cluster)) : Py_NewRef(Py_None),
            PyBool_FromLong(config->cooperative), PyBool_FromLong(config->dependent));
    }
    return FINISH_RECORD(CapturedLaunch, launch);
}

/* With `node`, it asks which one the launch has become. */
static bool add_node(Call *call, const LaunchConfig *config, void **parameters, Status *status, void **node) {
    bool launched;
    if (is_empty(config)) return true;
    Py_BEGIN_ALLOW_THREADS
    launched = launch(&state.driver, &call->layout->destination, config, &call->stream, parameters, status);
    int capturing;
    if (launched && !status->code && node)
        *status = (Status){describe_capture(&state.driver, &call->stream, &capturing, node), "cuStreamGetCaptureInfo"};
    Py_END_ALLOW_THREADS
    return launched;
}

/* What can fail comes before the launch, since nothing may be declined after it. */
static bool launch_in_ours(Call *call, PyObject *launches, const LaunchConfig *config, void **parameters,
                           Status *status) {
    void *node = NULL;
    PyObject *launch = call->owners ? describe_launch(call, config) : NULL;
    bool launched = launch && add_node(call, config, parameters, status, &node);
    if (launched && !status->code) {
        PyObject *number = PyLong_FromVoidPtr(node);
        if (number) Py_SETREF(FIELD(launch, CapturedLaunch, node), number);
        if (number) PyList_Append(launches, launch);
    }
    Py_XDECREF(launch);
    return launched;
}

bool launch_in_capture(Call *call, const LaunchConfig *config, void **parameters, Status *status) {
    PyObject *id = PyLong_FromUnsignedLongLong(call->stream.capture_id);
    if (!id) return false;
    PyObject *ours = Py_XNewRef(PyDict_GetItem(state.our_captures, id));
    bool launched = ours ? launch_in_ours(call, FIELD(ours, Capture, launches), config, parameters, status)
                         : keep_for_foreign(call, id) && add_node(call, config, parameters, status, NULL);
    Py_XDECREF(ours);
    Py_DECREF(id);
    return launched;
}
