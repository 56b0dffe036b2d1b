/* Holding one launch to its contract. */
#include "contract.h"

/* The value that it gives is never used, but lets an expression run to its end. */
static int64_t fail(Check *check) {
    check->has_failed = true;
    return 0;
}

static int64_t give_up(Check *check) {
    check->is_undecided = true;
    return fail(check);
}

static int64_t multiply(Check *check, int64_t a, int64_t b) {
    return __builtin_mul_overflow(a, b, &a) ? fail(check) : a;
}

static int64_t divide(Check *check, int64_t a, int64_t b, bool upwards) {
    if (!b || (a == INT64_MIN && b == -1)) return fail(check);
    int64_t quotient = a / b, remainder = a % b; /* C rounds towards zero */
    bool is_negative = (remainder < 0) != (b < 0);
    return !remainder || is_negative == upwards ? quotient : upwards ? quotient + 1 : quotient - 1;
}

static int64_t modulo(Check *check, int64_t a, int64_t b) {
    if (!b) return fail(check);
    int64_t remainder = b == -1 ? 0 : a % b;
    return remainder && (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

static int64_t power(Check *check, int64_t base, int64_t exponent) {
    if (exponent < 0) return fail(check);
    int64_t result = 1;
    for (; exponent; exponent >>= 1) {
        if (exponent & 1) result = multiply(check, result, base);
        if (exponent > 1) base = multiply(check, base, base);
    }
    return result;
}

static bool is_same(dim3 a, dim3 b) { return a.x == b.x && a.y == b.y && a.z == b.z; }

static unsigned evaluate_count(Check *check, unsigned expression) {
    int64_t number = expression ? evaluate(check, expression) : 1;
    return number < 0 || number > UINT32_MAX ? fail(check) : number;
}

static dim3 *shape_of(LaunchConfig *config, int keyword) {
    return keyword == GRID ? &config->grid : keyword == BLOCK ? &config->block : &config->cluster;
}

static void compute_shape(Check *check, int keyword, const unsigned *rule, bool is_passed) {
    dim3 *given = shape_of(check->config, keyword), shape;
    shape.x = evaluate_count(check, rule[0]);
    shape.y = evaluate_count(check, rule[1]);
    shape.z = evaluate_count(check, rule[2]);
    if (keyword == BLOCK) fill_in_block(&shape, check->limits);
    if ((is_passed && !is_same(shape, *given)) || (keyword == CLUSTER && !shape.x)) fail(check);
    if (keyword == CLUSTER && is_same(shape, (dim3){1, 1, 1})) {
        if (is_passed) give_up(check);
        shape.x = 0;
    }
    *given = shape;
}

/* Once only, when it is first needed, since keywords may name one another. */
static void compute_keyword(Check *check, int keyword) {
    unsigned bit = 1u << keyword;
    const unsigned *rule = check->contract->keywords[keyword];
    if (check->computed & bit) return;
    check->computed |= bit;
    if (!rule[0]) {
        if (keyword <= BLOCK && !(check->passed & bit)) fail(check);
    } else if (keyword <= CLUSTER) {
        compute_shape(check, keyword, rule, check->passed & bit);
    } else {
        LaunchConfig *config = check->config;
        unsigned *given = keyword == SHARED_BYTES  ? &config->shared_bytes
                          : keyword == COOPERATIVE ? &config->cooperative
                                                   : &config->dependent;
        unsigned value = keyword == SHARED_BYTES ? evaluate_count(check, rule[0]) : evaluate(check, rule[0]) != 0;
        if (check->passed & bit && value != *given) fail(check);
        *given = value;
    }
}

static int64_t shape_axis(Check *check, int keyword, int axis) {
    compute_keyword(check, keyword);
    dim3 shape = *shape_of(check->config, keyword);
    if (keyword == CLUSTER && !shape.x) shape = check->limits->required_cluster;
    return keyword == CLUSTER && !shape.x ? 1 : axis == 0 ? shape.x : axis == 1 ? shape.y : shape.z;
}

static int64_t resident(Check *check) {
    for (int keyword = BLOCK; keyword <= SHARED_BYTES; keyword++) compute_keyword(check, keyword);
    if (check->has_failed || !blocks_fit(check->config, check->limits)) return fail(check);
    int64_t blocks;
    bool counted = count_resident(check->driver, check->destination, check->limits, check->config, &blocks);
    return counted ? blocks : give_up(check);
}

/* Most operands are a number or a name, and need no call. */
static inline int64_t value_of(Check *check, unsigned expression) {
    const Expression *it = &check->contract->expressions[expression];
    if (it->op == OP_NUMBER) return it->number;
    return it->op == OP_VARIABLE ? check->values[it->number].number : evaluate(check, expression);
}

int64_t evaluate(Check *check, unsigned expression) {
    const Expression *it = &check->contract->expressions[expression];
    if (it->op <= OP_VARIABLE) return value_of(check, expression);
    if (it->op == OP_IS_NONE) return !check->arrays[it->number].is_present;
    if (it->op == OP_SHAPE) return shape_axis(check, it->number / 3, it->number % 3);
    if (it->op == OP_RESIDENT) return resident(check);

    int64_t a = value_of(check, it->operands[0]);
    if (it->op == OP_IF) return value_of(check, it->operands[a ? 1 : 2]);
    if (it->op == OP_NOT) return !a;
    if (it->op == OP_AND) return a ? value_of(check, it->operands[1]) : a;
    if (it->op == OP_OR) return a ? a : value_of(check, it->operands[1]);

    int64_t b = value_of(check, it->operands[1]);
    switch (it->op) {
        case OP_ADD: return __builtin_add_overflow(a, b, &a) ? fail(check) : a;
        case OP_SUBTRACT: return __builtin_sub_overflow(a, b, &a) ? fail(check) : a;
        case OP_MULTIPLY: return multiply(check, a, b);
        case OP_DIVIDE: return divide(check, a, b, false);
        case OP_MODULO: return modulo(check, a, b);
        case OP_POWER: return power(check, a, b);
        case OP_CDIV: return divide(check, a, b, true);
        case OP_ROUND_UP: return b == -1 ? a : multiply(check, divide(check, a, b, true), b);
        case OP_MIN: return a < b ? a : b;
        case OP_MAX: return a > b ? a : b;
        case OP_EQUAL: return a == b;
        case OP_UNEQUAL: return a != b;
        case OP_LESS: return a < b;
        case OP_LESS_EQUAL: return a <= b;
        case OP_GREATER: return a > b;
        case OP_GREATER_EQUAL: return a >= b;
        default: return give_up(check);
    }
}

static int64_t product(Check *check, const int64_t *shape, int ndim) {
    int64_t items;
    return count_items(shape, ndim, &items) ? items : give_up(check);
}

/* The array's length for one item of the rule's shape. */
static int64_t length_at(Check *check, const ArrayRule *rule, const ArrayRef *array, unsigned item) {
    int more = array->ndim - (int)rule->rank;
    if (!rule->has_star || item < rule->starred) return array->shape[item];
    return item > rule->starred ? array->shape[(int)item + more] : product(check, array->shape + item, more + 1);
}

static bool is_stepped(const ArrayRef *array, unsigned axis) { return array->address && array->shape[axis] > 1; }

static bool has_rank(const ArrayRule *rule, const PassedArray *passed) {
    if (!passed->is_present) return rule->optional;
    if (rule->has_star) return passed->array.ndim + 1 >= (int)rule->rank;
    return !(rule->has_shape || rule->has_strides) || passed->array.ndim == (int)rule->rank;
}

static int64_t from_source(Check *check, const Variable *variable) {
    const ArrayRef *array = &check->arrays[variable->rule].array;
    unsigned item = variable->item;
    if (!check->arrays[variable->rule].is_present) return 0;
    if (!variable->is_stride) return length_at(check, &check->contract->rules[variable->rule], array, item);
    if (is_stepped(array, item)) return array->strides[item];
    return product(check, array->shape + item + 1, array->ndim - item - 1);
}

static int64_t take_value(Check *check, const Variable *variable, bool is_passed) {
    char *place = check->data + variable->offset;
    int64_t number = 0;
    if (variable->has_source && !is_passed) {
        number = from_source(check, variable);
        if (variable->size && (number < variable->min || number > variable->max)) return fail(check);
        memcpy(place, &number, variable->size);
        return number;
    }
    memcpy(&number, place, variable->size);
    int spare = 64 - 8 * variable->size;
    if (variable->is_signed) return (int64_t)((uint64_t)number << spare) >> spare;
    return number < 0 ? give_up(check) : number;
}

static bool keeps_rule(Check *check, const ArrayRule *rule, const ArrayRef *array) {
    for (unsigned item = 0; rule->has_shape && item < rule->rank; item++)
        if (value_of(check, rule->shape[item]) != length_at(check, rule, array, item)) return false;
    for (unsigned axis = 0; rule->has_strides && axis < rule->rank; axis++)
        if (value_of(check, rule->strides[axis]) != array->strides[axis] && is_stepped(array, axis)) return false;
    if (rule->length) {
        int64_t bytes = multiply(check, product(check, array->shape, array->ndim), array->itemsize);
        if (bytes / rule->unit < value_of(check, rule->length)) return false;
    }
    int64_t align = rule->align ? value_of(check, rule->align) : 1;
    return align >= 1 && !(align & (align - 1) ? array->address % align : array->address & (align - 1));
}

static bool make_map(Check *check, const ArrayRule *rule, const PassedArray *passed) {
    MapOptions map = {.rank = rule->box_rank, .swizzle = rule->swizzle ? evaluate_count(check, rule->swizzle) : 0};
    for (int axis = 0; axis < map.rank; axis++) map.box[axis] = evaluate_count(check, rule->box[axis]);
    if (check->has_failed) return false;
    const MapOptions *given = &passed->map;
    if (given->rank)
        return given->rank == map.rank && given->swizzle == map.swizzle &&
               !memcmp(given->box, map.box, map.rank * sizeof *map.box);
    return encode_map(check->driver, check->destination, &passed->array, &map, check->data + rule->offset) ||
           give_up(check);
}

/* It leaves the configuration to be checked against the kernel's limits. */
bool check_contract(Check *check) {
    const Contract *contract = check->contract;
    const PassedArray *arrays = check->arrays;
    for (unsigned i = 0; i < contract->rule_count; i++)
        if (!has_rank(&contract->rules[i], &arrays[i])) return false;
    for (unsigned i = 0; i < contract->variable_count; i++)
        check->values[i].number = take_value(check, &contract->variables[i], check->values[i].is_passed);
    for (unsigned i = 0; i < contract->rule_count; i++)
        if (arrays[i].is_present && !keeps_rule(check, &contract->rules[i], &arrays[i].array)) return false;
    if (contract->requires && !evaluate(check, contract->requires)) return false;
    for (int keyword = 0; keyword < KEYWORDS; keyword++) compute_keyword(check, keyword);
    for (unsigned i = 0; contract->calls_driver && i < contract->rule_count; i++)
        if (contract->rules[i].box_rank && arrays[i].is_present && !make_map(check, &contract->rules[i], &arrays[i]))
            return false;
    return !check->has_failed;
}
