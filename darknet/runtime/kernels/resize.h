/* From a picture's BGR bytes to RGB floats in 0..1, resized as Darknet does it: bilinear, with the corners aligned.
 * x.pitch is the source's bytes per row; y.pitch is the floats per row of the canvas that y lies on. */
#pragma once
#include "step.h"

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
    const View x = job->step->x, y = job->step->y;
    const float across = step_between(x.w, y.w), at_y = (float)oy * step_between(x.h, y.h);
    const i64 top = least((i64)at_y, x.h - 1);
    const float lower = (at_y - (float)top) / 255, upper = 1.f / 255 - lower;
    const uint8_t *above = (const uint8_t *)job->x + top * x.pitch, *below = above + (top + 1 < x.h) * x.pitch;
    float *to = job->y + oy * y.pitch;
    int ox = 0;
    /* Four bytes in and four floats out at a time, as long as the spare one is inside the row. */
    for (; ox + 1 < y.w; ox++) {
        const float at = (float)ox * across;
        const int left = (int)at;
        if (left + 2 >= x.w) break;
        const quad a = pixel_at(above + 3 * left) * upper + pixel_at(below + 3 * left) * lower;
        const quad b = pixel_at(above + 3 * left + 3) * upper + pixel_at(below + 3 * left + 3) * lower;
        const quad bgr = a + (b - a) * (at - (float)left), rgb = {bgr[2], bgr[1], bgr[0], bgr[3]};
        memcpy(to + 3 * ox, &rgb, sizeof rgb);
    }
    for (; ox < y.w; ox++) {
        const float at = (float)ox * across;
        const i64 left = least((i64)at, x.w - 1), right = least(left + 1, x.w - 1);
        for (int c = 0; c < 3; c++) {
            const float a = above[3 * left + c] * upper + below[3 * left + c] * lower;
            const float b = above[3 * right + c] * upper + below[3 * right + c] * lower;
            to[3 * ox + 2 - c] = a + (b - a) * (at - (float)left);
        }
    }
}
