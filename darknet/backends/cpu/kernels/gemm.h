/* Any convolution as a product: a pixel's window is a row of A. A plain 1x1 one reads its input where it lies.
 * Weights are [group][panel][tap][input channel][PANEL]. */
#pragma once
#include "activations.h"
#include "product.h"

INLINE i64 group_panels(const Step *s) { return parts(s->y.c / s->groups, PANEL); }
INLINE i64 gemm_depth(const Step *s) { return s->size * s->size * (s->x.c / s->groups); }
INLINE i64 gemm_pixels(const Step *s) { return s->batch * s->y.h * s->y.w; }
INLINE int is_pointwise(const Step *s) { return s->size == 1 && s->stride_y == 1 && s->stride_x == 1 && !s->pad; }

static i64 gemm_tasks(const Step *s) { return parts(gemm_pixels(s), s->block) * s->groups * parts(group_panels(s), s->span); }
static i64 gemm_scratch(const Step *s) { return s->block * (PANEL + (is_pointwise(s) ? 0 : spread(gemm_depth(s)))); }

/* Whole vectors: what runs over is overwritten by the next copy, or lands in the slack. */
INLINE void copy_over(float *to, const float *from, i64 count) {
    for (i64 i = 0; i < count; i += LANES) {
        store(to + i, from ? load(from + i) : splat(0));
        __asm__(""); /* keeps the compiler from making this a call of memcpy, which is slow for short runs */
    }
}

static void gather_windows(const Job *job, float *rows, i64 pixel, i64 pixels, i64 group) {
    const Step s = *job->step;
    const i64 c = s.x.c / s.groups, run = s.size * c, pitch = spread(gemm_depth(&s)), line = s.x.w * s.x.pitch;
    const int adjacent = s.x.pitch == c && s.dilation == 1; /* a window's row is one run of floats */
    i64 ox = pixel % s.y.w, oy = pixel / s.y.w % s.y.h, n = pixel / s.y.w / s.y.h;
    for (i64 p = 0; p < pixels; p++) {
        const i64 left = ox * s.stride_x - s.pad, top = oy * s.stride_y - s.pad;
        const float *corner = job->x + (n * s.x.h + top) * line + left * s.x.pitch + group * c;
        float *to = rows + p * pitch;
        if (adjacent && left >= 0 && left + s.size <= s.x.w && top >= 0 && top + s.size <= s.x.h)
            for (i64 i = 0; i < s.size; i++)
                for (i64 k = 0; k < run; k += LANES) {
                    store(to + i * run + k, load(corner + i * line + k));
                    __asm__("");
                }
        else
            for (i64 i = 0; i < s.size * s.dilation; i += s.dilation)
                for (i64 j = 0; j < s.size * s.dilation; j += s.dilation, to += c) {
                    const int real = inside(top + i, s.x.h) && inside(left + j, s.x.w);
                    copy_over(to, real ? corner + i * line + j * s.x.pitch : 0, c);
                }
        if (++ox == s.y.w && (ox = 0, ++oy == s.y.h)) oy = 0, n++;
    }
}

static void gemm(Job *job, i64 task) {
    const Step *s = job->step;
    const i64 panels = group_panels(s), spans = parts(panels, s->span), filters = s->y.c / s->groups;
    const i64 block = task / spans, group = block % s->groups, pixel = block / s->groups * s->block;
    float *sums = job->scratch, *windows = sums + s->block * PANEL;
    Product p = {.rows = least(s->block, gemm_pixels(s) - pixel), .depth = gemm_depth(s)};
    if (is_pointwise(s)) {
        p.a = job->x + pixel * s->x.pitch + group * p.depth, p.a_pitch = s->x.pitch;
    } else {
        if (job->prepared != block) gather_windows(job, windows, pixel, p.rows, group);
        job->prepared = block, p.a = windows, p.a_pitch = spread(p.depth);
    }
    for (i64 panel = task % spans * s->span, end = least(panel + s->span, panels); panel < end; panel++) {
        const i64 channel = group * filters + panel * PANEL, count = least(PANEL, filters - panel * PANEL);
        const int direct = is_sloped(s) && count % LANES == 0;
        p.b = s->weights + (group * panels + panel) * p.depth * PANEL, p.start = s->bias + channel;
        p.c = direct ? job->y + pixel * s->y.pitch + channel : sums, p.c_pitch = direct ? s->y.pitch : PANEL;
        p.extra = direct && job->other ? job->other + pixel * s->other.pitch + channel : 0, p.extra_pitch = s->other.pitch;
        p.slope = direct ? SLOPES[s->activation] : 1;
        multiply(p, count, sums);
        if (!direct) finish(job, sums, PANEL, pixel, p.rows, channel, count);
    }
}
