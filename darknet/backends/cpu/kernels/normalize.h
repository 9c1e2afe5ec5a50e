/* Batch norm and the activation in training, each way as a pass that sums and a pass that writes.
 *
 * `weights` is a table with a row for each of the values below, padded to whole vectors. With d = x - centre and
 * g = other * the activation's slope at gain * d + shift:
 *   MOMENTS           y[share] = the sums of d and d * d
 *   NORMALIZE         y = activation(gain * d + shift)
 *   GRADIENT_MOMENTS  y[share] = the sums of g and g * d
 *   NORMALIZE_BACK    y = gain * g + tilt * d + lift */
#pragma once
#include "activations.h"

enum { CENTRE, GAIN, SHIFT, TILT, LIFT };
enum { STRETCH = 8 }; /* pixels for which a vector of the table is loaded once */

INLINE vec slope_at(i64 kind, vec x, float slope) {
    switch (kind) {
    case LINEAR: return splat(1);
    case MISH: {
        const vec e = exponential(clamp(x, -87, 20)), n = e * (e + 2), share = 1 / (n + 2);
        return share * (n + 4 * x * (e * share) * (e + 1));
    }
    case SWISH: {
        const vec y = logistic(x);
        return y + x * y * (1 - y);
    }
    case LOGISTIC: {
        const vec y = logistic(x);
        return y * (1 - y);
    }
    case RELU6: return choose((x > 0) & (x < 6), splat(1), splat(0));
    default: return choose(x > 0, splat(1), splat(slope));
    }
}

INLINE void normalize_as(i64 pass, i64 kind, const Job *job, i64 share) {
    const Step s = *job->step;
    const i64 pixels = s.batch * s.x.h * s.x.w, stop = pixels * (share + 1) / s.shares, row = round_up(s.x.c, LANES);
    const int sums = pass == MOMENTS || pass == GRADIENT_MOMENTS;
    const float slope = kind == LEAKY ? SLOPES[s.activation] : 1, *input = job->x, *gradient = job->other;
    float *y = job->y + (sums ? 2 * row * share : 0);
    if (sums) memset(y, 0, 8 * row);
    for (i64 start = pixels * share / s.shares; start < stop; start += STRETCH)
        for (i64 c = 0; c < s.x.c; c += LANES) {
            const float *table = s.weights + c;
            const vec centre = load(table + CENTRE * row), gain = load(table + GAIN * row), shift = load(table + SHIFT * row);
            vec first = splat(0), second = splat(0);
            for (i64 pixel = start, end = least(start + STRETCH, stop); pixel < end; pixel++) {
                if (c % LINE == 0) __builtin_prefetch(input + (pixel + 2 * STRETCH) * s.x.pitch + c);
                const vec d = load(input + pixel * s.x.pitch + c) - centre, z = gain * d + shift;
                vec v = d;
                if (pass == NORMALIZE) v = kind == LEAKY ? higher(slope * z, z) : activate(kind, z);
                if (pass >= GRADIENT_MOMENTS) {
                    if (c % LINE == 0) __builtin_prefetch(gradient + (pixel + 2 * STRETCH) * s.other.pitch + c);
                    v = load(gradient + pixel * s.other.pitch + c) * slope_at(kind, z, slope);
                }
                if (pass == NORMALIZE_BACK) v = gain * v + load(table + TILT * row) * d + load(table + LIFT * row);
                if (sums) first += v, second += v * d;
                else store_some(y + pixel * s.y.pitch + c, v, s.x.c - c);
            }
            if (sums) store(y + c, load(y + c) + first), store(y + row + c, load(y + row + c) + second);
        }
}

INLINE void normalize_pass(i64 pass, const Job *job, i64 share) {
    switch (job->step->activation) {
    case LINEAR: return normalize_as(pass, LINEAR, job, share);
    case MISH: return normalize_as(pass, MISH, job, share);
    case SWISH: return normalize_as(pass, SWISH, job, share);
    case LOGISTIC: return normalize_as(pass, LOGISTIC, job, share);
    case RELU6: return normalize_as(pass, RELU6, job, share);
    default: return normalize_as(pass, LEAKY, job, share);
    }
}

static void normalize(const Job *job, i64 share) {
    switch (job->step->kind) {
    case MOMENTS: return normalize_as(MOMENTS, LINEAR, job, share);
    case NORMALIZE: return normalize_pass(NORMALIZE, job, share);
    case GRADIENT_MOMENTS: return normalize_pass(GRADIENT_MOMENTS, job, share);
    default: return normalize_pass(NORMALIZE_BACK, job, share);
    }
}
