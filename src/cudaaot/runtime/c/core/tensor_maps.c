/* Making a CUtensorMap, with the checks of launch/tensor_maps.py. */
#include "core.h"

enum { SMALL_TENSOR_BYTES = 128 << 10 };

/* Any other moves as unsigned integers. */
static int map_dtype(const ArrayRef *array) {
    switch (array->dtype) {
        case DLPACK_INT << 8 | 32: return MAP_INT32;
        case DLPACK_INT << 8 | 64: return MAP_INT64;
        case DLPACK_FLOAT << 8 | 16: return MAP_FLOAT16;
        case DLPACK_FLOAT << 8 | 32: return MAP_FLOAT32;
        case DLPACK_FLOAT << 8 | 64: return MAP_FLOAT64;
        case DLPACK_BFLOAT << 8 | 16: return MAP_BFLOAT16;
    }
    int64_t size = array->itemsize;
    return size == 1 ? MAP_UINT8 : size == 2 ? MAP_UINT16 : size == 4 ? MAP_UINT32 : size == 8 ? MAP_UINT64 : -1;
}

/* The driver's number for one of 0, `least`, twice and four times that; or -1. */
static int choice(unsigned bytes, unsigned least) {
    return bytes == 4 * least ? 3 : bytes % least || bytes > 2 * least ? -1 : (int)(bytes / least);
}

bool encode_map(const Driver *driver, const Destination *destination, const ArrayRef *array, const MapOptions *options,
                char *out) {
    int rank = options->rank, dtype = map_dtype(array);
    int64_t bytes, span;
    if (rank < 1 || rank != array->ndim || dtype < 0 || !array->address || array->address % 16 ||
        destination->capability < 90 || !count_bytes(array, &bytes, &span))
        return false;

    uint64_t lengths[MAX_MAP_AXES], strides[MAX_MAP_AXES] = {0}, starts = array->address;
    uint32_t box[MAX_MAP_AXES], steps[MAX_MAP_AXES];
    for (int at = 0, axis = rank - 1; at < rank; at++, axis--) { /* the driver takes the innermost axis first */
        lengths[at] = array->shape[axis];
        box[at] = options->box[axis];
        steps[at] = options->steps[axis] ? options->steps[axis] : 1;
        if (box[at] < 1 || box[at] > 256 || steps[at] > (at ? 8 : 1)) return false;
        uint64_t stride = lengths[at] > 1 ? array->strides[axis] * array->itemsize : 0;
        if (at == 0 ? lengths[at] > 1 && array->strides[axis] != 1 : stride % 16 != 0) return false;
        if (at == 0) continue;
        strides[at - 1] = lengths[at] > 1 ? stride : 16;
        starts |= stride;
    }
    uint64_t row = box[0] * array->itemsize;
    int swizzle = choice(options->swizzle, 32);
    int l2_promotion = choice(options->has_l2_promotion ? options->l2_promotion : starts % 256 ? 128 : 256, 64);
    if (swizzle < 0 || l2_promotion < 0 || row % 16 || (swizzle && row > options->swizzle) ||
        (options->fill_nan && dtype < MAP_FLOAT16))
        return false;

    CUtensorMap map;
    void *current;
    if (driver->cuCtxGetCurrent(&current)) return false;
    bool pushes = current != destination->context;
    if (pushes && driver->cuCtxPushCurrent(destination->context)) return false;
    int code = driver->cuTensorMapEncodeTiled(&map, dtype, rank, array->address, lengths, strides, box, steps, 0,
                                              swizzle, l2_promotion, options->fill_nan);
    if (pushes) driver->cuCtxPopCurrent(&current);
    bool is_blackwell = destination->capability >= 100 && destination->capability < 130;
    if (is_blackwell && !array->dense && span < SMALL_TENSOR_BYTES) map.bytes[85 / 8] &= ~(1 << 85 % 8);
    memcpy(out, &map, sizeof map);
    return !code;
}
