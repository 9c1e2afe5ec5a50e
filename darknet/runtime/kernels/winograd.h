/* 3x3 convolution at stride 1 by Winograd's F(m x m, 3 x 3), for m = 2 or 4: (m + 2)^2 products give m^2 outputs.
 * The interpolation points are 0, 1, -1, (2, -2,) and infinity. Weights are [panel][point][input channel][PANEL].
 *
 * At stride 2, the outer taps are an F(2, 2) of the even inputs, and the middle tap meets only the odd ones. So 25
 * products give 2 x 2 outputs, where the plain way takes 36. That form has m = STRIDED, since its side is m + 2 too. */
#pragma once
#include "store.h"
#include "product.h"

enum { SIDE = 6 }; /* of the largest input tile */

INLINE int output_side(i64 m) { return m == STRIDED ? 2 : (int)m; }
INLINE int stride_of(int m) { return m == STRIDED ? 2 : 1; }

INLINE i64 tile_count(const KernelCall *call) {
    return call->batch * ceil_div(call->y.h, output_side(call->tile)) * ceil_div(call->y.w, output_side(call->tile));
}
INLINE i64 point_count(const KernelCall *call) { return (call->tile + 2) * (call->tile + 2); }
INLINE i64 input_row_pitch(const KernelCall *call) {
    if (call->int8) return padded_pitch(pair_count(call->x.c));
    return call->int16 ? pairs_pitch(call->x.c) : padded_pitch(call->x.c);
}
/* Floats from one point's matrix to the next; the extra line keeps the points in different cache sets. */
INLINE i64 inputs_pitch(const KernelCall *call) {
    return round_up(call->block * input_row_pitch(call), 2 * LINE) + LINE;
}
INLINE i64 sums_pitch(const KernelCall *call) { return round_up(call->block * PANEL, 2 * LINE) + LINE; }

static i64 winograd_tasks(const KernelCall *call) {
    return ceil_div(tile_count(call), call->block) * ceil_div(ceil_div(call->y.c, PANEL), call->span);
}
static i64 winograd_scratch(const KernelCall *call) {
    return point_count(call) * (inputs_pitch(call) + sums_pitch(call) + call->int16 * padded_pitch(call->x.c));
}

INLINE void transform_kernel(int m, const vec g[3], vec u[SIDE]) {
    if (m == 2) {
        u[0] = g[0];
        u[1] = (g[0] + g[1] + g[2]) / 2;
        u[2] = (g[0] - g[1] + g[2]) / 2;
        u[3] = g[2];
    } else if (m == STRIDED) {
        u[0] = g[0];
        u[1] = u[3] = g[1];
        u[2] = g[0] + g[2];
        u[4] = g[2];
    } else {
        const vec even = g[0] / 24 + g[2] / 6;
        u[0] = g[0] / 4;
        u[1] = (g[0] + g[1] + g[2]) / -6;
        u[2] = (g[0] - g[1] + g[2]) / -6;
        u[3] = even + g[1] / 12;
        u[4] = even - g[1] / 12;
        u[5] = g[2];
    }
}

/* These two are macros, so as to serve integers too. */
#define TRANSFORM_INPUT_OF_4(d, v)                                                                                     \
    do {                                                                                                               \
        const __auto_type a = d[4] - 4 * d[2];                                                                         \
        const __auto_type b = d[3] - 4 * d[1];                                                                         \
        const __auto_type even = d[4] - d[2];                                                                          \
        const __auto_type odd = d[3] - d[1];                                                                           \
        v[0] = even + 4 * (d[0] - d[2]);                                                                               \
        v[1] = a + b;                                                                                                  \
        v[2] = a - b;                                                                                                  \
        v[3] = even + 2 * odd;                                                                                         \
        v[4] = even - 2 * odd;                                                                                         \
        v[5] = d[5] - d[3] - 4 * odd;                                                                                  \
    } while (0)

#define TRANSFORM_OUTPUT_OF_4(s, y)                                                                                    \
    do {                                                                                                               \
        const __auto_type sum = s[1] + s[2];                                                                           \
        const __auto_type difference = s[1] - s[2];                                                                    \
        const __auto_type far_sum = s[3] + s[4];                                                                       \
        const __auto_type far_difference = s[3] - s[4];                                                                \
        y[0] = s[0] + sum + far_sum;                                                                                   \
        y[1] = difference + 2 * far_difference;                                                                        \
        y[2] = sum + 4 * far_sum;                                                                                      \
        y[3] = difference + 8 * far_difference + s[5];                                                                 \
    } while (0)

