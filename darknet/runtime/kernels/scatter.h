/* The way back through windows that overlap or leave gaps: a strided convolution, and max pooling. Each pixel of the
 * output's gradient (x) adds to its window in the input's gradient (y, without gaps). A task is one picture. */
#pragma once
#include "gemm.h"

INLINE i64 window_floats(const Step *s) { return s->size * s->size * s->y.c; }
INLINE i64 window_pitch(const Step *s) { return spread(round_up(window_floats(s), PANEL)); }
static i64 scatter_scratch(const Step *s) { return s->method == DEPTHWISE ? 0 : s->block * window_pitch(s); }

/* Zeroes the picture's rows from *cleared up to `row`, just before they are needed, so that they are still cached. */
INLINE void clear_up_to(const Step *s, float *picture, i64 *cleared, i64 row) {
    const i64 line = s->y.w * s->y.c, end = least(row, s->y.h);
    if (end > *cleared) memset(picture + *cleared * line, 0, 4 * (end - *cleared) * line), *cleared = end;
}

/* `from` is the pixel's gradient if depthwise, and else its whole window. */
INLINE void add_window(int depthwise, const Job *job, float *picture, const float *from, i64 oy, i64 ox) {
    const Step *s = job->step;
    const i64 size = s->size, channels = s->y.c, h = s->y.h, w = s->y.w, dilation = s->dilation;
    const i64 top = oy * s->stride_y - s->pad, left = ox * s->stride_x - s->pad;
    const float *weights = job->weights;
    for (i64 i = 0; i < size; i++)
        for (i64 j = 0; j < size && inside(top + i * dilation, h); j++) {
            if (!inside(left + j * dilation, w)) continue;
            float *to = picture + ((top + i * dilation) * w + left + j * dilation) * channels;
            const i64 tap = i * size + j;
            for (i64 c = 0; c < channels; c += LANES) {
                const vec v = depthwise ? load(from + c) * load(weights + c * size * size + tap * LANES) : load(from + tap * channels + c);
                store_some(to + c, load(to + c) + v, channels - c);
            }
        }
}

/* The weights are a depthwise convolution's, or a 1x1 one's that makes a window [tap][channel] from a pixel. */
static void scatter(const Job *job, i64 n) {
    const Step *s = job->step;
    const i64 pixels = s->x.h * s->x.w, pitch = window_pitch(s);
    float *picture = job->y + n * s->y.h * s->y.w * s->y.c;
    i64 cleared = 0;
    for (i64 pixel = 0, oy = 0, ox = 0; pixel < pixels; pixel += s->block) {
        Product p = {.a = job->x + (n * pixels + pixel) * s->x.pitch, .a_pitch = s->x.pitch, .c_pitch = pitch, .slope = 1};
        p.rows = least(s->block, pixels - pixel), p.depth = s->x.c, p.columns = PANEL;
        for (i64 column = 0; column < window_floats(s) && s->method != DEPTHWISE; column += PANEL)
            p.b = job->weights + column * p.depth, p.c = job->scratch + column, deep_product(&p);
        for (i64 i = 0; i < p.rows; i++) {
            if (!ox) clear_up_to(s, picture, &cleared, oy * s->stride_y - s->pad + (s->size - 1) * s->dilation + 1);
            if (s->method == DEPTHWISE) add_window(1, job, picture, p.a + i * p.a_pitch, oy, ox);
            else add_window(0, job, picture, job->scratch + i * pitch, oy, ox);
            if (++ox == s->x.w) ox = 0, oy++;
        }
    }
    clear_up_to(s, picture, &cleared, s->y.h);
}

/* `other` is the pool's input. As in Darknet, the first of equal values takes the gradient. */
static void unpool(const Job *job, i64 n) {
    const Step s = *job->step;
    const float *input = job->other + n * s.y.h * s.y.w * s.other.pitch, *gradient = job->x + n * s.x.h * s.x.w * s.x.pitch;
    float *picture = job->y + n * s.y.h * s.y.w * s.y.c;
    i64 cleared = 0;
    for (i64 oy = 0; oy < s.x.h; oy++) {
        const i64 top = most(oy * s.stride_y - s.pad, 0), bottom = least(oy * s.stride_y - s.pad + s.size, s.y.h);
        clear_up_to(&s, picture, &cleared, bottom);
        for (i64 ox = 0; ox < s.x.w; ox++, gradient += s.x.pitch) {
            const i64 left = most(ox * s.stride_x - s.pad, 0), right = least(ox * s.stride_x - s.pad + s.size, s.y.w);
            for (i64 c = 0; c < s.y.c; c += LANES) {
                vec best = splat(-__builtin_inff());
                ivec place = (ivec){0} + (int32_t)(top * s.y.w + left);
                for (i64 iy = top; iy < bottom; iy++)
                    for (i64 pixel = iy * s.y.w + left; pixel < iy * s.y.w + right; pixel++) {
                        const vec v = load(input + pixel * s.other.pitch + c);
                        place = (ivec)choose(v > best, (vec)((ivec){0} + (int32_t)pixel), (vec)place), best = higher(v, best);
                    }
                for (i64 lane = 0; lane < least(LANES, s.y.c - c); lane++) picture[place[lane] * s.y.c + c + lane] += gradient[c + lane];
            }
        }
    }
    clear_up_to(&s, picture, &cleared, s.y.h);
}
