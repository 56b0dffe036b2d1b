/* A kernel's contract, as tables. launch/contracts.py accepts the same launches, and says why it refuses one.
 *
 * An `unsigned` that stands for an expression is its place in `expressions`, where 0 is none. */
#pragma once

#include "core.h"

#define OPERATORS(X) \
    X(OP_NUMBER) X(OP_VARIABLE) X(OP_IS_NONE) X(OP_SHAPE) X(OP_RESIDENT) X(OP_IF) X(OP_AND) X(OP_OR) X(OP_NOT) \
    X(OP_ADD) X(OP_SUBTRACT) X(OP_MULTIPLY) X(OP_DIVIDE) X(OP_MODULO) X(OP_POWER) X(OP_CDIV) X(OP_ROUND_UP) X(OP_MIN) \
    X(OP_MAX) X(OP_EQUAL) X(OP_UNEQUAL) X(OP_LESS) X(OP_LESS_EQUAL) X(OP_GREATER) X(OP_GREATER_EQUAL)

enum { GRID, BLOCK, CLUSTER, SHARED_BYTES, COOPERATIVE, DEPENDENT, KEYWORDS };

typedef struct {
    enum { OPERATORS(ENUMERATOR) } op;
    unsigned operands[3];
    int64_t number; /* or the place of a variable or a rule, or 3 * keyword + axis */
} Expression;

typedef struct { /* a size, or an integer parameter or field */
    unsigned offset, size; /* among all the parameters' bytes. A size has none */
    bool is_signed, has_source, is_stride;
    unsigned rule, item; /* its source, as in contract.py */
    int64_t min, max;
} Variable;

typedef struct {
    bool optional, has_shape, has_strides, has_star;
    unsigned rank, starred;
    unsigned length, align, swizzle, shape[MAX_AXES], strides[MAX_AXES], box[MAX_MAP_AXES];
    unsigned unit;              /* the bytes that `length` counts */
    unsigned box_rank, offset; /* of the tensor map that it makes */
} ArrayRule;

typedef struct {
    const Expression *expressions;
    const Variable *variables;
    const ArrayRule *rules;
    unsigned variable_count, rule_count;
    unsigned requires, keywords[KEYWORDS][3];
    bool calls_driver;
} Contract;

typedef struct {
    bool is_present;
    MapOptions map; /* if it came in a TensorMap; else its rank is 0 */
    ArrayRef array;
} PassedArray;

typedef struct {
    bool is_passed;
    int64_t number;
} Value;

typedef struct { /* one launch, which the caller has packed */
    const Contract *contract;
    const Driver *driver;
    const Destination *destination;
    const LaunchLimits *limits;
    const PassedArray *arrays; /* by rule */
    Value *values;             /* by variable */
    char *data;                /* the parameters, in which it writes the integers and the maps that it makes */
    LaunchConfig *config;
    unsigned passed, computed; /* a bit for each keyword */
    bool has_failed;
    bool is_undecided; /* it failed for a reason that is not the contract's own */
} Check;

int64_t evaluate(Check *check, unsigned expression);
bool check_contract(Check *check);
