/* Batch norm and the activation in training, each way as a pass that sums and a pass that writes.
 *
 * `weights` is a table with a row for each of the values below, padded to whole vectors. With d = x - centre and
 * g = other * the activation's slope at gain * d + shift:
 *   MOMENTS           y[share] = the sums of d and d * d, around a centre of the share's own; that centre; its count
 *   SETTLE            fills the table from those, and moves the rolling statistics
 *   NORMALIZE         y = activation(gain * d + shift)
 *   GRADIENT_MOMENTS  y[share] = the sums of g and g * d
 *   SETTLE_BACK       gives the gradients of the scales and biases from those, and fills in the rest of the table
 *   NORMALIZE_BACK    y = gain * g + tilt * d + lift
 *
 * With `float16`, MOMENTS also stores x in 16 bits as `other`, and that is the x of the later passes.
 * So that few channels fill the vectors, `groups` neighbouring pixels may be given as one: the table then repeats. */
#pragma once
#include <math.h>
#include "store.h"

enum { CENTRE, GAIN, SHIFT, INVERSE_DEVIATION, GRAD_SLOPE, GRAD_OFFSET };
enum { AHEAD = 512 };                             /* floats; the processor's own fetching stops at each page */
enum { SCALES, BIASES, MEANS, VARIANCES, TABLE }; /* the run's first buffers */

/* Scaled, float16 reaches 1e6, and its steps near 0 are still far finer than batch norm's epsilon lets a value be seen.
 * Its three further bits matter: with bfloat16, a channel whose mean dwarfs its deviation would be mostly noise. */
static const float FLOAT16_UNIT = 16;

#if defined(__AVX2__) /* every such processor has these; as assembly, they need no flags for the compiler */
enum { HAS_FLOAT16 = 1 };
typedef uint16_t float16_vec __attribute__((vector_size(2 * LANES), aligned(2)));

INLINE vec load_float16(const float *words) {
    vec values;
    __asm__("vcvtph2ps %1, %0" : "=v"(values) : "m"(*(const float16_vec *)words));
    return values * FLOAT16_UNIT;
}

INLINE void store_float16(float *words, vec values, i64 count) {
    float16_vec rounded;
    __asm__("vcvtps2ph $0, %1, %0" : "=x"(rounded) : "v"(values * (1 / FLOAT16_UNIT)));
    if (count >= LANES) {
        *(float16_vec *)words = rounded;
    } else {
        vec wide = {0};
        memcpy(&wide, &rounded, sizeof rounded);
        store_some(words, wide, (count + 1) / 2);
    }
}
#else
enum { HAS_FLOAT16 = 0 };
#define load_float16(words) splat(0)
#define store_float16(words, values, count) (void)0
#endif

/* Beside a product in 16 bits, the rough forms are exact enough. */
INLINE vec smooth_as(int is_rough, i64 kind, vec x) {
    is_rough ? roughly_smooth(kind, 1, &x) : smooth(kind, 1, &x);
    return x;
}

INLINE vec slope_at(int is_rough, i64 kind, vec x, float slope) {
    switch (kind) {
    case LINEAR: return splat(1);
    case MISH: {
        const vec e = exponential(clamp(x, -87, 20));
        const vec n = e * (e + 2);
        const vec share = 1 / (n + 2);
        return share * (n + 4 * x * (e * share) * (e + 1));
    }
    case SWISH: {
        const vec y = smooth_as(is_rough, LOGISTIC, x);
        return y + x * y * (1 - y);
    }
    case LOGISTIC: {
        const vec y = logistic(x);
        return y * (1 - y);
    }
    case RELU6: return blend((x > 0) & (x < 6), splat(1), splat(0));
    default: return blend(x > 0, splat(1), splat(slope));
    }
}

/* Memory is read strictly in order, which is twice as fast as any other way. So only a narrow map's sums can stay in
 * registers for a `stretch` of several pixels. */
INLINE void normalize_pixels(i64 pass, i64 kind, int float16, i64 stretch, const Job *job, float *y, i64 first_pixel,
                             i64 stop) {
    const KernelCall call = *job->call;
    const i64 row = round_up(call.x.c, LANES);
    const int sums = pass == MOMENTS || pass == GRADIENT_MOMENTS;
    const float slope = kind == LEAKY ? SLOPES[call.activation] : 1;
    const float *input = job->x;
    const float *gradient = job->other;
    const float *table = job->weights;
    const float *centres = pass == MOMENTS ? y + 2 * row : table + CENTRE * row;
    for (i64 start = first_pixel; start < stop; start += stretch)
        for (i64 c = 0; c < call.x.c; c += LANES) {
            const vec centre = load(centres + c);
            const vec gain = load(table + GAIN * row + c);
            const vec shift = load(table + SHIFT * row + c);
            vec first = sums ? load(y + c) : splat(0);
            vec second = sums ? load(y + row + c) : splat(0);
            for (i64 pixel = start; pixel < start + stretch && (stretch == 1 || pixel < stop); pixel++) {
                const int is_narrow = float16 && pass != MOMENTS;
                const float *from = input + pixel * call.x.pitch + (is_narrow ? c / 2 : c);
                __builtin_prefetch(from + AHEAD);
                const vec x = is_narrow ? load_float16(from) : load(from);
                if (float16 && pass == MOMENTS)
                    store_float16((float *)gradient + pixel * call.other.pitch + c / 2, x, call.x.c - c);
                const vec d = x - centre;
                const vec z = gain * d + shift;
                vec v = d;
                if (pass == NORMALIZE)
                    v = kind == LEAKY   ? vec_max(slope * z, z)
                        : kind == SWISH ? smooth_as(float16, kind, z)
                                        : activate(kind, z);
                if (pass >= GRADIENT_MOMENTS) {
                    __builtin_prefetch(gradient + pixel * call.other.pitch + c + AHEAD);
                    v = load(gradient + pixel * call.other.pitch + c) * slope_at(float16, kind, z, slope);
                }
                if (pass == NORMALIZE_BACK)
                    v = gain * v + load(table + GRAD_SLOPE * row + c) * d + load(table + GRAD_OFFSET * row + c);
                if (sums) {
                    first += v;
                    second += v * d;
                } else
                    store_some(y + pixel * call.y.pitch + c, v, call.x.c - c);
            }
            if (sums) {
                store(y + c, first);
                store(y + row + c, second);
            }
        }
}

