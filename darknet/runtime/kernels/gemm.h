/* Any convolution as a product: a pixel's window is a row of A. A plain 1x1 one reads its input where it lies.
 * Weights are [group][panel][tap][input channel][PANEL]. */
#pragma once
#include "store.h"
#include "pixel_product.h"
#include "slim_product.h"

enum { CACHED_WEIGHTS = 32768 };

INLINE i64 group_panels(const KernelCall *call) { return ceil_div(call->y.c / call->groups, PANEL); }
/* The floats, or the quads, that a group reads of one pixel. */
INLINE i64 tap_depth(const KernelCall *call) {
    return call->int8 ? quad_count(call->x.c / call->groups) : call->x.c / call->groups;
}
INLINE i64 gemm_depth(const KernelCall *call) { return call->size * call->size * tap_depth(call); }
INLINE i64 gemm_pixels(const KernelCall *call) { return call->batch * call->y.h * call->y.w; }
INLINE int is_pointwise(const KernelCall *call) {
    return call->size == 1 && call->stride_y == 1 && call->stride_x == 1 && !call->pad;
}

static i64 gemm_tasks(const KernelCall *call) {
    return ceil_div(gemm_pixels(call), call->block) * call->groups * ceil_div(group_panels(call), call->span);
}
static i64 gemm_scratch(const KernelCall *call) {
    const i64 depth = gemm_depth(call);
    if (call->int16) return call->block * (PANEL + pairs_pitch(depth)) + LANES * padded_pitch(depth);
    return call->block * (PANEL + (is_pointwise(call) ? 0 : padded_pitch(depth)));
}

/* Whole vectors: what runs over is overwritten by the next copy, or lands in the slack. */
INLINE void copy_or_fill(float *to, const float *from, vec fill, i64 count) {
    for (i64 i = 0; i < count; i += LANES) {
        store(to + i, from ? load(from + i) : fill);
        __asm__(""); /* keeps the compiler from making this a call of memcpy, which is slow for short runs */
    }
}
INLINE void copy_over(float *to, const float *from, i64 count) { copy_or_fill(to, from, splat(0), count); }

/* A window that lies inside the picture, and whose rows are each one run of floats. */
INLINE void copy_window(float *to, const float *corner, i64 size, i64 run, i64 line) {
    for (i64 i = 0; i < size; i++, to += run, corner += line) {
        if (run > PANEL || run <= LANES)
            copy_over(to, corner, run);
        else {
            store(to, load(corner));
            store(to + LANES, load(corner + LANES));
        }
    }
}

OUTLINE void gather_windows(const Job *job, float *to, i64 pixel, i64 pixels, i64 group) {
    const KernelCall call = *job->call;
    const i64 c = tap_depth(&call);
    const vec padding = padding_of(&call.x);
    const i64 pitch = padded_pitch(gemm_depth(&call));
    const i64 line = call.x.w * call.x.pitch;
    while (pixels) { /* an output row, or part of one */
        const i64 ox = pixel % call.y.w;
        const i64 count = min(pixels, call.y.w - ox);
        const i64 top = pixel / call.y.w % call.y.h * call.stride_y - call.pad;
        const float *row = job->x + (pixel / call.y.w / call.y.h * call.x.h + top) * line + group * c;
        const int plain = call.x.pitch == c && call.dilation == 1 && top >= 0 && top + call.size <= call.x.h;
        const i64 plain_lefts = plain ? max(call.x.w - call.size + 1, 0) : 0;
        for (i64 p = 0, left = ox * call.stride_x - call.pad; p < count; p++, left += call.stride_x, to += pitch) {
            const float *corner = row + left * call.x.pitch;
            if (inside(left, plain_lefts)) {
                if (call.size == 3)
                    copy_window(to, corner, 3, 3 * c, line);
                else
                    copy_window(to, corner, call.size, call.size * c, line);
                continue;
            }
            for (i64 i = 0; i < call.size; i++)
                for (i64 j = 0; j < call.size; j++) {
                    const int real =
                        inside(top + i * call.dilation, call.x.h) && inside(left + j * call.dilation, call.x.w);
                    copy_or_fill(to + (i * call.size + j) * c,
                                 real ? corner + (i * line + j * call.x.pitch) * call.dilation : 0, padding, c);
                }
        }
        pixel += count;
        pixels -= count;
    }
}

/* The windows as rows of pairs. They are gathered a few at a time, behind the block's rows, so as to stay cached. */
static void gather_pairs(const Job *job, float *to, i64 pixel, i64 pixels, i64 group) {
    const KernelCall *call = job->call;
    const i64 depth = gemm_depth(call);
    const i64 pitch = pairs_pitch(depth);
    if (is_pointwise(call))
        return rows_to_pairs(to, pitch, job->x + pixel * call->x.pitch + group * depth, call->x.pitch, pixels, depth);
    float *windows = to + call->block * pitch;
    for (i64 done = 0; done < pixels; done += LANES) {
        const i64 count = min(LANES, pixels - done);
        gather_windows(job, windows, pixel + done, count, group);
        rows_to_pairs(to + done * pitch, pitch, windows, padded_pitch(depth), count, depth);
    }
}

