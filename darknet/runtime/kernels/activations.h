/* The activations. */
#pragma once
#include "call.h"

static const float SLOPES[] = {1, 0, .1f, .01f};

/* One exponential is a long chain of steps that wait for each other, so several are taken in step. */
enum { ABREAST = 4 };
#define FOR_EACH(i) UNROLL for (int i = 0; i < count; i++)

/* e^(sign x) in place, for x in [-87, 87]: 2^n times a polynomial that is within 1e-7 of 2^r for r in [-1/2, 1/2]. */
INLINE void exponentials(int count, float sign, vec *x) {
    const float shift = 12582912.f + 127; /* adding 1.5 * 2^23 rounds to a whole number, held in the low bits */
    const float scale = sign * 1.44269504f;
    const float factors[] = {0.0013264735f, 0.0096715175f, 0.055507338f, 0.24022242f, 0.69314698f, 1};
    vec shifted[ABREAST], series[ABREAST];
    FOR_EACH(i) shifted[i] = x[i] * scale + shift;
    FOR_EACH(i) x[i] = x[i] * scale - (shifted[i] - shift);
    FOR_EACH(i) series[i] = splat(factors[0]);
    UNROLL for (int term = 1; term < 6; term++) FOR_EACH(i) series[i] = series[i] * x[i] + factors[term];
    FOR_EACH(i) x[i] = series[i] * (vec)((uvec)shifted[i] << 23);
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

/* The same to within 2e-4 of the value, which is enough beside 16 or 8 bits. */
INLINE void roughly_smooth(i64 kind, int count, vec *x) {
#if defined(__AVX512F__)
    const float factors[] = {.07802452f, .22606716f, .69583356f, .99992522f}; /* of 2^r, for r in [0, 1] */
    vec power[ABREAST], r[ABREAST], e[ABREAST];
    FOR_EACH(i) power[i] = vec_min(splat(kind == MISH ? 30 : 120), x[i] * (kind == MISH ? 1.44269504f : -1.44269504f));
    FOR_EACH(i) r[i] = power[i] - _mm512_roundscale_ps(power[i], _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
    FOR_EACH(i) e[i] = splat(factors[0]);
    UNROLL for (int term = 1; term < 4; term++) FOR_EACH(i) e[i] = e[i] * r[i] + factors[term];
    FOR_EACH(i) e[i] = _mm512_scalef_ps(e[i], power[i]);
    if (kind == MISH) {
        FOR_EACH(i) e[i] *= e[i] + 2;
        FOR_EACH(i) x[i] = x[i] * e[i] * _mm512_rcp14_ps(e[i] + 2);
    } else {
        FOR_EACH(i) x[i] = (kind == SWISH ? x[i] : splat(1)) * _mm512_rcp14_ps(e[i] + 1);
    }
#else
    smooth(kind, count, x);
#endif
}
#undef FOR_EACH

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
