/* The gradient of a convolution's kernel, from its input (x) and its output's gradient (other). Ungrouped or depthwise.
 * Each share of the pixels is summed into y in the layout of packed weights; UNPACK adds the shares up and undoes it.
 */
#pragma once
#include "amx_product.h"
#include "pack.h"
#include "strips.h"

enum { CACHED_COLUMNS = 192 }; /* of the windows, which all panels go through in turn */

INLINE i64 gradient_spans(const KernelCall *call) {
    return call->method == DEPTHWISE ? 1 : ceil_div(group_panels(call), call->span);
}
INLINE i64 share_floats(const KernelCall *call) {
    return pack_panels(call, call->method) * panel_floats(call, call->method);
}
static i64 gradient_tasks(const KernelCall *call) { return call->shares * gradient_spans(call); }

/* The floats that a block's gradients take for each panel. */
INLINE i64 gradient_panel_floats(const KernelCall *call) { return round_up(call->block + 1, PANEL) * PANEL; }

static i64 gradient_scratch(const KernelCall *call) {
    if (call->method == WINOGRAD) return point_count(call) * (inputs_pitch(call) + call->span * sums_pitch(call));
    if (call->method == DEPTHWISE) return 0;
    if (call->method == STRIPS) return strips_scratch(call);
    const i64 for_amx = (call->arithmetic == ON_AMX) * CACHED_COLUMNS * amx_pitch(call->block);
    return call->span * gradient_panel_floats(call) + (call->block + 1) * padded_pitch(gemm_depth(call)) + for_amx;
}

/* p.c (+)= the transpose of p.a (count x rows) times a panel (count x PANEL), both in the form for the arithmetic. */
INLINE void add_product(i64 arithmetic, Product p, int is_first, i64 count) {
    p.slope = 1;
    p.extra = is_first ? 0 : p.c;
    p.c_pitch = p.extra_pitch = PANEL;
    p.columns = p.columns > LANES ? PANEL : LANES;
    p.depth = arithmetic == IN_FLOAT32 ? count : pair_count(count);
    if (arithmetic == IN_INT16) return has_vnni() ? vnni_by_columns(&p) : pairs_by_columns(&p);
    return arithmetic == ON_AMX ? amx_product(&p) : product_by_columns(&p);
}

/* Up to PANEL channels of some pixels' gradients, as the product reads them. */
INLINE void gather_gradients(i64 arithmetic, float *to, const float *from, i64 pitch, i64 pixels, i64 channels) {
    if (arithmetic == IN_INT16) return columns_to_pairs(to, PANEL, from, pitch, pixels, channels);
    if (arithmetic == ON_AMX) return columns_to_amx_panel(to, from, pitch, pixels, channels);
    for (i64 i = 0; i < pixels; i++) copy_over(to + i * PANEL, from + i * pitch, channels);
}

static void gemm_gradient(const Job *job, float *totals, i64 start, i64 stop, i64 first_panel, i64 end_panel) {
    const KernelCall *call = job->call;
    const i64 arithmetic = call->arithmetic;
    const i64 depth = gemm_depth(call);
    const i64 pitch = call->other.pitch;
    /* A product that reads at such a pitch would find a column in a few cache sets. */
    const int in_place = is_pointwise(call) && (call->x.pitch % 128 || arithmetic != IN_FLOAT32);
    float *gradients = job->scratch; /* [panel][pixel][PANEL] */
    float *windows = gradients + call->span * gradient_panel_floats(call);
    float *turned = windows + (call->block + 1) * padded_pitch(depth);
    for (i64 pixel = start; pixel < stop; pixel += call->block) {
        const i64 count = min(call->block, stop - pixel);
        if (!in_place) gather_windows(job, windows, pixel, count, 0);
        for (i64 panel = first_panel; panel < end_panel; panel++)
            gather_gradients(arithmetic, gradients + (panel - first_panel) * gradient_panel_floats(call),
                             job->other + pixel * pitch + panel * PANEL, pitch, count,
                             min(PANEL, call->y.c - panel * PANEL));
        const float *a = in_place ? job->x + pixel * call->x.pitch : windows;
        const i64 a_pitch = in_place ? call->x.pitch : padded_pitch(depth);
        const i64 products = ceil_div(depth, CACHED_COLUMNS) * (end_panel - first_panel);
        Product p = {.next =
                         job->x + is_pointwise(call) * (pixel + count) * call->x.pitch}; /* the next block's input */
        p.next_floats = is_pointwise(call) * ceil_div(count * call->x.pitch, products);
        for (i64 row = 0; row < depth; row += CACHED_COLUMNS) {
            p.rows = min(CACHED_COLUMNS, depth - row);
            p.a = arithmetic == ON_AMX ? turned : arithmetic == IN_INT16 ? windows + row : a + row;
            p.a_pitch = arithmetic == ON_AMX ? amx_pitch(count)
                : arithmetic == IN_INT16     ? padded_pitch(depth)
                                             : a_pitch;
            if (arithmetic == IN_INT16) columns_to_pairs(windows + row, p.a_pitch, a + row, a_pitch, count, p.rows);
            if (arithmetic == ON_AMX) columns_to_amx_rows(turned, a + row, a_pitch, count, p.rows);
            for (i64 panel = first_panel; panel < end_panel; panel++, p.next += p.next_floats) {
                p.b = gradients + (panel - first_panel) * gradient_panel_floats(call);
                p.c = totals + (panel * depth + row) * PANEL;
                p.columns = call->y.c - panel * PANEL;
                add_product(arithmetic, p, pixel == start && !call->adds, count);
            }
        }
    }
}

