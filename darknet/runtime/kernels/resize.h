/* From grey, BGR or BGRA bytes to grey, RGB or RGBA floats in 0..1, resized as Darknet does it: bilinear, with the
 * corners aligned. `other` has the size of the whole resized picture, and y is the part of it that is kept.
 * x.pitch is the source's bytes per row; y.pitch is the floats per row of the canvas that y lies on. */
#pragma once
#include "call.h"

/* Two rows of BGR bytes, and their weights in the row between them. */
typedef struct {
    const uint8_t *above, *below;
    float upper_weight, lower_weight;
} RowPair;

#if defined(__AVX512F__)

/* The 8 bytes from each of four pixels, one in each quarter. */
INLINE __m512i load_four_pairs(const uint8_t *row, const int32_t *lefts) {
    __m512i bytes = {0};
    UNROLL for (int i = 0; i < 4; i++) {
        long long pair;
        memcpy(&pair, row + 3 * (i64)lefts[i], sizeof pair);
        bytes = i ? _mm512_mask_set1_epi64(bytes, 3 << 2 * i, pair) : _mm512_set1_epi64(pair);
    }
    return bytes;
}

/* The left (0) or right (1) pixel of each pair as RGB, with a spare value. */
INLINE vec as_rgb(__m512i pairs, int side) {
    const ivec bytes = ((2 - lane_numbers() % 4) & 3) + 3 * side;
    return _mm512_cvtepi32_ps(_mm512_shuffle_epi8(pairs, (__m512i)(bytes | ~255)));
}

/* LANES pixels as RGB, each between a left pixel and its neighbour. */
INLINE void blend_pixels(float *to, RowPair rows, const int32_t *lefts, vec right_weights) {
    __asm__("" : : "r"(lefts) : "memory"); /* loading them is quicker than taking them out of their vector */
    UNROLL for (int first = 0; first < LANES; first += 4) {
        const __m512i upper = load_four_pairs(rows.above, lefts + first);
        const __m512i lower = load_four_pairs(rows.below, lefts + first);
        const vec left = as_rgb(upper, 0) * rows.upper_weight + as_rgb(lower, 0) * rows.lower_weight;
        const vec right = as_rgb(upper, 1) * rows.upper_weight + as_rgb(lower, 1) * rows.lower_weight;
        const vec weights = _mm512_permutexvar_ps((__m512i)(first + lane_numbers() / 4), right_weights);
        const vec rgb = _mm512_permutexvar_ps((__m512i)(lane_numbers() * 4 / 3), left + (right - left) * weights);
        store_some(to + 3 * first, rgb, 12);
    }
}

#else

typedef float quad __attribute__((vector_size(16)));

/* Two neighbouring pixels as RGB, each with a spare value. */
typedef struct {
    quad left, right;
} PixelPair;

/* The pair that starts at this byte, blended between the rows. */
INLINE PixelPair blend_rows(RowPair rows, i64 offset) {
    const uint8_t *above = rows.above + offset;
    const uint8_t *below = rows.below + offset;
#if defined(__AVX2__)
    const __m256 upper = _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)above)));
    const __m256 lower = _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)below)));
    const __m256 bgr = upper * rows.upper_weight + lower * rows.lower_weight;
    const __m256 rgb = _mm256_permutevar8x32_ps(bgr, _mm256_setr_epi32(2, 1, 0, 0, 5, 4, 3, 3));
    return (PixelPair){_mm256_castps256_ps128(rgb), _mm256_extractf128_ps(rgb, 1)};
#else
    const quad upper[] = {{above[2], above[1], above[0]}, {above[5], above[4], above[3]}};
    const quad lower[] = {{below[2], below[1], below[0]}, {below[5], below[4], below[3]}};
    return (PixelPair){upper[0] * rows.upper_weight + lower[0] * rows.lower_weight,
                       upper[1] * rows.upper_weight + lower[1] * rows.lower_weight};
#endif
}

INLINE void blend_pixels(float *to, RowPair rows, const int32_t *lefts, vec right_weights) {
    float weights[LANES];
    store(weights, right_weights);
    NO_UNROLL for (int lane = 0; lane < LANES; lane++) {
        const PixelPair pair = blend_rows(rows, 3 * (i64)lefts[lane]);
        const quad rgb = pair.left + (pair.right - pair.left) * weights[lane];
        memcpy(to + 3 * lane, &rgb, sizeof rgb);
    }
}

#endif

INLINE float step_between(i64 from, i64 to) { return to > 1 ? (float)(from - 1) / (float)(to - 1) : 0; }