INLINE void normalize_as(i64 pass, i64 kind, const Job *job, i64 share) {
    const KernelCall *call = job->call;
    const i64 pixels = call->batch * call->x.h * call->x.w;
    const i64 row = round_up(call->x.c, LANES);
    const i64 start = pixels * share / call->shares;
    const i64 stop = pixels * (share + 1) / call->shares;
    float *y = job->y;
    if (pass == MOMENTS || pass == GRADIENT_MOMENTS) {
        y += 4 * row * share;
        memset(y, 0, 8 * row);
    }
    if (pass == MOMENTS) { /* some value of the channel is near enough to its mean that the sums lose few digits */
        for (i64 c = 0; c < call->x.c; c += LANES)
            store(y + 2 * row + c, load(job->x + (start + stop) / 2 * call->x.pitch + c));
        y[3 * row] = (float)(stop - start);
    }
#define AS(float16, stretch) normalize_pixels(pass, kind, float16, stretch, job, y, start, stop)
    if (HAS_FLOAT16 && call->float16)
        call->x.c <= LINE ? AS(1, 8) : AS(1, 1);
    else
        call->x.c <= LINE ? AS(0, 8) : AS(0, 1);
#undef AS
}

INLINE void normalize_pass(i64 pass, const Job *job, i64 share) {
    switch (job->call->activation) {
    case LINEAR: return normalize_as(pass, LINEAR, job, share);
    case MISH: return normalize_as(pass, MISH, job, share);
    case SWISH: return normalize_as(pass, SWISH, job, share);
    case LOGISTIC: return normalize_as(pass, LOGISTIC, job, share);
    case RELU6: return normalize_as(pass, RELU6, job, share);
    default: return normalize_as(pass, LEAKY, job, share);
    }
}

static void normalize(const Job *job, i64 share) {
    switch (job->call->kind) {
    case MOMENTS: return normalize_as(MOMENTS, LINEAR, job, share);
    case NORMALIZE: return normalize_pass(NORMALIZE, job, share);
    case GRADIENT_MOMENTS: return normalize_pass(GRADIENT_MOMENTS, job, share);
    default: return normalize_pass(NORMALIZE_BACK, job, share);
    }
}

/* With no eps, the scales and biases are applied as they are. */
static void settle(const Job *job) {
    const KernelCall *call = job->call;
    const i64 row = round_up(call->x.c, LANES), channels = call->x.c / call->groups;
    const double n = (double)(call->batch * call->x.h * call->x.w * call->groups);
    float *const *b = job->bases;
    float *table = b[TABLE];
    for (i64 c = 0; c < channels; c++) {
        double inverse = 1, mean = 0;
        if (call->eps) {
            double centre = job->y[2 * row + c];
            double first = 0;
            double second = 0;
            for (const float *share = job->y; share < job->y + 4 * row * call->shares; share += 4 * row)
                for (i64 at = c; at < call->x.c; at += channels) {
                    const double offset = share[2 * row + at] - centre;
                    const double count = share[3 * row];
                    first += share[at] + count * offset;
                    second += share[row + at] + offset * (2 * share[at] + count * offset);
                }
            const double variance = fabs(second - first * first / n) / (n - 1);
            mean = centre + first / n;
            b[MEANS][c] += call->momentum * (mean - b[MEANS][c]);
            b[VARIANCES][c] += call->momentum * (variance - b[VARIANCES][c]);
            inverse = 1 / sqrt(variance + call->eps);
        }
        for (i64 at = c; at < call->x.c; at += channels) {
            table[CENTRE * row + at] = (float)mean;
            table[INVERSE_DEVIATION * row + at] = (float)inverse;
            table[SHIFT * row + at] = b[BIASES][c];
            table[GAIN * row + at] = (float)(b[SCALES] ? b[SCALES][c] * inverse : inverse);
        }
    }
}

static void settle_back(const Job *job) {
    const KernelCall *call = job->call;
    const i64 row = round_up(call->x.c, LANES), channels = call->x.c / call->groups;
    const double n = (double)(call->batch * call->x.h * call->x.w * call->groups);
    float *table = job->bases[TABLE];
    for (i64 c = 0; c < channels; c++) {
        const double inverse = table[INVERSE_DEVIATION * row + c];
        const double gain = table[GAIN * row + c];
        double first = 0;
        double second = 0;
        for (const float *share = job->y; share < job->y + 4 * row * call->shares; share += 4 * row)
            for (i64 at = c; at < call->x.c; at += channels) {
                first += share[at];
                second += share[row + at];
            }
        job->bases[BIASES][c] = (float)first;
        job->bases[SCALES][c] = (float)(second * inverse);
        for (i64 at = c; at < call->x.c && call->eps; at += channels) {
            table[GRAD_SLOPE * row + at] = (float)(gain * inverse * inverse * second / (1 - n));
            table[GRAD_OFFSET * row + at] = (float)(-gain * first / n);
        }
    }
}
