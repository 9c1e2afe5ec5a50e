/* The product for filters that fill at most half of an AVX-512 vector, as in the first layers of a mobile network.
 *
 * Each filter takes two lanes, one for the even steps along the depth and one for the odd. The two are added at the
 * end, which leaves two rows' results in one vector. */
#pragma once
#include "product.h"

#if defined(__AVX512F__)
enum { EVEN_LANES = 0x5555 };

/* Two neighbouring floats, repeated across the vector. */
INLINE vec splat_two(const float *from) {
    double both;
    memcpy(&both, from, sizeof both);
    return _mm512_castpd_ps(_mm512_set1_pd(both));
}

INLINE vec interleave_low_halves(vec a, vec b) {
    return _mm512_permutex2var_ps(a, (__m512i)(lane_numbers() / 2 + lane_numbers() % 2 * LANES), b);
}

INLINE void slim_multiply(int rows, const Product *p, i64 row, vec sums[ROWS]) {
    const i64 pitch = p->a_pitch;
    const float *b = p->b;
    const float *a[ROWS / 3]; /* three rows per pointer, as in multiply_floats */
    UNROLL for (int r = 0; r < rows; r += 3) a[r / 3] = p->a + (row + r) * pitch;
    for (i64 run = 0; run < max(p->runs, 1); run++) {
        NO_UNROLL for (i64 k = p->depth / 2; k; k--, b += 2 * PANEL) {
            const vec weights = interleave_low_halves(load(b), load(b + PANEL));
            UNROLL for (int r = 0; r < rows; r++) sums[r] += splat_two(a[r / 3] + r % 3 * pitch) * weights;
            UNROLL for (int r = 0; r < rows; r += 3) {
                a[r / 3] += 2;
                __asm__("" : "+r"(a[r / 3])); /* or the compiler makes a pointer for each row */
            }
        }
        if (p->depth % 2) {
            const vec weights = interleave_low_halves(load(b), load(b));
            UNROLL for (int r = 0; r < rows; r++) sums[r] =
                _mm512_mask3_fmadd_ps(splat(a[r / 3][r % 3 * pitch]), weights, sums[r], EVEN_LANES);
            b += PANEL;
        }
        if (p->runs) {
            UNROLL for (int r = 0; r < rows; r += 3) a[r / 3] += p->depth % 2 + p->jumps[run];
        }
    }
}

/* With `is_dense`, the rows of c and of `extra` have no gaps, so that one store serves two of them. */
INLINE void slim_tile(int rows, int is_dense, const Product *p, i64 row) {
    const int columns = (int)p->columns;
    const ivec is_second = lane_numbers() >= columns;
    const ivec filter = lane_numbers() - (is_second & columns);
    const ivec even = 2 * filter + (is_second & LANES);
    const __mmask16 first = (1 << columns) - 1;
    const __mmask16 second = rows > 1 ? first << columns : 0;
    const vec bias = _mm512_permutexvar_ps((__m512i)filter, load(p->start));
    vec sums[ROWS] = {0};
    slim_multiply(rows, p, row, sums);
    UNROLL for (int r = 0; r < rows; r += 2) {
        vec both = bias + _mm512_permutex2var_ps(sums[r], (__m512i)even, sums[r + 1]) +
            _mm512_permutex2var_ps(sums[r], (__m512i)(even + 1), sums[r + 1]);
        if (p->slope != 1) both = vec_max(p->slope * both, both);
        if (p->extra) {
            const float *extra = p->extra + (row + r) * p->extra_pitch;
            vec values = _mm512_maskz_loadu_ps(is_dense ? first | second : first, extra);
            if (!is_dense) values = _mm512_mask_loadu_ps(values, second, extra + p->extra_pitch - columns);
            both += values;
        }
        float *c = p->c + (row + r) * p->c_pitch;
        _mm512_mask_storeu_ps(c, is_dense ? first | second : first, both);
        if (!is_dense) _mm512_mask_storeu_ps(c + p->c_pitch - columns, second, both);
    }
}

INLINE void slim_tiles(int is_dense, const Product *restrict p) {
    i64 row = 0;
    for (; row + ROWS <= p->rows; row += ROWS) slim_tile(ROWS, is_dense, p, row);
    for (; row + 4 <= p->rows; row += 4) slim_tile(4, is_dense, p, row);
    for (; row < p->rows; row++) slim_tile(1, is_dense, p, row);
}

/* For floats, by rows or by runs, with at most LANES / 2 columns. All rows have the same `start`. */
OUTLINE void slim_product(const Product *restrict p) {
    if (p->c_pitch == p->columns && (!p->extra || p->extra_pitch == p->columns))
        slim_tiles(1, p);
    else
        slim_tiles(0, p);
}
#endif
