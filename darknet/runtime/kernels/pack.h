/* Lays a kernel [filter][input channel][tap] out as its convolution reads it, times each filter's scale.
 * A task is one panel. */
#pragma once
#include "amx_conv.h"
#include "winograd_int8.h"

INLINE i64 pack_width(i64 kind) { return kind == DEPTHWISE ? LANES : PANEL; }
INLINE i64 pack_panels(const KernelCall *call, i64 kind) {
    return kind == DEPTHWISE ? ceil_div(call->y.c, LANES) : call->groups * group_panels(call);
}
INLINE i64 panel_matrices(const KernelCall *call, i64 kind) { return kind == WINOGRAD ? point_count(call) : 1; }
INLINE i64 matrix_depth(const KernelCall *call, i64 kind) { return kind == WINOGRAD ? call->x.c : gemm_depth(call); }
INLINE i64 panel_floats(const KernelCall *call, i64 kind) {
    if (kind == AMX) {
        const Staging staging = staging_of(call);
        return amx_panel_floats(call, &staging);
    }
    return pack_width(kind) * panel_matrices(call, kind) * panel_rows(call, matrix_depth(call, kind));
}

/* Each of `count` filters of 8-bit weights as a column of quads, under its sum. */
static void pack_quads(const KernelCall *call, float *to, const int8_t *from, i64 count) {
    const i64 inputs = call->x.c / call->groups;
    const i64 taps = call->size * call->size;
    const i64 depth = tap_depth(call);
    int8_t (*quads)[PANEL][4] = (void *)(to + PANEL);
    for (i64 f = 0; f < count; f++) {
        int32_t sum = 0;
        for (i64 c = 0; c < inputs; c++)
            for (i64 tap = 0; tap < taps; tap++, from++) {
                quads[tap * depth + c / 4][f][c % 4] = *from;
                sum += *from;
            }
        memcpy(to + f, &sum, sizeof sum);
    }
}

static void pack_whole_points(const KernelCall *call, float *to, const int8_t *from, i64 count) {
    const i64 inputs = call->x.c;
    const i64 pairs = pair_count(inputs);
    for (i64 pair = 0; pair < pairs; pair++)
        for (i64 first = 0; first < count; first += LANES) {
            int16_t taps[9][LANES][2] = {0};
            for (i64 f = first; f < min(first + LANES, count); f++)
                for (i64 c = 2 * pair; c < min(2 * pair + 2, inputs); c++)
                    for (int tap = 0; tap < 9; tap++) taps[tap][f - first][c % 2] = from[(f * inputs + c) * 9 + tap];
            short_vec rows[3][SIDE], g[3], u[SIDE];
            for (int i = 0; i < 3; i++) {
                memcpy(g, taps[3 * i], sizeof g);
                transform_whole_kernel(g, rows[i]);
            }
            for (int j = 0; j < SIDE; j++) {
                for (int i = 0; i < 3; i++) g[i] = rows[i][j];
                transform_whole_kernel(g, u);
                for (int i = 0; i < SIDE; i++) store(to + ((j * SIDE + i) * pairs + pair) * PANEL + first, (vec)u[i]);
            }
        }
}

static void pack_int8(const Job *job, i64 panel) {
    const KernelCall *call = job->call;
    const i64 filters = call->y.c / call->groups;
    const i64 in_group = panel % group_panels(call) * PANEL;
    const i64 first = panel / group_panels(call) * filters + in_group;
    const int8_t *from = (const int8_t *)job->x + first * (call->x.c / call->groups) * call->size * call->size;
    const i64 floats = panel_floats(call, call->method);
    float *to = memset(job->y + panel * floats, 0, sizeof(float) * floats);
    (call->method == WINOGRAD ? pack_whole_points : pack_quads)(call, to, from, min(PANEL, filters - in_group));
}

