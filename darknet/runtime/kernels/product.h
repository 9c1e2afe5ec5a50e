/* The matrix product under every dense convolution: rows of A times one packed panel of B. */
#pragma once
#include "int8.h"

enum { DEPTH = 4096 / PANEL }; /* this much of a panel stays in the first-level cache while the rows go by */
enum { SHALLOW = 32 };         /* up to this depth, the weights are too few to be worth fetching ahead */

#if defined(__AVX512F__)
#define UNROLL_DEPTH _Pragma("GCC unroll 4")
#else
#define UNROLL_DEPTH _Pragma("GCC unroll 2")
#endif

/* How A is read: by rows, or by rows that are each in several runs; and, with fetching ahead, by rows or by columns. */
enum { BY_ROWS, BY_RUNS, BY_DEEP_ROWS, BY_COLUMNS };

/* What A and B hold, and how it is multiplied. */
enum { FLOATS, PAIRS, PAIRS_BY_VNNI, QUADS, QUADS_BY_DOT };

typedef struct {
    const float *a, *b;
    const float *start; /* the sums start from these, or from 0 */
    const float *extra; /* added after the slope, if given */
    float *c;
    i64 a_pitch, start_pitch, extra_pitch, c_pitch;
    i64 rows, depth, columns;
    const i64 *jumps; /* BY_RUNS: from the end of each run of `depth` values to the start of the next */
    i64 runs;
    const float *next; /* to be fetched meanwhile; the next weights if this is null */
    i64 next_floats;
    int type;                          /* FLOATS, PAIRS or QUADS, which `depth` counts */
    int whole;                         /* PAIRS: they have no scales, and c gets the sums as integers */
    int zero_point;                    /* QUADS: of A */
    const View *c_bytes, *extra_bytes; /* QUADS and BY_RUNS: if given, c and `extra` hold the bytes of these views */
    const float *scale;                /* QUADS: for each column */
    float step;                        /* PAIRS and BY_RUNS: undoes the scale of all of A */
    float slope;                       /* c = max(sum, slope * sum) */
} Product;

typedef vec Sums[ROWS][2]; /* a register tile */
#define FOR_EACH(r, v) UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < vectors; v++)

INLINE void multiply_floats(int rows, int vectors, int way, const Product *p, i64 row, const char *ahead, i64 pace,
                            Sums sums) {
    const i64 pitch = way == BY_COLUMNS ? 1 : p->a_pitch;
    const i64 next = way == BY_COLUMNS ? p->a_pitch : 1;
    const float *b = p->b;
    const float *a[ROWS / 3]; /* three rows per pointer, which x86 can address with one more register */
    UNROLL for (int r = 0; r < rows; r += 3) a[r / 3] = p->a + (row + r) * pitch;
    FOR_EACH(r, v) sums[r][v] = p->start ? load(p->start + (row + r) * p->start_pitch + v * LANES) : splat(0);
    for (i64 run = 0; run < (way == BY_RUNS ? p->runs : 1); run++) {
        UNROLL_DEPTH for (i64 k = p->depth; k; k--, b += PANEL, ahead += pace) {
            if (way >= BY_DEEP_ROWS) __builtin_prefetch(ahead, 0, 2);
            vec low = load(b);
            vec high = vectors > 1 ? load(b + LANES) : low;
            UNROLL for (int r = 0; r < rows; r++) {
                vec x = splat(a[r / 3][r % 3 * pitch]);
                sums[r][0] += x * low;
                if (vectors > 1) sums[r][1] += x * high;
            }
            UNROLL for (int r = 0; r < rows; r += 3) a[r / 3] += next;
        }
        if (way == BY_RUNS) {
            UNROLL for (int r = 0; r < rows; r += 3) a[r / 3] += p->jumps[run];
        }
    }
}

