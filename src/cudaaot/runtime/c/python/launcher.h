/* The C launcher's CPython layer: it reads a call's objects and hands them to the core.
 *
 * It only ever accepts. Whatever it does not recognise, or finds wrong, it declines before anything is queued, and the
 * whole call goes to a method in Python. So Python alone defines what is refused, and how.
 * A function that returns false has declined, and may have left a Python exception for its caller to clear.
 *
 * All that it knows of Python's side comes from launch/fast_path.py and launch/tables.py, by name.
 *
 * No driver call that can wait is made with the GIL held: it might be waiting for a Python host callback. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "../core/contract.h"

/* Every attribute that C reads or sets, each from `__slots__` or a NamedTuple. `connect` finds their offsets, since a
 * lookup by name on each launch would cost several times as much. */
#define FIELDS(X) \
    X(FastPath, layout) X(FastPath, kernel) X(FastPath, resources) X(FastPath, readers) X(FastPath, owners) \
    X(FastPath, aliases) X(FastPath, library) X(FastPath, alternatives) X(Reader, encode) X(Reader, names) \
    X(Resource, users) X(Resource, latest) \
    X(Stream, _ref) X(StreamRef, device) X(StreamRef, handle) X(Buffer, _array) \
    X(TensorMap, _array) X(TensorMap, _bytes) X(TensorMap, _box) X(TensorMap, _swizzle) X(TensorMap, _device) \
    X(ArrayRef, address) X(ArrayRef, code) X(ArrayRef, itemsize) X(ArrayRef, device) X(ArrayRef, dense) \
    X(ArrayRef, writable) X(ArrayRef, resource) X(ArrayRef, dtype) X(ArrayRef, shape) X(ArrayRef, strides) \
    X(ArrayRef, owner) X(ArrayRef, library) X(ArrayRef, op) X(Library, current_stream) X(Library, exchange_api) \
    X(TensorAlias, tensor) X(TensorAlias, impl) X(TensorAlias, address) X(TensorAlias, storage_bytes) \
    X(TensorAlias, shape) \
    X(View, _parts) X(ViewParts, array) X(ViewParts, code) X(ViewParts, itemsize) X(ViewParts, strided) \
    X(ViewParts, writable) \
    X(Capture, id) X(Capture, resources) X(Capture, objects) X(Capture, launches) X(ForeignCapture, semaphore) \
    X(CapturedLaunch, node) X(CapturedLaunch, kernel) X(CapturedLaunch, config) X(CapturedLaunch, resources) \
    X(CapturedLaunch, owners) X(Borrowed, _stream) X(Borrowed, _value) X(Borrowed, _is_writable) \
    X(Borrowed, _described) X(Lender, _target) X(Lender, _device)

/* A borrowed reference, or null for a slot that is not set. */
#define FIELD(object, type, name) (*(PyObject **)((char *)(object) + state.type##_##name))

#define TYPES(X) \
    X(Stream) X(Buffer) X(View) X(TensorMap) X(TensorAlias) X(ArrayRef) X(ForeignCapture) X(CapturedLaunch) X(zeroed) \
    X(Borrowed) X(Lender) X(Library)

#define IS(object, type) Py_IS_TYPE(object, state.type##_type)

/* Python's own tables, which it goes on filling. fast_path.py says what each is. */
#define TABLES(X) \
    X(array_types) X(integer_types) X(real_types) X(dtypes) X(devices) X(foreign_streams) X(fixed_handle_types) \
    X(handle_readers) X(callback_threads) X(our_captures) X(foreign_captures) X(pending) X(pinned) X(max_users)

#define NAMES(X) \
    X(grid) X(block) X(stream) X(shared_bytes) X(cluster) X(cooperative) X(dependent) X(current) X(max_version) \
    X(box) X(swizzle) X(l2_promotion) X(steps) X(fill_nan) X(_launch) X(_encode) X(_find) X(append) \
    X(_empty) X(_empty_like) X(_zeros) X(_dense) X(dtype) X(shape) X(_current_level) \
    X(requires_grad) \
    X(code) X(itemsize) X(data) X(ptr) X(device) X(id) X(__cuda_stream__) X(__dlpack__)

#define DECLARE_OFFSET(type, name) Py_ssize_t type##_##name;
#define DECLARE_TYPE(type) PyTypeObject *type##_type; Py_ssize_t type##_length; /* of a NamedTuple */
#define DECLARE_OBJECT(name) PyObject *name;

typedef void *const *TorchTensor; /* the address of an at::Tensor */

typedef struct { /* all null until `connect_torch`. An int is 0 for success */
    int (*data_ptr)(TorchTensor, void **address);
    int (*storage_size)(TorchTensor, int64_t *bytes);
    int (*storage_offset)(TorchTensor, int64_t *elements);
    bool (*is_neg)(TorchTensor);
    int (*reinterpret)(TorchTensor, int64_t ndim, int64_t *sizes, int64_t *strides, int64_t offset, TorchTensor *made);
    int (*delete)(TorchTensor);
    int (*current_stream)(int32_t device, void **stream); /* null in a build for the CPU */
} Torch;

typedef struct {
    bool connected;
    Driver driver;
    Torch torch;
    FIELDS(DECLARE_OFFSET)
    TYPES(DECLARE_TYPE)
    TABLES(DECLARE_OBJECT)
    PyObject *dlpack_keywords, *dlpack_version;
} State;

typedef struct {
    NAMES(DECLARE_OBJECT)
} Names; /* interned */

extern State state;
extern Names names;

typedef struct { /* what `FastPath.layout` holds. Its tables follow it */
    Destination destination;
    LaunchLimits limits;
    unsigned count, data_bytes; /* of the parameters */
    unsigned max_arrays;        /* that one launch can pass */
    const Member *members;
    bool is_bound, has_contract;
    LaunchConfig bound_config;
    void **bound_parameters;
    Contract contract;
} Layout;

typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    PyObject *fast_paths; /* a dict, by device */
} Launchable;

enum { ANY_DEVICE = -1 };

/* What keeps one array's memory, until it is made the `owner` of an ArrayRef. One of the first two is set. */
typedef struct {
    PyObject *object;
    TorchTensor alias; /* a tensor of our own on the same storage */
    uint64_t address;
    int64_t storage_bytes;
} Owner;

typedef struct { /* other libraries' arrays that a choice has read, which its next kernel need not read again */
    unsigned count;
    PyObject *values[8]; /* owned */
    ArrayRef arrays[8];
} ReadArrays;

/* One launch in progress, or the making of one TensorMap. It lives on the stack, so threads share nothing. */
typedef struct {
    PyObject *stream_object; /* null for a TensorMap, whose array is made ready for no stream */
    Stream stream;
    int device;
    const Layout *layout;
    PyObject *fast_path, *stream_ref; /* owned; there is a StreamRef only where the handle is stable */
    PyObject *library;                /* whose current stream it is, for stream="current" */
    PyObject *op;                     /* the OpStream that was passed, whose Arrays alone it then takes */
    PyObject *owners;                 /* an owned list, where other libraries' arrays must be kept */
    Owner *owner;                     /* in place of that list, for a TensorMap's one array */
    PyObject **resources;             /* owned, so that another thread's close() frees nothing under the launch */
    unsigned resource_count, max_resources;
    PassedArray *arrays;
    Value *values;
    ReadArrays *read; /* may be null */
    bool is_refused; /* Python is sure to refuse what C has declined, so a choice may go on to its next kernel */
} Call;

static inline const Layout *layout_of(PyObject *path) {
    return (const Layout *)PyBytes_AS_STRING(FIELD(path, FastPath, layout));
}

/* An int's value, or -1 with an exception. Most have one digit, and need no call. */
static inline long long_of(PyObject *number) {
#if PY_VERSION_HEX >= 0x030C0000
    if (PyUnstable_Long_IsCompact((PyLongObject *)number)) return PyUnstable_Long_CompactValue((PyLongObject *)number);
#else
    if ((size_t)Py_SIZE(number) <= 1) return Py_SIZE(number) ? ((PyLongObject *)number)->ob_digit[0] : 0;
#endif
    return PyLong_AsLong(number);
}

static inline bool is_numpy_integer(PyObject *value) {
    return PySet_Contains(state.integer_types, (PyObject *)Py_TYPE(value)) == 1;
}

/* A tuple or a list, also of a subclass such as torch.Size, unless that iterates in a way of its own. */
static inline bool is_sequence(PyObject *value) {
    return (PyTuple_Check(value) && Py_TYPE(value)->tp_iter == PyTuple_Type.tp_iter) ||
           (PyList_Check(value) && Py_TYPE(value)->tp_iter == PyList_Type.tp_iter);
}

static inline bool is_dict(PyObject *value) { return PyDict_CheckExact(value) || IS(value, zeroed); }

/* A NamedTuple is made as a plain tuple, whose FIELDs each take a new reference or null, and is then finished. */
#define BEGIN_RECORD(type) PyTuple_New(state.type##_length)
#define FINISH_RECORD(type, plain) finish_record(state.type##_type, plain)

/* module.c */
PyObject *finish_record(PyTypeObject *type, PyObject *plain);
bool find_field(PyObject *locate, const char *type, const char *name, Py_ssize_t *offset);
bool may_go_to_python(void);

/* layouts.c */
PyObject *make_layout(PyObject *module, PyObject *arguments, PyObject *keywords);

/* arguments.c */
bool read_count(PyObject *value, unsigned min, unsigned *count);
bool pack_member(Call *call, unsigned index, PyObject *value, char *out);

/* arrays.c */
PyObject *op_of(PyObject *value);
PyObject *library_of(PyObject *value, const DLPackExchangeAPI **api);
const DLPackExchangeAPI *exchange_api_of(PyObject *library);
bool read_array_ref(Call *call, PyObject *ref, bool with_axes, ArrayRef *array);
bool read_array(Call *call, PyObject *value, bool with_axes, ArrayRef *array);
PyObject *tuple_of(const int64_t *numbers, int count, int64_t factor);
bool suits_stream(const Call *call, PyObject *library);
bool keep_owner(Call *call, PyObject *owner);
bool is_in_place(const Owner *owner);
PyObject *owner_object(Owner *owner, const int64_t *shape, int ndim);
void drop_owner(Owner *owner);
bool are_unmoved(PyObject *aliases);

/* tensor_maps.c */
bool pack_tensor_map(Call *call, const Member *member, PyObject *value, char *out);
PyObject *library_of_map(PyObject *map, int *device);
PyObject *call_tensor_map_type(PyObject *type, PyObject *const *arguments, size_t count, PyObject *keywords);
extern PyTypeObject encodable_type;

/* streams.c */
bool resolve_stream(Call *call, PyObject *fast_paths, PyObject *const *arguments, Py_ssize_t count);
bool is_in_host_callback(void);
bool record_uses(Call *call);

/* captures.c */
bool launch_in_capture(Call *call, const LaunchConfig *config, void **parameters, Status *status);

/* calls.c */
PyObject *call_launchable(PyObject *self, PyObject *const *arguments, size_t count, PyObject *keywords);

/* lookups.c */
extern PyTypeObject finder_type;

/* ops.c */
PyObject *connect_ops(PyObject *module, PyObject *arguments);
extern PyTypeObject allocator_type, eager_type;
