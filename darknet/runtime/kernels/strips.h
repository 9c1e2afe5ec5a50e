/* Convolution with few filters on a wide map, where gathering each window would outweigh the arithmetic. The input
 * rows under an output row are copied once, with their padding, and the product reads its windows in place.
 * Weights are as in gemm.h. */
#pragma once
#include "gemm.h"

INLINE i64 strip_pixels(const Step *s) { return (s->y.w - 1) * s->stride_x + (s->size - 1) * s->dilation + 1; }
INLINE i64 strip_pitch(const Step *s) { return round_up(strip_pixels(s) * (s->x.c / s->groups), LINE) + LINE; }
static i64 strips_scratch(const Step *s) { return s->y.w * PANEL + s->size * (strip_pitch(s) + 2 * s->size); }

INLINE void copy_strip(const Job *job, float *to, i64 n, i64 iy, i64 group) {
    const Step *s = job->step;
    const i64 c = s->x.c / s->groups, pixels = strip_pixels(s), before = least(s->pad, pixels);
    const i64 real = inside(iy, s->x.h) ? least(s->x.w, pixels - before) : 0;
    const float *from = job->x + (n * s->x.h + iy) * s->x.w * s->x.pitch + group * c;
    copy_over(to, 0, before * c);
    if (s->x.pitch == c) memcpy(to + before * c, from, 4 * real * c);
    else for (i64 ix = 0; ix < real; ix++) copy_over(to + (before + ix) * c, from + ix * s->x.pitch, c);
    copy_over(to + (before + real) * c, 0, (pixels - before - real) * c);
}

static void strips(const Job *job, i64 n, i64 oy) {
    const Step *s = job->step;
    const i64 c = s->x.c / s->groups, pitch = strip_pitch(s), per_row = s->dilation == 1 ? 1 : s->size;
    float *sums = job->scratch, *rows = sums + s->y.w * PANEL;
    i64 *jumps = (i64 *)(rows + s->size * pitch);
    const Product p = {.a = rows, .a_pitch = s->stride_x * c, .rows = s->y.w, .depth = s->size * c / per_row, .jumps = jumps, .runs = s->size * per_row};
    for (i64 run = 0; run < p.runs; run++)
        jumps[run] = ((run + 1) % per_row ? s->dilation * c : pitch - (per_row - 1) * s->dilation * c) - p.depth;
    for (i64 group = 0; group < s->groups; group++) {
        for (i64 i = 0; i < s->size; i++) copy_strip(job, rows + i * pitch, n, oy * s->stride_y - s->pad + i * s->dilation, group);
        for (i64 panel = 0; panel < group_panels(s); panel++) convolve_panel(job, p, (n * s->y.h + oy) * s->y.w, group, panel, sums);
    }
}
