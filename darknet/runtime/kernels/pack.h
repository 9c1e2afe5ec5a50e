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

/* Some input channels of a panel are turned at a time, as [channel][tap][PANEL]: at most so many rows. */
enum { TURNED_ROWS = 9 * LINE };

/* So many weights of each of `count` filters, as columns. */
INLINE void filters_to_columns(float (*to)[PANEL], const float *from, i64 pitch, i64 count, i64 rows) {
    for (i64 f = 0; f < count; f += LANES)
        for (i64 row = 0; row < rows; row += LANES) {
            vec square[LANES];
            UNROLL for (int i = 0; i < LANES; i++) {
                square[i] = f + i < count ? load_some(from + (f + i) * pitch + row, rows - row) : splat(0);
            }
            transpose(square);
            UNROLL for (int i = 0; i < LANES; i++) store(to[row + i] + f, square[i]);
        }
}

/* The same for a kernel whose filters are the input channels, and whose taps are mirrored. */
INLINE void channels_to_columns(float (*to)[PANEL], const float *from, i64 filters, i64 taps, i64 count, i64 first,
                                i64 rows) {
    for (i64 row = 0; row < rows; row++) {
        const float *own = from + (first + row) / taps * filters * taps + taps - 1 - (first + row) % taps;
        if (taps == 1)
            memcpy(to[row], own, 4 * count);
        else
            for (i64 f = 0; f < count; f++) to[row][f] = own[f * taps];
    }
}

INLINE void pack_points(int m, float *to, i64 pitch, float (*taps)[PANEL], vec scale, i64 f) {
    vec rows[3][SIDE], g[3], u[SIDE];
    UNROLL for (int i = 0; i < 3; i++) {
        UNROLL for (int j = 0; j < 3; j++) g[j] = load(taps[3 * i + j] + f) * scale;
        transform_kernel(m, g, rows[i]);
    }
    UNROLL for (int j = 0; j < m + 2; j++) {
        UNROLL for (int i = 0; i < 3; i++) g[i] = rows[i][j];
        transform_kernel(m, g, u);
        UNROLL for (int i = 0; i < m + 2; i++) store(to + (j * (m + 2) + i) * pitch + f, u[i]);
    }
}

/* `pitch` is from one of Winograd's points to the next. */
static void pack_floats(const Job *job, i64 panel, float *to, i64 pitch) {
    const KernelCall *call = job->call;
    const i64 kind = call->method;
    const i64 width = pack_width(kind);
    const i64 inputs = call->x.c / call->groups;
    const i64 taps = call->size * call->size;
    const i64 filters = kind == DEPTHWISE ? call->y.c : call->y.c / call->groups;
    const i64 per_group = ceil_div(filters, width);
    const i64 first = panel / per_group * filters + panel % per_group * width;
    const i64 count = min(width, filters - panel % per_group * width);
    _Alignas(vec) float own[TURNED_ROWS][PANEL];
    float scales[PANEL] = {0};
    for (i64 f = 0; f < count; f++) scales[f] = call->scale ? call->scale[first + f] : 1;
    if (count < width) memset(own, 0, sizeof own);
    for (i64 start = 0; start < inputs * taps; start += TURNED_ROWS) {
        const i64 rows = min(TURNED_ROWS, inputs * taps - start);
        if (call->turned)
            channels_to_columns(own, job->x + first * taps, filters, taps, count, start, rows);
        else
            filters_to_columns(own, job->x + first * inputs * taps + start, inputs * taps, count, rows);
        for (i64 row = 0, c = start / taps, tap = start % taps; row < rows && kind != WINOGRAD; row++) {
            for (i64 f = 0; f < width; f += LANES)
                store(to + (tap * inputs + c) * width + f, load(own[row] + f) * load(scales + f));
            if (++tap == taps) tap = 0, c++;
        }
        for (i64 row = 0; row < rows && kind == WINOGRAD; row += 9)
            for (i64 f = 0; f < PANEL; f += LANES) {
#define AS(m) pack_points(m, to + (start + row) / 9 * PANEL, pitch, own + row, load(scales + f), f)
                call->tile == 2 ? AS(2) : call->tile == STRIDED ? AS(STRIDED) : AS(4);
#undef AS
            }
    }
}

static i64 pack_scratch(const KernelCall *call) {
    return call->int16 * panel_matrices(call, call->method) * (matrix_depth(call, call->method) + 1) * PANEL;
}

static void pack(const Job *job, i64 panel) {
    const KernelCall *call = job->call;
    if (call->method == AMX) return pack_amx(job, panel);
    if (call->int8) return pack_int8(job, panel);
    float *to = job->y + panel * panel_floats(call, call->method);
    const i64 depth = matrix_depth(call, call->method);
    const i64 pitch = (depth + call->int16) * PANEL; /* the spare row keeps the points in different cache sets */
    pack_floats(job, panel, call->int16 ? job->scratch : to, pitch);
    const i64 run = call->method == STRIPS ? depth / call->size : 0;
    for (i64 matrix = 0; call->int16 && matrix < panel_matrices(call, call->method); matrix++)
        panel_to_pairs(to + matrix * panel_rows(call, depth) * PANEL, job->scratch + matrix * pitch, depth, run);
}
