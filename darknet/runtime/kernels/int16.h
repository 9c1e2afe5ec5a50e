/* Products of 16-bit integers, for half precision. They need no calibration, and cannot overflow.
 *
 * Each row of A and each filter is scaled by its own L2 norm. By the Cauchy-Schwarz inequality no sum then exceeds
 * ROW_NORM * FILTER_NORM, which leaves 3% of an int32 for the rounding: enough for a depth of a million.
 *
 * Value k of a row shares a 32-bit word, a *pair*, with value k + pair_count. The word after the last pair is the float
 * that undoes the scale. A panel of weights is the same by columns. So these operands are walked as floats are. */
#pragma once
#include <math.h>
#include "vector.h"

enum { ROW_NORM = 32000, FILTER_NORM = 65000 };

INLINE i64 pair_count(i64 depth) { return (depth + 1) / 2; }

/* VNNI on 256 bits has an encoding of its own, which older compilers and their assemblers do not know. */
#if defined(__AVX2__) && !defined(__AVX512F__) && (__GNUC__ >= 12 || __clang_major__ >= 19)
#define HAS_VEX_VNNI
#define VNNI_ENCODING "%{vex%} "
#else
#define VNNI_ENCODING ""
#endif

/* Whether this build and processor multiply pairs and add them to a sum in one instruction. */
INLINE int has_vnni(void) {
#if defined(__AVX512F__)
    return processor.avx512_vnni;
#elif defined(HAS_VEX_VNNI)
    return processor.avx_vnni;
#else
    return 0;
#endif
}

/* Whether pairs are faster than floats here. */
INLINE int pairs_pay(void) {
#if defined(__SSE2__)
    return 1;
#else
    return 0;
#endif
}

/* sums + the two products of each pair. As assembly, these need no flags for the compiler,
 * which also cannot reorder the additions and run out of registers. */
