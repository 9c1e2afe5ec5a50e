/* The end of most kernels: y = final(activation(result) + other), as floats or as bytes. */
#pragma once
#include "activations.h"
#include "int8.h"

#define FOR_EACH(i) UNROLL for (int i = 0; i < count; i++)

INLINE int has_bytes_in_store(const KernelCall *call) { return holds_bytes(&call->y) || holds_bytes(&call->other); }
INLINE int is_sloped(const KernelCall *call) { return call->activation <= RELIE && call->final == LINEAR; }

/* Whether a kernel can finish its results in their registers. */
INLINE int is_simple_store(const KernelCall *call) { return is_sloped(call) && !has_bytes_in_store(call); }

/* The same for a kernel that can store bytes, and add bytes to them. */
INLINE int is_simple_byte_store(const KernelCall *call) {
    return is_sloped(call) && holds_bytes(&call->y) && (holds_bytes(&call->other) || call->other.base < 0);
}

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

/* ABREAST vectors at a time, of pixels that have `vectors` each. `other` is added after the activation, or before. */
INLINE void finish_smooth_as(i64 kind, int vectors, const Job *job, const float *from, i64 pitch, i64 pixel, i64 pixels,
                             i64 channel) {
    const i64 count = ABREAST;
    const i64 y_pitch = job->call->y.pitch;
    const i64 other_pitch = job->call->other.pitch;
    const int is_rough = job->call->int16;
    const int adds_first = job->call->activation == LINEAR;
    float *y = job->y + pixel * y_pitch + channel;
    const float *other = job->other ? job->other + pixel * other_pitch + channel : 0;
    for (i64 p = 0; p < pixels; p += ABREAST / vectors) {
        vec v[ABREAST];
        i64 at[ABREAST]; /* the last pixel is repeated, so that all pixels are rounded alike */
        FOR_EACH(i) at[i] = i < vectors ? p : min(p + i / vectors, pixels - 1);
        FOR_EACH(i) v[i] = load(from + at[i] * pitch + i % vectors * LANES);
        if (adds_first) {
            FOR_EACH(i) v[i] += load(other + at[i] * other_pitch + i % vectors * LANES);
        }
        if (is_rough)
            roughly_smooth(kind, ABREAST, v);
        else
            smooth(kind, ABREAST, v);
        if (other && !adds_first) {
            FOR_EACH(i) v[i] += load(other + at[i] * other_pitch + i % vectors * LANES);
        }
        FOR_EACH(i) store(y + at[i] * y_pitch + i % vectors * LANES, v[i]);
    }
}

/* Any case in which y or `other` holds bytes. */
OUTLINE void finish_any_bytes(const Job *job, const float *from, i64 pitch, i64 pixel, i64 pixels, i64 channel,
                              i64 count) {
    const KernelCall *call = job->call;
    const Conversion from_other = bytes_to_values(&call->other);
    const Conversion to_y = values_to_bytes(&call->y);
    for (i64 p = 0; p < pixels; p++) {
        float *y = job->y + (pixel + p) * call->y.pitch;
        const float *other = job->other ? job->other + (pixel + p) * call->other.pitch : 0;
        for (i64 c = channel; c < channel + count; c += LANES) {
            const i64 lanes = min(LANES, channel + count - c);
            vec v = activate_any(call->activation, load(from + p * pitch + c - channel));
            if (other)
                v += holds_bytes(&call->other) ? convert(from_other, load_bytes(other + c / 4)) : load(other + c);
            if (call->final != LINEAR) v = activate_any(call->final, v);
            if (holds_bytes(&call->y))
                store_some(y + c / 4, nearest_bytes(convert(to_y, v), v), quad_count(lanes));
            else
                store_some(y + c, v, lanes);
        }
    }
}

