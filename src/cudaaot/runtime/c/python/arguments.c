/* Reading one Python argument, or a field of one. arguments.py gives the same bytes, and takes more. */
#include "launcher.h"

static bool read_integer(PyObject *value, long long *number) {
    if (PyLong_Check(value)) {
        *number = long_of(value);
        return Py_TYPE(value)->tp_as_number->nb_int == PyLong_Type.tp_as_number->nb_int; /* Python calls int() */
    }
    if (!is_numpy_integer(value)) return false;
    *number = PyLong_AsLongLong(value); /* by its `__index__` */
    return true;
}

/* It runs no Python. */
bool read_count(PyObject *value, unsigned min, unsigned *count) {
    long long number;
    if (!read_integer(value, &number)) return false;
    *count = (unsigned)number;
    return number >= min && number <= UINT_MAX;
}

static PyObject *reader_of(const Call *call, unsigned index) {
    return PyTuple_GET_ITEM(FIELD(call->fast_path, FastPath, readers), index);
}

static bool refuse(Call *call) {
    call->is_refused = true;
    return false;
}

static bool from_integer(Call *call, const Member *member, PyObject *value, char *out) {
    long number = long_of(value);
    if (number != -1 || !PyErr_Occurred())
        return pack_integer(member, (uint64_t)number, number < 0, out) || (!member->bits && refuse(call));
    PyErr_Clear();
    uint64_t large = PyLong_AsUnsignedLongLong(value);
    return !PyErr_Occurred() && pack_integer(member, large, false, out);
}

static bool from_real(const Member *member, PyObject *value, char *out) {
    double number = PyFloat_Check(value) ? PyFloat_AS_DOUBLE(value) : PyFloat_AsDouble(value);
    return !(number == -1.0 && PyErr_Occurred()) && pack_real(member, number, out);
}

/* As Python does, it merges them in: a neighbour may lie in the padding of a `[[no_unique_address]]` member. */
static bool from_bytes(const Member *member, PyObject *data, char *out) {
    if (!PyBytes_CheckExact(data) || PyBytes_GET_SIZE(data) != member->size) return false;
    const char *bytes = PyBytes_AS_STRING(data);
    unsigned at = 0, size = member->size;
    for (uint64_t word, earlier; size - at >= sizeof word; at += sizeof word) {
        memcpy(&word, bytes + at, sizeof word);
        memcpy(&earlier, out + at, sizeof word);
        word |= earlier;
        memcpy(out + at, &word, sizeof word);
    }
    for (; at < size; at++) out[at] |= bytes[at];
    return true;
}

/* Python packs a rarer form of a value that can hold no address, and C does the rest of the launch. */
static bool by_encoder(Call *call, unsigned index, PyObject *value, char *out) {
    PyObject *encode = FIELD(reader_of(call, index), Reader, encode);
    PyObject *data = encode == Py_None ? NULL : PyObject_CallOneArg(encode, value);
    bool packed = data && from_bytes(&call->layout->members[index], data, out);
    Py_XDECREF(data);
    return packed && (!call->owners || keep_owner(call, Py_NewRef(value))); /* it may be a texture object */
}

/* For a pointer or an mdspan. */
static ArrayRef *from_array(Call *call, const Member *member, PyObject *value, bool with_axes, ArrayRef *array) {
    if (member->rule) {
        PassedArray *passed = &call->arrays[member->rule - 1];
        passed->is_present = true;
        array = &passed->array;
    }
    if (!read_array(call, value, with_axes, array)) return NULL;
    if (takes_array(&member->pointee, array)) return array;
    call->is_refused = (array->dtype >> 8 & 0xFF) != DLPACK_OPAQUE; /* Python takes more records than C knows */
    return NULL;
}

static bool pack_pointer(Call *call, const Member *member, PyObject *value, char *out) {
    if (value == Py_None) return true;
    if (PyLong_CheckExact(value)) return !member->rule && from_integer(call, member, value, out);
    ArrayRef unnamed, *array = from_array(call, member, value, member->rule, &unnamed);
    if (!array) return false;
    memcpy(out, &array->address, sizeof array->address);
    if (!member->rule || array->dense || member->pointee.any_strides) return true;
    int64_t bytes, span; /* a strided view has no more memory than it spans */
    return count_bytes(array, &bytes, &span) && span >= bytes;
}

