/* The way back through windows that overlap or leave gaps: a strided convolution, and max pooling. Each pixel of the
 * output's gradient (x) adds to its window in the input's gradient (y, without gaps). A task is one picture. */
#pragma once
#include "amx_product.h"

INLINE i64 window_floats(const KernelCall *call) { return call->size * call->size * call->y.c; }
INLINE i64 window_pitch(const KernelCall *call) { return padded_pitch(round_up(window_floats(call), PANEL)); }
static i64 scatter_scratch(const KernelCall *call) {
    const i64 narrowed = round_up(call->block, STEP_ROWS) * max(amx_pitch(call->x.c), pairs_pitch(call->x.c));
    return call->method == DEPTHWISE ? 0 : call->block * window_pitch(call) + narrowed;
}

/* Starts picture n's rows from *cleared up to `row` as those of `other`, or as zeros. That is done just before they are
 * needed, so that they are still cached. */
INLINE void clear_up_to(const Job *job, i64 n, i64 *cleared, i64 row) {
    const View y = job->call->y;
    const i64 first = (n * y.h + *cleared) * y.w, end = (n * y.h + min(row, y.h)) * y.w;
    if (end <= first) return;
    *cleared = min(row, y.h);
    if (!job->other) return (void)memset(job->y + first * y.c, 0, 4 * (end - first) * y.c);
    for (i64 pixel = first; pixel < end; pixel++)
        for (i64 c = 0; c < y.c; c += LANES)
            store_some(job->y + pixel * y.c + c, load(job->other + pixel * job->call->other.pitch + c), y.c - c);
}

/* `from` is the pixel's gradient if depthwise, and else its whole window. */
INLINE void add_window(int depthwise, const Job *job, float *picture, const float *from, i64 oy, i64 ox) {
    const KernelCall *call = job->call;
    const i64 size = call->size;
    const i64 channels = call->y.c;
    const i64 h = call->y.h;
    const i64 w = call->y.w;
    const i64 dilation = call->dilation;
    const i64 top = oy * call->stride_y - call->pad;
    const i64 left = ox * call->stride_x - call->pad;
    const float *weights = job->weights;
    if (!depthwise && dilation == 1 && left >= 0 && left + size <= w) { /* each row of the window is one run */
        for (i64 i = max(-top, 0); i < min(size, h - top); i++) {
            float *to = picture + ((top + i) * w + left) * channels;
            for (i64 c = 0; c < size * channels; c += LANES)
                store_some(to + c, load(to + c) + load(from + i * size * channels + c), size * channels - c);
        }
        return;
    }
    for (i64 i = 0; i < size; i++)
        for (i64 j = 0; j < size && inside(top + i * dilation, h); j++) {
            if (!inside(left + j * dilation, w)) continue;
            float *to = picture + ((top + i * dilation) * w + left + j * dilation) * channels;
            const i64 tap = i * size + j;
            for (i64 c = 0; c < channels; c += LANES) {
                const vec v = depthwise ? load(from + c) * load(weights + c * size * size + tap * LANES)
                                        : load(from + tap * channels + c);
                store_some(to + c, load(to + c) + v, channels - c);
            }
        }
}

/* Puts the windows of these pixels' gradients into the scratch. */
static void make_windows(const Job *job, const float *gradients, i64 pixels) {
    const KernelCall *call = job->call;
    const i64 channels = call->x.c;
    float *narrowed = job->scratch + call->block * window_pitch(call);
    Product p = {.a = narrowed, .c_pitch = window_pitch(call), .rows = pixels, .columns = PANEL, .slope = 1};
    i64 weight_rows = panel_rows(call, channels);
    if (call->method == AMX) {
        p.a_pitch = amx_pitch(channels);
        p.depth = weight_rows = amx_words(channels);
        stage_pieces(1, (char *)narrowed, 4 * p.a_pitch, gradients, call->x.pitch, pixels, 2 * channels);
        open_tiles();
    } else if (call->int16) {
        p.type = PAIRS;
        p.a_pitch = pairs_pitch(channels);
        p.depth = pair_count(channels);
        rows_to_pairs(narrowed, p.a_pitch, gradients, call->x.pitch, pixels, channels);
    } else {
        p.a = gradients;
        p.a_pitch = call->x.pitch;
        p.depth = channels;
    }
    for (i64 column = 0; column < window_floats(call); column += PANEL) {
        p.b = job->weights + column * weight_rows;
        p.c = job->scratch + column;
        if (call->int16)
            multiply(p, p.c);
        else
            (call->method == AMX ? amx_product : deep_product)(&p);
    }
    if (call->method == AMX) close_tiles();
}

