/* From a picture's BGR or grey bytes to RGB or grey floats in 0..1, resized as Darknet does it: bilinear, with the
 * corners aligned. `other` has the size of the whole resized picture, and y is the part of it that is kept.
 * x.pitch is the source's bytes per row; y.pitch is the floats per row of the canvas that y lies on. */
#pragma once
#include "call.h"

typedef float quad __attribute__((vector_size(16)));

/* Two neighbouring pixels as RGB, each with a spare value. */
typedef struct {
    quad left, right;
} PixelPair;

/* The pair that starts at these bytes of two rows, blended between the rows. It reads 8 bytes of each. */
INLINE PixelPair blend_rows(const uint8_t *above, const uint8_t *below, float upper_weight, float lower_weight) {
#if defined(__AVX2__)
    const __m256 upper = _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)above)));
    const __m256 lower = _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)below)));
    const __m256 bgr = upper * upper_weight + lower * lower_weight;
    const __m256 rgb = _mm256_permutevar8x32_ps(bgr, _mm256_setr_epi32(2, 1, 0, 0, 5, 4, 3, 3));
    return (PixelPair){_mm256_castps256_ps128(rgb), _mm256_extractf128_ps(rgb, 1)};
#else
    const quad upper[] = {{above[2], above[1], above[0]}, {above[5], above[4], above[3]}};
    const quad lower[] = {{below[2], below[1], below[0]}, {below[5], below[4], below[3]}};
    return (PixelPair){upper[0] * upper_weight + lower[0] * lower_weight,
                       upper[1] * upper_weight + lower[1] * lower_weight};
#endif
}

INLINE float step_between(i64 from, i64 to) { return to > 1 ? (float)(from - 1) / (float)(to - 1) : 0; }

static void resize(const Job *job, i64 oy) {
    const KernelCall *call = job->call;
    const View x = call->x;
    const View y = call->y;
    const i64 skip_x = call->skip_x;
    const float across = step_between(x.w, call->other.w);
    const float at_y = (float)(oy + call->skip_y) * step_between(x.h, call->other.h);
    const i64 top = min((i64)at_y, x.h - 1);
    const float lower_weight = (at_y - (float)top) / 255;
    const float upper_weight = 1.f / 255 - lower_weight;
    const uint8_t *above = (const uint8_t *)job->x + top * x.pitch;
    const uint8_t *below = above + (top + 1 < x.h) * x.pitch;
    float *to = job->y + oy * y.pitch;
    int ox = 0;
    /* LANES pixels at a time. Each reads eight bytes and writes four floats, so the spare ones must be in the row. */
    for (; x.c == 3 && ox + LANES < y.w; ox += LANES) {
        const vec at = __builtin_convertvector(lane_numbers() + (int)(ox + skip_x), vec) * across;
        const ivec left = __builtin_convertvector(at, ivec);
        if (left[LANES - 1] + 2 >= x.w) break;
        int32_t lefts[LANES];
        float right_weights[LANES];
        memcpy(lefts, &left, sizeof left);
        store(right_weights, at - __builtin_convertvector(left, vec));
        NO_UNROLL for (int lane = 0; lane < LANES; lane++) {
            const i64 offset = 3 * (i64)lefts[lane];
            const PixelPair pair = blend_rows(above + offset, below + offset, upper_weight, lower_weight);
            const quad rgb = pair.left + (pair.right - pair.left) * right_weights[lane];
            memcpy(to + 3 * (ox + lane), &rgb, sizeof rgb);
        }
    }
    for (; ox < y.w; ox++) {
        const float at = (float)(ox + skip_x) * across;
        const i64 left = min((i64)at, x.w - 1);
        const i64 right = min(left + 1, x.w - 1);
        for (int c = 0; c < x.c; c++) {
            const float a = above[x.c * left + c] * upper_weight + below[x.c * left + c] * lower_weight;
            const float b = above[x.c * right + c] * upper_weight + below[x.c * right + c] * lower_weight;
            to[x.c * ox + x.c - 1 - c] = a + (b - a) * (at - (float)left);
        }
    }
}
