/* Adds to the stand-in driver, so that programs in C, Rust and Python all report their launches in the same words.
 * The stand-in's own forms of these driver functions are compiled as plain_NAME. */
#include "standin.h"

int plain_cuLibraryLoadData(Object **, const unsigned char *);
int plain_cuLibraryGetKernel(Object **, Object *, const char *);
int plain_cuTensorMapEncodeTiled(char *, int, unsigned, char *, void *, void *, void *, void *, int, int, int, int);
int cuInit(unsigned), cuCtxPushCurrent(Object *), cuCtxPopCurrent(Object **);
int cuStreamCreateWithPriority(Object **, unsigned, int);
const char *standin_take_log(void);

/* A checksum of the whole image. A cubin ends with its section headers or its program headers. */
int cuLibraryLoadData(Object **library, const unsigned char *image) {
    LOCKED;
    size_t size = strlen((const char *)image), sum = 0;
    if (!memcmp(image, "\177ELF", 4)) {
        size_t programs = *(uint64_t *)(image + 32) + 56 * *(uint16_t *)(image + 56);
        size_t sections = *(uint64_t *)(image + 40) + 64 * *(uint16_t *)(image + 60);
        size = programs > sections ? programs : sections;
    }
    for (size_t at = 0; at < size; at++) sum = 1000003 * sum + image[at];
    int status = plain_cuLibraryLoadData(library, image);
    if (!status) (*library)->size = sum;
    return status;
}

int cuLibraryGetKernel(Object **kernel, Object *library, const char *name) {
    LOCKED;
    LOG("\nimage %zx", library->size);
    return plain_cuLibraryGetKernel(kernel, library, name);
}

/* With every other bit set, so that one which is cleared shows. */
int cuTensorMapEncodeTiled(char *map, int type, unsigned rank, char *address, void *lengths, void *strides, void *box,
                           void *steps, int interleave, int swizzle, int l2, int fill) {
    NEED_CONTEXT;
    int status = plain_cuTensorMapEncodeTiled(map, type, rank, address, lengths, strides, box, steps, interleave,
                                              swizzle, l2, fill);
    memset(map + 8, 0xFF, 120);
    return status;
}

int cuGetErrorName(int status, const char **name) {
    *name = status == OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : NULL;
    return *name ? OK : INVALID_VALUE;
}

/* WITNESS is the driver's version, the number of devices, and their compute capabilities. */
__attribute__((constructor)) static void configure(void) {
    int *sms = standin_capabilities;
    if (getenv("WITNESS"))
        sscanf(getenv("WITNESS"), "%d %d %d %d %d %d", &standin_version, &standin_device_count, sms, sms + 1, sms + 2,
               sms + 3);
}

Object *witness_context(int device) {
    if (!contexts[device].kind) cuInit(0);
    return &contexts[device];
}

/* The same one each time. */
Object *witness_stream(int device) {
    static Object *streams[DEVICES], *popped;
    LOCKED;
    if (!streams[device]) {
        cuCtxPushCurrent(witness_context(device));
        cuStreamCreateWithPriority(&streams[device], 0, 0);
        cuCtxPopCurrent(&popped);
    }
    return streams[device];
}

/* The sizes of the next launch's parameters, as in "4 8". */
void witness_expect(char *sizes) {
    int *size = standin_parameter_sizes;
    while ((*size++ = strtol(sizes, &sizes, 10))) {}
}

/* One line, whose parts are separated by tabs. The last are the driver's calls since the line before. */
void witness_report(int status, const char *message) {
    printf("%d\t%s\t%d %d %d", status, status ? message : "", depth, capture_mode, standin_misuses);
    for (const char *at = standin_take_log(); *at; at++) putchar(*at == '\n' ? '\t' : *at);
    putchar('\n');
    fflush(stdout);
}
