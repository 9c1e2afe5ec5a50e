/* 3x3 convolution at stride 1 by Winograd's F(m x m, 3 x 3), for m = 2 or 4: (m + 2)^2 products give m^2 outputs.
 * The interpolation points are 0, 1, -1, (2, -2,) and infinity. Weights are [panel][point][input channel][PANEL]. */
#pragma once
#include "activations.h"
#include "product.h"

enum { SIDE = 6 }; /* of the largest input tile */

INLINE i64 tile_count(const Step *s) { return s->batch * parts(s->y.h, s->tile) * parts(s->y.w, s->tile); }
INLINE i64 point_count(const Step *s) { return (s->tile + 2) * (s->tile + 2); }
/* Floats from one point's matrix to the next; the extra line keeps the points in different cache sets. */
INLINE i64 inputs_pitch(const Step *s) { return round_up(s->block * spread(s->x.c), 2 * LINE) + LINE; }
INLINE i64 sums_pitch(const Step *s) { return round_up(s->block * PANEL, 2 * LINE) + LINE; }

static i64 winograd_tasks(const Step *s) { return parts(tile_count(s), s->block) * parts(parts(s->y.c, PANEL), s->span); }
static i64 winograd_scratch(const Step *s) { return point_count(s) * (inputs_pitch(s) + sums_pitch(s)); }

INLINE void transform_kernel(int m, const vec g[3], vec u[SIDE]) {
    if (m == 2) {
        u[0] = g[0], u[1] = (g[0] + g[1] + g[2]) / 2, u[2] = (g[0] - g[1] + g[2]) / 2, u[3] = g[2];
    } else {
        const vec even = g[0] / 24 + g[2] / 6;
        u[0] = g[0] / 4, u[1] = (g[0] + g[1] + g[2]) / -6, u[2] = (g[0] - g[1] + g[2]) / -6;
        u[3] = even + g[1] / 12, u[4] = even - g[1] / 12, u[5] = g[2];
    }
}

INLINE void transform_input(int m, const vec d[SIDE], vec v[SIDE]) {
    if (m == 2) {
        v[0] = d[0] - d[2], v[1] = d[1] + d[2], v[2] = d[2] - d[1], v[3] = d[3] - d[1];
    } else {
        const vec a = d[4] - 4 * d[2], b = d[3] - 4 * d[1], c = d[4] - d[2], e = d[3] - d[1];
        v[0] = c + 4 * (d[0] - d[2]), v[1] = a + b, v[2] = a - b;
        v[3] = c + 2 * e, v[4] = c - 2 * e, v[5] = d[5] - d[3] - 4 * e;
    }
}

INLINE void transform_output(int m, const vec s[SIDE], vec y[SIDE - 2]) {
    const vec sum = s[1] + s[2], difference = s[1] - s[2];
    if (m == 2) {
        y[0] = s[0] + sum, y[1] = difference + s[3];
    } else {
        const vec far_sum = s[3] + s[4], far_difference = s[3] - s[4];
        y[0] = s[0] + sum + far_sum, y[1] = difference + 2 * far_difference;
        y[2] = sum + 4 * far_sum, y[3] = difference + 8 * far_difference + s[5];
    }
}

typedef struct { i64 n, top, left; } Tile;

INLINE Tile tile_at(int m, const Step *s, i64 index) {
    const i64 across = parts(s->y.w, m), down = parts(s->y.h, m);
    return (Tile){index / across / down, index / across % down * m, index % across * m};
}

INLINE void next_tile(int m, const Step *s, Tile *t) {
    if ((t->left += m) >= s->y.w && (t->left = 0, (t->top += m) >= s->y.h)) t->top = 0, t->n++;
}

INLINE void spread_tile(int m, int whole, const Job *job, Tile t, float *to) {
    const View x = job->step->x;
    const i64 top = t.top - job->step->pad, left = t.left - job->step->pad, pitch = inputs_pitch(job->step);
    const float *corner = job->x + ((t.n * x.h + top) * x.w + left) * x.pitch;
    for (i64 c = 0; c < x.c; c += LANES) {
        vec rows[SIDE][SIDE], d[SIDE], v[SIDE];
        const float *line = corner + c;
        _Pragma("GCC unroll 1") for (int i = 0; i < m + 2; i++, line += x.w * x.pitch) {
            const i64 width = whole || inside(top + i, x.h) ? x.w : 0;
            UNROLL for (int j = 0; j < m + 2; j++) d[j] = whole || inside(left + j, width) ? load(line + j * x.pitch) : splat(0);
            transform_input(m, d, rows[i]);
        }
        float *point = to + c;
        _Pragma("GCC unroll 1") for (int j = 0; j < m + 2; j++) {
            UNROLL for (int i = 0; i < m + 2; i++) d[i] = rows[i][j];
            transform_input(m, d, v);
            UNROLL for (int i = 0; i < m + 2; i++, point += pitch) store(point, v[i]);
        }
    }
}