/* `start` is the same for all rows. A panel of quads begins with the sums of its filters. */
INLINE void multiply_integers(int type, int rows, int vectors, int way, const Product *p, i64 row, const char *ahead,
                              i64 pace, Sums sums) {
    const i64 pitch = way == BY_COLUMNS ? 1 : p->a_pitch;
    const i64 next = way == BY_COLUMNS ? p->a_pitch : 1;
    const float *b = p->b + (type >= QUADS) * PANEL;
    const float *a[ROWS / 3];
    UNROLL for (int r = 0; r < rows; r += 3) a[r / 3] = p->a + (row + r) * pitch;
    ivec totals[ROWS][2];
    const int offset = (type == QUADS_BY_DOT) * DOT_OFFSET - p->zero_point;
    FOR_EACH(r, v) totals[r][v] = type >= QUADS ? (ivec)((uvec)load(p->b + v * LANES) * (uint32_t)offset) : (ivec){0};
    for (i64 run = 0; run < (way == BY_RUNS ? p->runs : 1); run++) {
        const float *const end = b + p->depth * PANEL;
        NO_UNROLL do {
            if (way >= BY_DEEP_ROWS) __builtin_prefetch(ahead, 0, 2);
            ivec weights[2];
            UNROLL for (int v = 0; v < vectors; v++) weights[v] = (ivec)load(b + v * LANES);
            FOR_EACH(r, v) {
                const ivec word = splat_word(a[r / 3] + r % 3 * pitch);
                totals[r][v] = type >= QUADS ? add_quad_products(type == QUADS_BY_DOT, totals[r][v], word, weights[v])
                                             : add_pair_products(type == PAIRS_BY_VNNI, totals[r][v], word, weights[v]);
            }
            UNROLL for (int r = 0; r < rows; r += 3) {
                a[r / 3] += next;
                __asm__(""
                        : "+r"(a[r / 3])); /* or the compiler makes a pointer for each row, and runs out of registers */
            }
            b += PANEL;
            ahead += pace;
        }
        while (b < end);
        if (way == BY_RUNS) {
            UNROLL for (int r = 0; r < rows; r += 3) a[r / 3] += p->jumps[run];
        }
    }
    if (type >= QUADS) {
        FOR_EACH(r, v) {
            sums[r][v] =
                __builtin_convertvector(totals[r][v], vec) * load(p->scale + v * LANES) + load(p->start + v * LANES);
        }
        return;
    }
    if (p->whole) {
        FOR_EACH(r, v) sums[r][v] = (vec)totals[r][v];
        return;
    }
    /* With no branch below, the compiler fuses every row's arithmetic alike, so tiles of any height agree. */
    static const float zeros[PANEL];
    const float *start = p->start ? p->start : zeros;
    __asm__("" : "+r"(start));
    FOR_EACH(r, v) { /* a and b have come to their scales */
        const vec scaled = __builtin_convertvector(totals[r][v], vec) * load(b + v * LANES);
        sums[r][v] = scaled * (way == BY_RUNS ? p->step : a[r / 3][r % 3 * pitch]) + load(start + v * LANES);
    }
}

INLINE void store_tile_as_bytes(int rows, int vectors, const Product *p, i64 row, Sums sums) {
    const Conversion to_c = values_to_bytes(p->c_bytes);
    float *c = p->c + row * p->c_pitch;
    if (p->extra) {
        const Conversion from_extra = bytes_to_values(p->extra_bytes);
        FOR_EACH(r, v)
            sums[r][v] += convert(from_extra, load_bytes(p->extra + (row + r) * p->extra_pitch + v * LANES / 4));
    }
    FOR_EACH(r, v) sums[r][v] = convert(to_c, sums[r][v]);
    UNROLL for (int r = 0; r < rows; r++) sums[r][0] = nearest_bytes(sums[r][0], sums[r][vectors - 1]);
    if (p->columns == vectors * LANES) {
        UNROLL for (int r = 0; r < rows; r++) store_some(c + r * p->c_pitch, sums[r][0], vectors * LANES / 4);
    } else {
        UNROLL for (int r = 0; r < rows; r++) store_some(c + r * p->c_pitch, sums[r][0], quad_count(p->columns));
    }
}

INLINE void register_tile(int type, int rows, int vectors, int way, const Product *p, i64 row, const char *ahead,
                          i64 pace) {
    Sums sums;
    float *c = p->c + row * p->c_pitch;
    if ((int)LANES == LINE && type < QUADS) { /* each store fills a line of its own, and would wait for it */
        FOR_EACH(r, v) __builtin_prefetch(c + r * p->c_pitch + v * LANES, 1);
    }
    if (type == FLOATS)
        multiply_floats(rows, vectors, way, p, row, ahead, pace, sums);
    else
        multiply_integers(type, rows, vectors, way, p, row, ahead, pace, sums);
    if (p->slope != 1) {
        FOR_EACH(r, v) sums[r][v] = vec_max(p->slope * sums[r][v], sums[r][v]);
    }
    if ((type >= QUADS || way == BY_RUNS) && p->c_bytes) return store_tile_as_bytes(rows, vectors, p, row, sums);
    if (p->extra) {
        FOR_EACH(r, v) sums[r][v] += load(p->extra + (row + r) * p->extra_pitch + v * LANES);
    }
    if (p->columns == vectors * LANES) {
        FOR_EACH(r, v) store(c + r * p->c_pitch + v * LANES, sums[r][v]);
    } else if (p->columns == LANES / 2) {
        FOR_EACH(r, v) store_some(c + r * p->c_pitch, sums[r][0], LANES / 2);
    } else {
        FOR_EACH(r, v) store_some(c + r * p->c_pitch + v * LANES, sums[r][v], p->columns - v * LANES);
    }
}
#undef FOR_EACH

/* Full tiles, then the last few of nearly equal height, since a low tile leaves the multipliers idle. In a deep
 * product, the values that come next are fetched meanwhile at an even pace, so that their trip from memory overlaps
 * with the arithmetic. */
