/* Lazy heads: the cells whose scores pass a threshold, and a convolution at those cells alone.
 * A list of cells is 32-bit words: their count, and then their numbers, counted through the batch. */
#pragma once
#include "gemm.h"

static void best_channel(const Job *job, i64 n, i64 oy) {
    const View x = job->call->x;
    const ivec is_real = lane_numbers() < (int)((x.c - 1) % LANES + 1);
    const i64 last = (x.c - 1) / LANES * LANES;
    for (i64 pixel = (n * x.h + oy) * x.w, end = pixel + x.w; pixel < end; pixel++) {
        const float *from = job->x + pixel * x.pitch;
        vec best = vec_max(blend(is_real, load(from + last), splat(-INFINITY)), splat(-INFINITY)); /* drops a NaN */
        for (i64 c = 0; c < last; c += LANES) best = vec_max(load(from + c), best);
        job->y[pixel * job->call->y.pitch] = highest_lane(best);
    }
}

/* x has one channel, `other` is the threshold, and `size` is how far around a passing cell the others are listed. */
static void candidates(const Job *job) {
    const KernelCall *call = job->call;
    const i64 h = call->x.h, w = call->x.w, reach = call->size;
    const float thresh = *job->other;
    uint8_t *is_listed = (uint8_t *)job->scratch;
    int32_t *list = (int32_t *)job->y;
    int32_t count = 0;
    for (i64 n = 0; n < call->batch; n++) {
        const float *scores = job->x + n * h * w;
        memset(is_listed, 0, h * w);
        for (i64 cell = 0; cell < h * w; cell++) {
            if (scores[cell] < thresh) continue;
            const i64 left = max(cell % w - reach, 0), right = min(cell % w + reach + 1, w);
            for (i64 row = max(cell / w - reach, 0); row < min(cell / w + reach + 1, h); row++)
                for (i64 column = left; column < right; column++) is_listed[row * w + column] = 1;
        }
        for (const uint8_t *at = is_listed; (at = memchr(at, 1, is_listed + h * w - at)); at++)
            list[++count] = (int32_t)(n * h * w + (at - is_listed));
    }
    list[0] = count;
}

/* The tasks of a call that depends on a list of so many cells. */
INLINE i64 tasks_for_cells(const KernelCall *call, i64 cells) {
    if (cells < call->least_cells || cells > call->most_cells) return 0;
    if (call->kind != SPARSE) return call->tasks;
    return ceil_div(cells, call->block) * ceil_div(group_panels(call), call->span);
}

static i64 sparse_scratch(const KernelCall *call) {
    return call->block * (PANEL + padded_pitch(gemm_depth(call)) + call->int16 * pairs_pitch(gemm_depth(call)));
}

/* A task is `block` cells by `span` panels. Weights are as in gemm.h.
 */
static void sparse(Job *job, i64 task) {
    const KernelCall *call = job->call;
    const int32_t *list = (const int32_t *)address(job->bases, &call->cells);
    const i64 blocks = ceil_div(list[0], call->block);
    const i64 block = task % blocks;
    const i64 rows = min(call->block, list[0] - block * call->block);
    const int32_t *cells = list + 1 + block * call->block;
    const i64 depth = gemm_depth(call);
    float *sums = job->scratch;
    float *windows = sums + call->block * PANEL;
    Product p = {.a = windows, .a_pitch = padded_pitch(depth), .rows = rows, .depth = depth, .slope = 1};
    for (i64 row = 0; row < rows; row++) gather_windows(job, windows + row * p.a_pitch, cells[row], 1, 0);
    if (call->int16) {
        float *pairs = windows + call->block * p.a_pitch;
        rows_to_pairs(pairs, pairs_pitch(depth), windows, p.a_pitch, rows, depth);
        p = (Product){.a = pairs, .a_pitch = pairs_pitch(depth), .rows = rows, .depth = pair_count(depth), .slope = 1};
        p.type = PAIRS;
    }
    const i64 first = task / blocks * call->span;
    for (i64 panel = first; panel < min(first + call->span, group_panels(call)); panel++) {
        const i64 count = min(PANEL, call->y.c - panel * PANEL);
        use_panel(job, &p, 0, panel);
        p.c = sums;
        p.c_pitch = PANEL;
        p.columns = round_up(count, LANES);
        multiply(p, sums);
        for (i64 row = 0; row < rows; row++)
            finish(job, sums + row * PANEL, PANEL, cells[row], 1, panel * PANEL, count);
    }
}