INLINE void transform_input(int m, const vec d[SIDE], vec v[SIDE]) {
    if (m == 2) {
        v[0] = d[0] - d[2];
        v[1] = d[1] + d[2];
        v[2] = d[2] - d[1];
        v[3] = d[3] - d[1];
    } else if (m == STRIDED) {
        v[0] = d[0] - d[2];
        v[1] = d[1];
        v[2] = d[2];
        v[3] = d[3];
        v[4] = d[4] - d[2];
    } else {
        TRANSFORM_INPUT_OF_4(d, v);
    }
}

INLINE void transform_output(int m, const vec s[SIDE], vec y[SIDE - 2]) {
    if (m == 2) {
        y[0] = s[0] + (s[1] + s[2]);
        y[1] = s[1] - s[2] + s[3];
    } else if (m == STRIDED) {
        y[0] = s[0] + s[1] + s[2];
        y[1] = s[2] + s[3] + s[4];
    } else {
        TRANSFORM_OUTPUT_OF_4(s, y);
    }
}

typedef struct {
    i64 n, top, left;
} Tile;

INLINE Tile tile_at(int m, const KernelCall *call, i64 index) {
    m = output_side(m);
    const i64 across = ceil_div(call->y.w, m);
    const i64 down = ceil_div(call->y.h, m);
    return (Tile){index / across / down, index / across % down * m, index % across * m};
}

INLINE void next_tile(int m, const KernelCall *call, Tile *t) {
    t->left += output_side(m);
    if (t->left < call->y.w) return;
    t->left = 0;
    t->top += output_side(m);
    if (t->top < call->y.h) return;
    t->top = 0;
    t->n++;
}

/* Whether all of the tile's input lies inside the picture. */
INLINE int is_inner_tile(int m, const KernelCall *call, Tile t) {
    const i64 top = t.top * stride_of(m) - call->pad;
    const i64 left = t.left * stride_of(m) - call->pad;
    return top >= 0 && left >= 0 && top + m + 2 <= call->x.h && left + m + 2 <= call->x.w;
}

INLINE void transform_input_tile(int m, int whole, const Job *job, Tile t, float *to, i64 pitch) {
    const View x = job->call->x;
    const i64 top = t.top * stride_of(m) - job->call->pad;
    const i64 left = t.left * stride_of(m) - job->call->pad;
    const float *corner = job->x + ((t.n * x.h + top) * x.w + left) * x.pitch;
    for (i64 c = 0; c < x.c; c += LANES) {
        vec rows[SIDE][SIDE], d[SIDE], v[SIDE];
        const float *line = corner + c;
        NO_UNROLL for (int i = 0; i < m + 2; i++, line += x.w * x.pitch) {
            const i64 width = whole || inside(top + i, x.h) ? x.w : 0;
            UNROLL for (int j = 0; j < m + 2; j++) {
                d[j] = whole || inside(left + j, width) ? load(line + j * x.pitch) : splat(0);
            }
            transform_input(m, d, rows[i]);
        }
        float *point = to + c;
        NO_UNROLL for (int j = 0; j < m + 2; j++) {
            UNROLL for (int i = 0; i < m + 2; i++) d[i] = rows[i][j];
            transform_input(m, d, v);
            UNROLL for (int i = 0; i < m + 2; i++, point += pitch) store(point, v[i]);
        }
    }
}

/* Points are numbered column by column. */
INLINE void transform_output_tile(int m, const Job *job, Tile t, const float *sums, i64 channel, i64 count) {
    const KernelCall *call = job->call;
    const i64 pitch = sums_pitch(call);
    const i64 y_pitch = call->y.pitch;
    const i64 other_pitch = call->other.pitch;
    const i64 width = call->y.w;
    const i64 rows = min(output_side(m), call->y.h - t.top);
    const i64 columns = min(output_side(m), width - t.left);
    const i64 corner = (t.n * call->y.h + t.top) * width + t.left;
    const int direct = is_simple_store(call) && count % LANES == 0;
    const float slope = direct ? SLOPES[call->activation] : 1;
    const float *other = job->other;
    float *out = job->y;
    vec results[SIDE - 2][SIDE - 2][2];
    for (i64 c = 0; c < count; c += LANES) {
        vec half[SIDE][SIDE - 2], line[SIDE], y[SIDE - 2];
        const vec bias = load(call->bias + channel + c);
        const float *point = sums + c;
        NO_UNROLL for (int j = 0; j < m + 2; j++) {
            UNROLL for (int i = 0; i < m + 2; i++, point += pitch) line[i] = load(point);
            transform_output(m, line, half[j]);
        }
        NO_UNROLL for (int i = 0; i < rows; i++) {
            UNROLL for (int j = 0; j < m + 2; j++) line[j] = half[j][i];
            transform_output(m, line, y);
            UNROLL for (int j = 0; j < output_side(m); j++) {
                const i64 pixel = corner + i * width + j;
                vec v = y[j] + bias;
                if (!direct) {
                    results[i][j][c / LANES] = v;
                } else if (j < columns) {
                    v = vec_max(slope * v, v);
                    store(out + pixel * y_pitch + channel + c,
                          other ? v + load(other + pixel * other_pitch + channel + c) : v);
                }
            }
        }
    }
    for (i64 i = 0; i < rows && !direct; i++)
        finish(job, (const float *)results[i], PANEL, corner + i * width, columns, channel, count);
}

