// Usage: launch_fatbin FILE. Prints y after saxpy(2, x, y), with x = 0, 1, 2, 3 and y = 10.
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(call)                                      \
  do {                                                   \
    CUresult status = call;                              \
    if (status != CUDA_SUCCESS) {                        \
      fprintf(stderr, "%s gave %d\n", #call, status);    \
      exit(1);                                           \
    }                                                    \
  } while (0)

int main(int count, char** words) {
  CUdevice device;
  CUcontext context;
  CUmodule module;
  CUfunction saxpy;
  CHECK(cuInit(0));
  CHECK(cuDeviceGet(&device, 0));
  CHECK(cuDevicePrimaryCtxRetain(&context, device));
  CHECK(cuCtxSetCurrent(context));
  CHECK(cuModuleLoad(&module, words[count - 1]));
  CHECK(cuModuleGetFunction(&saxpy, module, "saxpy"));

  int n = 4;
  float a = 2, host_x[] = {0, 1, 2, 3}, host_y[] = {10, 10, 10, 10};
  CUdeviceptr x, y;
  CHECK(cuMemAlloc(&x, sizeof host_x));
  CHECK(cuMemAlloc(&y, sizeof host_y));
  CHECK(cuMemcpyHtoD(x, host_x, sizeof host_x));
  CHECK(cuMemcpyHtoD(y, host_y, sizeof host_y));
  void* arguments[] = {&a, &x, &y, &n};
  CHECK(cuLaunchKernel(saxpy, 1, 1, 1, 32, 1, 1, 0, NULL, arguments, NULL));
  CHECK(cuMemcpyDtoH(host_y, y, sizeof host_y));
  for (int i = 0; i < n; i++) printf("%g\n", host_y[i]);
  return 0;
}
