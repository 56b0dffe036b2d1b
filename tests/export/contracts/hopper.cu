#include <cuda.h>

struct Size { int batch; };
struct Params { float* x; Size size; int width; int padding; };

__global__ void scale(float* x, const float* bias, int d, int times) { x[d - 1] = bias ? *bias : times; }
__global__ void conv(Params p) { p.x[p.size.batch * p.width - 1] = p.padding; }
__global__ void tiles(const __grid_constant__ CUtensorMap map, const __grid_constant__ CUtensorMap other) {}