/* As in strips.h, the windows are read in place. `start` and `stop` count output rows. */
static void strips_gradient(const Job *job, float *totals, i64 start, i64 stop, i64 first_panel, i64 end_panel) {
    const KernelCall *call = job->call;
    const i64 run = call->size * call->x.c, width = call->y.w;
    float *gradients = job->scratch;
    float *strips = gradients + width * PANEL;
    for (i64 row = start; row < stop; row++) {
        const float *from = job->other + row * width * call->other.pitch;
        for (i64 i = 0; i < call->size; i++)
            copy_strip(job, strips + i * strip_pitch(call), row / call->y.h,
                       row % call->y.h * call->stride_y - call->pad + i, 0);
        for (i64 panel = first_panel; panel < end_panel; panel++) {
            Product p = {.a_pitch = call->stride_x * call->x.c, .b = gradients, .rows = run, .next = gradients};
            p.columns = min(PANEL, call->y.c - panel * PANEL);
            gather_gradients(IN_FLOAT32, gradients, from + panel * PANEL, call->other.pitch, width, p.columns);
            for (i64 i = 0; i < call->size; i++) {
                p.a = strips + i * strip_pitch(call);
                p.c = totals + (panel * call->size + i) * run * PANEL;
                add_product(IN_FLOAT32, p, row == start && !call->adds, width);
            }
        }
    }
}

/* The transposes of transform_output and transform_kernel. */
INLINE void output_back(int m, const vec y[SIDE - 2], vec s[SIDE]) {
    if (m == 2) {
        s[0] = y[0];
        s[1] = y[0] + y[1];
        s[2] = y[0] - y[1];
        s[3] = y[1];
    } else {
        const vec even = y[0] + y[2];
        const vec odd = y[1] + y[3];
        const vec far_even = y[0] + 4 * y[2];
        const vec far_odd = y[1] + 4 * y[3];
        s[0] = y[0];
        s[1] = even + odd;
        s[2] = even - odd;
        s[3] = far_even + 2 * far_odd;
        s[4] = far_even - 2 * far_odd;
        s[5] = y[3];
    }
}

INLINE void kernel_back(int m, const vec u[SIDE], vec g[3]) {
    const vec sum = u[1] + u[2];
    const vec difference = u[1] - u[2];
    if (m == 2) {
        g[0] = u[0] + sum / 2;
        g[1] = difference / 2;
        g[2] = sum / 2 + u[3];
    } else {
        const vec far_sum = u[3] + u[4];
        const vec far_difference = u[3] - u[4];
        g[0] = u[0] / 4 + (far_sum / 4 - sum) * (1.f / 6);
        g[1] = (far_difference / 2 - difference) * (1.f / 6);
        g[2] = (far_sum - sum) * (1.f / 6) + u[5];
    }
}

