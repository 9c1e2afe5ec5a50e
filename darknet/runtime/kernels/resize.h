/* From a picture's BGR or grey bytes to RGB or grey floats in 0..1, resized as Darknet does it: bilinear, with the
 * corners aligned. `other` has the size of the whole resized picture, and y is the part of it that is kept.
 * x.pitch is the source's bytes per row; y.pitch is the floats per row of the canvas that y lies on. */
#pragma once
#include "call.h"

typedef float quad __attribute__((vector_size(16)));

/* A pixel and the byte behind it. */
INLINE quad pixel_at(const uint8_t *p) {
#if defined(__AVX2__)
    int32_t bytes;
    memcpy(&bytes, p, 4);
    return _mm_cvtepi32_ps(_mm_cvtepu8_epi32(_mm_cvtsi32_si128(bytes)));
#else
    return (quad){p[0], p[1], p[2], 0};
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
    /* Four bytes in and four floats out at a time, as long as the spare one is inside the row. */
    for (; x.c == 3 && ox + 1 < y.w; ox++) {
        const float at = (float)(ox + skip_x) * across;
        const int left = (int)at;
        if (left + 2 >= x.w) break;
        const quad a = pixel_at(above + 3 * left) * upper_weight + pixel_at(below + 3 * left) * lower_weight;
        const quad b = pixel_at(above + 3 * left + 3) * upper_weight + pixel_at(below + 3 * left + 3) * lower_weight;
        const quad bgr = a + (b - a) * (at - (float)left);
        const quad rgb = {bgr[2], bgr[1], bgr[0], bgr[3]};
        memcpy(to + 3 * ox, &rgb, sizeof rgb);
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
