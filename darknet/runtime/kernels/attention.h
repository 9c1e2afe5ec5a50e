/* Self-attention. x has the values, `other` the queries and then the keys, and `groups` counts the heads.
 *
 * A task is one head's PANEL queries, which lie side by side in the lanes. So the softmax runs down the scratch with no
 * sums across a vector, and keys and values are read where they lie, one number at a time. */
#pragma once
#include "activations.h"
#include "call.h"

enum { ATTENTION_ROWS = ROWS / 3 * 2 };

INLINE i64 attention_panels(const KernelCall *call) { return ceil_div(call->x.h * call->x.w, PANEL); }

static i64 attention_tasks(const KernelCall *call) { return call->batch * call->groups * attention_panels(call); }

static i64 attention_scratch(const KernelCall *call) {
    return PANEL * (call->x.h * call->x.w + (call->other.c / 2 + call->x.c) / call->groups);
}

/* to[row] = the sum over k of panel[k] * factors[row * row_step + k * k_step], for `rows` rows of PANEL floats. */
INLINE void mix_some_rows(int rows, float *to, const float *panel, i64 depth, const float *factors, i64 row_step,
                          i64 k_step) {
    vec sums[ATTENTION_ROWS][2];
    UNROLL for (int row = 0; row < rows; row++) sums[row][0] = sums[row][1] = splat(0);
    for (i64 k = 0; k < depth; k++) {
        const vec left = load(panel + k * PANEL);
        const vec right = load(panel + k * PANEL + LANES);
        UNROLL for (int row = 0; row < rows; row++) {
            const float factor = factors[row * row_step + k * k_step];
            sums[row][0] += left * factor;
            sums[row][1] += right * factor;
        }
    }
    UNROLL for (int row = 0; row < rows; row++) {
        store(to + row * PANEL, sums[row][0]);
        store(to + row * PANEL + LANES, sums[row][1]);
    }
}

OUTLINE void mix_rows(i64 rows, float *to, const float *panel, i64 depth, const float *factors, i64 row_step,
                      i64 k_step) {
    i64 row = 0;
    for (; row + ATTENTION_ROWS <= rows; row += ATTENTION_ROWS)
        mix_some_rows(ATTENTION_ROWS, to + row * PANEL, panel, depth, factors + row * row_step, row_step, k_step);
    for (; row < rows; row++) mix_some_rows(1, to + row * PANEL, panel, depth, factors + row * row_step, 0, k_step);
}

/* Turns one vector's column of scores into the softmax's numerators, and returns 1 over their sum. */
INLINE vec exponentiate_column(float *scores, i64 count) {
    vec highest = load(scores);
    for (i64 i = 1; i < count; i++) highest = vec_max(highest, load(scores + i * PANEL));
    vec total = splat(0);
    for (i64 i = 0; i < count; i++) {
        const vec power = exponential(clamp(load(scores + i * PANEL) - highest, -87, 0));
        store(scores + i * PANEL, power);
        total += power;
    }
    return 1 / total;
}

static void attention(const Job *job, i64 task) {
    const KernelCall call = *job->call;
    const i64 positions = call.x.h * call.x.w;
    const i64 key_size = call.other.c / 2 / call.groups;
    const i64 value_size = call.x.c / call.groups;
    const i64 first = task % attention_panels(&call) * PANEL;
    const i64 count = min(PANEL, positions - first);
    const i64 head = task / attention_panels(&call) % call.groups;
    const i64 start = task / attention_panels(&call) / call.groups * positions; /* the picture's first pixel */
    const float *given = job->other + start * call.other.pitch + head * key_size;
    float *queries = job->scratch;
    float *scores = queries + key_size * PANEL;
    float *mixed = scores + positions * PANEL;

    const float scale = 1 / __builtin_sqrtf((float)key_size);
    for (i64 lane = 0; lane < PANEL; lane++)
        for (i64 c = 0; c < key_size; c++)
            queries[c * PANEL + lane] = lane < count ? scale * given[(first + lane) * call.other.pitch + c] : 0;
    mix_rows(positions, scores, queries, key_size, given + call.other.c / 2, call.other.pitch, 1);

    float shares[PANEL];
    for (i64 lane = 0; lane < PANEL; lane += LANES) store(shares + lane, exponentiate_column(scores + lane, positions));
    mix_rows(value_size, mixed, scores, positions, job->x + start * call.x.pitch + head * value_size, 1, call.x.pitch);

    for (i64 lane = 0; lane < count; lane++) {
        float *to = job->y + (start + first + lane) * call.y.pitch + head * value_size;
        for (i64 c = 0; c < value_size; c++) to[c] = mixed[c * PANEL + lane] * shares[lane];
    }
}