INLINE void transform_gradient_tile(int m, const Job *job, Tile t, i64 channel, float *to, i64 point_pitch) {
    const View v = job->call->other;
    const float *corner = job->other + ((t.n * v.h + t.top) * v.w + t.left) * v.pitch + channel;
    vec rows[SIDE - 2][SIDE], y[SIDE - 2], line[SIDE];
    UNROLL for (int i = 0; i < m; i++) {
        UNROLL for (int j = 0; j < m; j++) {
            y[j] = t.top + i < v.h && t.left + j < v.w ? load(corner + (i * v.w + j) * v.pitch) : splat(0);
        }
        output_back(m, y, rows[i]);
    }
    NO_UNROLL for (int j = 0; j < m + 2; j++) {
        UNROLL for (int i = 0; i < m; i++) y[i] = rows[i][j];
        output_back(m, y, line);
        UNROLL for (int i = 0; i < m + 2; i++, to += point_pitch) store(to, line[i]);
    }
}

INLINE void winograd_gradient(int m, const Job *job, float *totals, i64 start, i64 stop, i64 first_panel,
                              i64 end_panel) {
    const KernelCall *call = job->call;
    const i64 points = point_count(call);
    const i64 pitch = sums_pitch(call);
    const i64 end = min(end_panel * PANEL, call->y.c);
    float *inputs = job->scratch;
    float *gradients = inputs + points * inputs_pitch(call); /* [panel][point][tile][PANEL] */
    for (i64 tile = start; tile < stop; tile += call->block) {
        const i64 count = min(call->block, stop - tile);
        Tile t = tile_at(m, call, tile);
        transform_input_tiles(job, t, count, inputs);
        for (i64 i = 0; i < count; i++, next_tile(m, call, &t))
            for (i64 c = first_panel * PANEL; c < end; c += LANES)
                transform_gradient_tile(m, job, t, c,
                                        gradients + (c / PANEL - first_panel) * points * pitch + i * PANEL + c % PANEL,
                                        pitch);
        for (i64 point = 0; point < points; point++) {
            float *a = inputs + point * inputs_pitch(call);
            Product p = {.a = a, .a_pitch = padded_pitch(call->x.c), .rows = call->x.c, .next = a + inputs_pitch(call)};
            if (call->arithmetic == IN_INT16) columns_to_pairs(a, p.a_pitch, a, p.a_pitch, count, p.rows);
            for (i64 panel = first_panel; panel < end_panel; panel++) {
                float *b = gradients + ((panel - first_panel) * points + point) * pitch;
                p.b = b;
                p.c = totals + (panel * points + point) * call->x.c * PANEL;
                p.columns = min(PANEL, call->y.c - panel * PANEL);
                p.next_floats = panel == first_panel ? inputs_pitch(call) : 0;
                if (call->arithmetic == IN_INT16) columns_to_pairs(b, PANEL, b, PANEL, count, p.columns);
                add_product(call->arithmetic, p, tile == start && !call->adds, count);
            }
        }
    }
}

/* `size` taps of one kernel row at a time, from tap `tap` on. */
INLINE void depthwise_taps(int size, const Job *job, float *totals, i64 row, i64 i, i64 tap) {
    const KernelCall call = *job->call;
    const i64 iy = row % call.y.h * call.stride_y - call.pad + i * call.dilation;
    const i64 hop = call.dilation * call.x.pitch;
    if (!inside(iy, call.x.h)) return;
    const float *line = job->x + (row / call.y.h * call.x.h + iy) * call.x.w * call.x.pitch;
    const i64 whole_lefts = max(call.x.w - (size - 1) * call.dilation, 0);
    for (i64 c = 0; c < call.x.c; c += LANES) {
        vec sums[5] = {0};
        const float *gradient = job->other + row * call.y.w * call.other.pitch + c;
        for (i64 ox = 0, left = tap * call.dilation - call.pad; ox < call.y.w;
             ox++, left += call.stride_x, gradient += call.other.pitch) {
            const float *from = line + left * call.x.pitch + c;
            const vec g = load(gradient);
            if (inside(left, whole_lefts)) {
                UNROLL for (int j = 0; j < size; j++) sums[j] += g * load(from + j * hop);
            } else {
                UNROLL for (int j = 0; j < size; j++) {
                    if (inside(left + j * call.dilation, call.x.w)) sums[j] += g * load(from + j * hop);
                }
            }
        }
        float *to = totals + c * call.size * call.size + (i * call.size + tap) * LANES;
        UNROLL for (int j = 0; j < size; j++) store(to + j * LANES, load(to + j * LANES) + sums[j]);
    }
}

