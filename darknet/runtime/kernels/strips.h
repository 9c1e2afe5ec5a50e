/* Convolution with few filters on a wide map, where gathering each window would outweigh the arithmetic. The input
 * rows under an output row are copied once, with their padding, and the product reads its windows in place.
 * Weights are as in gemm.h. */
#pragma once
#include "gemm.h"

INLINE i64 strip_pixels(const KernelCall *call) {
    return (call->y.w - 1) * call->stride_x + (call->size - 1) * call->dilation + 1;
}
INLINE i64 strip_pitch(const KernelCall *call) {
    return round_up(strip_pixels(call) * (call->x.c / call->groups), LINE) + LINE;
}
static i64 strips_scratch(const KernelCall *call) {
    return call->y.w * PANEL + call->size * (strip_pitch(call) + 2 * call->size);
}

INLINE void copy_strip(const Job *job, float *to, i64 n, i64 iy, i64 group) {
    const KernelCall *call = job->call;
    const i64 c = call->x.c / call->groups;
    const i64 pixels = strip_pixels(call);
    const i64 before = min(call->pad, pixels);
    const i64 real = inside(iy, call->x.h) ? min(call->x.w, pixels - before) : 0;
    const float *from = job->x + (n * call->x.h + iy) * call->x.w * call->x.pitch + group * c;
    copy_over(to, 0, before * c);
    if (call->x.pitch == c)
        memcpy(to + before * c, from, 4 * real * c);
    else
        for (i64 ix = 0; ix < real; ix++) copy_over(to + (before + ix) * c, from + ix * call->x.pitch, c);
    copy_over(to + (before + real) * c, 0, (pixels - before - real) * c);
}

/* The highest magnitude in these rows of the input, counted through the batch. */
INLINE float peak_of_rows(const Job *job, i64 first, i64 end) {
    const View x = job->call->x;
    const i64 values = max(end - first, 0) * x.w * x.c;
    const i64 piece = x.pitch == x.c ? values : x.c;
    const float *from = job->x + first * x.w * x.pitch;
    ivec highest = (ivec)splat(1e-30f); /* keeps the scale of zeros finite */
    for (i64 done = 0; done < values; done += piece, from += x.pitch) {
        i64 i = 0;
        for (; i + LANES <= piece; i += LANES) highest = higher_magnitudes(highest, load(from + i));
        if (i < piece)
            highest = higher_magnitudes(highest, (vec)((ivec)load(from + i) & (lane_numbers() < (int)(piece - i))));
    }
    int32_t bits = 0;
    UNROLL for (int lane = 0; lane < LANES; lane++) bits = highest[lane] > bits ? highest[lane] : bits;
    return ((vec)(bits + (ivec){0}))[0];
}

/* For one group without dilation, whose windows start at even values. */
static void strips_of_pairs(const Job *job, i64 n, i64 oy) {
    const KernelCall *call = job->call;
    const View x = call->x;
    const i64 pitch = strip_pitch(call), pixels = strip_pixels(call), top = oy * call->stride_y - call->pad;
    const i64 before = min(call->pad, pixels);
    const float peak = peak_of_rows(job, n * x.h + max(top, 0), n * x.h + min(top + call->size, x.h));
    float *sums = job->scratch;
    float *rows = sums + call->y.w * PANEL;
    i64 *jumps = (i64 *)(rows + call->size * pitch);
    Product p = {.a = rows, .a_pitch = call->stride_x * x.c / 2, .rows = call->y.w, .jumps = jumps, .runs = call->size};
    p.type = PAIRS;
    p.depth = pair_count(call->size * x.c);
    p.step = peak / STRIP_PEAK;
    for (i64 i = 0; i < call->size; i++) {
        const i64 real = inside(top + i, x.h) ? min(x.w, pixels - before) : 0;
        const i64 piece = x.pitch == x.c ? real : 1; /* pixels that follow each other */
        const float *from = job->x + (n * x.h + top + i) * x.w * x.pitch;
        int16_t *to = (int16_t *)(rows + i * pitch);
        memset(to, 0, 2 * before * x.c);
        for (i64 ix = 0; ix < real; ix += piece)
            values_to_int16(to + (before + ix) * x.c, from + ix * x.pitch, piece * x.c, STRIP_PEAK / peak);
        memset(to + (before + real) * x.c, 0, 2 * (pixels - before - real) * x.c);
        jumps[i] = pitch - p.depth;
    }
    for (i64 panel = 0; panel < group_panels(call); panel++)
        convolve_panel(job, p, (n * call->y.h + oy) * call->y.w, 0, panel, sums);
}

static void strips(const Job *job, i64 n, i64 oy) {
    const KernelCall *call = job->call;
    if (call->int16) return strips_of_pairs(job, n, oy);
    const i64 c = call->x.c / call->groups;
    const i64 pitch = strip_pitch(call);
    const i64 per_row = call->dilation == 1 ? 1 : call->size;
    float *sums = job->scratch;
    float *rows = sums + call->y.w * PANEL;
    i64 *jumps = (i64 *)(rows + call->size * pitch);
    const Product p = {.a = rows,
                       .a_pitch = call->stride_x * c,
                       .rows = call->y.w,
                       .depth = call->size * c / per_row,
                       .jumps = jumps,
                       .runs = call->size * per_row};
    for (i64 run = 0; run < p.runs; run++)
        jumps[run] = ((run + 1) % per_row ? call->dilation * c : pitch - (per_row - 1) * call->dilation * c) - p.depth;
    for (i64 group = 0; group < call->groups; group++) {
        for (i64 i = 0; i < call->size; i++)
            copy_strip(job, rows + i * pitch, n, oy * call->stride_y - call->pad + i * call->dilation, group);
        for (i64 panel = 0; panel < group_panels(call); panel++)
            convolve_panel(job, p, (n * call->y.h + oy) * call->y.w, group, panel, sums);
    }
}