/* A list can shrink while a producer's Python runs, so each item is looked up afresh and held. */
static bool pack_item(Call *call, unsigned index, PyObject *sequence, unsigned at, char *out) {
    if (at >= PySequence_Fast_GET_SIZE(sequence)) return false;
    PyObject *item = Py_NewRef(PySequence_Fast_GET_ITEM(sequence, at));
    bool packed = pack_member(call, index, item, out);
    Py_DECREF(item);
    return packed;
}

static bool pack_elements(Call *call, const Member *member, PyObject *sequence, char *out) {
    unsigned size = call->layout->members[member->first].size;
    for (unsigned at = 0; at < member->count; at++)
        if (!pack_item(call, member->first, sequence, at, out + at * size)) return false;
    return true;
}

static bool pack_positions(Call *call, const Member *member, PyObject *sequence, char *out) {
    const Member *fields = &call->layout->members[member->first];
    for (unsigned at = 0; at < member->count; at++)
        if (!pack_item(call, member->first + at, sequence, at, out + fields[at].offset)) return false;
    return true;
}

typedef struct {
    Py_ssize_t used; /* the keys that are this struct's */
    bool is_whole;   /* they give all that a plain dict must */
} Named;

/* The fields of an anonymous member, whose name is None, stand in the same dict. */
static bool pack_names(Call *call, unsigned index, PyObject *dict, char *out, Named *named) {
    const Member *member = &call->layout->members[index], *fields = &call->layout->members[member->first];
    PyObject *keys = FIELD(reader_of(call, index), Reader, names);
    unsigned given = 0, whole = 0;
    *named = (Named){0};
    if (keys == Py_None) return false;
    for (unsigned at = 0; at < member->count; at++) {
        PyObject *key = PyTuple_GET_ITEM(keys, at);
        Named inner = {0};
        if (key == Py_None) {
            if (!pack_names(call, member->first + at, dict, out + fields[at].offset, &inner)) return false;
            if (inner.used && !inner.is_whole && !IS(dict, zeroed)) return false;
        } else if (named->used < PyDict_GET_SIZE(dict)) {
            PyObject *value = Py_XNewRef(PyDict_GetItem(dict, key));
            bool packed = !value || pack_member(call, member->first + at, value, out + fields[at].offset);
            inner = (Named){value != NULL, value != NULL};
            Py_XDECREF(value);
            if (!packed) return false;
        }
        named->used += inner.used;
        given += inner.used > 0;
        whole += inner.is_whole;
    }
    named->is_whole = member->kind == KIND_UNION ? given == 1 : whole == member->count;
    return member->kind != KIND_UNION || given <= 1;
}

enum { MAX_MATCHED = 128 };

/* Keys written in source code are interned, and mostly stand in the fields' order. Then none needs a lookup. */
static bool match_keys(PyObject *keys, PyObject *dict, unsigned char *fields, PyObject **values) {
    Py_ssize_t count = PyTuple_GET_SIZE(keys), at = 0, position = 0;
    PyObject *key;
    if (count > MAX_MATCHED || PyDict_GET_SIZE(dict) > count) return false;
    for (unsigned given = 0; PyDict_Next(dict, &position, &key, &values[given]); fields[given++] = at) {
        for (Py_ssize_t tried = 0; PyTuple_GET_ITEM(keys, at) != key; at = at + 1 < count ? at + 1 : 0)
            if (++tried == count) return false;
        if (key == Py_None) return false;
    }
    return true;
}

static bool pack_dict(Call *call, unsigned index, PyObject *dict, char *out) {
    const Member *member = &call->layout->members[index];
    PyObject *keys = FIELD(reader_of(call, index), Reader, names), *values[MAX_MATCHED + 1];
    unsigned char fields[MAX_MATCHED];
    Py_ssize_t count = PyDict_GET_SIZE(dict);
    bool may_be_partial = IS(dict, zeroed);
    if (keys == Py_None) return false;
    if (member->kind == KIND_UNION || (count != member->count && !may_be_partial) ||
        !match_keys(keys, dict, fields, values)) {
        Named named;
        return pack_names(call, index, dict, out, &named) && named.used == count && (named.is_whole || may_be_partial);
    }
    bool packed = true;
    for (Py_ssize_t at = 0; at < count; at++) Py_INCREF(values[at]); /* a producer's Python may change the dict */
    for (Py_ssize_t at = 0; packed && at < count; at++) {
        unsigned field = member->first + fields[at];
        packed = pack_member(call, field, values[at], out + call->layout->members[field].offset);
    }
    for (Py_ssize_t at = 0; at < count; at++) Py_DECREF(values[at]);
    return packed;
}

