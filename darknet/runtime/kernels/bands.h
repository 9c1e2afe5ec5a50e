/* A chain of calls, run together on one band of rows at a time, so that the maps between them stay in the cache.
 *
 * The chain's `span` calls follow the BANDS call in the list. Each inner map exists only as a band in the thread's
 * scratch, at its view's offset. A task is `block` rows of the last map. */
#pragma once
#include "call.h"

typedef struct {
    i64 first, end;
} Rows;

INLINE i64 bands_per_picture(const KernelCall *call) { return ceil_div(call->y.h, call->block); }

/* The rows of a call's input under these rows of its output. */
INLINE Rows rows_under(const KernelCall *call, Rows rows) {
    if (rows.first == rows.end) return (Rows){0, 0};
    const i64 first = rows.first * call->stride_y - call->pad;
    const i64 end = (rows.end - 1) * call->stride_y - call->pad + (call->size - 1) * call->dilation + 1;
    return (Rows){min(max(first, 0), call->x.h), min(max(end, 0), call->x.h)};
}

/* The rows of each call's output that a band needs. */
static void rows_of_band(const KernelCall *call, i64 band, Rows *rows) {
    const KernelCall *chain = call + 1;
    rows[call->span - 1] = (Rows){band * call->block, min((band + 1) * call->block, call->y.h)};
    for (i64 link = call->span - 1; link > 0; link--) rows[link - 1] = rows_under(chain + link, rows[link]);
}

static void bands(Job *job, i64 task) {
    const KernelCall *call = job->call;
    const i64 n = task / bands_per_picture(call);
    const i64 band = task % bands_per_picture(call);
    Rows needed[LONGEST_CHAIN];
    Rows held[LONGEST_CHAIN] = {{0, 0}}; /* from the band above, if this thread has just made that */
    rows_of_band(call, band, needed);
    if (band > 0 && job->prepared == task - 1) rows_of_band(call, band - 1, held);
    job->prepared = task;
    const float *x = job->x;
    for (i64 link = 0; link < call->span; link++) {
        const KernelCall *own = call + 1 + link;
        Rows missing = needed[link];
        float *y = job->y;
        if (link < call->span - 1) {
            const i64 line = own->y.w * own->y.pitch;
            float *buffer = job->scratch + own->y.offset;
            const i64 kept = min(held[link].end, missing.end) - missing.first;
            y = buffer - (n * own->y.h + missing.first) * line; /* where the whole map would start */
            if (kept > 0) {
                memmove(buffer, buffer + (missing.first - held[link].first) * line, sizeof(float) * kept * line);
                missing.first += kept;
            }
        }
        Job step = {
            .call = own,
            .weights = own->weights,
            .x = x,
            .other = address(job->bases, &own->other),
            .y = y,
            .scratch = job->scratch,
        };
        own->run_rows(&step, n * own->y.h + missing.first, n * own->y.h + missing.end);
        x = y;
    }
}
