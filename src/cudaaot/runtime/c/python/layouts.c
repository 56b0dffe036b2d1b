/* A Layout, from the dicts that launch/tables.py makes. A key names a C field, and one that is left out is zero. */
#include "launcher.h"

typedef struct {
    const char *name;
    size_t offset, size, count; /* `count` integers of `size` bytes */
} Field;

#define PLACE(type, field) ((type *)0)->field
#define ONE(type, field) {#field, offsetof(type, field), sizeof PLACE(type, field), 1}
#define MANY(type, field, item) {#field, offsetof(type, field), sizeof(item), sizeof PLACE(type, field) / sizeof(item)}

static const Field layout_fields[] = {
    ONE(Layout, destination.device), ONE(Layout, destination.capability), ONE(Layout, destination.multiprocessors),
    ONE(Layout, destination.context), ONE(Layout, destination.function),
    MANY(Layout, limits.max_grid, unsigned), MANY(Layout, limits.max_block, unsigned),
    MANY(Layout, limits.required_block, unsigned), MANY(Layout, limits.required_cluster, unsigned),
    ONE(Layout, limits.blocks_are_clusters), ONE(Layout, limits.max_threads), ONE(Layout, limits.max_shared_bytes),
    ONE(Layout, limits.max_cluster_blocks),
    ONE(Layout, count), ONE(Layout, data_bytes), ONE(Layout, max_arrays), ONE(Layout, is_bound),
    MANY(Layout, bound_config.grid, unsigned), MANY(Layout, bound_config.block, unsigned),
    MANY(Layout, bound_config.cluster, unsigned), ONE(Layout, bound_config.shared_bytes),
    ONE(Layout, bound_config.cooperative), ONE(Layout, bound_config.dependent), ONE(Layout, bound_parameters),
    ONE(Layout, has_contract), ONE(Layout, contract.requires), ONE(Layout, contract.calls_driver),
    MANY(Layout, contract.keywords[GRID], unsigned), MANY(Layout, contract.keywords[BLOCK], unsigned),
    MANY(Layout, contract.keywords[CLUSTER], unsigned), MANY(Layout, contract.keywords[SHARED_BYTES], unsigned),
    MANY(Layout, contract.keywords[COOPERATIVE], unsigned), MANY(Layout, contract.keywords[DEPENDENT], unsigned), {0},
};

static const Field member_fields[] = {
    ONE(Member, kind), ONE(Member, size), ONE(Member, offset), ONE(Member, first), ONE(Member, count),
    ONE(Member, rule), ONE(Member, variable), ONE(Member, min), ONE(Member, max), ONE(Member, bits),
    ONE(Member, bit_offset), ONE(Member, takes_bytes), ONE(Member, is_untyped), ONE(Member, wraps),
    ONE(Member, element_size),
    ONE(Member, pointee.align), ONE(Member, pointee.written), ONE(Member, pointee.any_strides),
    ONE(Member, pointee.any_dtype), ONE(Member, pointee.takes_records), MANY(Member, pointee.dtypes, int),
    ONE(Member, format.exponent_bits), ONE(Member, format.fraction_bits), ONE(Member, format.one_zero),
    ONE(Member, format.largest), ONE(Member, format.infinity), ONE(Member, format.nan),
    ONE(Member, map.rank), MANY(Member, map.box, uint32_t), ONE(Member, map.swizzle), {0},
};

static const Field expression_fields[] = {
    ONE(Expression, op), MANY(Expression, operands, unsigned), ONE(Expression, number), {0},
};

static const Field variable_fields[] = {
    ONE(Variable, offset), ONE(Variable, size), ONE(Variable, is_signed), ONE(Variable, has_source),
    ONE(Variable, is_stride), ONE(Variable, rule), ONE(Variable, item), ONE(Variable, min), ONE(Variable, max), {0},
};

static const Field rule_fields[] = {
    ONE(ArrayRule, optional), ONE(ArrayRule, has_shape), ONE(ArrayRule, has_strides), ONE(ArrayRule, has_star),
    ONE(ArrayRule, rank), ONE(ArrayRule, starred), ONE(ArrayRule, length), ONE(ArrayRule, align),
    MANY(ArrayRule, shape, unsigned), MANY(ArrayRule, strides, unsigned), MANY(ArrayRule, box, unsigned),
    ONE(ArrayRule, swizzle), ONE(ArrayRule, unit), ONE(ArrayRule, box_rank), ONE(ArrayRule, offset), {0},
};

