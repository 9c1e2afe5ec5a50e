/* Plain products on AMX, for the gradients that are no convolutions. */
#pragma once
#include "amx_input.h"

/* c (+)= rows of bfloat16 times a panel. Both have whole steps of words, and A has rows up to a whole tile's. */
OUTLINE void amx_product(const Product *p) {
    Accumulator accumulator;
    TileSums sums;
    for (i64 row = 0; row < p->rows; row += STEP_ROWS) {
        const StepForm form = {p->rows - row > TILE_ROWS, p->columns > LANES, 0};
        clear_sums(&accumulator);
        for (i64 k = 0; k < p->depth; k += LANES)
            multiply_tiles(&accumulator, form, (const char *)(p->a + row * p->a_pitch + k), 4 * p->a_pitch,
                           p->b + k * PANEL);
        store_sums(&accumulator, form, sums);
        for (i64 r = row; r < min(row + STEP_ROWS, p->rows); r++)
            for (int v = 0; v <= form.is_wide; v++) {
                const vec earlier = p->extra ? load(p->extra + r * p->extra_pitch + v * LANES) : splat(0);
                store(p->c + r * p->c_pitch + v * LANES, sums[r - row][v] + earlier);
            }
    }
}

/* The words that so many bfloat16 take in a row of A, in whole steps; and the pitch of such rows. */
INLINE i64 amx_words(i64 values) { return round_up(pair_count(values), LANES); }
INLINE i64 amx_pitch(i64 values) { return amx_words(values) | LANES; }

/* Word k of each column: its rows 2k and 2k + 1 as bfloat16, or zeros behind the last row. */
INLINE vec bfloat16_pair(const float *from, i64 pitch, i64 rows, i64 k) {
    const uvec low = 2 * k < rows ? (uvec)load(from + 2 * k * pitch) + 0x8000 : (uvec){0};
    const uvec high = 2 * k + 1 < rows ? (uvec)load(from + (2 * k + 1) * pitch) + 0x8000 : (uvec){0};
    return (vec)(low >> 16 | (high & 0xffff0000));
}

/* For a sum over rows: up to PANEL columns of floats as B. */
static void columns_to_amx_panel(float *to, const float *from, i64 pitch, i64 rows, i64 columns) {
    for (i64 k = 0; k < amx_words(rows); k++)
        for (i64 c = 0; c < columns; c += LANES) store(to + k * PANEL + c, bfloat16_pair(from + c, pitch, rows, k));
}

/* Likewise as A, in which each column is a row. */
static void columns_to_amx_rows(float *to, const float *from, i64 pitch, i64 rows, i64 columns) {
    for (i64 k = 0; k < amx_words(rows); k += LANES)
        for (i64 c = 0; c < columns; c += LANES) {
            vec square[LANES];
            UNROLL for (int i = 0; i < LANES; i++) square[i] = bfloat16_pair(from + c, pitch, rows, k + i);
            transpose(square);
            UNROLL for (int i = 0; i < LANES; i++) store(to + (c + i) * amx_pitch(rows) + k, square[i]);
        }
}