/* Picks the product for a panel that has `count` filters. */
INLINE void multiply_filters(Product p, i64 count, float *sums) {
#if defined(__AVX512F__)
    if (p.type == FLOATS && !p.c_bytes) {
        if (count <= LANES / 2) p.columns = count;
        if (suits_pixel_product(&p)) return pixel_product(&p);
        if (count <= LANES / 2) return slim_product(&p);
    }
#endif
    if (p.runs)
        (p.type == FLOATS ? product_by_runs : has_vnni() ? vnni_by_runs : pairs_by_runs)(&p);
    else
        multiply(p, sums);
}

/* Points the product at a panel's weights and biases. */
INLINE void use_panel(const Job *job, Product *p, i64 group, i64 panel) {
    const KernelCall *call = job->call;
    const i64 channel = group * (call->y.c / call->groups) + panel * PANEL;
    p->b = job->weights + (group * group_panels(call) + panel) * panel_rows(call, gemm_depth(call)) * PANEL;
    p->start = call->bias + channel;
    if (call->int8) {
        p->type = QUADS;
        p->zero_point = call->x.zero_point;
        p->scale = call->scale + channel;
    }
}

/* One panel of filters on the rows of p, which become the output's pixels from `pixel` on. */
INLINE void convolve_panel(const Job *job, Product p, i64 pixel, i64 group, i64 panel, float *sums) {
    const KernelCall *call = job->call;
    const i64 filters = call->y.c / call->groups;
    const i64 channel = group * filters + panel * PANEL;
    const i64 count = min(PANEL, filters - panel * PANEL);
    const int to_bytes = (call->int8 || p.runs) && is_simple_byte_store(call);
    const int direct = to_bytes || is_simple_store(call);
    const i64 offset = to_bytes ? channel / 4 : channel;
    /* The product's arithmetic hides the wait for y's cache lines. */
    const int in_place = direct || !(job->other || holds_bytes(&call->y));
    use_panel(job, &p, group, panel);
    p.c = in_place ? job->y + pixel * call->y.pitch + offset : sums;
    p.c_pitch = in_place ? call->y.pitch : PANEL;
    p.extra = direct && job->other ? job->other + pixel * call->other.pitch + offset : 0;
    p.c_bytes = to_bytes ? &call->y : 0;
    p.extra_bytes = &call->other;
    p.extra_pitch = call->other.pitch;
    p.slope = direct ? SLOPES[call->activation] : 1;
    p.columns = in_place ? count : round_up(count, LANES);
    multiply_filters(p, count, sums);
    if (!direct) finish(job, p.c, p.c_pitch, pixel, p.rows, channel, count);
}

/* Some panels of one group's filters on at most `block` pixels. With `is_gathered`, the scratch has their windows. */
static void gemm_block(const Job *job, i64 pixel, i64 pixels, i64 group, i64 panel, i64 end_panel, int is_gathered) {
    const KernelCall *call = job->call;
    const i64 panels = group_panels(call);
    float *sums = job->scratch;
    float *windows = sums + call->block * PANEL;
    Product p = {.rows = pixels, .depth = gemm_depth(call)};
    if (call->int16) {
        if (!is_gathered) gather_pairs(job, windows, pixel, p.rows, group);
        p.type = PAIRS;
        p.a = windows;
        p.a_pitch = pairs_pitch(p.depth);
        p.depth = pair_count(p.depth);
    } else if (is_pointwise(call)) {
        p.a = job->x + pixel * call->x.pitch + group * p.depth;
        p.a_pitch = call->x.pitch;
    } else {
        if (!is_gathered) gather_windows(job, windows, pixel, p.rows, group);
        p.a = windows;
        p.a_pitch = padded_pitch(p.depth);
    }
    for (; panel < end_panel; panel++) {
        /* With few weights and several pictures, it is the maps that are far away. */
        if (call->batch > 1 && is_pointwise(call) && p.depth * call->y.c <= CACHED_WEIGHTS) {
            const int reads_more = call->x.c >= call->y.c;
            const i64 pitch = reads_more ? call->x.pitch : call->y.pitch;
            p.next_floats = ceil_div(p.rows * pitch, panels);
            p.next = (reads_more ? job->x : job->y) + (pixel + p.rows) * pitch + panel * p.next_floats;
        }
        convolve_panel(job, p, pixel, group, panel, sums);
    }
}

static void gemm(Job *job, i64 task) {
    const KernelCall *call = job->call;
    const i64 panels = group_panels(call);
    const i64 spans = ceil_div(panels, call->span);
    const i64 block = task / spans;
    const i64 pixel = block / call->groups * call->block;
    const i64 pixels = min(call->block, gemm_pixels(call) - pixel);
    const i64 panel = task % spans * call->span;
    gemm_block(job, pixel, pixels, block % call->groups, panel, min(panel + call->span, panels),
               job->prepared == block);
    job->prepared = block;
}

/* All filters on these pixels, in blocks of nearly equal size. */
static void gemm_range(const Job *job, i64 pixel, i64 end) {
    const KernelCall *call = job->call;
    for (i64 blocks = ceil_div(end - pixel, call->block); pixel < end; blocks--) {
        const i64 pixels = min(min(round_up(ceil_div(end - pixel, blocks), ROWS), call->block), end - pixel);
        for (i64 group = 0; group < call->groups; group++)
            gemm_block(job, pixel, pixels, group, 0, group_panels(call), 0);
        pixel += pixels;
    }
}
