/* The floor that launches are measured against: cuLaunchKernel in a loop, with nothing else. */
typedef int Launch(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **);

int loop(Launch *launch, void *kernel, void *stream, void **parameters, int count) {
    int status = 0;
    while (count-- && !status) status = launch(kernel, 4, 1, 1, 256, 1, 1, 0, stream, parameters, 0);
    return status;
}