/* From 8-bit weights as they are, or from floats to bfloat16. */
static void pack_amx(const Job *job, i64 panel) {
    const KernelCall *call = job->call;
    const Staging s = staging_of(call);
    const i64 taps = call->size * call->size;
    const i64 filters = call->y.c / call->groups;
    const i64 in_group = panel % group_panels(call) * PANEL;
    const i64 first = panel / group_panels(call) * filters + in_group;
    const i64 count = min(PANEL, filters - in_group);
    const i64 floats = amx_panel_floats(call, &s);
    float *to = memset(job->y + panel * floats, 0, sizeof(float) * floats);
    int32_t sums[PANEL] = {0};
    for (i64 c = 0; c < s.channels; c++)
        for (i64 tap = 0; tap < taps; tap++) {
            const i64 byte = place_of_weight(call, &s, tap, c) * s.value_bytes;
            char *column = (char *)(to + (call->int8 + byte / 4) * PANEL) + byte % 4;
            const i64 pitch = call->turned ? taps : s.channels * taps; /* of the filters */
            const i64 index = first * pitch + (call->turned ? (c * filters + 1) * taps - 1 - tap : c * taps + tap);
            if (call->int8) {
                for (i64 f = 0; f < count; f++) {
                    const int8_t weight = ((const int8_t *)job->x)[index + f * pitch];
                    memcpy(column + 4 * f, &weight, 1);
                    sums[f] += weight;
                }
                continue;
            }
            float row[PANEL] = {0};
            for (i64 f = 0; f < count; f++)
                row[f] = job->x[index + f * pitch] * (call->scale ? call->scale[first + f] : 1);
            const vec rounded = nearest_bfloat16(load(row), load(row + LANES));
            for (i64 f = 0; f < PANEL; f++) memcpy(column + 4 * f, (const char *)&rounded + 2 * f, 2);
        }
    if (call->int8) memcpy(to, sums, sizeof sums);
}

static void pack_floats(const Job *job, i64 panel, float *to) {
    const KernelCall *call = job->call;
    const i64 kind = call->method;
    const i64 width = pack_width(kind);
    const i64 inputs = call->x.c / call->groups;
    const i64 taps = call->size * call->size;
    const i64 filters = kind == DEPTHWISE ? call->y.c : call->y.c / call->groups;
    const i64 per_group = ceil_div(filters, width);
    const i64 first = panel / per_group * filters + panel % per_group * width;
    const i64 count = min(width, filters - panel % per_group * width);
    const i64 filter_pitch = call->turned ? taps : inputs * taps;
    const i64 input_pitch = call->turned ? filters * taps : taps;
    for (i64 c = 0; c < inputs; c++) {
        float own[9][PANEL];
        for (i64 tap = 0; tap < taps; tap++) {
            float *row = kind == WINOGRAD ? own[tap] : to + (tap * inputs + c) * width;
            const float *from = job->x + first * filter_pitch + c * input_pitch + (call->turned ? taps - 1 - tap : tap);
            for (i64 f = 0; f < width; f++)
                row[f] = f < count ? from[f * filter_pitch] * (call->scale ? call->scale[first + f] : 1) : 0;
        }
        for (i64 f = 0; f < PANEL && kind == WINOGRAD; f += LANES) {
            const int m = (int)call->tile;
            vec rows[3][SIDE], g[3], u[SIDE];
            for (int i = 0; i < 3; i++) {
                for (int j = 0; j < 3; j++) g[j] = load(own[3 * i + j] + f);
                transform_kernel(m, g, rows[i]);
            }
            for (int j = 0; j < m + 2; j++) {
                for (int i = 0; i < 3; i++) g[i] = rows[i][j];
                transform_kernel(m, g, u);
                for (int i = 0; i < m + 2; i++) store(to + ((j * (m + 2) + i) * inputs + c) * PANEL + f, u[i]);
            }
        }
    }
}

static i64 pack_scratch(const KernelCall *call) {
    return call->int16 * panel_matrices(call, call->method) * matrix_depth(call, call->method) * PANEL;
}

static void pack(const Job *job, i64 panel) {
    const KernelCall *call = job->call;
    if (call->method == AMX) return pack_amx(job, panel);
    if (call->int8) return pack_int8(job, panel);
    float *to = job->y + panel * panel_floats(call, call->method);
    pack_floats(job, panel, call->int16 ? job->scratch : to);
    const i64 depth = matrix_depth(call, call->method);
    const i64 run = call->method == STRIPS ? depth / call->size : 0;
    for (i64 matrix = 0; call->int16 && matrix < panel_matrices(call, call->method); matrix++)
        panel_to_pairs(to + matrix * panel_rows(call, depth) * PANEL, job->scratch + matrix * depth * PANEL, depth,
                       run);
}