INLINE ivec add_pair_products(int vnni, ivec sums, ivec a, ivec b) {
#if defined(__AVX2__)
    ivec products;
    if (vnni)
        __asm__(VNNI_ENCODING "vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    else
        __asm__("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(sums), "=&v"(products) : "v"(a), "v"(b));
    return sums;
#elif defined(__SSE2__) && !defined(AVX512_SHAPES)
    __asm__("pmaddwd %2, %1; paddd %1, %0" : "+x"(sums), "+&x"(b) : "x"(a));
    return sums;
#else
    const ivec low = ((ivec)((uvec)a << 16) >> 16) * ((ivec)((uvec)b << 16) >> 16);
    const ivec high = (a >> 16) * (b >> 16);
    return (ivec)((uvec)sums + (uvec)low + (uvec)high);
#endif
}

INLINE ivec splat_word(const float *from) {
    int32_t word;
    memcpy(&word, from, sizeof word);
    return word + (ivec){0};
}

/* Adding 1.5 * 2^23 rounds to a whole number, held in the low bits. */
INLINE vec rounded_pairs(vec low, vec high, vec scale) {
    const float shift = 12582912.f;
    return (vec)(((uvec)(low * scale + shift) & 0xffff) | (uvec)(high * scale + shift) << 16);
}

INLINE vec square_roots(vec x) {
#if defined(__AVX512F__)
    return _mm512_sqrt_ps(x);
#elif defined(__AVX2__)
    return _mm256_sqrt_ps(x);
#else
    for (int lane = 0; lane < LANES; lane++) x[lane] = sqrtf(x[lane]);
    return x;
#endif
}

/* The sums of neighbouring lanes: those of a, and then those of b. */
INLINE vec add_neighbours(vec a, vec b) {
#if defined(__AVX512F__)
    const ivec even = 2 * lane_numbers();
    return _mm512_permutex2var_ps(a, (__m512i)even, b) + _mm512_permutex2var_ps(a, (__m512i)(even + 1), b);
#elif defined(__AVX2__)
    return (vec)_mm256_permute4x64_pd((__m256d)_mm256_hadd_ps(a, b), 0xd8);
#else
    vec sums;
    for (int lane = 0; lane < LANES / 2; lane++) {
        sums[lane] = a[2 * lane] + a[2 * lane + 1];
        sums[LANES / 2 + lane] = b[2 * lane] + b[2 * lane + 1];
    }
    return sums;
#endif
}

static const float LEAST_SQUARES = 1e-36f; /* keeps the scale of a row of zeros finite */

/* Each lane has the L2 norm of one of these rows, which are at most LANES. */
INLINE vec row_norms(const float *from, i64 pitch, i64 rows, i64 depth) {
    const i64 last = (depth - 1) / LANES * LANES;
    const ivec real = lane_numbers() < (int)(depth - last);
    vec squares[LANES];
    const float *row[LANES];
    UNROLL for (int r = 0; r < LANES; r++) {
        row[r] = from + min(r, rows - 1) * pitch;
        const vec tail = (vec)((ivec)load(row[r] + last) & real);
        /* With one product in each sum, the compiler has one way to fuse it, and every row is rounded alike. */
        squares[r] = tail * tail + LEAST_SQUARES;
    }
    UNROLL for (int first = 0; first < LANES; first += 4) { /* four chains at a time keep the multipliers busy */
        for (i64 k = 0; k < last && first < rows; k += LANES) {
            UNROLL for (int r = first; r < first + 4; r++) squares[r] += load(row[r] + k) * load(row[r] + k);
        }
    }
    UNROLL for (int count = LANES / 2; count; count /= 2) {
        UNROLL for (int r = 0; r < count; r++) squares[r] = add_neighbours(squares[2 * r], squares[2 * r + 1]);
    }
    return square_roots(squares[0]);
}

/* The floats that a row of pairs takes, with its scale. */
INLINE i64 pairs_pitch(i64 depth) { return round_up(pair_count(depth) + 1, LANES); }

/* From rows of `depth` floats to rows of pairs. Whatever follows an odd row meets a weight of 0. */
OUTLINE void rows_to_pairs(float *to, i64 to_pitch, const float *from, i64 from_pitch, i64 rows, i64 depth) {
    const i64 pairs = pair_count(depth);
    for (; rows > 0; rows -= LANES) {
        const vec norms = row_norms(from, from_pitch, rows, depth);
        float scales[LANES], steps[LANES];
        store(scales, (float)ROW_NORM / norms);
        store(steps, norms * (1.f / ROW_NORM));
        NO_UNROLL for (i64 r = 0; r < min(rows, LANES); r++, from += from_pitch, to += to_pitch) {
            const vec scale = splat(scales[r]);
            for (i64 k = 0; k < pairs; k += LANES)
                store(to + k, rounded_pairs(load(from + k), load(from + pairs + k), scale));
            to[pairs] = steps[r];
        }
    }
}

/* For a sum over rows: `columns` columns of floats become pairs, each column with a scale of its own in the row behind
 * them. `to` may be `from`, with the same pitch. */
INLINE void some_columns_to_pairs(int vectors, float *to, i64 to_pitch, const float *from, i64 from_pitch, i64 rows) {
#define FOR_EACH(v) UNROLL for (int v = 0; v < vectors; v++)
    const i64 pairs = pair_count(rows), whole = rows / 2;
    const float *upper = from + pairs * from_pitch;
    vec low[4], high[4];
    FOR_EACH(v) {
        const vec last = pairs > whole ? load(from + whole * from_pitch + v * LANES) : splat(0);
        low[v] = last * last;
        high[v] = splat(LEAST_SQUARES);
    }
    for (i64 k = 0; k < whole; k++)
        FOR_EACH(v) {
            const vec a = load(from + k * from_pitch + v * LANES), b = load(upper + k * from_pitch + v * LANES);
            low[v] += a * a;
            high[v] += b * b;
        }
    FOR_EACH(v) low[v] = square_roots(low[v] + high[v]) * (1.f / ROW_NORM);
    FOR_EACH(v) high[v] = 1 / low[v];
    for (i64 k = 0; k < pairs; k++)
        FOR_EACH(v) {
            const vec b = k < whole ? load(upper + k * from_pitch + v * LANES) : splat(0);
            store(to + k * to_pitch + v * LANES, rounded_pairs(load(from + k * from_pitch + v * LANES), b, high[v]));
        }
    FOR_EACH(v) store(to + pairs * to_pitch + v * LANES, low[v]);
#undef FOR_EACH
}

OUTLINE void columns_to_pairs(float *to, i64 to_pitch, const float *from, i64 from_pitch, i64 rows, i64 columns) {
    i64 c = 0;
    for (; c + 3 * LANES < columns; c += 4 * LANES)
        some_columns_to_pairs(4, to + c, to_pitch, from + c, from_pitch, rows);
    for (; c + LANES < columns; c += 2 * LANES) some_columns_to_pairs(2, to + c, to_pitch, from + c, from_pitch, rows);
    if (c < columns) some_columns_to_pairs(1, to + c, to_pitch, from + c, from_pitch, rows);
}

/* A strip's windows overlap, so they share one scale, which takes its highest value to STRIP_PEAK. A pair is two
 * neighbouring values there, and the filters get what is left of the norms' product. */
enum { STRIP_PEAK = 8191 };

/* The higher of the magnitudes, where a NaN is the highest. */
INLINE ivec higher_magnitudes(ivec highest, vec values) {
    const ivec bits = (ivec)values & INT32_MAX;
#if defined(__AVX512F__)
    return (ivec)_mm512_max_epi32((__m512i)highest, (__m512i)bits);
#else
    return (ivec)blend(bits > highest, (vec)bits, (vec)highest);
#endif
}

/* Whole vectors, as in `copy_over`. */
INLINE void values_to_int16(int16_t *to, const float *from, i64 count, float scale) {
    typedef int16_t shorts __attribute__((vector_size(2 * LANES), aligned(2)));
    for (i64 i = 0; i < count; i += LANES)
        *(shorts *)(to + i) = __builtin_convertvector((ivec)(load(from + i) * scale + 12582912.f), shorts);
}

/* From `depth` x PANEL weights to words of pairs, and their steps. Unless `run` is 0, they are for strips, whose
 * windows are runs of so many values. */
static void panel_to_pairs(float *to, const float *from, i64 depth, i64 run) {
    const i64 pairs = run ? depth / run * pair_count(run) : pair_count(depth);
    const float norm = run ? fminf(ROW_NORM / (STRIP_PEAK * sqrtf(depth)), 1) * FILTER_NORM : FILTER_NORM;
    for (i64 f = 0; f < PANEL; f += LANES) {
        vec squares = splat(LEAST_SQUARES);
        vec largest = splat(0);
        for (i64 k = 0; k < depth; k++) {
            const vec weight = load(from + k * PANEL + f);
            squares += weight * weight;
            largest = vec_max(largest, weight * weight);
        }
        const vec step = vec_max(square_roots(largest) / (float)INT16_MAX, square_roots(squares) / norm);
        for (i64 k = 0; k < pairs; k++) {
            const i64 first = run ? k / pair_count(run) * run + k % pair_count(run) * 2 : k;
            const i64 second = first + (run ? 1 : pairs);
            const vec high = (run ? second % run : second < depth) ? load(from + second * PANEL + f) : splat(0);
            store(to + k * PANEL + f, rounded_pairs(load(from + first * PANEL + f), high, 1 / step));
        }
        store(to + pairs * PANEL + f, step);
    }
}
