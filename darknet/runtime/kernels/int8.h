/* Maps of bytes, and their products with 8-bit weights.
 *
 * Four neighbouring channels share a 32-bit word, a *quad*, so these operands are walked as floats are. What follows a
 * map's last channel in its word meets a weight of 0. All sums are exact, and so the same on every processor. */
#pragma once
#include "call.h"
#include "int16.h"

typedef int16_t short_vec __attribute__((vector_size(4 * LANES)));
typedef uint16_t unsigned_short_vec __attribute__((vector_size(4 * LANES)));
typedef uint8_t byte_vec __attribute__((vector_size(4 * LANES)));

INLINE i64 quad_count(i64 channels) { return (channels + 3) / 4; }

/* Whether this build and processor multiply quads and add them to a sum in one instruction. */
INLINE int has_dot_product(void) { return processor.neon_dot_product || has_vnni(); }

/* What the dot product takes off each byte: NEON's has two signed operands. */
#if defined(__aarch64__)
enum { DOT_OFFSET = 128 };
#else
enum { DOT_OFFSET = 0 };
#endif

#if defined(__ARM_FEATURE_DOTPROD)
#define ALLOW_DOT_PRODUCT ""
#else /* the assembler must be told of it */
#define ALLOW_DOT_PRODUCT ".arch armv8.2-a+dotprod\n"
#endif

#if defined(__clang__) /* given the choice, it would always go through memory */
#define REGISTER_OR_MEMORY "v"
#else
#define REGISTER_OR_MEMORY "vm"
#endif

/* sums + the four products of each quad of unsigned bytes and signed weights. */
INLINE ivec add_quad_products(int dot, ivec sums, ivec bytes, ivec weights) {
#if defined(__AVX2__)
    ivec products;
    if (dot) {
        __asm__(VNNI_ENCODING "vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(bytes), "v"(weights));
    } else { /* the first step would saturate if two neighbouring weights added up to more than 128 */
        const ivec ones = 0x10001 + (ivec){0};
        __asm__("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
                : "+v"(sums), "=&v"(products)
                : "v"(bytes), REGISTER_OR_MEMORY(weights), "v"(ones));
    }
    return sums;
#else
#if defined(__aarch64__)
    if (dot) {
        const byte_vec centred = (byte_vec)bytes ^ DOT_OFFSET;
        __asm__(ALLOW_DOT_PRODUCT "sdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(centred), "w"(weights));
        return sums;
    }
#endif
    (void)dot;
    const ivec even_bytes = (ivec)((unsigned_short_vec)bytes & 255);
    const ivec odd_bytes = (ivec)((unsigned_short_vec)bytes >> 8);
    sums = add_pair_products(0, sums, even_bytes, (ivec)((short_vec)((unsigned_short_vec)weights << 8) >> 8));
    return add_pair_products(0, sums, odd_bytes, (ivec)((short_vec)weights >> 8));
#endif
}

/* LANES bytes, as floats. */
INLINE vec load_bytes(const float *quads) {
#if defined(__AVX512F__)
    return _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)quads)));
#elif defined(__AVX2__)
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)quads)));
#else
    uint8_t bytes __attribute__((vector_size(LANES)));
    memcpy(&bytes, quads, sizeof bytes);
    return __builtin_convertvector(__builtin_convertvector(bytes, ivec), vec);
#endif
}

/* PANEL bytes, in 16 bits each. */
INLINE short_vec load_bytes_as_shorts(const float *quads) {
#if defined(__AVX512F__)
    return (short_vec)_mm512_cvtepu8_epi16(_mm256_loadu_si256((const void *)quads));
#elif defined(__AVX2__)
    return (short_vec)_mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)quads));
#else
    uint8_t bytes __attribute__((vector_size(PANEL)));
    memcpy(&bytes, quads, sizeof bytes);
    return __builtin_convertvector(bytes, short_vec);
#endif
}

/* The nearest bytes to the lanes of `low` and then of `high`, in the first half of the result. */
INLINE vec nearest_bytes(vec low, vec high) {
#if defined(__AVX512F__)
    const __m512i shorts = _mm512_packs_epi32(_mm512_cvtps_epi32(low), _mm512_cvtps_epi32(high));
    const ivec order = {0, 4, 8, 12, 1, 5, 9, 13};
    return (vec)_mm512_permutexvar_epi32((__m512i)order, _mm512_packus_epi16(shorts, shorts));
#elif defined(__AVX2__)
    const __m256i shorts = _mm256_packs_epi32(_mm256_cvtps_epi32(low), _mm256_cvtps_epi32(high));
    const ivec order = {0, 4, 1, 5};
    return (vec)_mm256_permutevar8x32_epi32(_mm256_packus_epi16(shorts, shorts), (__m256i)order);
#elif defined(__SSE2__) && !defined(AVX512_SHAPES)
    const __m128i shorts = _mm_packs_epi32(_mm_cvtps_epi32(low), _mm_cvtps_epi32(high));
    return (vec)_mm_packus_epi16(shorts, shorts);
#elif defined(__aarch64__)
    const uint8x8_t bytes = vqmovun_s16(vqmovn_high_s32(vqmovn_s32(vcvtnq_s32_f32(low)), vcvtnq_s32_f32(high)));
    return (vec)vcombine_u8(bytes, bytes);
#else
    const float shift = 12582912.f; /* adding 1.5 * 2^23 rounds to a whole number, held in the low bits */
    const uvec whole[] = {(uvec)(clamp(low, 0, 255) + shift), (uvec)(clamp(high, 0, 255) + shift)};
    byte_vec bytes = {0};
    for (int i = 0; i < PANEL; i++) bytes[i] = (uint8_t)whole[i / LANES][i % LANES];
    return (vec)bytes;
#endif
}

/* The nearest bytes to one vector of each of two pixels, which lie `pitch` apart. */
INLINE void store_pixel_pair(float *to, i64 pitch, vec first, vec second) {
    typedef uint8_t __attribute__((vector_size(LANES))) Part;
    const union {
        vec whole;
        Part parts[4];
    } bytes = {nearest_bytes(first, second)};
    memcpy(to, &bytes.parts[0], LANES);
    memcpy(to + pitch, &bytes.parts[1], LANES);
}

INLINE vec max_bytes(vec a, vec b) {
#if defined(__AVX512F__)
    return (vec)_mm512_max_epu8((__m512i)a, (__m512i)b);
#elif defined(__AVX2__)
    return (vec)_mm256_max_epu8((__m256i)a, (__m256i)b);
#else
    return blend((ivec)((byte_vec)a > (byte_vec)b), a, b);
#endif
}

/* factor * x + offset: from a view's bytes to their values, or back. */
typedef struct {
    vec factor, offset;
} Conversion;

INLINE Conversion bytes_to_values(const View *view) {
    return (Conversion){splat(view->step), splat(-view->step * (float)view->zero_point)};
}
INLINE Conversion values_to_bytes(const View *view) {
    return (Conversion){splat(1 / view->step), splat((float)view->zero_point)};
}
INLINE vec convert(Conversion how, vec x) { return how.factor * x + how.offset; }

/* What lies outside a map: the value 0. */
INLINE vec padding_of(const View *view) {
    return holds_bytes(view) ? (vec)((uint8_t)view->zero_point + (byte_vec){0}) : splat(0);
}