static bool pack_struct(Call *call, unsigned index, PyObject *value, char *out) {
    const Member *member = &call->layout->members[index], *first = &call->layout->members[member->first];
    if (is_dict(value)) return pack_dict(call, index, value, out);
    bool is_listed = is_sequence(value);
    if (is_listed && member->kind == KIND_STRUCT && PySequence_Fast_GET_SIZE(value) == member->count) {
        if (member->count != 1 || first->kind == KIND_POINTER || first->kind == KIND_INTEGER ||
            first->kind == KIND_REAL)
            return pack_positions(call, member, value, out);
        /* A lone number is the one element of the one field, and not that field. These are sure to be no number. */
        PyObject *only = PySequence_Fast_GET_ITEM(value, 0);
        const DLPackExchangeAPI *api;
        if (is_sequence(only) || is_dict(only) || IS(only, Buffer) || IS(only, View) || IS(only, TensorMap) ||
            library_of(only, &api) || op_of(only))
            return pack_positions(call, member, value, out);
    } else if (member->wraps && (is_listed || PyFloat_CheckExact(value) || PyLong_CheckExact(value))) {
        return pack_member(call, member->first, value, out + first->offset);
    }
    return by_encoder(call, index, value, out);
}

static bool pack_number(Call *call, unsigned index, PyObject *value, char *out) {
    const Member *member = &call->layout->members[index];
    if (member->variable) {
        if (value == Py_Ellipsis) return call->layout->contract.variables[member->variable - 1].has_source;
        call->values[member->variable - 1].is_passed = true;
    }
    if (PyLong_CheckExact(value) || PyBool_Check(value)) return from_integer(call, member, value, out);
    if (!member->is_untyped && is_numpy_integer(value)) {
        PyObject *number = PyNumber_Index(value);
        bool packed = number && from_integer(call, member, number, out);
        Py_XDECREF(number);
        return packed;
    }
    PyObject *enumerators = FIELD(reader_of(call, index), Reader, names);
    if (!PyUnicode_CheckExact(value) || enumerators == Py_None) return by_encoder(call, index, value, out);
    PyObject *number = PyDict_GetItem(enumerators, value);
    return number && from_integer(call, member, number, out);
}

__attribute__((noinline)) static bool pack_any(Call *call, unsigned index, PyObject *value, char *out) {
    const Member *member = &call->layout->members[index];
    if (member->takes_bytes && PyBytes_CheckExact(value) && PyBytes_GET_SIZE(value) == member->size)
        return from_bytes(member, value, out);
    ArrayRef unnamed, *array;
    switch (member->kind) {
        case KIND_POINTER:
            return pack_pointer(call, member, value, out);
        case KIND_INTEGER:
            return pack_number(call, index, value, out);
        case KIND_REAL:
            if (PyFloat_Check(value) || PyLong_CheckExact(value) ||
                PySet_Contains(state.real_types, (PyObject *)Py_TYPE(value)) == 1)
                return from_real(member, value, out);
            break;
        case KIND_TENSOR_MAP:
            return pack_tensor_map(call, member, value, out);
        case KIND_ARRAY:
            if (is_sequence(value) && PySequence_Fast_GET_SIZE(value) == member->count)
                return pack_elements(call, member, value, out);
            break;
        case KIND_STRUCT:
        case KIND_UNION:
            return pack_struct(call, index, value, out);
        case KIND_SPAN:
        case KIND_MDSPAN_RIGHT:
        case KIND_MDSPAN_LEFT:
        case KIND_MDSPAN_STRIDE:
            if (value == Py_None) return member->rule;
            array = from_array(call, member, value, true, &unnamed);
            return array && pack_mdspan(member, &call->layout->members[member->first], array, out);
        case KIND_OTHER:
            break;
    }
    return by_encoder(call, index, value, out);
}

/* The commonest cases come first, since the rest need a large frame. */
bool pack_member(Call *call, unsigned index, PyObject *value, char *out) {
    const Member *member = &call->layout->members[index];
    if (member->kind == KIND_POINTER && !PyBytes_CheckExact(value)) return pack_pointer(call, member, value, out);
    if (member->kind == KIND_INTEGER && PyLong_CheckExact(value)) return pack_number(call, index, value, out);
    if (member->kind == KIND_REAL && PyFloat_CheckExact(value)) return from_real(member, value, out);
    return pack_any(call, index, value, out);
}
