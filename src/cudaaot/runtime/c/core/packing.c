/* Checking one value, and writing the bytes of its parameter or field. All is little-endian. */
#include <math.h>

#include "core.h"

/* A copy of a known size is one instruction, and any other is a call. */
static void store(char *out, uint64_t bits, unsigned size) {
    if (size == 4) memcpy(out, &bits, 4);
    else if (size == 8) memcpy(out, &bits, 8);
    else memcpy(out, &bits, size);
}

bool pack_integer(const Member *member, uint64_t bits, bool negative, char *out) {
    if (!member->bits) store(out, bits, member->size);
    for (unsigned bit = 0, at = member->bit_offset; bit < member->bits; bit++, at++)
        out[at / 8] |= (bits >> bit & 1) << at % 8;
    return negative ? (int64_t)bits >= member->min : bits <= member->max;
}

/* Round to nearest, ties to even, in one step from the double, as scalars.py does. */
static bool narrow(const FloatFormat *format, double number, uint64_t *out) {
    unsigned sign = (unsigned)!!signbit(number) << (format->exponent_bits + format->fraction_bits);
    if (!isfinite(number)) {
        unsigned special = isnan(number) ? format->nan : format->infinity;
        *out = sign | special;
        return special;
    }
    int least = 2 - (1 << (format->exponent_bits - 1)) - format->one_zero;
    int exponent = number && ilogb(number) > least ? ilogb(number) : least;
    uint64_t steps = (uint64_t)nearbyint(ldexp(fabs(number), format->fraction_bits - exponent));
    uint64_t bits = ((uint64_t)(exponent - least) << format->fraction_bits) + steps;
    *out = format->one_zero && !bits ? 0 : sign | bits;
    return bits <= format->largest;
}

bool pack_real(const Member *member, double number, char *out) {
    if (member->size == sizeof number) {
        memcpy(out, &number, sizeof number);
        return true;
    }
    if (member->size == sizeof(float)) {
        float single = (float)number;
        memcpy(out, &single, sizeof single);
        return !isinf(single) || isinf(number);
    }
    uint64_t bits;
    bool fits = narrow(&member->format, number, &bits);
    store(out, bits, member->size);
    return fits;
}

static bool pack_index(const Member *part, int64_t number, char *out) {
    return number >= part->min && pack_integer(part, (uint64_t)number, false, out + part->offset);
}

/* As mdspans.py. The member's own `max` bounds the index of the last element. */
bool pack_mdspan(const Member *member, const Member *parts, const ArrayRef *array, char *out) {
    const Member *extents = parts + 1, *strides = extents + member->count;
    int64_t size = member->element_size, bytes, span;
    int rank = member->count;
    if (!count_bytes(array, &bytes, &span)) return false;
    store(out + parts->offset, array->address, 8);
    if (member->kind == KIND_SPAN) return array->dense && !(bytes % size) && pack_index(extents, bytes / size, out);

    int64_t per_element = size / array->itemsize; /* more than one for an element such as float4 */
    if (size % array->itemsize || array->ndim != rank + (per_element > 1)) return false;
    if (per_element > 1 && (array->shape[rank] != per_element || array->strides[rank] != 1)) return false;
    int64_t dense = 1;
    for (int step = 0; step < rank; step++) {
        int axis = member->kind == KIND_MDSPAN_LEFT ? step : rank - 1 - step;
        int64_t length = array->shape[axis], stride = dense;
        if (array->address && length > 1) {
            if (array->strides[axis] % per_element) return false;
            stride = array->strides[axis] / per_element;
        }
        bool is_strided = member->kind == KIND_MDSPAN_STRIDE;
        if (is_strided ? !pack_index(&strides[axis], stride, out) : stride != dense) return false;
        if (!pack_index(&extents[axis], length, out)) return false;
        if (length && __builtin_mul_overflow(dense, length, &dense)) return false;
    }
    return (uint64_t)(span / size) <= member->max;
}
