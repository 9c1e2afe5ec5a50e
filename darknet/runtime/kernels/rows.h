/* The operations that only move or combine values. Each call makes row oy of picture n. */
#pragma once
#include "amx.h"
#include "store.h"

INLINE i64 row_start(const View *v, i64 n, i64 row) { return (n * v->h + row) * v->w; }

/* Also the copy and the bare activation. */
static void add(const Job *job, i64 n, i64 oy) {
    const KernelCall *call = job->call;
    const i64 pixel = row_start(&call->y, n, oy);
    finish(job, job->x + pixel * call->x.pitch, call->x.pitch, pixel, call->y.w, 0, call->y.c);
}

static void dequantize(const Job *job, i64 n, i64 oy) {
    const KernelCall call = *job->call;
    for (i64 pixel = row_start(&call.y, n, oy), end = pixel + call.y.w; pixel < end; pixel++)
        for (i64 c = 0; c < call.y.c; c += LANES) {
            const vec v = (load_bytes(job->x + pixel * call.x.pitch + c / 4) - (float)call.x.zero_point) * call.x.step;
            store_some(job->y + pixel * call.y.pitch + c, v, call.y.c - c);
        }
}

/* MULTIPLY by a map of the same size, by one pixel or by one channel; AFFINE by the call's own scale and bias. */
static void scale(const Job *job, i64 n, i64 oy) {
    const KernelCall call = *job->call;
    const int one_pixel = call.other.h * call.other.w == 1;
    const int one_channel = call.kind == MULTIPLY && call.other.c == 1;
    for (i64 pixel = row_start(&call.y, n, oy), end = pixel + call.y.w; pixel < end; pixel++) {
        const float *factors =
            call.kind == AFFINE ? call.scale : job->other + (one_pixel ? n : pixel) * call.other.pitch;
        for (i64 c = 0; c < call.y.c; c += LANES) {
            const vec v = load(job->x + pixel * call.x.pitch + c) * (one_channel ? splat(*factors) : load(factors + c));
            store_some(job->y + pixel * call.y.pitch + c, call.kind == AFFINE ? v + load(call.bias + c) : v,
                       call.y.c - c);
        }
    }
}

/* The maximum or the mean of `count` pixels that lie `pitch` floats apart. `channels` counts 32-bit words. */
INLINE void reduce_pixels(i64 kind, float *to, const float *from, i64 pitch, i64 count, i64 channels) {
    for (i64 c = 0; c < channels; c += LANES) {
        vec result = load(from + c);
        for (i64 i = 1; i < count; i++) {
            const vec v = load(from + i * pitch + c);
            switch (kind) {
            case AVERAGE_POOL: result += v; break;
            case MAX_POOL: result = vec_max(result, v); break;
            case MAX_POOL_BYTES: result = max_bytes(result, v); break;
            case MAX_POOL_BFLOAT16: result = max_bfloat16(result, v); break;
            }
        }
        store_some(to + c, kind == AVERAGE_POOL ? result / (float)count : result, channels - c);
    }
}

/* Down the window's rows into the scratch, then along them. Only pixels inside the picture count. */
INLINE void pool(i64 kind, const Job *job, i64 n, i64 oy) {
    const KernelCall call = *job->call;
    const i64 top = max(oy * call.stride_y - call.pad, 0);
    const i64 rows = min(oy * call.stride_y - call.pad + call.size, call.x.h) - top;
    const i64 pitch = round_up(call.x.c, LANES);
    const float *from = job->x + row_start(&call.x, n, top) * call.x.pitch;
    for (i64 ix = 0; ix < call.x.w; ix++)
        reduce_pixels(kind, job->scratch + ix * pitch, from + ix * call.x.pitch, call.x.w * call.x.pitch, rows, pitch);
    for (i64 ox = 0; ox < call.y.w; ox++) {
        const i64 left = max(ox * call.stride_x - call.pad, 0);
        const i64 columns = min(ox * call.stride_x - call.pad + call.size, call.x.w) - left;
        float *to = job->y + (row_start(&call.y, n, oy) + ox) * call.y.pitch;
        reduce_pixels(kind, to, job->scratch + left * pitch, pitch, columns, call.y.c);
    }
}

static void mean(const Job *job, i64 n) {
    const KernelCall call = *job->call;
    float *totals = job->scratch;
    memset(totals, 0, 4 * round_up(call.x.c, LANES));
    for (i64 row = 0; row < call.x.h; row++)
        for (i64 c = 0; c < call.x.c; c += LANES) {
            vec sum = splat(0); /* a row at a time, which keeps the rounding error small */
            for (i64 ix = 0; ix < call.x.w; ix++)
                sum += load(job->x + (row_start(&call.x, n, row) + ix) * call.x.pitch + c);
            store(totals + c, load(totals + c) + sum / (float)(call.x.h * call.x.w));
        }
    finish(job, totals, 0, n, 1, 0, call.x.c);
}

static void upsample(const Job *job, i64 n, i64 oy) {
    const KernelCall *call = job->call;
    const float *from = job->x + row_start(&call->x, n, oy / call->size) * call->x.pitch;
    const i64 channels = call->y.c, pitch = call->y.pitch;
    const i64 step = call->kind == PIXEL_SHUFFLE ? channels : 0; /* from one pixel of a block to the next */
    float *to = job->y + row_start(&call->y, n, oy) * pitch;
    from += oy % call->size * call->size * step;
    for (i64 ix = 0; ix < call->x.w; ix++, from += call->x.pitch)
        for (i64 copy = 0; copy < call->size; copy++, to += pitch)
            for (i64 c = 0; c < channels; c += LANES) store_some(to + c, load(from + copy * step + c), channels - c);
}

INLINE void interleave_planes(i64 planes, i64 pitch, float *restrict to, const float *restrict from, i64 area,
                              i64 width) {
    for (i64 ix = 0; ix < width; ix++)
        for (i64 c = 0; c < planes; c++) to[ix * pitch + c] = from[c * area + ix];
}

/* From planes (channels first) to channels last. */
static void interleave(const Job *job, i64 n, i64 oy) {
    const View y = job->call->y;
    const float *from = job->x + (n * y.c * y.h + oy) * y.w;
    float *to = job->y + row_start(&y, n, oy) * y.pitch;
    if (y.c == 3 && y.pitch == 3)
        interleave_planes(3, 3, to, from, y.h * y.w, y.w);
    else
        interleave_planes(y.c, y.pitch, to, from, y.h * y.w, y.w);
}
