/* The examples, from C. All the numbers are exact in a float. */
#include "driver.h"
#include "examples.h"

enum { N = 3000, TILE = examples_sort_tiles_TILE };

int main(void) {
    static float x[N], y[N];
    static int keys[N], counts[101];
    float sum = 0, total = 0;
    int is_right = 1;
    for (int i = 0; i < N; i++) x[i] = i % 17, y[i] = i % 5, sum += x[i], counts[keys[i] = i * 37 % 101]++;
    start();
    float *on_x = upload(x, sizeof x), *on_y = upload(y, sizeof y), *on_total = upload(&total, 4);
    int *on_keys = upload(keys, sizeof keys);

    for (int i = 0; i < 2; i++) LAUNCH(examples, saxpy(&(examples_launch){.stream = stream}, 1, on_x, N, on_y, N, N));
    LAUNCH(examples, scale(NULL, on_y, N, 0.5f, N));
    copy(y, on_y, sizeof y);
    for (int i = 0; i < N; i++) is_right &= y[i] == (2 * x[i] + i % 5) / 2;
    report("saxpy on a stream, then scale on the default one, with no context", is_right);

    push();
    LAUNCH(examples, reduce_float_256(&(examples_launch){.grid = {3, 1, 1}}, on_x, N, on_total, 1, N));
    pop();
    copy(&total, on_total, 4);
    report("reduce, in the current context", total == sum);

    void *graph, *executable;
    push();
    CUDA(cuStreamBeginCapture, 10010, (void *, int), stream, 0);
    LAUNCH(examples, sort_tiles(&(examples_launch){.stream = stream}, on_keys, N, N));
    CUDA(cuStreamEndCapture, 10000, (void *, void **), stream, &graph);
    CUDA(cuGraphInstantiateWithFlags, 11040, (void **, void *, uint64_t), &executable, graph, 0);
    CUDA(cuGraphLaunch, 10000, (void *, void *), executable, stream);
    pop();
    copy(keys, on_keys, sizeof keys);
    is_right = 1;
    for (int i = 0; i < N; i++) is_right &= counts[keys[i] % 101]-- > 0 && (i % TILE == 0 || keys[i - 1] <= keys[i]);
    report("sort_tiles, first used in a capture", is_right);

    report("a short array is refused", examples_saxpy(NULL, 2, on_x, N, on_y, N - 1, N) == examples_invalid_launch);
    return failures;
}
