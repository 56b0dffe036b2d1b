/* Calling a kernel, a choice of kernels or a bound launch. */
#include "launcher.h"

enum { MAX_STACK_BYTES = 3072 };

typedef struct {
    PyObject *stream;
    LaunchConfig config;
    unsigned passed; /* a bit for each of the config's keywords */
} Keywords;

static bool read_dim3(PyObject *value, unsigned min, dim3 *out) {
    *out = (dim3){1, 1, 1};
    if (!is_sequence(value)) return read_count(value, min, &out->x);
    Py_ssize_t axes = PySequence_Fast_GET_SIZE(value);
    PyObject **items = PySequence_Fast_ITEMS(value);
    return axes >= 1 && axes <= 3 && read_count(items[0], min, &out->x) &&
           (axes < 2 || read_count(items[1], min, &out->y)) && (axes < 3 || read_count(items[2], min, &out->z));
}

static bool read_keyword(int keyword, PyObject *value, LaunchConfig *config) {
    switch (keyword) {
        case GRID: return read_dim3(value, 0, &config->grid);
        case BLOCK: return read_dim3(value, 1, &config->block);
        case CLUSTER: return read_dim3(value, 1, &config->cluster);
        case SHARED_BYTES: return read_count(value, 0, &config->shared_bytes);
        case COOPERATIVE: return read_count(value, 0, &config->cooperative) && config->cooperative <= 1;
        default: return read_count(value, 0, &config->dependent) && config->dependent <= 1;
    }
}

/* Names are compared by identity, since those written in source code are interned. */
static bool read_keywords(PyObject *given, PyObject *const *values, Keywords *keywords) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(given); i++) {
        PyObject *name = PyTuple_GET_ITEM(given, i);
        if (name == names.stream) {
            keywords->stream = values[i];
            continue;
        }
        int keyword = name == names.grid           ? GRID
                      : name == names.block        ? BLOCK
                      : name == names.shared_bytes ? SHARED_BYTES
                      : name == names.cluster      ? CLUSTER
                      : name == names.cooperative  ? COOPERATIVE
                      : name == names.dependent    ? DEPENDENT
                                                   : KEYWORDS;
        if (keyword == KEYWORDS) return false;
        if (values[i] == Py_None) continue;
        keywords->passed |= 1u << keyword;
        if (!read_keyword(keyword, values[i], &keywords->config)) return false;
    }
    return true;
}

static bool submit(Call *call, const LaunchConfig *config, void **parameters, Status *status) {
    if (!is_empty(config) && !record_uses(call)) return false;
    bool done;
    /* The check for a capture shares this release of the GIL, since each release may hand it to another thread. */
    Py_BEGIN_ALLOW_THREADS
    done = query_capture(&state.driver, &call->stream);
    if (done && !call->stream.is_capturing && !is_empty(config))
        done = launch(&state.driver, &call->layout->destination, config, &call->stream, parameters, status);
    Py_END_ALLOW_THREADS
    return done && (!call->stream.is_capturing || launch_in_capture(call, config, parameters, status));
}

static bool keeps_contract(Call *call, char *data, unsigned passed, LaunchConfig *config) {
    const Layout *layout = call->layout;
    Check check = {.contract = &layout->contract, .driver = &state.driver, .destination = &layout->destination,
                   .limits = &layout->limits, .arrays = call->arrays, .values = call->values, .data = data,
                   .config = config, .passed = passed};
    PyThreadState *thread = layout->contract.calls_driver ? PyEval_SaveThread() : NULL;
    bool keeps = check_contract(&check);
    if (thread) PyEval_RestoreThread(thread);
    call->is_refused = !keeps && !check.is_undecided;
    return keeps;
}

static bool fits_device(Call *call, const LaunchConfig *config) {
    const Layout *layout = call->layout;
    bool is_known = true, fits = config_fits(config, &layout->limits);
    if (fits && config->cooperative) {
        int64_t blocks;
        Py_BEGIN_ALLOW_THREADS
        is_known = count_resident(&state.driver, &layout->destination, &layout->limits, config, &blocks);
        Py_END_ALLOW_THREADS
        fits = is_known && grid_is_within(config, &layout->limits, blocks);
    }
    call->is_refused = is_known && !fits;
    return fits;
}

static bool pack_and_submit(Call *call, PyObject *const *arguments, const Keywords *keywords, void **parameters,
                            char *data, Status *status) {
    const Layout *layout = call->layout;
    LaunchConfig config = keywords->config;
    fill_in_block(&config.block, &layout->limits);
    if (!layout->has_contract && (!(keywords->passed & 1u << GRID) || !fits_device(call, &config))) return false;
    for (unsigned i = 0; i < layout->count; i++) {
        parameters[i] = data + layout->members[i].offset;
        if (!pack_member(call, i, arguments[i], parameters[i])) return false;
    }
    if (layout->has_contract && !(keeps_contract(call, data, keywords->passed, &config) && fits_device(call, &config)))
        return false;
    return submit(call, &config, layout->count ? parameters : NULL, status);
}