static void depthwise_gradient(const Job *job, float *totals, i64 start, i64 stop) {
    const i64 size = job->call->size;
    if (!job->call->adds) memset(totals, 0, 4 * share_floats(job->call));
    for (i64 row = start; row < stop; row++)
        for (i64 i = 0; i < size; i++)
            for (i64 tap = 0; tap < size;) {
                if (size - tap >= 5) {
                    depthwise_taps(5, job, totals, row, i, tap);
                    tap += 5;
                } else if (size - tap >= 3) {
                    depthwise_taps(3, job, totals, row, i, tap);
                    tap += 3;
                } else {
                    depthwise_taps(1, job, totals, row, i, tap);
                    tap += 1;
                }
            }
}

/* No share may be empty. */
static void kernel_gradient(const Job *job, i64 task) {
    const KernelCall *call = job->call;
    const i64 share = task / gradient_spans(call);
    const i64 first = task % gradient_spans(call) * call->span;
    const i64 end = min(first + call->span, group_panels(call));
    const i64 count = call->method == DEPTHWISE || call->method == STRIPS ? call->batch * call->y.h
        : call->method == WINOGRAD                                        ? tile_count(call)
                                                                          : gemm_pixels(call);
    const i64 start = count * share / call->shares;
    const i64 stop = count * (share + 1) / call->shares;
    float *totals = job->y + share * share_floats(call);
    if (call->arithmetic == ON_AMX) open_tiles();
    if (call->method == DEPTHWISE)
        depthwise_gradient(job, totals, start, stop);
    else if (call->method == STRIPS)
        strips_gradient(job, totals, start, stop, first, end);
    else if (call->method != WINOGRAD)
        gemm_gradient(job, totals, start, stop, first, end);
    else if (call->tile == 2)
        winograd_gradient(2, job, totals, start, stop, first, end);
    else
        winograd_gradient(4, job, totals, start, stop, first, end);
    if (call->arithmetic == ON_AMX) close_tiles();
}

INLINE vec sum_of_shares(const float *from, i64 shares, i64 pitch) {
    vec sum = load(from);
    for (i64 share = 1; share < shares; share++) sum += load(from + share * pitch);
    return sum;
}

INLINE void unpack_points(int m, const KernelCall *call, vec *taps, const float *from, i64 share_pitch) {
    vec columns[SIDE][3], u[SIDE], g[3];
    NO_UNROLL for (int j = 0; j < m + 2; j++) {
        UNROLL for (int i = 0; i < m + 2; i++) {
            u[i] = sum_of_shares(from + (j * (m + 2) + i) * call->x.c * PANEL, call->shares, share_pitch);
        }
        kernel_back(m, u, columns[j]);
    }
    UNROLL for (int i = 0; i < 3; i++) {
        UNROLL for (int j = 0; j < m + 2; j++) u[j] = columns[j][i];
        kernel_back(m, u, g);
        UNROLL for (int j = 0; j < 3; j++) taps[3 * i + j] = g[j];
    }
}

static void unpack(const Job *job, i64 panel) {
    const KernelCall *call = job->call;
    const i64 width = pack_width(call->method);
    const i64 inputs = call->x.c / call->groups;
    const i64 taps = call->size * call->size;
    const i64 pitch = share_floats(call);
    vec own[TURNED_ROWS] = {0};
    for (i64 start = 0; start < inputs * taps; start += TURNED_ROWS)
        for (i64 f = panel * width; f < min((panel + 1) * width, call->y.c); f += LANES) {
            const float *from = job->x + panel * panel_floats(call, call->method) + f % width;
            const i64 rows = min(TURNED_ROWS, inputs * taps - start);
            for (i64 row = 0; row < rows; row += call->method == WINOGRAD ? 9 : 1) {
                const i64 c = (start + row) / taps, tap = (start + row) % taps;
                if (call->method != WINOGRAD)
                    own[row] = sum_of_shares(from + (tap * inputs + c) * width, call->shares, pitch);
                else if (call->tile == 2)
                    unpack_points(2, call, own + row, from + c * PANEL, pitch);
                else
                    unpack_points(4, call, own + row, from + c * PANEL, pitch);
            }
            for (i64 row = 0; row < rows; row += LANES) {
                transpose(own + row);
                for (i64 i = 0; i < min(LANES, call->y.c - f); i++)
                    store_some(job->y + (f + i) * inputs * taps + start + row, own[row + i], rows - row);
            }
        }
}