INLINE void row_tiles(int type, int vectors, int way, const Product *restrict p) {
    int tiles = (int)ceil_div(p->rows, ROWS);
    int row = 0;
    i64 pace = 0; /* bytes fetched for each step along the depth */
    if (way >= BY_DEEP_ROWS)
        pace = p->next ? ceil_div(4 * p->next_floats, tiles * p->depth) : (4 * PANEL + tiles - 1) / tiles;
    const char *ahead = (const char *)(p->next ? p->next : p->b + max(p->depth, 64) * PANEL);
    const int shared_tiles = p->rows % ROWS ? 3 : 0; /* which share the last rows evenly */
    for (; tiles > shared_tiles; tiles--, row += ROWS, ahead += pace * p->depth)
        register_tile(type, ROWS, vectors, way, p, row, ahead, pace);
    for (; tiles; tiles--, ahead += pace * p->depth) {
        const int rows = ((int)p->rows - row) / tiles;
#define TILE(n)                                                                                                        \
    case n:                                                                                                            \
        if (n <= ROWS) register_tile(type, n <= ROWS ? n : 1, vectors, way, p, row, ahead, pace);                      \
        break;
        switch (rows) {
            TILE(1)
            TILE(2)
            TILE(3)
            TILE(4)
            TILE(5)
            TILE(6)
            TILE(7)
            TILE(8)
            TILE(9)
            TILE(10)
            TILE(11)
            TILE(12)
        }
#undef TILE
        row += rows;
    }
}

OUTLINE void narrow_product(const Product *restrict p) {
    if (p->next)
        row_tiles(FLOATS, 1, BY_DEEP_ROWS, p);
    else
        row_tiles(FLOATS, 1, BY_ROWS, p);
}

OUTLINE void shallow_product(const Product *restrict p) { row_tiles(FLOATS, 2, BY_ROWS, p); }
OUTLINE void deep_product(const Product *restrict p) { row_tiles(FLOATS, 2, BY_DEEP_ROWS, p); }

INLINE void tiles_of(int type, int way, const Product *restrict p) {
    if (p->columns <= LANES)
        row_tiles(type, 1, way, p);
    else
        row_tiles(type, 2, way, p);
}

OUTLINE void product_by_runs(const Product *restrict p) { tiles_of(FLOATS, BY_RUNS, p); }
OUTLINE void pairs_by_runs(const Product *restrict p) { tiles_of(PAIRS, BY_RUNS, p); }
OUTLINE void vnni_by_runs(const Product *restrict p) { tiles_of(PAIRS_BY_VNNI, BY_RUNS, p); }

OUTLINE void product_by_columns(const Product *restrict p) { tiles_of(FLOATS, BY_COLUMNS, p); }
OUTLINE void pairs_by_columns(const Product *restrict p) { tiles_of(PAIRS, BY_COLUMNS, p); }
OUTLINE void vnni_by_columns(const Product *restrict p) { tiles_of(PAIRS_BY_VNNI, BY_COLUMNS, p); }

INLINE void integer_tiles(int type, const Product *restrict p) {
    if (p->columns <= LANES)
        row_tiles(type, 1, BY_ROWS, p);
    else
        row_tiles(type, 2, BY_DEEP_ROWS, p);
}

OUTLINE void product_of_pairs(const Product *restrict p) { integer_tiles(PAIRS, p); }
OUTLINE void product_by_vnni(const Product *restrict p) { integer_tiles(PAIRS_BY_VNNI, p); }
OUTLINE void product_of_quads(const Product *restrict p) { integer_tiles(QUADS, p); }
OUTLINE void product_by_dot(const Product *restrict p) { integer_tiles(QUADS_BY_DOT, p); }

/* A very deep product of floats goes in stages, through `partial` (rows x PANEL). */
INLINE void multiply(Product p, float *partial) {
    if (p.type == PAIRS) return has_vnni() ? product_by_vnni(&p) : product_of_pairs(&p);
    if (p.type == QUADS) return has_dot_product() ? product_by_dot(&p) : product_of_quads(&p);
    void (*product)(const Product *) = deep_product;
    if (p.columns <= LANES)
        product = narrow_product;
    else if (p.depth <= SHALLOW && !p.next)
        product = shallow_product;
    while (p.depth > DEPTH + DEPTH / 4) {
        Product stage = p;
        stage.depth = DEPTH;
        stage.columns = round_up(p.columns, LANES);
        stage.slope = 1;
        stage.extra = 0;
        stage.c = partial;
        stage.c_pitch = PANEL;
        product(&stage);
        p.a += DEPTH;
        p.b += DEPTH * PANEL;
        p.depth -= DEPTH;
        p.start = partial;
        p.start_pitch = PANEL;
    }
    product(&p);
}

/* The rows that a panel of weights of this depth takes. */
INLINE i64 panel_rows(const KernelCall *call, i64 depth) {
    if (call->int8) return call->tile ? pair_count(depth) : 1 + depth;
    if (call->int16 && (call->kind == STRIPS || call->method == STRIPS))
        return call->size * pair_count(depth / call->size) + 1;
    return call->int16 ? pair_count(depth) + 1 : depth;
}

/* A row length that does not make rows fall into the same cache sets. */
INLINE i64 padded_pitch(i64 floats) { return round_up(floats, LANES) + (floats % 256 == 0 ? LINE : 0); }