/* One block holds all that a launch needs: on the stack, unless the kernel's parameters are very many. */
static bool launch_kernel(Call *call, PyObject *const *arguments, const Keywords *keywords, Status *status) {
    const Layout *layout = call->layout;
    const Contract *contract = &layout->contract;
    size_t zeroed_bytes = contract->variable_count * sizeof(Value) + layout->data_bytes;
    size_t bytes = contract->rule_count * sizeof(PassedArray) + (layout->max_arrays + layout->count) * sizeof(void *) +
                   zeroed_bytes;
    _Alignas(16) char small[MAX_STACK_BYTES];
    char *block = bytes <= sizeof small ? small : PyMem_Malloc(bytes);
    if (!block) return false;
    call->arrays = (PassedArray *)block;
    call->resources = (PyObject **)(call->arrays + contract->rule_count);
    call->max_resources = layout->max_arrays;
    void **parameters = (void **)(call->resources + layout->max_arrays);
    call->values = (Value *)(parameters + layout->count);
    memset(call->values, 0, zeroed_bytes);
    for (unsigned i = 0; i < contract->rule_count; i++) call->arrays[i].is_present = false;

    char *data = (char *)(call->values + contract->variable_count);
    bool launched = pack_and_submit(call, arguments, keywords, parameters, data, status);
    while (call->resource_count) Py_DECREF(call->resources[--call->resource_count]);
    if (block != small) PyMem_Free(block);
    return launched;
}

/* It goes on to the next only where Python would, so that both launch the same kernel. */
__attribute__((noinline)) static bool launch_choice(Call *call, PyObject *const *arguments, Py_ssize_t count,
                                                    const Keywords *keywords, Status *status) {
    PyObject *first = call->fast_path, *others = FIELD(first, FastPath, alternatives);
    ReadArrays read;
    read.count = 0;
    call->read = &read;
    bool launched;
    for (Py_ssize_t next = 0;; next++) {
        call->is_refused = count != call->layout->count;
        launched = !call->is_refused && launch_kernel(call, arguments, keywords, status);
        if (launched || !call->is_refused || next == PyTuple_GET_SIZE(others)) break;
        if (call->owners && PyList_SetSlice(call->owners, 0, PY_SSIZE_T_MAX, NULL)) break;
        call->fast_path = PyTuple_GET_ITEM(others, next);
        call->layout = layout_of(call->fast_path);
    }
    while (read.count) Py_DECREF(read.values[--read.count]);
    call->fast_path = first;
    call->read = NULL;
    return launched;
}

static bool try_launch(Launchable *self, Call *call, PyObject *const *arguments, Py_ssize_t count, PyObject *given,
                       Status *status) {
    Keywords keywords = {0};
    if (!state.connected || !given || !read_keywords(given, arguments + count, &keywords)) return false;
    call->stream_object = keywords.stream;
    if (!resolve_stream(call, self->fast_paths, arguments, count)) return false;
    if (PyDict_GET_SIZE(state.our_captures) && !(call->owners = PyList_New(0))) return false;

    const Layout *layout = call->layout;
    if (PyTuple_GET_SIZE(FIELD(call->fast_path, FastPath, alternatives)))
        return launch_choice(call, arguments, count, &keywords, status);
    if (!layout->is_bound) return count == layout->count && launch_kernel(call, arguments, &keywords, status);
    return !count && !call->op && PyTuple_GET_SIZE(given) == 1 &&
           are_unmoved(FIELD(call->fast_path, FastPath, aliases)) &&
           submit(call, &layout->bound_config, layout->bound_parameters, status);
}

PyObject *call_launchable(PyObject *self, PyObject *const *arguments, size_t count, PyObject *keywords) {
    Call call = {.device = ANY_DEVICE};
    Status status = {0};
    bool launched = try_launch((Launchable *)self, &call, arguments, PyVectorcall_NARGS(count), keywords, &status);
    Py_XDECREF(call.fast_path);
    Py_XDECREF(call.stream_ref);
    Py_XDECREF(call.owners);
    if (launched && status.code) return PyObject_CallMethod(self, "_fail", "is", status.code, status.function);
    if (launched) return call.owners && PyErr_Occurred() ? NULL : Py_NewRef(Py_None);

    PyObject *method = may_go_to_python() ? PyObject_GetAttr(self, names._launch) : NULL;
    PyObject *result = method ? PyObject_Vectorcall(method, arguments, count, keywords) : NULL;
    Py_XDECREF(method);
    return result;
}
