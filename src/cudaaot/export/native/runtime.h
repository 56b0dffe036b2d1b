#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum PACKAGE_status {
    PACKAGE_ok = 0,
    PACKAGE_no_driver = 1,      /* there is no driver for CUDA 12 or later, or it sees no GPU */
    PACKAGE_no_image = 2,       /* this GPU and driver can run none of the kernel's images */
    PACKAGE_invalid_launch = 3, /* it breaks the kernel's contract, or a limit of the kernel or of the device */
    PACKAGE_driver_error = 4    /* a call to the driver failed */
} PACKAGE_status;

/* Leave at zero whatever is not needed, or is set by the kernel's contract. A null pointer to it is all zeros. */
typedef struct PACKAGE_launch {
    unsigned grid[3];  /* a zero launches nothing */
    unsigned block[3]; /* a zero is an error */
    void *stream;      /* a CUstream or a cudaStream_t */
    unsigned shared_bytes;
    unsigned cluster[3];
    bool cooperative;
    bool dependent;
} PACKAGE_launch;

/* The message of this thread's last failure, which its next failure overwrites. It is empty before the first. */
const char *PACKAGE_error(void);

/* DECLARATIONS */

#ifdef __cplusplus
}
#endif