/* The weights are a depthwise convolution's, or a 1x1 one's that makes a window [tap][channel] from a pixel. */
static void scatter(const Job *job, i64 n) {
    const KernelCall *call = job->call;
    const i64 pixels = call->x.h * call->x.w;
    const i64 pitch = window_pitch(call);
    float *picture = job->y + n * call->y.h * call->y.w * call->y.c;
    i64 cleared = 0;
    for (i64 pixel = 0, oy = 0, ox = 0; pixel < pixels; pixel += call->block) {
        const float *gradients = job->x + (n * pixels + pixel) * call->x.pitch;
        const i64 count = min(call->block, pixels - pixel);
        if (call->method != DEPTHWISE) make_windows(job, gradients, count);
        for (i64 i = 0; i < count; i++) {
            if (!ox)
                clear_up_to(job, n, &cleared, oy * call->stride_y - call->pad + (call->size - 1) * call->dilation + 1);
            if (call->method == DEPTHWISE)
                add_window(1, job, picture, gradients + i * call->x.pitch, oy, ox);
            else
                add_window(0, job, picture, job->scratch + i * pitch, oy, ox);
            ox++;
            if (ox == call->x.w) {
                ox = 0;
                oy++;
            }
        }
    }
    clear_up_to(job, n, &cleared, call->y.h);
}

/* `cells` is the pool's input. As in Darknet, the first of equal values takes the gradient. */
static void unpool(const Job *job, i64 n) {
    const KernelCall call = *job->call;
    const float *input = address(job->bases, &call.cells) + n * call.y.h * call.y.w * call.cells.pitch;
    const float *gradient = job->x + n * call.x.h * call.x.w * call.x.pitch;
    float *picture = job->y + n * call.y.h * call.y.w * call.y.c;
    i64 cleared = 0;
    for (i64 oy = 0; oy < call.x.h; oy++) {
        const i64 top = max(oy * call.stride_y - call.pad, 0);
        const i64 bottom = min(oy * call.stride_y - call.pad + call.size, call.y.h);
        clear_up_to(job, n, &cleared, bottom);
        for (i64 ox = 0; ox < call.x.w; ox++, gradient += call.x.pitch) {
            const i64 left = max(ox * call.stride_x - call.pad, 0);
            const i64 right = min(ox * call.stride_x - call.pad + call.size, call.y.w);
            for (i64 c = 0; c < call.y.c; c += LANES) {
                vec best = splat(-__builtin_inff());
                ivec place = (ivec){0} + (int32_t)(top * call.y.w + left);
                for (i64 iy = top; iy < bottom; iy++)
                    for (i64 pixel = iy * call.y.w + left; pixel < iy * call.y.w + right; pixel++) {
                        const vec v = load(input + pixel * call.cells.pitch + c);
                        place = (ivec)blend(v > best, (vec)((ivec){0} + (int32_t)pixel), (vec)place);
                        best = vec_max(v, best);
                    }
                const int is_small = call.size * call.size < LANES; /* then vectors beat single values */
                for (i64 iy = top; iy < bottom && is_small; iy++)
                    for (i64 pixel = iy * call.y.w + left; pixel < iy * call.y.w + right; pixel++) {
                        float *to = picture + pixel * call.y.c + c;
                        store_some(to, load(to) + (vec)((ivec)load(gradient + c) & (place == (int32_t)pixel)),
                                   call.y.c - c);
                    }
                for (i64 lane = 0; lane < min(LANES, call.y.c - c) && !is_small; lane++)
                    picture[place[lane] * call.y.c + c + lane] += gradient[c + lane];
            }
        }
    }
    clear_up_to(job, n, &cleared, call.y.h);
}
