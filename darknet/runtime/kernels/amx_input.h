/* The input of a convolution on AMX: some rows of the map, *staged* in the scratch as bfloat16 or bytes.
 *
 * They have their padding there, so that the windows need no gathering. With a row's end running on into the next row,
 * every window lies the same distance from the one before it. These *positions* are the rows of A. Those whose
 * windows straddle two rows are computed too, and dropped. With a vertical stride, every stride-th row goes into the
 * same *plane*, to keep that true. */
#pragma once
#include "amx.h"
#include "gemm.h"

typedef struct {
    i64 value_bytes, channels; /* of one group */
    int is_packed;             /* a pixel is no whole number of tile rows, so a row of the window is read as one run */
    i64 runs, chunks;          /* a window is `runs` runs, each of `chunks` tile rows */
    i64 pixel_bytes;
    i64 width; /* the positions in a row */
    i64 row_bytes, planes, extra_rows;
} Staging;

INLINE Staging staging_of(const KernelCall *call) {
    Staging s = {.value_bytes = call->int8 ? 1 : 2, .channels = call->x.c / call->groups};
    const i64 bytes = s.channels * s.value_bytes;
    s.is_packed = bytes % TILE_BYTES && call->size > 1 && call->dilation == 1;
    s.runs = s.is_packed ? call->size : call->size * call->size;
    s.chunks = ceil_div(s.is_packed ? call->size * bytes : bytes, TILE_BYTES);
    /* With an odd number of cache lines, a tile's rows fall into different sets. */
    s.pixel_bytes = s.is_packed ? bytes : (s.chunks > 2 ? s.chunks | 1 : s.chunks) * TILE_BYTES;
    const i64 reach = (call->size - 1) * call->dilation;
    /* The padding on the right is the next row's on the left. */
    const i64 pixels = min((call->y.w - 1) * call->stride_x + reach + 1, call->pad + call->x.w);
    s.width = max(call->y.w, ceil_div(pixels, call->stride_x));
    s.row_bytes = s.width * call->stride_x * s.pixel_bytes;
    s.planes = min(call->stride_y, reach + 1);
    s.extra_rows = reach / call->stride_y;
    return s;
}

INLINE i64 step_count(const Staging *s) { return s->runs * s->chunks; }

/* Dropped positions read up to this far behind the last row. */
INLINE i64 staged_bytes(const KernelCall *call, const Staging *s, i64 rows) {
    const i64 behind = (STEP_ROWS * call->stride_x + (call->size - 1) * call->dilation + call->pad) * s->pixel_bytes;
    return s->planes * (rows + s->extra_rows) * s->row_bytes + behind + 2 * TILE_BYTES;
}

/* Where each step reads, from the window's corner. The taps go round first, as they share most of their lines. */
static void find_step_offsets(const KernelCall *call, const Staging *s, i64 rows, i64 *offsets) {
    for (i64 run = 0; run < s->runs; run++) {
        const i64 down = (s->is_packed ? run : run / call->size) * call->dilation;
        const i64 across = (s->is_packed ? 0 : run % call->size) * call->dilation;
        const i64 row = down % call->stride_y * (rows + s->extra_rows) + down / call->stride_y;
        for (i64 chunk = 0; chunk < s->chunks; chunk++)
            offsets[chunk * s->runs + run] = row * s->row_bytes + across * s->pixel_bytes + chunk * TILE_BYTES;
    }
}

/* Which of all the steps' values meets this weight. */
INLINE i64 place_of_weight(const KernelCall *call, const Staging *s, i64 tap, i64 channel) {
    const i64 per_chunk = TILE_BYTES / s->value_bytes;
    const i64 run = s->is_packed ? tap / call->size : tap;
    const i64 index = (s->is_packed ? tap % call->size * s->channels : 0) + channel;
    return (index / per_chunk * s->runs + run) * per_chunk + index % per_chunk;
}

/* Whole vectors, as in copy_or_fill. */
INLINE void fill_bytes(char *to, vec fill, i64 count) {
    copy_or_fill((float *)to, 0, fill, ceil_div(count, sizeof(float)));
}

/* `pieces` stretches of `bytes` staged bytes, each filled up with zeros to a whole vector. */
INLINE void stage_pieces(int rounds, char *to, i64 to_pitch, const float *from, i64 from_pitch, i64 pieces, i64 bytes) {
    const i64 last = (bytes - 1) / TILE_BYTES * LANES;
    const i64 real_bytes = bytes - last * (i64)sizeof(float);
    static const uint8_t masks[2 * TILE_BYTES] = {[0 ... TILE_BYTES - 1] = 255};
    const ivec real = (ivec)load((const float *)(masks + TILE_BYTES - real_bytes));
#define VECTOR_AT(i) (rounds ? nearest_bfloat16(load(from + 2 * (i)), load(from + 2 * (i) + LANES)) : load(from + (i)))
    for (; pieces > 0; pieces--, to += to_pitch, from += from_pitch) {
        for (i64 i = 0; i < last; i += LANES) {
            store((float *)to + i, VECTOR_AT(i));
            __asm__(""); /* as in copy_or_fill */
        }
        store((float *)to + last, (vec)((ivec)VECTOR_AT(last) & real));
    }
#undef VECTOR_AT
}

INLINE void stage_pixels(const View *x, const Staging *s, char *to, const float *from, i64 pixels) {
    const i64 bytes = s->channels * s->value_bytes;
    const int is_one_piece = s->pixel_bytes == bytes && s->channels == x->pitch << x->dtype;
    const i64 pieces = is_one_piece ? pixels > 0 : pixels;
    const i64 piece_bytes = is_one_piece ? max(pixels, 1) * bytes : bytes;
    if (x->dtype == FLOAT32)
        stage_pieces(1, to, s->pixel_bytes, from, x->pitch, pieces, piece_bytes);
    else
        stage_pieces(0, to, s->pixel_bytes, from, x->pitch, pieces, piece_bytes);
}

/* The input under `rows` rows of the output, from row oy of picture n on. It reads no other rows. */
OUTLINE void stage_rows(const Job *job, const Staging *s, char *to, i64 n, i64 oy, i64 rows, i64 group) {
    const KernelCall *call = job->call;
    const View x = call->x;
    const vec padding = padding_of(&x);
    const float *picture = job->x + n * x.h * x.w * x.pitch + (group * s->channels >> x.dtype);
    if (is_pointwise(call)) return stage_pixels(&x, s, to, picture + oy * x.w * x.pitch, rows * x.w);
    const i64 top = oy * call->stride_y - call->pad;
    const i64 bottom = min(top + (rows - 1) * call->stride_y + (call->size - 1) * call->dilation + 1, x.h);
    const i64 pixels = s->width * call->stride_x;
    for (i64 plane = 0; plane < s->planes; plane++)
        for (i64 row = 0; row < rows + s->extra_rows; row++, to += s->row_bytes) {
            const i64 iy = top + plane + row * call->stride_y;
            const i64 before = min(call->pad, pixels);
            const i64 real = iy >= 0 && iy < bottom ? min(x.w, pixels - before) : 0;
            fill_bytes(to, padding, before * s->pixel_bytes);
            stage_pixels(&x, s, to + before * s->pixel_bytes, picture + iy * x.w * x.pitch, real);
            fill_bytes(to + (before + real) * s->pixel_bytes, padding, (pixels - before - real) * s->pixel_bytes);
        }
    fill_bytes(to, padding, call->pad * s->pixel_bytes + TILE_BYTES);
}
