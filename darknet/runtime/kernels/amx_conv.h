/* Any dense convolution on AMX. A task is `block` rows of one picture, by `span` panels of filters.
 *
 * Weights are [group][panel][step][LANES words][PANEL], after one row with the sums of the filters for INT8.
 * While the matrix unit makes one set of sums, the vector units finish the set before it. */
#pragma once
#include "amx_input.h"

enum { POSITIONS_ABREAST = ABREAST / 2 };
enum { CACHED_AMX_WEIGHTS = 50000 }; /* floats */

/* A pointwise convolution takes its batch as one tall picture. */
INLINE i64 amx_height(const KernelCall *call) { return call->y.h * (is_pointwise(call) ? call->batch : 1); }
INLINE i64 amx_panel_floats(const KernelCall *call, const Staging *s) {
    return (call->int8 + step_count(s) * LANES) * PANEL;
}

static i64 amx_tasks(const KernelCall *call) {
    const i64 blocks = call->batch * call->y.h / amx_height(call) * ceil_div(amx_height(call), call->block);
    return blocks * call->groups * ceil_div(group_panels(call), call->span);
}

INLINE i64 offsets_floats(const Staging *s) { return round_up(2 * step_count(s), LINE); }

static i64 amx_scratch(const KernelCall *call) {
    const Staging s = staging_of(call);
    return offsets_floats(&s) + ceil_div(staged_bytes(call, &s, call->block), sizeof(float));
}

/* Whole output rows, with their input. */
typedef struct {
    const char *a;
    const i64 *offsets; /* of the steps */
    i64 a_pitch, steps, panel_floats;
    i64 positions, width;
    i64 pixel, group; /* of the output */
} Block;

/* Where a panel's results go, pixel after pixel, and how. */
typedef struct {
    const vec *sums; /* of the next position */
    i64 waiting;     /* the positions whose sums are stored, but not yet finished */
    i64 column, real_columns, width;
    float *y;
    const float *other;
    i64 y_pitch, other_pitch, words;
    int y_format, other_format;
    i64 activation, final;
    vec slope, scale[2], bias[2];
    ivec correction[2];
    Conversion from_other, to_y;
} Results;

INLINE vec load_as(int format, Conversion from_bytes, const float *words, int vector) {
    if (format == BYTES) return convert(from_bytes, load_bytes(words + vector * LANES / 4));
    return format == BFLOAT16 ? load_bfloat16(words + vector * LANES / 2) : load(words + vector * LANES);
}

INLINE void store_position(int vectors, const Results *r, float *y, const vec *v) {
    if (r->y_format == BYTES) {
        const vec bytes = nearest_bytes(convert(r->to_y, v[0]), convert(r->to_y, v[vectors - 1]));
        if (r->words == vectors * LANES / 4) /* a masked store would straddle cache lines */
            memcpy(y, &bytes, vectors * LANES);
        else
            store_some(y, bytes, r->words);
    } else if (r->y_format == BFLOAT16) {
        store_some(y, nearest_bfloat16(v[0], v[vectors - 1]), r->words);
    } else {
        UNROLL for (int i = 0; i < vectors; i++) store_some(y + i * LANES, v[i], r->words - i * LANES);
    }
}

/* The next few positions, in step, since each is a long chain of instructions that wait for each other.
 * `kind` is LEAKY for any slope, MISH, SWISH, LOGISTIC, or -1 for all else. */
