/* The gradient of a convolution's kernel, from its input (x) and its output's gradient (other). Ungrouped or depthwise.
 * Each share of the pixels is summed into y in the layout of packed weights; UNPACK adds the shares up and undoes it. */
#pragma once
#include "pack.h"

enum { CACHED_COLUMNS = 192 }; /* of the windows, which all panels go through in turn */

INLINE i64 gradient_spans(const Step *s) { return s->method == DEPTHWISE ? 1 : parts(group_panels(s), s->span); }
INLINE i64 share_floats(const Step *s) { return pack_panels(s, s->method) * panel_floats(s, s->method); }
static i64 gradient_tasks(const Step *s) { return s->shares * gradient_spans(s); }
static i64 gradient_scratch(const Step *s) {
    if (s->method == WINOGRAD) return point_count(s) * (inputs_pitch(s) + s->span * sums_pitch(s));
    return s->method == DEPTHWISE ? 0 : s->block * (s->span * PANEL + spread(gemm_depth(s)));
}

/* to (+)= the transpose of `a` (count x rows) times a panel (count x PANEL). */
INLINE void add_product(float *to, int first, const float *a, i64 a_pitch, i64 rows, const float *panel, i64 count, i64 columns,
                        const float *next, i64 next_floats) {
    Product p = {.a = a, .a_pitch = a_pitch, .b = panel, .c = to, .c_pitch = PANEL, .rows = rows, .depth = count, .slope = 1};
    p.extra = first ? 0 : to, p.extra_pitch = PANEL, p.columns = columns > LANES ? PANEL : LANES;
    p.next = next, p.next_floats = next_floats;
    product_by_columns(&p);
}

static void gemm_gradient(const Job *job, float *totals, i64 start, i64 stop, i64 first_panel, i64 end_panel) {
    const Step *s = job->step;
    const i64 depth = gemm_depth(s), pitch = s->other.pitch, columns = least(end_panel * PANEL, s->y.c) - first_panel * PANEL;
    const int in_place = is_pointwise(s) && s->x.pitch % 128; /* such a pitch would put a column in a few cache sets */
    float *gradients = job->scratch, *windows = gradients + s->block * s->span * PANEL; /* [panel][pixel][PANEL] */
    for (i64 pixel = start; pixel < stop; pixel += s->block) {
        const i64 count = least(s->block, stop - pixel);
        if (!in_place) gather_windows(job, windows, pixel, count, 0);
        for (i64 i = 0; i < count; i++)
            for (i64 c = 0; c < columns; c += LANES)
                store(gradients + (c / PANEL * s->block + i) * PANEL + c % PANEL, load(job->other + (pixel + i) * pitch + first_panel * PANEL + c));
        const float *a = in_place ? job->x + pixel * s->x.pitch : windows;
        const i64 fetched = is_pointwise(s) * parts(count * s->x.pitch, parts(depth, CACHED_COLUMNS) * parts(columns, PANEL));
        const float *next = job->x + is_pointwise(s) * (pixel + count) * s->x.pitch; /* the next block's input */
        for (i64 row = 0; row < depth; row += CACHED_COLUMNS)
            for (i64 c = 0; c < columns; c += PANEL, next += fetched)
                add_product(totals + (first_panel * PANEL + c) * depth + row * PANEL, pixel == start && !s->adds, a + row, in_place ? s->x.pitch : spread(depth),
                            least(CACHED_COLUMNS, depth - row), gradients + c * s->block, count, columns - c, next, fetched);
    }
}

/* The transposes of transform_output and transform_kernel. */
INLINE void output_back(int m, const vec y[SIDE - 2], vec s[SIDE]) {
    if (m == 2) {
        s[0] = y[0], s[1] = y[0] + y[1], s[2] = y[0] - y[1], s[3] = y[1];
    } else {
        const vec even = y[0] + y[2], odd = y[1] + y[3], far_even = y[0] + 4 * y[2], far_odd = y[1] + 4 * y[3];
        s[0] = y[0], s[1] = even + odd, s[2] = even - odd, s[3] = far_even + 2 * far_odd, s[4] = far_even - 2 * far_odd, s[5] = y[3];
    }
}

