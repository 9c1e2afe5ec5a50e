/* Convolution with one filter per channel. Weights are [channel / LANES][tap][LANES]; a task is `block` output rows. */
#pragma once
#include "activations.h"

enum { RUN = 8 }; /* the most pixels of a row that are computed together */

/* `pixels` outputs from column ox on. With constant size and stride, each input is loaded once for all its taps. */
INLINE void depthwise_run(int size, int stride, int pixels, int whole, const Job *job, i64 n, i64 oy, i64 ox) {
    const Step *s = job->step;
    const View x = s->x;
    const i64 top = oy * s->stride_y - s->pad, left = ox * stride - s->pad, pixel = (n * s->y.h + oy) * s->y.w + ox;
    const i64 first = most(-top, 0), last = least(size, x.h - top), y_pitch = s->y.pitch;
    const float *corner = job->x + ((n * x.h + top) * x.w + left) * x.pitch, *weights = job->weights, *bias = s->bias;
    const i64 direct = is_sloped(s) && !job->other ? x.c - x.c % LANES : 0;
    const float slope = direct ? SLOPES[s->activation] : 1;
    float *y = job->y + pixel * y_pitch;
    const int uncached = s->batch > 1;
    for (i64 c = 0; c < x.c; c += LANES) {
        vec sums[RUN];
        if (uncached) UNROLL for (int line = 0; line < pixels * LANES; line += LINE) { /* the next row's, in the order of memory */
            const float *next = corner + size * x.w * x.pitch + stride * (c * pixels + line);
            UNROLL for (int i = 0; i < stride * stride; i++) __builtin_prefetch(next + i / stride * x.w * x.pitch + i % stride * LINE, 0, 2);
            __builtin_prefetch(y + s->y.w * y_pitch + c * pixels + line, 1, 2);
        }
        UNROLL for (int p = 0; p < pixels; p++) sums[p] = load(bias + c);
        _Pragma("GCC unroll 1") for (i64 i = first; i < last; i++) {
            const float *from = corner + i * x.w * x.pitch + c, *row = weights + c * size * size + i * size * LANES;
            vec taps[5];
            UNROLL for (int j = 0; j < size; j++) taps[j] = load(row + j * LANES);
            UNROLL for (int j = 0; j < (pixels - 1) * stride + size; j++, from += x.pitch) {
                if (!whole && !inside(left + j, x.w)) continue;
                vec v = load(from);
#if defined(__AVX2__) /* keeps it in a register, where the compiler would load it again for each tap */
                __asm__("" : "+v"(v));
#endif
                UNROLL for (int p = 0; p < pixels; p++)
                    if (inside(j - p * stride, size)) sums[p] += v * taps[j - p * stride];
            }
        }
        if (c < direct) {
            UNROLL for (int p = 0; p < pixels; p++) store(y + p * y_pitch + c, higher(slope * sums[p], sums[p]));
        } else {
            vec results[RUN];
            UNROLL for (int p = 0; p < pixels; p++) results[p] = sums[p];
            finish(job, (const float *)results, LANES, pixel, pixels, c, least(LANES, x.c - c));
        }
    }
}

INLINE void depthwise_row(int size, int stride, const Job *job, i64 n, i64 oy) {
    const Step *s = job->step;
    i64 ox = 0;
    for (; ox + RUN <= s->y.w; ox += RUN) {
        const i64 left = ox * stride - s->pad;
        if (left >= 0 && left + (RUN - 1) * stride + size <= s->x.w) depthwise_run(size, stride, RUN, 1, job, n, oy, ox);
        else depthwise_run(size, stride, RUN, 0, job, n, oy, ox);
    }
    UNROLL for (int pixels = RUN / 2; pixels; pixels /= 2)
        if (ox + pixels <= s->y.w) depthwise_run(size, stride, pixels, 0, job, n, oy, ox), ox += pixels;
}

static void any_depthwise_row(const Job *job, i64 n, i64 oy) {
    const Step s = *job->step;
    for (i64 ox = 0; ox < s.y.w; ox++) {
        const i64 top = oy * s.stride_y - s.pad, left = ox * s.stride_x - s.pad;
        for (i64 c = 0; c < s.x.c; c += LANES) store(job->scratch + c, load(s.bias + c));
        for (i64 i = 0; i < s.size; i++)
            for (i64 j = 0; j < s.size; j++) {
                const i64 iy = top + i * s.dilation, ix = left + j * s.dilation;
                if (!inside(iy, s.x.h) || !inside(ix, s.x.w)) continue;
                const float *from = job->x + ((n * s.x.h + iy) * s.x.w + ix) * s.x.pitch;
                const float *taps = job->weights + (i * s.size + j) * LANES;
                for (i64 c = 0; c < s.x.c; c += LANES)
                    store(job->scratch + c, load(job->scratch + c) + load(from + c) * load(taps + c * s.size * s.size));
            }
        finish(job, job->scratch, 0, (n * s.y.h + oy) * s.y.w + ox, 1, 0, s.x.c);
    }
}

static void depthwise(const Job *job, i64 n, i64 oy) {
    const Step *s = job->step;
#define SHAPE(k, step) if (s->size == k && s->stride_x == step && s->dilation == 1) return depthwise_row(k, step, job, n, oy);
    SHAPE(3, 1) SHAPE(3, 2) SHAPE(5, 1) SHAPE(5, 2)
#undef SHAPE
    any_depthwise_row(job, n, oy);
}