INLINE void finish_positions(int int8, int kind, int vectors, Results *r) {
#define FOR_EACH(i) UNROLL for (int i = 0; i < POSITIONS_ABREAST * vectors; i++)
    vec v[ABREAST];
    FOR_EACH(i) {
        const int half = i % vectors;
        const vec sum = r->sums[i / vectors * 2 + half];
        const vec whole = __builtin_convertvector((ivec)((uvec)sum + (uvec)r->correction[half]), vec);
        v[i] = int8 ? whole * r->scale[half] + r->bias[half] : sum + r->bias[half];
    }
    if (kind > LEAKY) {
        roughly_smooth(kind, POSITIONS_ABREAST * vectors, v);
    } else {
        FOR_EACH(i) v[i] = kind == LEAKY ? vec_max(r->slope * v[i], v[i]) : activate_any(r->activation, v[i]);
    }
    UNROLL for (int position = 0; position < POSITIONS_ABREAST; position++) {
        vec *own = v + position * vectors;
        if (r->column < r->real_columns && position < r->waiting) {
            if (r->other) {
                UNROLL for (int i = 0; i < vectors; i++) own[i] += load_as(r->other_format, r->from_other, r->other, i);
                __builtin_prefetch(r->other + STEP_ROWS * r->other_pitch);
                r->other += r->other_pitch;
            }
            UNROLL for (int i = 0; i < vectors && kind < 0; i++) own[i] = activate_any(r->final, own[i]);
            store_position(vectors, r, r->y, own);
            prefetch_to_write(r->y + STEP_ROWS * r->y_pitch);
            if (r->y_format == FLOAT32 && vectors > 1) prefetch_to_write(r->y + STEP_ROWS * r->y_pitch + LANES);
            r->y += r->y_pitch;
        }
        r->column = r->column + 1 == r->width ? 0 : r->column + 1;
    }
    r->sums += 2 * POSITIONS_ABREAST;
    r->waiting -= POSITIONS_ABREAST;
#undef FOR_EACH
}

INLINE Results results_of(int int8, const Job *job, const Block *block, const float *weights, i64 panel) {
    const KernelCall *call = job->call;
    const i64 filters = call->y.c / call->groups;
    const i64 channel = block->group * filters + panel * PANEL;
    Results r = {
        .real_columns = call->y.w, .width = block->width, .activation = call->activation, .final = call->final};
    r.y_format = call->y.dtype;
    r.y_pitch = call->y.pitch;
    r.y = job->y + block->pixel * r.y_pitch + (channel >> r.y_format);
    r.words = ceil_div(min(PANEL, filters - panel * PANEL), 1 << r.y_format);
    r.to_y = values_to_bytes(&call->y);
    r.other_format = call->other.dtype;
    r.other_pitch = call->other.pitch;
    r.other = job->other ? job->other + block->pixel * r.other_pitch + (channel >> r.other_format) : 0;
    r.from_other = bytes_to_values(&call->other);
    r.slope = splat(is_sloped(call) ? SLOPES[call->activation] : 1);
    UNROLL for (int i = 0; i < 2; i++) {
        r.bias[i] = load(call->bias + channel + i * LANES);
        if (int8) r.scale[i] = load(call->scale + channel + i * LANES);
        if (int8) r.correction[i] = (ivec)((uvec)load(weights + i * LANES) * (uint32_t)-call->x.zero_point);
    }
    return r;
}

/* Memory that is fetched at an even pace during the steps, to be there when it is needed. */
typedef struct {
    const char *next;
    i64 lines_per_step;
} Lookahead;

/* The next panel's weights. If there are so few that they stay cached, a part of the input under the next rows. */
static Lookahead lookahead(const Job *job, const Block *block, i64 n, i64 next_oy, i64 rows, i64 panel) {
    const KernelCall *call = job->call;
    const i64 panels = group_panels(call);
    const i64 steps = ceil_div(block->positions, STEP_ROWS) * block->steps;
    if (call->span < panels || call->groups > 1 || panels * block->panel_floats > CACHED_AMX_WEIGHTS) {
        const float *weights = job->weights + (block->group * panels + panel + 1) * block->panel_floats;
        return (Lookahead){(const char *)weights, ceil_div(block->panel_floats / LINE, steps)};
    }
    const i64 line = call->x.w * call->x.pitch;
    const i64 lines_per_step = ceil_div(rows * call->stride_y * line / LINE, steps * panels);
    const float *input = job->x + (n * call->x.h + next_oy * call->stride_y) * line;
    return (Lookahead){(const char *)(input + panel * steps * lines_per_step * LINE), lines_per_step};
}

