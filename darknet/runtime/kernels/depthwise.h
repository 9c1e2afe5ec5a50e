/* Convolution with one filter per channel. Weights are [channel / LANES][tap][LANES]; a task is `block` output rows. */
#pragma once
#include "store.h"

enum { RUN = 8 }; /* the most pixels of a row that are computed together */

/* `pixels` outputs from column ox on. With constant size and stride, each input is loaded once for all its taps. */
INLINE void depthwise_run(int size, int stride, int pixels, int whole, const Job *job, i64 n, i64 oy, i64 ox) {
    const KernelCall *call = job->call;
    const View x = call->x;
    const i64 top = oy * call->stride_y - call->pad;
    const i64 left = ox * stride - call->pad;
    const i64 pixel = (n * call->y.h + oy) * call->y.w + ox;
    const i64 first = max(-top, 0);
    const i64 last = min(size, x.h - top);
    const i64 y_pitch = call->y.pitch;
    const float *corner = job->x + ((n * x.h + top) * x.w + left) * x.pitch;
    const float *weights = job->weights;
    const float *bias = call->bias;
    const int direct = is_sloped(call) && !job->other;
    const float slope = direct ? SLOPES[call->activation] : 1;
    float *y = job->y + pixel * y_pitch;
    const int to_bytes = holds_bytes(&call->y);
    const Conversion to_y = values_to_bytes(&call->y);
    const int uncached = call->batch > 1;
    for (i64 c = 0; c < x.c; c += LANES) {
        vec sums[RUN];
        if (uncached) { /* fetch the next row's, in the order of memory */
            UNROLL for (int line = 0; line < pixels * LANES; line += LINE) {
                const float *next = corner + size * x.w * x.pitch + stride * (c * pixels + line);
                UNROLL for (int i = 0; i < stride * stride; i++) {
                    __builtin_prefetch(next + i / stride * x.w * x.pitch + i % stride * LINE, 0, 2);
                }
                __builtin_prefetch(y + call->y.w * y_pitch + c * pixels + line, 1, 2);
            }
        }
        UNROLL for (int p = 0; p < pixels; p++) sums[p] = load(bias + c);
        NO_UNROLL for (i64 i = first; i < last; i++) {
            const float *from = corner + i * x.w * x.pitch + c;
            const float *row = weights + c * size * size + i * size * LANES;
            vec taps[5];
            UNROLL for (int j = 0; j < size; j++) taps[j] = load(row + j * LANES);
            UNROLL for (int j = 0; j < (pixels - 1) * stride + size; j++, from += x.pitch) {
                if (!whole && !inside(left + j, x.w)) continue;
                vec v = load(from);
#if defined(__AVX2__) /* keeps it in a register, where the compiler would load it again for each tap */
                __asm__("" : "+v"(v));
#endif
                UNROLL for (int p = 0; p < pixels; p++) {
                    if (inside(j - p * stride, size)) sums[p] += v * taps[j - p * stride];
                }
            }
        }
        if (direct && to_bytes && c + LANES <= x.c) {
            UNROLL for (int p = 0; p < pixels; p++) sums[p] = convert(to_y, vec_max(slope * sums[p], sums[p]));
            UNROLL for (int p = 0; p < pixels; p += 2)
                store_pixel_pair(y + p * y_pitch + c / 4, pixels > 1 ? y_pitch : 0, sums[p], sums[p + (pixels > 1)]);
        } else if (direct && c + LANES <= x.c) {
            UNROLL for (int p = 0; p < pixels; p++) store(y + p * y_pitch + c, vec_max(slope * sums[p], sums[p]));
        } else {
            vec results[RUN];
            UNROLL for (int p = 0; p < pixels; p++) results[p] = sums[p];
            finish(job, (const float *)results, LANES, pixel, pixels, c, min(LANES, x.c - c));
        }
    }
}

INLINE void depthwise_row(int size, int stride, const Job *job, i64 n, i64 oy) {
    const KernelCall *call = job->call;
    i64 ox = 0;
    for (; ox + RUN <= call->y.w; ox += RUN) {
        const i64 left = ox * stride - call->pad;
        if (left >= 0 && left + (RUN - 1) * stride + size <= call->x.w)
            depthwise_run(size, stride, RUN, 1, job, n, oy, ox);
        else
            depthwise_run(size, stride, RUN, 0, job, n, oy, ox);
    }
    UNROLL for (int pixels = RUN / 2; pixels; pixels /= 2) {
        if (ox + pixels <= call->y.w) {
            depthwise_run(size, stride, pixels, 0, job, n, oy, ox);
            ox += pixels;
        }
    }
}

