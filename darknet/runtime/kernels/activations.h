/* The activations, and the store that applies them. */
#pragma once
#include "call.h"

enum {
    LINEAR,
    RELU,
    LEAKY,
    RELIE, /* max(x, slope * x): cheap enough to apply inside a register tile */
    MISH,
    SWISH,
    LOGISTIC,
    RELU6,
    RAMP,
    ELU,
    SELU,
    LOGGY,
    TANH,
    HARDTAN,
    LHTAN,
    PLSE,
    STAIR,
    HARD_MISH,
    GELU
};
static const float SLOPES[] = {1, 0, .1f, .01f};

INLINE int is_sloped(const KernelCall *call) { return call->activation <= RELIE && call->final == LINEAR; }

/* One exponential is a long chain of steps that wait for each other, so several are taken in step. */
enum { ABREAST = 4 };
#define FOR_EACH(i) UNROLL for (int i = 0; i < count; i++)

/* e^(sign x) in place, for x in [-87, 87]: 2^n times a polynomial that is within 1e-7 of 2^r for r in [-1/2, 1/2]. */
INLINE void exponentials(int count, float sign, vec *x) {
    const float shift = 12582912.f + 127; /* adding 1.5 * 2^23 rounds to a whole number, held in the low bits */
    const float scale = sign * 1.44269504f;
    const float factors[] = {0.0013264735f, 0.0096715175f, 0.055507338f, 0.24022242f, 0.69314698f, 1};
    typedef uint32_t bits __attribute__((vector_size(4 * LANES)));
    vec shifted[ABREAST], series[ABREAST];
    FOR_EACH(i) shifted[i] = x[i] * scale + shift;
    FOR_EACH(i) x[i] = x[i] * scale - (shifted[i] - shift);
    FOR_EACH(i) series[i] = splat(factors[0]);
    UNROLL for (int term = 1; term < 6; term++) FOR_EACH(i) series[i] = series[i] * x[i] + factors[term];
    FOR_EACH(i) x[i] = series[i] * (vec)((bits)shifted[i] << 23);
}

/* Mish, swish or logistic, in place. For mish, tanh(ln(1 + e)) = n / (n + 2), with n = e (e + 2). */
INLINE void smooth(i64 kind, int count, vec *x) {
    vec e[ABREAST];
    FOR_EACH(i) e[i] = clamp(x[i], -87, kind == MISH ? 20 : 87);
    exponentials(count, kind == MISH ? 1 : -1, e);
    if (kind == MISH) {
        FOR_EACH(i) e[i] *= e[i] + 2;
        FOR_EACH(i) x[i] *= e[i] / (e[i] + 2);
    } else {
        FOR_EACH(i) x[i] = (kind == SWISH ? x[i] : splat(1)) / (1 + e[i]);
    }
}

INLINE vec exponential(vec x) {
    exponentials(1, 1, &x);
    return x;
}

INLINE vec smooth_one(i64 kind, vec x) {
    smooth(kind, 1, &x);
    return x;
}

INLINE vec logistic(vec x) { return smooth_one(LOGISTIC, x); }
INLINE vec elu(vec x, float alpha) { return blend(x > 0, x, alpha * (exponential(clamp(x, -87, 0)) - 1)); }

INLINE vec floored(vec x) {
    vec cut = __builtin_convertvector(__builtin_convertvector(clamp(x, -1e9f, 1e9f), ivec), vec);
    return blend(cut > x, cut - 1, cut);
}

INLINE vec activate(i64 kind, vec x) {
    switch (kind) {
    case LINEAR: return x;
    case MISH: return smooth_one(MISH, x);
    case SWISH: return smooth_one(SWISH, x);
    case LOGISTIC: return logistic(x);
    case RELU6: return clamp(x, 0, 6);
    case RAMP: return vec_max(splat(0), x) + .1f * x;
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
    default: return vec_max(SLOPES[kind] * x, x);
    }
}

OUTLINE vec activate_any(i64 kind, vec x) { return activate(kind, x); }

INLINE void finish_as(i64 kind, const Job *job, const float *from, i64 pitch, i64 pixel, i64 pixels, i64 channel,
                      i64 count) {
    const KernelCall *call = job->call;
    const i64 final = call->final;
    const i64 y_pitch = call->y.pitch;
    const i64 other_pitch = call->other.pitch;
    float *y = job->y + pixel * y_pitch + channel;
    const float *other = job->other ? job->other + pixel * other_pitch + channel : 0;
    for (i64 p = 0; p < pixels; p++)
        for (i64 c = 0; c < count; c += LANES) {
            vec v = load(from + p * pitch + c);
            v = kind < 0 ? activate_any(call->activation, v) : activate(kind, v);
            if (other) v += load(other + p * other_pitch + c);
            if (final != LINEAR) v = activate_any(final, v);
            store_some(y + p * y_pitch + c, v, count - c);
        }
}

OUTLINE void finish_any(const Job *job, const float *from, i64 pitch, i64 pixel, i64 pixels, i64 channel, i64 count) {
#define AS(kind) finish_as(kind, job, from, pitch, pixel, pixels, channel, count)
    switch (job->call->activation) { /* the usual ones get a loop of their own */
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

/* Two pixels of a whole panel at a time. */
INLINE void finish_panel_as(i64 kind, const Job *job, const float *from, i64 pitch, i64 pixel, i64 pixels,
                            i64 channel) {
    const i64 count = ABREAST;
    const i64 y_pitch = job->call->y.pitch;
    const i64 other_pitch = job->call->other.pitch;
    float *y = job->y + pixel * y_pitch + channel;
    const float *other = job->other ? job->other + pixel * other_pitch + channel : 0;
    for (i64 p = 0; p < pixels; p += 2) {
        vec v[ABREAST];
        FOR_EACH(i) v[i] = load(from + (p + i / 2) * pitch + i % 2 * LANES);
        smooth(kind, ABREAST, v);
        if (other) {
            FOR_EACH(i) v[i] += load(other + (p + i / 2) * other_pitch + i % 2 * LANES);
        }
        FOR_EACH(i) store(y + (p + i / 2) * y_pitch + i % 2 * LANES, v[i]);
    }
}
#undef FOR_EACH

OUTLINE void finish_panel(const Job *job, const float *from, i64 pitch, i64 pixel, i64 pixels, i64 channel) {
    if (job->call->activation == MISH)
        finish_panel_as(MISH, job, from, pitch, pixel, pixels, channel);
    else
        finish_panel_as(SWISH, job, from, pitch, pixel, pixels, channel);
}

/* Activates `pixels` rows of `count` results, adds the residual, and stores them from that pixel and channel of y. */
INLINE void finish(const Job *job, const float *from, i64 pitch, i64 pixel, i64 pixels, i64 channel, i64 count) {
    const i64 kind = job->call->activation;
    const int suits = (kind == MISH || kind == SWISH) && count == PANEL && job->call->final == LINEAR;
    const i64 paired = suits ? pixels - pixels % 2 : 0;
    if (paired) finish_panel(job, from, pitch, pixel, paired, channel);
    if (paired < pixels) finish_any(job, from + paired * pitch, pitch, pixel + paired, pixels - paired, channel, count);
}