INLINE void kernel_back(int m, const vec u[SIDE], vec g[3]) {
    const vec sum = u[1] + u[2], difference = u[1] - u[2];
    if (m == 2) {
        g[0] = u[0] + sum / 2, g[1] = difference / 2, g[2] = sum / 2 + u[3];
    } else {
        const vec far_sum = u[3] + u[4], far_difference = u[3] - u[4];
        g[0] = u[0] / 4 + (far_sum / 4 - sum) * (1.f / 6), g[1] = (far_difference / 2 - difference) * (1.f / 6);
        g[2] = (far_sum - sum) * (1.f / 6) + u[5];
    }
}

INLINE void spread_gradient(int m, const Job *job, Tile t, i64 channel, float *to, i64 point_pitch) {
    const View v = job->step->other;
    const float *corner = job->other + ((t.n * v.h + t.top) * v.w + t.left) * v.pitch + channel;
    vec rows[SIDE - 2][SIDE], y[SIDE - 2], line[SIDE];
    UNROLL for (int i = 0; i < m; i++) {
        UNROLL for (int j = 0; j < m; j++) y[j] = t.top + i < v.h && t.left + j < v.w ? load(corner + (i * v.w + j) * v.pitch) : splat(0);
        output_back(m, y, rows[i]);
    }
    _Pragma("GCC unroll 1") for (int j = 0; j < m + 2; j++) {
        UNROLL for (int i = 0; i < m; i++) y[i] = rows[i][j];
        output_back(m, y, line);
        UNROLL for (int i = 0; i < m + 2; i++, to += point_pitch) store(to, line[i]);
    }
}

INLINE void winograd_gradient(int m, const Job *job, float *totals, i64 start, i64 stop, i64 first_panel, i64 end_panel) {
    const Step *s = job->step;
    const i64 points = point_count(s), pitch = sums_pitch(s), end = least(end_panel * PANEL, s->y.c);
    float *inputs = job->scratch, *gradients = inputs + points * inputs_pitch(s); /* [panel][point][tile][PANEL] */
    for (i64 tile = start; tile < stop; tile += s->block) {
        const i64 count = least(s->block, stop - tile);
        Tile t = tile_at(m, s, tile);
        spread_tiles(m, job, t, count, inputs);
        for (i64 i = 0; i < count; i++, next_tile(m, s, &t))
            for (i64 c = first_panel * PANEL; c < end; c += LANES)
                spread_gradient(m, job, t, c, gradients + (c / PANEL - first_panel) * points * pitch + i * PANEL + c % PANEL, pitch);
        for (i64 point = 0; point < points; point++)
            for (i64 panel = first_panel; panel < end_panel; panel++)
                add_product(totals + (panel * points + point) * s->x.c * PANEL, tile == start && !s->adds, inputs + point * inputs_pitch(s), spread(s->x.c),
                            s->x.c, gradients + ((panel - first_panel) * points + point) * pitch, count, s->y.c - panel * PANEL,
                            inputs + (point + 1) * inputs_pitch(s), panel == first_panel ? inputs_pitch(s) : 0);
    }
}

/* `size` taps of one kernel row at a time, from tap `tap` on. */
INLINE void depthwise_taps(int size, const Job *job, float *totals, i64 row, i64 i, i64 tap) {
    const Step s = *job->step;
    const i64 iy = row % s.y.h * s.stride_y - s.pad + i * s.dilation, hop = s.dilation * s.x.pitch;
    if (!inside(iy, s.x.h)) return;
    const float *line = job->x + (row / s.y.h * s.x.h + iy) * s.x.w * s.x.pitch;
    const i64 whole_lefts = most(s.x.w - (size - 1) * s.dilation, 0);
    for (i64 c = 0; c < s.x.c; c += LANES) {
        vec sums[5] = {0};
        const float *gradient = job->other + row * s.y.w * s.other.pitch + c;
        for (i64 ox = 0, left = tap * s.dilation - s.pad; ox < s.y.w; ox++, left += s.stride_x, gradient += s.other.pitch) {
            const float *from = line + left * s.x.pitch + c;
            const vec g = load(gradient);
            if (inside(left, whole_lefts)) {
                UNROLL for (int j = 0; j < size; j++) sums[j] += g * load(from + j * hop);
            } else {
                UNROLL for (int j = 0; j < size; j++) if (inside(left + j * s.dilation, s.x.w)) sums[j] += g * load(from + j * hop);
            }
        }
        float *to = totals + c * s.size * s.size + (i * s.size + tap) * LANES;
        UNROLL for (int j = 0; j < size; j++) store(to + j * LANES, load(to + j * LANES) + sums[j]);
    }
}

