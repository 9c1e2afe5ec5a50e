/* Any convolution as a product: a pixel's window is a row of A. A plain 1x1 one reads its input where it lies.
 * Weights are [group][panel][tap][input channel][PANEL]. */
#pragma once
#include "activations.h"
#include "product.h"

enum { CACHED_WEIGHTS = 32768 };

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

/* A window that lies inside the picture, and whose rows are each one run of floats. */
INLINE void copy_window(float *to, const float *corner, i64 size, i64 run, i64 line) {
    for (i64 i = 0; i < size; i++, to += run, corner += line) {
        if (run > PANEL || run <= LANES) copy_over(to, corner, run);
        else store(to, load(corner)), store(to + LANES, load(corner + LANES));
    }
}

OUTLINE void gather_windows(const Job *job, float *to, i64 pixel, i64 pixels, i64 group) {
    const Step s = *job->step;
    const i64 c = s.x.c / s.groups, pitch = spread(gemm_depth(&s)), line = s.x.w * s.x.pitch;
    while (pixels) { /* an output row, or part of one */
        const i64 ox = pixel % s.y.w, count = least(pixels, s.y.w - ox), top = pixel / s.y.w % s.y.h * s.stride_y - s.pad;
        const float *row = job->x + (pixel / s.y.w / s.y.h * s.x.h + top) * line + group * c;
        const int plain = s.x.pitch == c && s.dilation == 1 && top >= 0 && top + s.size <= s.x.h;
        const i64 plain_lefts = plain ? most(s.x.w - s.size + 1, 0) : 0;
        for (i64 p = 0, left = ox * s.stride_x - s.pad; p < count; p++, left += s.stride_x, to += pitch) {
            const float *corner = row + left * s.x.pitch;
            if (inside(left, plain_lefts)) {
                s.size == 3 ? copy_window(to, corner, 3, 3 * c, line) : copy_window(to, corner, s.size, s.size * c, line);
                continue;
            }
            for (i64 i = 0; i < s.size; i++)
                for (i64 j = 0; j < s.size; j++) {
                    const int real = inside(top + i * s.dilation, s.x.h) && inside(left + j * s.dilation, s.x.w);
                    copy_over(to + (i * s.size + j) * c, real ? corner + (i * line + j * s.x.pitch) * s.dilation : 0, c);
                }
        }
        pixel += count, pixels -= count;
    }
}

/* One panel of filters on the rows of p, which become the output's pixels from `pixel` on. */
INLINE void convolve_panel(const Job *job, Product p, i64 pixel, i64 group, i64 panel, float *sums) {
    const Step *s = job->step;
    const i64 filters = s->y.c / s->groups, channel = group * filters + panel * PANEL, count = least(PANEL, filters - panel * PANEL);
    const int direct = is_sloped(s);
    const int in_place = direct || !job->other; /* the product's arithmetic hides the wait for y's cache lines */
    p.b = job->weights + (group * group_panels(s) + panel) * gemm_depth(s) * PANEL, p.start = s->bias + channel;
    p.c = in_place ? job->y + pixel * s->y.pitch + channel : sums, p.c_pitch = in_place ? s->y.pitch : PANEL;
    p.extra = direct && job->other ? job->other + pixel * s->other.pitch + channel : 0, p.extra_pitch = s->other.pitch;
    p.slope = direct ? SLOPES[s->activation] : 1;
    p.columns = in_place ? count : round_up(count, LANES);
    p.runs ? product_by_runs(&p) : multiply(p, sums);
    if (!direct) finish(job, p.c, p.c_pitch, pixel, p.rows, channel, count);
}

static void gemm(Job *job, i64 task) {
    const Step *s = job->step;
    const i64 panels = group_panels(s), spans = parts(panels, s->span);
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
        if (s->batch > 1 && is_pointwise(s) && p.depth * s->y.c <= CACHED_WEIGHTS) { /* then it is the maps that are far away */
            const int reads_more = s->x.c >= s->y.c;
            const i64 pitch = reads_more ? s->x.pitch : s->y.pitch;
            p.next_floats = parts(p.rows * pitch, panels);
            p.next = (reads_more ? job->x : job->y) + (pixel + p.rows) * pitch + panel * p.next_floats;
        }
        convolve_panel(job, p, pixel, group, panel, sums);
    }
}
