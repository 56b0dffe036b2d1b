/* What only XLA's handler calls. */
#include "standin.h"

int cuTensorMapReplaceAddress(uint64_t *map, uint64_t address) {
    ENTER;
    NEED_CONTEXT;
    if ((uintptr_t)map % 64 || address % 16) return INVALID_VALUE;
    *map = address;
    return OK;
}

int cuGetErrorName(int code, const char **name) {
    *name = code == OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : NULL;
    return *name ? OK : INVALID_VALUE;
}
