/* Intel's matrix unit, AMX, for bfloat16 and for bytes. Builds without it have a slow stand-in, for the tests.
 *
 * A tile is TILE_ROWS rows of one vector. Each step multiplies two tiles of A by LANES rows of a panel of B, and adds
 * the result to two by two tiles of sums. A 32-bit word holds two bfloat16 or four bytes, which are neighbours. */
#pragma once
#include "int8.h"

#if defined(__AVX512F__) && (__GNUC__ >= 11 || __clang_major__ >= 12)
#define HAS_AMX_INSTRUCTIONS
#endif

enum { TILE_ROWS = 16, STEP_ROWS = 2 * TILE_ROWS, TILE_BYTES = sizeof(vec) /* of a row */ };

typedef vec TileSums[STEP_ROWS][2];

/* Which of the four tiles of sums are wanted besides the first, and whether the operands are bytes. */
typedef struct {
    int is_tall, is_wide, int8;
} StepForm;

#ifdef HAS_AMX_INSTRUCTIONS /* as assembly, they need no flags for the compiler */

INLINE int request_amx(void) { return is_amx_granted(); }

INLINE void open_tiles(void) {
    static const struct {
        uint8_t palette, reserved[15];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } shapes = {.palette = 1, .row_bytes = {[0 ... 7] = TILE_BYTES}, .rows = {[0 ... 7] = TILE_ROWS}};
    __asm__ volatile("ldtilecfg %0" : : "m"(shapes));
}

INLINE void close_tiles(void) { __asm__ volatile("tilerelease"); }

/* Tiles 0 to 3 are the sums, 4 and 5 are from A, and 6 and 7 from B. */
#define LOAD_TILE(tile, from, pitch)                                                                                   \
    __asm__ volatile("tileloadd (%0,%1,1), %%tmm" #tile : : "r"(from), "r"((i64)(pitch)) : "memory")
#define STORE_TILE(tile, to)                                                                                           \
    __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1,1)" : : "r"(to), "r"((i64)2 * TILE_BYTES) : "memory")
#define CLEAR_TILE(tile) __asm__ volatile("tilezero %tmm" #tile)
#define ADD_PRODUCT(sums, a, b)                                                                                        \
    do {                                                                                                               \
        if (form.int8)                                                                                                 \
            __asm__ volatile("tdpbusd %tmm" #b ", %tmm" #a ", %tmm" #sums);                                            \
        else                                                                                                           \
            __asm__ volatile("tdpbf16ps %tmm" #b ", %tmm" #a ", %tmm" #sums);                                          \
    } while (0)

typedef struct {
} Accumulator; /* it is in the registers */

INLINE void clear_sums(Accumulator *accumulator) {
    (void)accumulator;
    CLEAR_TILE(0);
    CLEAR_TILE(1);
    CLEAR_TILE(2);
    CLEAR_TILE(3);
}

/* Each operand is cleared as soon as it has been used. That costs nothing, and while the core's other hardware thread
 * is busy, a step takes little more than half as long for it (measured on Emerald Rapids). */
INLINE void multiply_tiles(Accumulator *accumulator, StepForm form, const char *a, i64 a_pitch, const float *b) {
    (void)accumulator;
    LOAD_TILE(4, a, a_pitch);
    LOAD_TILE(6, b, 2 * TILE_BYTES);
    ADD_PRODUCT(0, 4, 6);
    if (form.is_wide) {
        LOAD_TILE(7, b + LANES, 2 * TILE_BYTES);
        ADD_PRODUCT(1, 4, 7);
    }
    CLEAR_TILE(4);
    if (form.is_tall) {
        LOAD_TILE(5, a + TILE_ROWS * a_pitch, a_pitch);
        ADD_PRODUCT(2, 5, 6);
    }
    CLEAR_TILE(6);
    if (form.is_tall && form.is_wide) ADD_PRODUCT(3, 5, 7);
    CLEAR_TILE(5);
    CLEAR_TILE(7);
}

INLINE void store_sums(Accumulator *accumulator, StepForm form, TileSums to) {
    (void)accumulator;
    STORE_TILE(0, &to[0][0]);
    if (form.is_wide) STORE_TILE(1, &to[0][1]);
    if (form.is_tall) STORE_TILE(2, &to[TILE_ROWS][0]);
    if (form.is_tall && form.is_wide) STORE_TILE(3, &to[TILE_ROWS][1]);
}
#undef LOAD_TILE
#undef STORE_TILE
#undef CLEAR_TILE
#undef ADD_PRODUCT

/* The nearest bfloat16 to the lanes of `low` and then of `high`. */
INLINE vec nearest_bfloat16(vec low, vec high) {
    vec both;
    __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(both) : "v"(low), "v"(high));
    return both;
}

#else

static int request_amx(void) { return 0; }
INLINE void open_tiles(void) {}
INLINE void close_tiles(void) {}

typedef struct {
    TileSums sums;
} Accumulator;

INLINE void clear_sums(Accumulator *accumulator) { memset(accumulator, 0, sizeof *accumulator); }

OUTLINE void multiply_tiles(Accumulator *accumulator, StepForm form, const char *a, i64 a_pitch, const float *b) {
    for (int row = 0; row < TILE_ROWS << form.is_tall; row++)
        for (int v = 0; v <= form.is_wide; v++)
            for (int k = 0; k < LANES; k++) {
                const uvec word = (uvec)splat_word((const float *)(a + row * a_pitch) + k);
                const uvec weights = (uvec)load(b + k * PANEL + v * LANES);
                vec *sum = &accumulator->sums[row][v];
                if (form.int8)
                    *sum = (vec)add_quad_products(0, (ivec)*sum, (ivec)word, (ivec)weights);
                else
                    *sum +=
                        (vec)(word << 16) * (vec)(weights << 16) + (vec)(word >> 16 << 16) * (vec)(weights >> 16 << 16);
            }
}

INLINE void store_sums(Accumulator *accumulator, StepForm form, TileSums to) {
    (void)form;
    memcpy(to, accumulator->sums, sizeof(TileSums));
}

OUTLINE vec nearest_bfloat16(vec low, vec high) {
    const vec floats[] = {low, high};
    unsigned_short_vec both;
    for (int i = 0; i < PANEL; i++) {
        const uint32_t bits = ((uvec)floats[i / LANES])[i % LANES];
        both[i] = isnan(floats[i / LANES][i % LANES]) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    }
    return (vec)both;
}

#endif

/* LANES bfloat16, as floats. */
INLINE vec load_bfloat16(const float *words) {
#if defined(__AVX512F__)
    return (vec)((uvec)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)words)) << 16);
#else
    uint16_t halves __attribute__((vector_size(2 * LANES)));
    memcpy(&halves, words, sizeof halves);
    return (vec)(__builtin_convertvector(halves, uvec) << 16);
#endif
}

INLINE vec max_bfloat16(vec a, vec b) {
    const uvec even = (uvec)vec_max((vec)((uvec)a << 16), (vec)((uvec)b << 16));
    const uvec odd = (uvec)vec_max((vec)((uvec)a & 0xffff0000), (vec)((uvec)b & 0xffff0000));
    return (vec)(odd | even >> 16);
}
