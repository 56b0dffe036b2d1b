/* A cooperative launch of clusters, and a tensor map with a computed box, from C. */
#include "driver.h"
#include "library.h"

enum { N = 1000, ROWS = 9, COLUMNS = 20 };

int main(void) {
    static int blocks[N];
    static float matrix[ROWS * COLUMNS], tile[8 * 16];
    int is_right = 1;
    for (int i = 0; i < ROWS * COLUMNS; i++) matrix[i] = i;
    start();
    library_launch launch = {.stream = stream};

    int *on_blocks = upload(blocks, sizeof blocks);
    LAUNCH(library, spread(&launch, on_blocks, N, N));
    copy(blocks, on_blocks, sizeof blocks);
    for (int i = 0; i < N; i++) is_right &= blocks[i] == 16;
    report("spread", is_right);

    float *on_matrix = upload(matrix, sizeof matrix), *on_tile = upload(tile, sizeof tile);
    LAUNCH(library, first_tile(&launch, on_matrix, ROWS * COLUMNS, COLUMNS, on_tile, 8 * 16, ROWS));
    copy(tile, on_tile, sizeof tile);
    is_right = 1;
    for (int i = 0; i < 8 * 16; i++) is_right &= tile[i] == i / 16 * COLUMNS + i % 16;
    report("first_tile", is_right);
    return failures;
}