#define MATCH(name) if (PyUnicode_CompareWithASCIIString(value, #name) == 0) return name;

/* A str names an enumerator. */
static uint64_t number_of(PyObject *value) {
    if (!PyUnicode_Check(value)) return PyLong_AsUnsignedLongLongMask(value);
    KINDS(MATCH)
    OPERATORS(MATCH)
    PyErr_SetObject(PyExc_KeyError, value);
    return 0;
}

/* A number that the field cannot hold raises OverflowError. */
static bool write_number(PyObject *value, size_t size, char *out) {
    uint64_t number = number_of(value);
    if (size < sizeof number && number >> 8 * size && !PyErr_Occurred()) PyErr_SetObject(PyExc_OverflowError, value);
    memcpy(out, &number, size);
    return !PyErr_Occurred();
}

static bool write_field(const Field *field, PyObject *value, char *out) {
    if (field->count == 1) return write_number(value, field->size, out);
    Py_ssize_t count = PyTuple_Size(value);
    if (count > (Py_ssize_t)field->count) PyErr_SetObject(PyExc_OverflowError, value);
    for (Py_ssize_t at = 0; at < count && !PyErr_Occurred(); at++)
        write_number(PyTuple_GET_ITEM(value, at), field->size, out + at * field->size);
    return !PyErr_Occurred();
}

static bool write_struct(const Field *fields, PyObject *dict, char *out) {
    PyObject *name, *value;
    for (Py_ssize_t position = 0; PyDict_Next(dict, &position, &name, &value);) {
        const char *text = PyUnicode_AsUTF8(name);
        const Field *field = fields;
        while (text && field->name && strcmp(field->name, text)) field++;
        if (text && !field->name) PyErr_SetObject(PyExc_KeyError, name);
        if (PyErr_Occurred() || !write_field(field, value, out + field->offset)) return false;
    }
    return true;
}

PyObject *make_layout(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords) {
    static char *keys[] = {"fields", "members", "expressions", "variables", "rules", NULL};
    enum { MEMBERS, EXPRESSIONS, VARIABLES, RULES, TABLE_COUNT };
    static const Field *const fields[] = {member_fields, expression_fields, variable_fields, rule_fields};
    static const size_t sizes[] = {sizeof(Member), sizeof(Expression), sizeof(Variable), sizeof(ArrayRule)};
    PyObject *own, *rows[TABLE_COUNT] = {0};
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O!|$O!O!O!O!", keys, &PyDict_Type, &own, &PyList_Type,
                                     &rows[MEMBERS], &PyList_Type, &rows[EXPRESSIONS], &PyList_Type, &rows[VARIABLES],
                                     &PyList_Type, &rows[RULES]))
        return NULL;
    size_t counts[TABLE_COUNT], starts[TABLE_COUNT + 1] = {sizeof(Layout)};
    for (int table = 0; table < TABLE_COUNT; table++) {
        counts[table] = rows[table] ? PyList_GET_SIZE(rows[table]) : 0;
        starts[table + 1] = starts[table] + counts[table] * sizes[table];
    }
    PyObject *made = PyBytes_FromStringAndSize(NULL, starts[TABLE_COUNT]);
    if (!made) return NULL;
    char *start = memset(PyBytes_AS_STRING(made), 0, starts[TABLE_COUNT]);
    bool written = write_struct(layout_fields, own, start);
    for (int table = 0; table < TABLE_COUNT; table++)
        for (size_t row = 0; written && row < counts[table]; row++) {
            char *place = start + starts[table] + row * sizes[table];
            written = write_struct(fields[table], PyList_GET_ITEM(rows[table], row), place);
        }

    Layout *layout = (Layout *)start;
    layout->members = (const Member *)(start + starts[MEMBERS]);
    layout->contract.expressions = (const Expression *)(start + starts[EXPRESSIONS]);
    layout->contract.variables = (const Variable *)(start + starts[VARIABLES]);
    layout->contract.rules = (const ArrayRule *)(start + starts[RULES]);
    layout->contract.variable_count = counts[VARIABLES];
    layout->contract.rule_count = counts[RULES];
    if (!written) Py_CLEAR(made);
    return made;
}
