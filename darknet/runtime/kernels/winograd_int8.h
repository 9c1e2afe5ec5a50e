/* Winograd's F(4 x 4, 3 x 3) on bytes and 8-bit weights, with exactly the sums of the plain product.
 *
 * A transformed input is at most 100 * 255 in size, and a transformed kernel, times 24^2 to make it whole, at most
 * 144 * 128: both fit in 16 bits. All later sums may wrap around in 32 bits. They end as 9 * 64 times the true one, and
 * 9 has an inverse modulo 2^32. So the result is right while it is under 2^25 in size, which the program makes sure of.
 *
 * Neighbouring channels form a pair. Weights are [panel][point][pair][PANEL]. */
#pragma once
#include "winograd.h"

enum { TILE_SIDE = 4 };
static const uint32_t INVERSE_OF_9 = 0x38e38e39;

/* 24 times the transform of floats, but for the last point, whose missing factor of 4 the output's transform adds. */
INLINE void transform_whole_kernel(const short_vec g[3], short_vec u[SIDE]) {
    const short_vec even = g[0] + 4 * g[2];
    u[0] = 6 * g[0];
    u[1] = -4 * (g[0] + g[1] + g[2]);
    u[2] = -4 * (g[0] - g[1] + g[2]);
    u[3] = even + 2 * g[1];
    u[4] = even - 2 * g[1];
    u[5] = 6 * g[2];
}

INLINE void transform_byte_tile(int whole, const Job *job, Tile t, float *to, i64 pitch) {
    const View x = job->call->x;
    const i64 top = t.top - job->call->pad;
    const i64 left = t.left - job->call->pad;
    const float *corner = job->x + ((t.n * x.h + top) * x.w + left) * x.pitch;
    const short_vec zero = (int16_t)x.zero_point + (short_vec){0};
    for (i64 c = 0; c < x.c; c += PANEL) {
        short_vec rows[SIDE][SIDE], d[SIDE], v[SIDE];
        const float *line = corner + c / 4;
        NO_UNROLL for (int i = 0; i < SIDE; i++, line += x.w * x.pitch) {
            const i64 width = whole || inside(top + i, x.h) ? x.w : 0;
            UNROLL for (int j = 0; j < SIDE; j++) {
                d[j] = whole || inside(left + j, width) ? load_bytes_as_shorts(line + j * x.pitch) : zero;
            }
            TRANSFORM_INPUT_OF_4(d, v);
            v[1] += 6 * zero; /* takes the zero point off; in the other five it cancels out */
            UNROLL for (int j = 0; j < SIDE; j++) rows[i][j] = v[j];
        }
        float *point = to + c / 2;
        NO_UNROLL for (int j = 0; j < SIDE; j++) {
            UNROLL for (int i = 0; i < SIDE; i++) d[i] = rows[i][j];
            TRANSFORM_INPUT_OF_4(d, v);
            UNROLL for (int i = 0; i < SIDE; i++, point += pitch) store(point, (vec)v[i]);
        }
    }
}

INLINE void transform_whole_sums(uvec s[SIDE], uvec y[TILE_SIDE]) {
    s[5] *= 4;
    TRANSFORM_OUTPUT_OF_4(s, y);
}

#define FOR_EACH(j) UNROLL for (int j = 0; j < TILE_SIDE; j++)

/* With `direct`, all of the tile's columns are stored from the registers. */
INLINE void finish_whole_tile(int direct, const Job *job, Tile t, const float *sums, i64 channel, i64 count) {
    const KernelCall *call = job->call;
    const i64 pitch = sums_pitch(call);
    const i64 rows = min(TILE_SIDE, call->y.h - t.top);
    const i64 width = call->y.w;
    const i64 corner = (t.n * call->y.h + t.top) * width + t.left;
    const i64 y_pitch = call->y.pitch;
    const i64 other_pitch = call->other.pitch;
    const float slope = direct ? SLOPES[call->activation] : 1;
    const Conversion from_other = bytes_to_values(&call->other);
    const Conversion to_y = values_to_bytes(&call->y);
    const float *other = job->other;
    float *out = job->y;
    vec results[TILE_SIDE][TILE_SIDE][2];
    for (i64 c = 0; c < count; c += LANES) {
        uvec half[SIDE][TILE_SIDE], line[SIDE], y[TILE_SIDE];
        const vec scale = load(call->scale + channel + c) * (1.f / 64);
        const vec bias = load(call->bias + channel + c);
        const float *point = sums + c;
        NO_UNROLL for (int j = 0; j < SIDE; j++) {
            UNROLL for (int i = 0; i < SIDE; i++, point += pitch) line[i] = (uvec)load(point);
            transform_whole_sums(line, half[j]);
        }
        NO_UNROLL for (int i = 0; i < rows; i++) {
            const i64 pixel = corner + i * width;
            const i64 quad = (channel + c) >> 2;
            vec v[TILE_SIDE];
            UNROLL for (int j = 0; j < SIDE; j++) line[j] = half[j][i];
            transform_whole_sums(line, y);
            FOR_EACH(j) v[j] = __builtin_convertvector((ivec)(y[j] * INVERSE_OF_9), vec) * scale + bias;
            if (!direct) {
                FOR_EACH(j) results[i][j][c / LANES] = v[j];
                continue;
            }
            FOR_EACH(j) v[j] = vec_max(slope * v[j], v[j]);
            if (other) {
                FOR_EACH(j) v[j] += convert(from_other, load_bytes(other + (pixel + j) * other_pitch + quad));
            }
            FOR_EACH(j) v[j] = convert(to_y, v[j]);
            store_pixel_pair(out + pixel * y_pitch + quad, y_pitch, v[0], v[1]);
            store_pixel_pair(out + (pixel + 2) * y_pitch + quad, y_pitch, v[2], v[3]);
        }
    }
    for (i64 i = 0; i < rows && !direct; i++)
        finish(job, (const float *)results[i], PANEL, corner + i * width, min(TILE_SIDE, width - t.left), channel,
               count);
}
#undef FOR_EACH

OUTLINE void transform_byte_tiles(const Job *job, Tile t, i64 tiles, float *inputs) {
    const KernelCall *call = job->call;
    for (i64 i = 0; i < tiles; i++, next_tile(TILE_SIDE, call, &t), inputs += input_row_pitch(call)) {
        if (is_inner_tile(TILE_SIDE, call, t))
            transform_byte_tile(1, job, t, inputs, inputs_pitch(call));
        else
            transform_byte_tile(0, job, t, inputs, inputs_pitch(call));
    }
}

OUTLINE void finish_whole_tiles(const Job *job, Tile t, i64 tiles, const float *sums, i64 channel, i64 count) {
    const KernelCall *call = job->call;
    const int is_simple = is_simple_byte_store(call) && count % LANES == 0;
    for (i64 i = 0; i < tiles; i++, next_tile(TILE_SIDE, call, &t)) {
        if (is_simple && t.left + TILE_SIDE <= call->y.w)
            finish_whole_tile(1, job, t, sums + i * PANEL, channel, count);
        else
            finish_whole_tile(0, job, t, sums + i * PANEL, channel, count);
    }
}

static void winograd_int8(Job *job, i64 task) { winograd_with(transform_byte_tiles, finish_whole_tiles, job, task); }