/* Points are numbered column by column. */
INLINE void collect_tile(int m, const Job *job, Tile t, const float *sums, i64 channel, i64 count) {
    const Step *s = job->step;
    const i64 pitch = sums_pitch(s), y_pitch = s->y.pitch, other_pitch = s->other.pitch, width = s->y.w;
    const i64 rows = least(m, s->y.h - t.top), columns = least(m, width - t.left);
    const i64 corner = (t.n * s->y.h + t.top) * width + t.left;
    const int direct = is_sloped(s) && count % LANES == 0;
    const float slope = direct ? SLOPES[s->activation] : 1, *other = job->other;
    float *out = job->y;
    vec results[SIDE - 2][SIDE - 2][2];
    for (i64 c = 0; c < count; c += LANES) {
        vec half[SIDE][SIDE - 2], line[SIDE], y[SIDE - 2];
        const vec bias = load(s->bias + channel + c);
        const float *point = sums + c;
        _Pragma("GCC unroll 1") for (int j = 0; j < m + 2; j++) {
            UNROLL for (int i = 0; i < m + 2; i++, point += pitch) line[i] = load(point);
            transform_output(m, line, half[j]);
        }
        _Pragma("GCC unroll 1") for (int i = 0; i < rows; i++) {
            UNROLL for (int j = 0; j < m + 2; j++) line[j] = half[j][i];
            transform_output(m, line, y);
            UNROLL for (int j = 0; j < m; j++) {
                const i64 pixel = corner + i * width + j;
                vec v = y[j] + bias;
                if (!direct) {
                    results[i][j][c / LANES] = v;
                } else if (j < columns) {
                    v = higher(slope * v, v);
                    store(out + pixel * y_pitch + channel + c, other ? v + load(other + pixel * other_pitch + channel + c) : v);
                }
            }
        }
    }
    for (i64 i = 0; i < rows && !direct; i++)
        finish(job, (const float *)results[i], PANEL, corner + i * width, columns, channel, count);
}

INLINE void spread_tiles(int m, const Job *job, Tile t, i64 tiles, float *inputs) {
    const Step *s = job->step;
    for (i64 i = 0; i < tiles; i++, next_tile(m, s, &t), inputs += spread(s->x.c)) {
        const i64 top = t.top - s->pad, left = t.left - s->pad;
        if (top >= 0 && left >= 0 && top + m + 2 <= s->x.h && left + m + 2 <= s->x.w) spread_tile(m, 1, job, t, inputs);
        else spread_tile(m, 0, job, t, inputs);
    }
}

INLINE void winograd_of(int m, Job *job, i64 task) {
    const Step *s = job->step;
    const i64 panels = parts(s->y.c, PANEL), spans = parts(panels, s->span), block = task / spans, points = point_count(s);
    const i64 tiles = least(s->block, tile_count(s) - block * s->block), row = spread(s->x.c);
    const Tile first = tile_at(m, s, block * s->block);
    float *inputs = job->scratch, *sums = inputs + points * inputs_pitch(s);
    if (job->prepared != block) spread_tiles(m, job, first, tiles, inputs);
    job->prepared = block;
    for (i64 panel = task % spans * s->span, end = least(panel + s->span, panels); panel < end; panel++) {
        const i64 count = least(PANEL, s->y.c - panel * PANEL);
        Product p = {.a_pitch = row, .c_pitch = PANEL, .rows = tiles, .depth = s->x.c, .slope = 1};
        p.columns = round_up(count, LANES);
        for (i64 point = 0; point < points; point++) {
            p.a = inputs + point * inputs_pitch(s), p.c = sums + point * sums_pitch(s);
            p.b = job->weights + (panel * points + point) * s->x.c * PANEL;
            multiply(p, p.c);
        }
        Tile t = first;
        for (i64 i = 0; i < tiles; i++, next_tile(m, s, &t)) collect_tile(m, job, t, sums + i * PANEL, panel * PANEL, count);
    }
}

static void winograd(Job *job, i64 task) { job->step->tile == 2 ? winograd_of(2, job, task) : winograd_of(4, job, task); }
