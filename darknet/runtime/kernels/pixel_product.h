/* The product for so few input channels that a panel's weights fit into AVX-512's registers, as where a mobile network
 * widens its maps. It goes pixel by pixel, so that the stores are spread evenly between the multiplications. */
#pragma once
#include "product.h"

#if defined(__AVX512F__)
enum { WEIGHT_REGISTERS = 16, PIXELS_AHEAD = 8 };

INLINE void pixel_by_pixel(int depth, int vectors, const Product *restrict p) {
    vec weights[WEIGHT_REGISTERS], bias[2];
    UNROLL for (int v = 0; v < vectors; v++) {
        bias[v] = load(p->start + v * LANES);
        UNROLL for (int k = 0; k < depth; k++) weights[k * vectors + v] = load(p->b + k * PANEL + v * LANES);
    }
    const Product own = *p; /* which no store can change */
    for (i64 row = 0; row < own.rows; row++) {
        const float *a = own.a + row * own.a_pitch;
        float *c = own.c + row * own.c_pitch;
        UNROLL for (int v = 0; v < vectors; v++) {
            const i64 lanes = v < vectors - 1 ? LANES : own.columns - v * LANES;
            prefetch_to_write(c + PIXELS_AHEAD * own.c_pitch + v * LANES);
            vec sum = bias[v];
            UNROLL for (int k = 0; k < depth; k++) sum += splat(a[k]) * weights[k * vectors + v];
            sum = vec_max(own.slope * sum, sum);
            if (own.extra) sum += load(own.extra + row * own.extra_pitch + v * LANES);
            if (lanes == LANES / 2) /* a masked store would often reach into the next cache line, which is slow */
                _mm256_storeu_ps(c + v * LANES, _mm512_castps512_ps256(sum));
            else
                store_some(c + v * LANES, sum, lanes);
        }
    }
}

INLINE int suits_pixel_product(const Product *p) {
    if (p->runs || p->columns < LANES / 2) return 0;
    return p->depth == 4 || p->depth == 8 || (p->depth == 16 && p->columns == LANES);
}

/* For floats. All rows have the same `start`. */
OUTLINE void pixel_product(const Product *restrict p) {
    if (p->depth == 16) return pixel_by_pixel(16, 1, p);
    if (p->depth == 8) return p->columns > LANES ? pixel_by_pixel(8, 2, p) : pixel_by_pixel(8, 1, p);
    return p->columns > LANES ? pixel_by_pixel(4, 2, p) : pixel_by_pixel(4, 1, p);
}
#endif
