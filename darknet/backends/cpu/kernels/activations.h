/* The activations, and the store that applies them. */
#pragma once
#include "step.h"

enum {
    LINEAR, RELU, LEAKY, RELIE, /* max(x, slope * x): cheap enough to apply inside a register tile */
    MISH, SWISH, LOGISTIC, RELU6, RAMP, ELU, SELU, LOGGY, TANH, HARDTAN, LHTAN, PLSE, STAIR, HARD_MISH, GELU
};
static const float SLOPES[] = {1, 0, .1f, .01f};

INLINE int is_sloped(const Step *s) { return s->activation <= RELIE && s->final == LINEAR; }

/* e^x for x in [-87, 88], within 2e-7: 2^n times the Taylor series of the remainder. */
INLINE vec exponential(vec x) {
    const float shift = 12582912.f; /* adding 1.5 * 2^23 rounds to a whole number, held in the low bits */
    vec shifted = x * 1.44269504f + shift, n = shifted - shift;
    vec r = x - n * .693359375f + n * 2.12194440e-4f;
    vec series = 1 + r * (1 + r * (1.f / 2 + r * (1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720))))));
    typedef uint32_t bits __attribute__((vector_size(4 * LANES)));
    return series * (vec)(((bits)shifted + 127) << 23);
}

INLINE vec logistic(vec x) { return 1 / (1 + exponential(clamp(-x, -87, 87))); }
INLINE vec elu(vec x, float alpha) { return choose(x > 0, x, alpha * (exponential(clamp(x, -87, 0)) - 1)); }

INLINE vec floored(vec x) {
    vec cut = __builtin_convertvector(__builtin_convertvector(clamp(x, -1e9f, 1e9f), ivec), vec);
    return choose(cut > x, cut - 1, cut);
}

INLINE vec activate(i64 kind, vec x) {
    switch (kind) {
    case LINEAR: return x;
    case MISH: { /* tanh(ln(1 + e)) = n / (n + 2), with n = e (e + 2) */
        vec e = exponential(clamp(x, -87, 20)), n = e * (e + 2);
        return x * (n / (n + 2));
    }
    case SWISH: return x * logistic(x);
    case LOGISTIC: return logistic(x);
    case RELU6: return clamp(x, 0, 6);
    case RAMP: return higher(splat(0), x) + .1f * x;
    case ELU: return elu(x, 1);
    case SELU: return 1.0507f * elu(x, 1.6732f);
    case LOGGY: return 2 * logistic(x) - 1;
    case TANH: return 2 * logistic(2 * x) - 1;
    case HARDTAN: return clamp(x, -1, 1);
    case LHTAN: return clamp(x, 0, 1) + .001f * (x - clamp(x, 0, 1));
    case PLSE: return clamp(x, -4, 4) / 8 + .5f + .01f * (x - clamp(x, -4, 4));
    case STAIR: return floored(x / 2) + (x - floored(x)) * (floored(x) - 2 * floored(x / 2));
    case HARD_MISH: return x * clamp(x / 2 + 1, 0, 1);
    case GELU: return x * logistic(2 * x * (.797885f + .035677f * x * x));
    default: return higher(SLOPES[kind] * x, x);
    }
}

OUTLINE vec activate_any(i64 kind, vec x) { return activate(kind, x); }

INLINE void finish_as(i64 kind, const Job *job, const float *from, i64 pitch, i64 pixel, i64 pixels, i64 channel, i64 count) {
    const Step *s = job->step;
    const i64 final = s->final, y_pitch = s->y.pitch, other_pitch = s->other.pitch;
    float *y = job->y + pixel * y_pitch + channel;
    const float *other = job->other ? job->other + pixel * other_pitch + channel : 0;
    for (i64 p = 0; p < pixels; p++)
        for (i64 c = 0; c < count; c += LANES) {
            vec v = load(from + p * pitch + c);
            v = kind < 0 ? activate_any(s->activation, v) : activate(kind, v);
            if (other) v += load(other + p * other_pitch + c);
            if (final != LINEAR) v = activate_any(final, v);
            store_some(y + p * y_pitch + c, v, count - c);
        }
}

/* Activates `pixels` rows of `count` results, adds the residual, and stores them from that pixel and channel of y. */
OUTLINE void finish(const Job *job, const float *from, i64 pitch, i64 pixel, i64 pixels, i64 channel, i64 count) {
#define AS(kind) finish_as(kind, job, from, pitch, pixel, pixels, channel, count)
    switch (job->step->activation) { /* the usual ones get a loop of their own */
    case LINEAR: return AS(LINEAR);
    case LEAKY: return AS(LEAKY);
    case MISH: return AS(MISH);
    case SWISH: return AS(SWISH);
    case LOGISTIC: return AS(LOGISTIC);
    case RELU6: return AS(RELU6);
    case TANH: return AS(TANH);
    default: return AS(-1);
    }
#undef AS
}