INLINE void amx_panel_as(int int8, int kind, int vectors, const Job *job, const Block *shared, i64 panel,
                         Lookahead ahead) {
    const Block block = *shared;
    const float *weights = job->weights + (block.group * group_panels(job->call) + panel) * block.panel_floats;
    const i64 per_step = ceil_div(STEP_ROWS / POSITIONS_ABREAST, block.steps);
    Results results = results_of(int8, job, &block, weights, panel);
    Accumulator accumulator;
    TileSums sums;
    for (i64 position = 0; position < block.positions; position += STEP_ROWS) {
        const StepForm form = {block.positions - position > TILE_ROWS, vectors > 1, int8};
        const char *a = block.a + position * block.a_pitch;
        const float *b = weights + int8 * PANEL;
        clear_sums(&accumulator);
        NO_UNROLL for (i64 step = 0; step < block.steps; step++, b += LANES * PANEL) {
            multiply_tiles(&accumulator, form, a + block.offsets[step], block.a_pitch, b);
            NO_UNROLL for (i64 line = 0; line < ahead.lines_per_step; line++, ahead.next += 4 * LINE)
                __builtin_prefetch(ahead.next, 0, 2);
            for (i64 i = 0; i < per_step && results.waiting > 0; i++) finish_positions(int8, kind, vectors, &results);
        }
        store_sums(&accumulator, form, sums);
        results.sums = sums[0];
        results.waiting = min(STEP_ROWS, block.positions - position);
    }
    NO_UNROLL while (results.waiting > 0) finish_positions(int8, kind, vectors, &results);
}

OUTLINE void amx_panel(const Job *job, const Block *block, i64 panel, Lookahead ahead) {
    const KernelCall *call = job->call;
    const int is_wide = call->y.c / call->groups - panel * PANEL > LANES;
#define AS(kind)                                                                                                       \
    call->int8 ? (is_wide ? amx_panel_as(1, kind, 2, job, block, panel, ahead)                                         \
                          : amx_panel_as(1, kind, 1, job, block, panel, ahead))                                        \
               : (is_wide ? amx_panel_as(0, kind, 2, job, block, panel, ahead)                                         \
                          : amx_panel_as(0, kind, 1, job, block, panel, ahead))
#ifdef HAS_AMX_INSTRUCTIONS
    if (is_sloped(call)) return AS(LEAKY);
    if (call->activation == MISH && call->final == LINEAR) return AS(MISH);
    if (call->activation == SWISH && call->final == LINEAR) return AS(SWISH);
    if (call->activation == LOGISTIC && call->final == LINEAR) return AS(LOGISTIC);
#endif
    AS(-1);
#undef AS
}

/* Some panels of one group's filters on at most `block` rows. With `is_staged`, the scratch has their input. */
static void amx_block(const Job *job, i64 n, i64 oy, i64 rows, i64 group, i64 panel, i64 end_panel, int is_staged) {
    const KernelCall *call = job->call;
    const Staging s = staging_of(call);
    i64 *offsets = (i64 *)job->scratch;
    char *staged = (char *)(job->scratch + offsets_floats(&s));
    if (!is_staged) {
        find_step_offsets(call, &s, rows, offsets);
        stage_rows(job, &s, staged, n, oy, rows, group);
    }
    const Block block = {.a = staged,
                         .offsets = offsets,
                         .a_pitch = call->stride_x * s.pixel_bytes,
                         .steps = step_count(&s),
                         .panel_floats = amx_panel_floats(call, &s),
                         .positions = (rows - 1) * s.width + call->y.w,
                         .width = s.width,
                         .pixel = (n * call->y.h + oy) * call->y.w,
                         .group = group};
    for (; panel < end_panel; panel++) amx_panel(job, &block, panel, lookahead(job, &block, n, oy + rows, rows, panel));
}

static void amx_conv(Job *job, i64 task) {
    const KernelCall *call = job->call;
    const i64 panels = group_panels(call);
    const i64 spans = ceil_div(panels, call->span);
    const i64 per_picture = ceil_div(amx_height(call), call->block);
    const i64 block = task / spans / call->groups;
    const i64 oy = block % per_picture * call->block;
    const i64 panel = task % spans * call->span;
    open_tiles();
    amx_block(job, block / per_picture, oy, min(call->block, amx_height(call) - oy), task / spans % call->groups, panel,
              min(panel + call->span, panels), job->prepared == task / spans);
    close_tiles();
    job->prepared = task / spans;
}

/* All filters on these rows of one picture, which are counted through the batch. */
static void amx_rows(const Job *job, i64 row, i64 end) {
    const KernelCall *call = job->call;
    open_tiles();
    for (; row < end; row += call->block)
        for (i64 group = 0; group < call->groups; group++)
            amx_block(job, row / call->y.h, row % call->y.h, min(call->block, end - row), group, 0, group_panels(call),
                      0);
    close_tiles();
}
