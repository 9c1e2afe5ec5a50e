/* The operations that only move or combine values. Each call makes row oy of picture n. */
#pragma once
#include "activations.h"

INLINE i64 row_start(const View *v, i64 n, i64 row) { return (n * v->h + row) * v->w; }

/* Also the copy and the bare activation. */
static void add(const Job *job, i64 n, i64 oy) {
    const Step *s = job->step;
    const i64 pixel = row_start(&s->y, n, oy);
    finish(job, job->x + pixel * s->x.pitch, s->x.pitch, pixel, s->y.w, 0, s->y.c);
}

/* MULTIPLY by a map of the same size or by one pixel; AFFINE by the step's own scale and bias. */
static void scale(const Job *job, i64 n, i64 oy) {
    const Step s = *job->step;
    const int shared = s.other.h * s.other.w == 1;
    for (i64 pixel = row_start(&s.y, n, oy), end = pixel + s.y.w; pixel < end; pixel++) {
        const float *factors = s.kind == AFFINE ? s.scale : job->other + (shared ? n : pixel) * s.other.pitch;
        for (i64 c = 0; c < s.y.c; c += LANES) {
            const vec v = load(job->x + pixel * s.x.pitch + c) * load(factors + c);
            store_some(job->y + pixel * s.y.pitch + c, s.kind == AFFINE ? v + load(s.bias + c) : v, s.y.c - c);
        }
    }
}

INLINE void keep_higher(float *to, const float *from, i64 pitch, i64 count, i64 channels) {
    for (i64 c = 0; c < channels; c += LANES) {
        vec best = load(from + c);
        for (i64 i = 1; i < count; i++) best = higher(best, load(from + i * pitch + c));
        store_some(to + c, best, channels - c);
    }
}

/* Down the window's rows into the scratch, then along them. */
static void max_pool(const Job *job, i64 n, i64 oy) {
    const Step s = *job->step;
    const i64 top = most(oy * s.stride_y - s.pad, 0), rows = least(oy * s.stride_y - s.pad + s.size, s.x.h) - top;
    const i64 pitch = round_up(s.x.c, LANES);
    const float *from = job->x + row_start(&s.x, n, top) * s.x.pitch;
    for (i64 ix = 0; ix < s.x.w; ix++)
        keep_higher(job->scratch + ix * pitch, from + ix * s.x.pitch, s.x.w * s.x.pitch, rows, pitch);
    for (i64 ox = 0; ox < s.y.w; ox++) {
        const i64 left = most(ox * s.stride_x - s.pad, 0), columns = least(ox * s.stride_x - s.pad + s.size, s.x.w) - left;
        keep_higher(job->y + (row_start(&s.y, n, oy) + ox) * s.y.pitch, job->scratch + left * pitch, pitch, columns, s.y.c);
    }
}

static void mean(const Job *job, i64 n) {
    const Step s = *job->step;
    float *totals = job->scratch;
    memset(totals, 0, 4 * round_up(s.x.c, LANES));
    for (i64 row = 0; row < s.x.h; row++)
        for (i64 c = 0; c < s.x.c; c += LANES) {
            vec sum = splat(0); /* a row at a time, which keeps the rounding error small */
            for (i64 ix = 0; ix < s.x.w; ix++) sum += load(job->x + (row_start(&s.x, n, row) + ix) * s.x.pitch + c);
            store(totals + c, load(totals + c) + sum / (float)(s.x.h * s.x.w));
        }
    finish(job, totals, 0, n, 1, 0, s.x.c);
}

static void upsample(const Job *job, i64 n, i64 oy) {
    const Step *s = job->step;
    const float *from = job->x + row_start(&s->x, n, oy / s->size) * s->x.pitch;
    for (i64 ix = 0; ix < s->x.w; ix++)
        finish(job, from + ix * s->x.pitch, 0, row_start(&s->y, n, oy) + ix * s->size, s->size, 0, s->y.c);
}

INLINE void interleave_planes(i64 planes, float *restrict to, const float *restrict from, i64 area, i64 width) {
    for (i64 ix = 0; ix < width; ix++)
        for (i64 c = 0; c < planes; c++) to[ix * planes + c] = from[c * area + ix];
}

/* From planes (channels first) to channels last. */
static void interleave(const Job *job, i64 n, i64 oy) {
    const View y = job->step->y;
    const float *from = job->x + (n * y.c * y.h + oy) * y.w;
    float *to = job->y + row_start(&y, n, oy) * y.c;
    if (y.c == 3) interleave_planes(3, to, from, y.h * y.w, y.w);
    else interleave_planes(y.c, to, from, y.h * y.w, y.w);
}