static void depthwise_gradient(const Job *job, float *totals, i64 start, i64 stop) {
    const i64 size = job->step->size;
    if (!job->step->adds) memset(totals, 0, 4 * share_floats(job->step));
    for (i64 row = start; row < stop; row++)
        for (i64 i = 0; i < size; i++)
            for (i64 tap = 0; tap < size;) {
                if (size - tap >= 5) depthwise_taps(5, job, totals, row, i, tap), tap += 5;
                else if (size - tap >= 3) depthwise_taps(3, job, totals, row, i, tap), tap += 3;
                else depthwise_taps(1, job, totals, row, i, tap), tap += 1;
            }
}

/* No share may be empty. */
static void kernel_gradient(const Job *job, i64 task) {
    const Step *s = job->step;
    const i64 share = task / gradient_spans(s), first = task % gradient_spans(s) * s->span, end = least(first + s->span, group_panels(s));
    const i64 count = s->method == DEPTHWISE ? s->batch * s->y.h : s->method == WINOGRAD ? tile_count(s) : gemm_pixels(s);
    const i64 start = count * share / s->shares, stop = count * (share + 1) / s->shares;
    float *totals = job->y + share * share_floats(s);
    if (s->method == DEPTHWISE) depthwise_gradient(job, totals, start, stop);
    else if (s->method != WINOGRAD) gemm_gradient(job, totals, start, stop, first, end);
    else if (s->tile == 2) winograd_gradient(2, job, totals, start, stop, first, end);
    else winograd_gradient(4, job, totals, start, stop, first, end);
}

INLINE vec sum_of_shares(const float *from, i64 shares, i64 pitch) {
    vec sum = load(from);
    for (i64 share = 1; share < shares; share++) sum += load(from + share * pitch);
    return sum;
}

INLINE void store_across(float *to, vec v, i64 count, i64 pitch) {
    for (i64 lane = 0; lane < count; lane++) to[lane * pitch] = v[lane];
}

static void unpack(const Job *job, i64 panel) {
    const Step *s = job->step;
    const i64 width = pack_width(s->method), inputs = s->x.c / s->groups, taps = s->size * s->size, pitch = share_floats(s);
    const int m = (int)s->tile;
    for (i64 c = 0; c < inputs; c++)
        for (i64 f = panel * width; f < least((panel + 1) * width, s->y.c); f += LANES) {
            const float *from = job->x + panel * panel_floats(s, s->method) + c * width + f % width;
            const i64 count = least(LANES, s->y.c - f);
            float *to = job->y + (f * inputs + c) * taps;
            if (s->method != WINOGRAD) {
                for (i64 tap = 0; tap < taps; tap++) store_across(to + tap, sum_of_shares(from + tap * inputs * width, s->shares, pitch), count, inputs * taps);
                continue;
            }
            vec columns[SIDE][3], u[SIDE], g[3];
            for (int j = 0; j < m + 2; j++) {
                for (int i = 0; i < m + 2; i++) u[i] = sum_of_shares(from + (j * (m + 2) + i) * inputs * PANEL, s->shares, pitch);
                kernel_back(m, u, columns[j]);
            }
            for (int i = 0; i < 3; i++) {
                for (int j = 0; j < m + 2; j++) u[j] = columns[j][i];
                kernel_back(m, u, g);
                for (int j = 0; j < 3; j++) store_across(to + 3 * i + j, g[j], count, inputs * taps);
            }
        }
}
