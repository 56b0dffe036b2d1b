/* The Hopper GEMM, from C, with padded rows. A and B hold -1, 0 and 1, so each sum is exact in a bfloat16. */
#include <string.h>

#include "driver.h"
#include "gemm.h"

enum { M = 300, N = 264, K = 144, PAD = 8, UNTOUCHED = 0x7FFF };

static gemm_bfloat16 a[M][K + PAD], b[N][K + PAD], c[M][N + PAD];

static int element(int row, int column) { return (row * 7 + column * column / 3 + row * column) % 3 - 1; }

static uint16_t bits(float value) {
    uint32_t whole;
    memcpy(&whole, &value, 4);
    return whole >> 16;
}

#define COUNT(array) (sizeof array / 2)
#define CHECK(kernel) \
    for (int i = 0; i < M; i++) \
        for (int j = 0; j < N + PAD; j++) c[i][j].bits = UNTOUCHED; \
    on_c = upload(c, sizeof c); \
    LAUNCH(gemm, kernel(&(gemm_launch){.stream = stream}, on_a, COUNT(a), on_b, COUNT(b), on_c, COUNT(c), M, N, K, \
                        (gemm_Scale){.alpha = 0.5f}, K + PAD, K + PAD, N + PAD)); \
    copy(c, on_c, sizeof c); \
    report(#kernel, is_product())

static int is_product(void) {
    for (int i = 0; i < M; i++)
        for (int j = 0; j < N + PAD; j++) {
            int sum = 0, found = c[i][j].bits == 0x8000 ? 0 : c[i][j].bits;
            for (int k = 0; k < K; k++) sum += element(i, k) * element(j + 1, k);
            if (found != (j < N ? bits(0.5f * sum) : UNTOUCHED)) return 0;
        }
    return 1;
}

int main(void) {
    for (int k = 0; k < K + PAD; k++) {
        for (int i = 0; i < M; i++) a[i][k].bits = bits(element(i, k));
        for (int j = 0; j < N; j++) b[j][k].bits = bits(element(j + 1, k));
    }
    start();
    gemm_bfloat16 *on_a = upload(a, sizeof a), *on_b = upload(b, sizeof b), *on_c;
    CHECK(hopper_gemm_cutlass_bfloat16_t_64_64_Scale);
    CHECK(hopper_gemm_cutlass_bfloat16_t_128_256_Scale);
    return failures;
}