/* To bytes, and with bytes for `other` if it is there: two pixels at a time, of `vectors` vectors each. */
INLINE void finish_bytes_as(i64 kind, int vectors, const Job *job, const float *from, i64 pitch, i64 pixel, i64 pixels,
                            i64 channel, i64 quads) {
    const KernelCall *call = job->call;
    const int count = 2 * vectors;
    const i64 y_pitch = call->y.pitch;
    const i64 other_pitch = call->other.pitch;
    const float slope = kind == LEAKY ? SLOPES[call->activation] : 1;
    const Conversion from_other = bytes_to_values(&call->other);
    const Conversion to_y = values_to_bytes(&call->y);
    float *y = job->y + pixel * y_pitch + channel / 4;
    const float *other = job->other ? job->other + pixel * other_pitch + channel / 4 : 0;
    for (i64 p = 0; p < pixels; p += 2) {
        const i64 both[] = {p, min(p + 1, pixels - 1)};
        vec v[ABREAST];
        FOR_EACH(i) v[i] = load(from + both[i / vectors] * pitch + i % vectors * LANES);
        if (kind == LEAKY) {
            FOR_EACH(i) v[i] = vec_max(slope * v[i], v[i]);
        } else {
            roughly_smooth(kind, count, v);
        }
        if (other) {
            FOR_EACH(i) {
                v[i] +=
                    convert(from_other, load_bytes(other + both[i / vectors] * other_pitch + i % vectors * LANES / 4));
            }
        }
        FOR_EACH(i) v[i] = convert(to_y, v[i]);
        UNROLL for (int i = 0; i < 2; i++) {
            store_some(y + both[i] * y_pitch, nearest_bytes(v[i * vectors], v[(i + 1) * vectors - 1]), quads);
        }
    }
}
#undef FOR_EACH

OUTLINE void finish_bytes(const Job *job, const float *from, i64 pitch, i64 pixel, i64 pixels, i64 channel, i64 count) {
    const KernelCall *call = job->call;
    const i64 kind = call->activation <= RELIE ? LEAKY : call->activation;
    const int is_usual =
        holds_bytes(&call->y) && (holds_bytes(&call->other) || !job->other) && call->final == LINEAR && kind <= SWISH;
    i64 done = 0;
#define AS(kind, vectors)                                                                                              \
    finish_bytes_as(kind, vectors, job, from + done, pitch, pixel, pixels, channel + done, vectors * LANES / 4)
#define WHILE_THERE_ARE(vectors)                                                                                       \
    for (; is_usual && done + vectors * LANES <= count; done += vectors * LANES)                                       \
    kind == LEAKY ? AS(LEAKY, vectors) : kind == MISH ? AS(MISH, vectors) : AS(SWISH, vectors)
    WHILE_THERE_ARE(2);
    WHILE_THERE_ARE(1);
#undef WHILE_THERE_ARE
#undef AS
    if (done < count) finish_any_bytes(job, from + done, pitch, pixel, pixels, channel + done, count - done);
}

OUTLINE void finish_smooth(i64 kind, const Job *job, const float *from, i64 pitch, i64 pixel, i64 pixels, i64 channel,
                           i64 count) {
#define AS(kind, vectors) finish_smooth_as(kind, vectors, job, from, pitch, pixel, pixels, channel)
    if (count == PANEL)
        kind == MISH ? AS(MISH, 2) : AS(SWISH, 2);
    else
        kind == MISH ? AS(MISH, 1) : AS(SWISH, 1);
#undef AS
}

/* Activates `pixels` rows of `count` results, adds the residual, and stores them from that pixel and channel of y. */
INLINE void finish(const Job *job, const float *from, i64 pitch, i64 pixel, i64 pixels, i64 channel, i64 count) {
    if (has_bytes_in_store(job->call)) return finish_bytes(job, from, pitch, pixel, pixels, channel, count);
    const KernelCall *call = job->call;
    const i64 kind = call->final == LINEAR ? call->activation : call->activation == LINEAR ? call->final : -1;
    if ((kind == MISH || kind == SWISH) && (count == PANEL || count == LANES))
        finish_smooth(kind, job, from, pitch, pixel, pixels, channel, count);
    else
        finish_any(job, from, pitch, pixel, pixels, channel, count);
}