INLINE void transform_input_tiles_of(int m, const Job *job, Tile t, i64 tiles, float *inputs) {
    const KernelCall *call = job->call;
    /* On their way to pairs, a tile's floats lie behind the sums. */
    float *const floats = call->int16 ? inputs + point_count(call) * (inputs_pitch(call) + sums_pitch(call)) : 0;
    const i64 pitch = call->int16 ? padded_pitch(call->x.c) : inputs_pitch(call);
    for (i64 i = 0; i < tiles; i++, next_tile(m, call, &t), inputs += input_row_pitch(call)) {
        float *to = call->int16 ? floats : inputs;
        if (is_inner_tile(m, call, t))
            transform_input_tile(m, 1, job, t, to, pitch);
        else
            transform_input_tile(m, 0, job, t, to, pitch);
        if (call->int16) rows_to_pairs(inputs, inputs_pitch(call), floats, pitch, point_count(call), call->x.c);
    }
}

static void transform_input_tiles(const Job *job, Tile t, i64 tiles, float *inputs) {
    if (job->call->tile == 2)
        transform_input_tiles_of(2, job, t, tiles, inputs);
    else if (job->call->tile == STRIDED)
        transform_input_tiles_of(STRIDED, job, t, tiles, inputs);
    else
        transform_input_tiles_of(4, job, t, tiles, inputs);
}

static void transform_output_tiles(const Job *job, Tile t, i64 tiles, const float *sums, i64 channel, i64 count) {
    const int m = (int)job->call->tile;
    for (i64 i = 0; i < tiles; i++, next_tile(m, job->call, &t)) {
        if (m == 2)
            transform_output_tile(2, job, t, sums + i * PANEL, channel, count);
        else if (m == STRIDED)
            transform_output_tile(STRIDED, job, t, sums + i * PANEL, channel, count);
        else
            transform_output_tile(4, job, t, sums + i * PANEL, channel, count);
    }
}

typedef void TransformInputs(const Job *job, Tile first, i64 tiles, float *inputs);
typedef void TransformOutputs(const Job *job, Tile first, i64 tiles, const float *sums, i64 channel, i64 count);

static void winograd_with(TransformInputs *transform_inputs, TransformOutputs *transform_outputs, Job *job, i64 task) {
    const KernelCall *call = job->call;
    const i64 panels = ceil_div(call->y.c, PANEL);
    const i64 spans = ceil_div(panels, call->span);
    const i64 block = task / spans;
    const i64 points = point_count(call);
    const i64 tiles = min(call->block, tile_count(call) - block * call->block);
    const i64 row = input_row_pitch(call);
    const int in_pairs = call->int16 || call->int8;
    const i64 depth = in_pairs ? pair_count(call->x.c) : call->x.c;
    const Tile first = tile_at((int)call->tile, call, block * call->block);
    float *inputs = job->scratch;
    float *sums = inputs + points * inputs_pitch(call);
    if (job->prepared != block) transform_inputs(job, first, tiles, inputs);
    job->prepared = block;
    for (i64 panel = task % spans * call->span, end = min(panel + call->span, panels); panel < end; panel++) {
        const i64 count = min(PANEL, call->y.c - panel * PANEL);
        Product p = {.a_pitch = row, .c_pitch = PANEL, .rows = tiles, .depth = depth, .slope = 1};
        p.type = in_pairs ? PAIRS : FLOATS;
        p.whole = (int)call->int8;
        p.columns = round_up(count, LANES);
        for (i64 point = 0; point < points; point++) {
            p.a = inputs + point * inputs_pitch(call);
            p.c = sums + point * sums_pitch(call);
            p.b = job->weights + (panel * points + point) * panel_rows(call, call->x.c) * PANEL;
            multiply(p, p.c);
        }
        transform_outputs(job, first, tiles, sums, panel * PANEL, count);
    }
}

static void winograd(Job *job, i64 task) { winograd_with(transform_input_tiles, transform_output_tiles, job, task); }