static void any_depthwise_row(const Job *job, i64 n, i64 oy) {
    const KernelCall call = *job->call;
    for (i64 ox = 0; ox < call.y.w; ox++) {
        const i64 top = oy * call.stride_y - call.pad;
        const i64 left = ox * call.stride_x - call.pad;
        for (i64 c = 0; c < call.x.c; c += LANES) store(job->scratch + c, load(call.bias + c));
        for (i64 i = 0; i < call.size; i++)
            for (i64 j = 0; j < call.size; j++) {
                const i64 iy = top + i * call.dilation;
                const i64 ix = left + j * call.dilation;
                if (!inside(iy, call.x.h) || !inside(ix, call.x.w)) continue;
                const float *from = job->x + ((n * call.x.h + iy) * call.x.w + ix) * call.x.pitch;
                const float *taps = job->weights + (i * call.size + j) * LANES;
                for (i64 c = 0; c < call.x.c; c += LANES)
                    store(job->scratch + c,
                          load(job->scratch + c) + load(from + c) * load(taps + c * call.size * call.size));
            }
        finish(job, job->scratch, 0, (n * call.y.h + oy) * call.y.w + ox, 1, 0, call.x.c);
    }
}

#if defined(__AVX512F__)
INLINE int is_two_pixels_per_vector(const KernelCall *call) {
    const int is_dense = call->x.c == LANES / 2 && call->x.pitch == call->x.c && call->y.pitch == call->y.c;
    const int keeps_size = call->size == 3 && call->pad == 1 && call->stride_x == 1 && call->dilation == 1;
    return is_dense && keeps_size && call->x.w % 2 == 0 && is_simple_store(call) && call->other.base < 0;
}

INLINE vec low_half_twice(vec v) { return _mm512_shuffle_f32x4(v, v, 0x44); }
INLINE vec high_half_then_low(vec a, vec b) { return _mm512_shuffle_f32x4(a, b, 0x4e); }

/* A 3x3 window on eight channels. A vector holds two neighbouring pixels. */
static void two_pixel_row(const Job *job, i64 n, i64 oy) {
    const KernelCall *call = job->call;
    const i64 line = call->x.w * call->x.c;
    const i64 top = oy * call->stride_y - 1;
    const float *x = job->x + (n * call->x.h + top) * line;
    float *y = job->y + (n * call->y.h + oy) * line;
    const float slope = SLOPES[call->activation];
    const vec bias = low_half_twice(load(call->bias));
    vec taps[9], left[3], middle[3];
    __mmask16 is_real[3]; /* rows above and below the map load as zeros */
    UNROLL for (int tap = 0; tap < 9; tap++) taps[tap] = low_half_twice(load(job->weights + tap * LANES));
    UNROLL for (int i = 0; i < 3; i++) {
        is_real[i] = inside(top + i, call->x.h) ? 0xffff : 0;
        middle[i] = _mm512_maskz_loadu_ps(is_real[i], x + i * line);
        left[i] = high_half_then_low(splat(0), middle[i]);
    }
    for (i64 at = 0; at < line; at += LANES) {
        vec sum = bias;
        UNROLL for (int i = 0; i < 3; i++) {
            const vec next = _mm512_maskz_loadu_ps(at + LANES < line ? is_real[i] : 0, x + i * line + at + LANES);
            const vec right = high_half_then_low(middle[i], next);
            sum += left[i] * taps[3 * i];
            sum += middle[i] * taps[3 * i + 1];
            sum += right * taps[3 * i + 2];
            left[i] = right;
            middle[i] = next;
        }
        store(y + at, vec_max(slope * sum, sum));
    }
}
#endif

static void depthwise(const Job *job, i64 n, i64 oy) {
    const KernelCall *call = job->call;
#if defined(__AVX512F__)
    if (is_two_pixels_per_vector(call)) return two_pixel_row(job, n, oy);
#endif
    if (call->dilation == 1) { /* the usual windows get loops of their own */
        if (call->size == 3 && call->stride_x == 1) return depthwise_row(3, 1, job, n, oy);
        if (call->size == 3 && call->stride_x == 2) return depthwise_row(3, 2, job, n, oy);
        if (call->size == 5 && call->stride_x == 1) return depthwise_row(5, 1, job, n, oy);
        if (call->size == 5 && call->stride_x == 2) return depthwise_row(5, 2, job, n, oy);
    }
    any_depthwise_row(job, n, oy);
}
