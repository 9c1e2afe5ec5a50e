/* One vector type for every instruction set, through the compiler's vector extensions.
 *
 * Loads may read up to a vector past the last channel. Every buffer has that much slack, and lanes never mix, so the
 * extra ones are simply not stored. */
#pragma once
#include <string.h>
#include "platform.h"

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

/* LANES floats per vector. A register tile is ROWS x PANEL, and must leave three registers free. */
#if defined(__AVX512F__) || defined(AVX512_SHAPES) /* the latter is for testing on other processors */
enum { LANES = 16, ROWS = 12 };
#elif defined(__AVX2__)
enum { LANES = 8, ROWS = 6 };
#elif defined(__aarch64__)
enum { LANES = 4, ROWS = 12 };
#else
enum { LANES = 4, ROWS = 6 };
#endif
enum { PANEL = 2 * LANES, LINE = 16 /* floats in a cache line */ };

#define INLINE static inline __attribute__((always_inline))
#define OUTLINE static __attribute__((noinline))
#define UNROLL _Pragma("GCC unroll 32")
#define NO_UNROLL _Pragma("GCC unroll 1")

typedef int64_t i64;
typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t ivec __attribute__((vector_size(4 * LANES)));
typedef uint32_t uvec __attribute__((vector_size(4 * LANES)));
typedef float loose_vec __attribute__((vector_size(4 * LANES), aligned(4)));

INLINE i64 min(i64 a, i64 b) { return a < b ? a : b; }
INLINE i64 max(i64 a, i64 b) { return a > b ? a : b; }
INLINE i64 ceil_div(i64 n, i64 size) { return (n + size - 1) / size; }
INLINE i64 round_up(i64 n, i64 size) { return ceil_div(n, size) * size; }
INLINE int inside(i64 i, i64 n) { return (uint64_t)i < (uint64_t)n; }

INLINE vec splat(float x) { return x - (vec){0}; }
INLINE vec load(const float *p) { return *(const loose_vec *)p; }
INLINE void store(float *p, vec v) { *(loose_vec *)p = v; }
INLINE vec blend(ivec mask, vec a, vec b) { return (vec)((mask & (ivec)a) | (~mask & (ivec)b)); }

INLINE ivec lane_numbers(void) {
    ivec numbers = {0};
    UNROLL for (int lane = 0; lane < LANES; lane++) numbers[lane] = lane;
    return numbers;
}

/* Loads the first `count` lanes, from memory that has no slack. The others are 0. */
INLINE vec load_some(const float *p, i64 count) {
    if (count >= LANES) return load(p);
    vec v = {0};
    for (i64 lane = 0; lane < count; lane++) v[lane] = p[lane];
    return v;
}

/* Stores the first `count` lanes, or all if there are more. */
INLINE void store_some(float *p, vec v, i64 count) {
    if (count >= LANES) return store(p, v);
#if defined(__AVX512F__)
    _mm512_mask_storeu_ps(p, (__mmask16)((1u << count) - 1), v);
#else /* AVX2's masked store is very slow on AMD */
    const float *lanes = (const float *)&v;
    UNROLL for (int n = LANES / 2; n; n /= 2) {
        if (count & n) {
            memcpy(p, lanes, 4 * n);
            p += n;
            lanes += n;
        }
    }
#endif
}

/* The compiler would ask for the line only to read it, unless it is told more about the processor. */
INLINE void prefetch_to_write(const float *p) {
#if defined(__AVX512F__)
    __asm__("prefetchw %0" : : "m"(*p));
#else
    __builtin_prefetch(p, 1);
#endif
}

/* In both, a NaN in b comes through. */
INLINE vec vec_max(vec a, vec b) {
#if defined(__AVX512F__)
    return _mm512_max_ps(a, b);
#elif defined(__AVX2__)
    return _mm256_max_ps(a, b);
#else
    return blend(a > b, a, b);
#endif
}

INLINE vec vec_min(vec a, vec b) {
#if defined(__AVX512F__)
    return _mm512_min_ps(a, b);
#elif defined(__AVX2__)
    return _mm256_min_ps(a, b);
#else
    return blend(a < b, a, b);
#endif
}

INLINE float highest_lane(vec v) {
#if defined(__AVX512F__)
    return _mm512_reduce_max_ps(v);
#else
    float highest = v[0];
    UNROLL for (int lane = 1; lane < LANES; lane++) highest = v[lane] > highest ? v[lane] : highest;
    return highest;
#endif
}

INLINE vec clamp(vec x, float low, float high) { return vec_min(splat(high), vec_max(splat(low), x)); }

INLINE void transpose(vec square[LANES]) {
    vec turned[LANES];
#if defined(__AVX512F__) /* four perfect shuffles */
    const ivec first = lane_numbers() / 2 + lane_numbers() % 2 * LANES;
    UNROLL for (int round = 1; round < LANES; round *= 2) {
        UNROLL for (int i = 0; i < LANES; i++) {
            const __m512i lanes = (__m512i)(first + i % 2 * LANES / 2);
            turned[i] = _mm512_permutex2var_ps(square[i / 2], lanes, square[i / 2 + LANES / 2]);
        }
        UNROLL for (int i = 0; i < LANES; i++) square[i] = turned[i];
    }
#else
    for (int i = 0; i < LANES * LANES; i++) turned[i / LANES][i % LANES] = square[i % LANES][i / LANES];
    memcpy(square, turned, sizeof turned);
#endif
}