static void resize(const Job *job, i64 oy) {
    const KernelCall *call = job->call;
    const View x = call->x;
    const View y = call->y;
    const i64 skip_x = call->skip_x;
    const float across = step_between(x.w, call->other.w);
    const float down = step_between(x.h, call->other.h);
    const float at_y = (float)(oy + call->skip_y) * down;
    const i64 top = min((i64)at_y, x.h - 1);
    const float lower_weight = (at_y - (float)top) / 255;
    const float upper_weight = 1.f / 255 - lower_weight;
    const uint8_t *above = (const uint8_t *)job->x + top * x.pitch;
    const uint8_t *below = above + (top + 1 < x.h) * x.pitch;
    float *to = job->y + oy * y.pitch;
    const uint8_t *next_above = above + ((i64)(at_y + down) - top) * x.pitch;
    int ox = 0;
    /* LANES pixels at a time. Each reads eight bytes and writes four floats, so the spare ones must be in the row. */
    for (; x.c == 3 && ox + LANES < y.w; ox += LANES) {
        const vec at = __builtin_convertvector(lane_numbers() + (int)(ox + skip_x), vec) * across;
        const ivec left = __builtin_convertvector(at, ivec);
        if (left[LANES - 1] + 2 >= x.w) break;
        int32_t lefts[LANES];
        memcpy(lefts, &left, sizeof left);
        UNROLL for (int line = 0; line < 3 * LANES; line += LINE) { /* the next row's */
            __builtin_prefetch(next_above + 3 * left[0] + 4 * line, 0, 2);
            __builtin_prefetch(next_above + x.pitch + 3 * left[0] + 4 * line, 0, 2);
            prefetch_to_write(to + y.pitch + 3 * ox + line);
        }
        const RowPair rows = {above, below, upper_weight, lower_weight};
        blend_pixels(to + 3 * ox, rows, lefts, at - __builtin_convertvector(left, vec));
    }
    for (; ox < y.w; ox++) {
        const float at = (float)(ox + skip_x) * across;
        const i64 left = min((i64)at, x.w - 1);
        const i64 right = min(left + 1, x.w - 1);
        for (int c = 0; c < x.c; c++) {
            const float a = above[x.c * left + c] * upper_weight + below[x.c * left + c] * lower_weight;
            const float b = above[x.c * right + c] * upper_weight + below[x.c * right + c] * lower_weight;
            to[x.c * ox + (x.c >= 3 && c < 3 ? 2 - c : c)] = a + (b - a) * (at - (float)left);
        }
    }
}

/* Along one axis, an output's first source and the weights of that and the next one, in 2048ths. */
typedef struct {
    int32_t first;
    int16_t weights[2];
} Taps;

#if defined(__AVX512F__)
INLINE vec pick_lanes(vec v, ivec lanes) { return _mm512_permutexvar_ps((__m512i)lanes, v); }

INLINE __m512i load_pairs(const uint8_t *row, const Taps *taps) {
    return load_four_pairs(row, (const int32_t[]){taps[0].first, taps[1].first, taps[2].first, taps[3].first});
}
#elif defined(__AVX2__)
INLINE vec pick_lanes(vec v, ivec lanes) { return _mm256_permutevar8x32_ps(v, (__m256i)lanes); }

INLINE __m256i load_pairs(const uint8_t *row, const Taps *taps) {
    return _mm256_set_m128i(_mm_loadl_epi64((const void *)(row + 3 * (i64)taps[1].first)),
                            _mm_loadl_epi64((const void *)(row + 3 * (i64)taps[0].first)));
}
#endif

/* The same for BGR or BGRA, to the very bytes of OpenCV's bilinear resize. `weights` has the Taps of y's columns, and
 * then those of its rows. */
static void resize_as_opencv(const Job *job, i64 oy) {
    const View x = job->call->x;
    const View y = job->call->y;
    const Taps *columns = (const Taps *)job->weights;
    const Taps row = columns[y.w + oy];
    const uint8_t *above = (const uint8_t *)job->x + max(row.first, 0) * x.pitch;
    const uint8_t *below = (const uint8_t *)job->x + min(row.first + 1, x.h - 1) * x.pitch;
    float *to = job->y + oy * y.pitch;
    i64 ox = 0;
#if defined(__AVX512F__) || defined(__AVX2__)
#if defined(__AVX512F__)
#define INTRINSIC(name, ...) (ivec) _mm512_##name(__VA_ARGS__)
#define WORDS(v) (__m512i)(v)
#else
#define INTRINSIC(name, ...) (ivec) _mm256_##name(__VA_ARGS__)
#define WORDS(v) (__m256i)(v)
#endif
    enum { PIXELS = LANES / 4 }; /* each reads eight bytes */
    const ivec colour = (2 - lane_numbers() % 4) & 3;
    const ivec pairing = colour | (colour + 3) << 16 | (int)0x80008000; /* a value, and its right neighbour's */
    const i64 next = (columns[y.w + min(oy + 1, y.h - 1)].first - row.first) * x.pitch;
    for (; x.c == 3 && ox + PIXELS < y.w && columns[ox + PIXELS - 1].first + 2 < x.w; ox += PIXELS) {
        const ivec weights = (ivec)pick_lanes(load((const float *)(columns + ox)), lane_numbers() / 4 * 2 + 1);
        ivec sum = 2 + (ivec){0};
        UNROLL for (int i = 0; i < 2; i++) {
            const uint8_t *source = i ? below : above;
            __builtin_prefetch(source + next + 3 * columns[ox].first, 0, 2);
            const ivec pairs = INTRINSIC(shuffle_epi8, WORDS(load_pairs(source, columns + ox)), WORDS(pairing));
            const ivec across = INTRINSIC(madd_epi16, WORDS(pairs), WORDS(weights)) >> 4;
            sum += INTRINSIC(mulhi_epi16, WORDS(across), WORDS(row.weights[i] + (ivec){0}));
        }
        const vec rgb = __builtin_convertvector(sum >> 2, vec) * (1.f / 255);
        store_some(to + 3 * ox, pick_lanes(rgb, lane_numbers() * 4 / 3), 3 * PIXELS);
    }
#undef INTRINSIC
#undef WORDS
#endif
    for (; ox < y.w; ox++) {
        const Taps taps = columns[ox];
        const i64 left = x.c * taps.first, right = x.c * min(taps.first + 1, x.w - 1);
        for (int c = 0; c < x.c; c++) {
            const int upper = (above[left + c] * taps.weights[0] + above[right + c] * taps.weights[1]) >> 4;
            const int lower = (below[left + c] * taps.weights[0] + below[right + c] * taps.weights[1]) >> 4;
            const int value = ((upper * row.weights[0] >> 16) + (lower * row.weights[1] >> 16) + 2) >> 2;
            to[x.c * ox + (c < 3 ? 2 - c : c)] = (float)value * (1.f / 255);
        }
    }
}
