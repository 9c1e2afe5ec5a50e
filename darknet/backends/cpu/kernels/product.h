/* The matrix product under every dense convolution: rows of A times one packed panel of B. */
#pragma once
#include "vector.h"

enum { DEPTH = 4096 / PANEL }; /* this much of a panel stays in the first-level cache while the rows go by */

typedef struct {
    const float *a, *b;
    const float *start; /* the sums start from these, or from 0 */
    const float *extra; /* added after the slope, if given */
    float *c;
    i64 a_pitch, start_pitch, extra_pitch, c_pitch;
    i64 rows, depth;
    float slope; /* c = max(sum, slope * sum) */
} Product;

INLINE void register_tile(int rows, int vectors, const Product *p, i64 row, const char *ahead, i64 pace) {
    vec sums[ROWS][2];
    const i64 pitch = p->a_pitch;
    const float *b = p->b, *a[ROWS / 3]; /* three rows per pointer, which x86 can address with one more register */
    UNROLL for (int r = 0; r < rows; r++) {
        if (r % 3 == 0) a[r / 3] = p->a + (row + r) * pitch;
        UNROLL for (int v = 0; v < vectors; v++)
            sums[r][v] = p->start ? load(p->start + (row + r) * p->start_pitch + v * LANES) : splat(0);
    }
    _Pragma("GCC unroll 2") for (i64 k = p->depth; k; k--, b += PANEL, ahead += pace) {
        __builtin_prefetch(ahead, 0, 2);
        vec low = load(b), high = vectors > 1 ? load(b + LANES) : low;
        UNROLL for (int r = 0; r < rows; r++) {
            vec x = splat(a[r / 3][r % 3 * pitch]);
            sums[r][0] += x * low;
            if (vectors > 1) sums[r][1] += x * high;
        }
        UNROLL for (int r = 0; r < rows; r += 3) a[r / 3]++;
    }
    const float slope = p->slope, *extra = p->extra;
    const i64 extra_pitch = p->extra_pitch, c_pitch = p->c_pitch;
    float *c = p->c + row * c_pitch;
#define EACH UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < vectors; v++)
    if (slope != 1) { EACH sums[r][v] = higher(slope * sums[r][v], sums[r][v]); }
    if (extra) { EACH sums[r][v] += load(extra + (row + r) * extra_pitch + v * LANES); }
    EACH store(c + r * c_pitch + v * LANES, sums[r][v]);
#undef EACH
}

/* The rows in tiles of nearly equal height. Meanwhile the weights that come next are fetched, at an even pace, so
 * that streaming them from memory overlaps with the arithmetic. */
INLINE void row_tiles(int vectors, const Product *p) {
    const int tiles = (int)parts(p->rows, ROWS), low = (int)p->rows / tiles, taller = (int)p->rows % tiles;
    const i64 pace = (4 * PANEL + tiles - 1) / tiles;
    const char *ahead = (const char *)(p->b + most(p->depth, 64) * PANEL);
    for (int t = 0, row = 0; t < tiles; t++, ahead += pace * p->depth) {
        const int rows = low + (t < taller);
#define TILE(n) case n: if (n <= ROWS) register_tile(n <= ROWS ? n : 1, vectors, p, row, ahead, pace); break;
        switch (rows) { TILE(1) TILE(2) TILE(3) TILE(4) TILE(5) TILE(6) TILE(7) TILE(8) TILE(9) TILE(10) TILE(11) TILE(12) }
#undef TILE
        row += rows;
    }
}

OUTLINE void narrow_product(const Product *p) { row_tiles(1, p); }
OUTLINE void wide_product(const Product *p) { row_tiles(2, p); }

/* `count` is how many of the panel's columns matter. A deep product goes in stages, through `partial` (rows x PANEL). */
INLINE void multiply(Product p, i64 count, float *partial) {
    void (*product)(const Product *) = count > LANES ? wide_product : narrow_product;
    while (p.depth > DEPTH + DEPTH / 4) {
        Product stage = p;
        stage.depth = DEPTH, stage.c = partial, stage.c_pitch = PANEL, stage.slope = 1, stage.extra = 0;
        product(&stage);
        p.a += DEPTH, p.b += DEPTH * PANEL, p.depth -= DEPTH, p.start = partial, p.start_pitch = PANEL;
    }
    product(&p);
}

/* A row length that does not make rows fall into the same cache sets. */
INLINE i64 spread(i64 floats) { return round_up(floats, LANES) + (floats % 256 == 0 ? LINE : 0); }
