/* Decodes one picture's [yolo] input, only where the objectness passes the threshold. layers/yolo.py is the reference. */
#pragma once
#include <math.h>
#include "vector.h"

typedef struct {
    i64 h, w, anchors, classes, new_coords;
    const float *sizes; /* each anchor's width and height, as fractions of the input */
    float scale_x_y;
} Yolo;

/* cx, cy, w, h, score, class, and the box's number. Floats hold those two exactly up to 2^24. */
enum { CANDIDATE = 7 };

INLINE float squashed(const Yolo *y, float raw) { return y->new_coords ? raw : 1 / (1 + expf(-raw)); }

/* Returns how many boxes and classes score above `thresh`, and writes as many as fit. */
static i64 decode_yolo(const Yolo *y, const float *x, float thresh, i64 first_box, float *out, i64 room) {
    /* A little below the raw value that gives `thresh`, which neither objectness nor a class may fall short of. */
    const float floor = y->new_coords ? -INFINITY : logf(thresh / (1 - thresh)) - .01f;
    i64 count = 0;
    for (i64 box = 0; box < y->h * y->w * y->anchors; box++, x += 5 + y->classes) {
        if (x[4] < floor) continue;
        const float objectness = squashed(y, x[4]);
        for (i64 c = 0; c < y->classes && objectness > thresh; c++) {
            if (x[5 + c] < floor) continue;
            const float score = objectness * squashed(y, x[5 + c]);
            if (!(score > thresh) || count++ >= room) continue;
            const i64 cell[] = {box / y->anchors % y->w, box / y->anchors / y->w}, grid[] = {y->w, y->h};
            for (int i = 0; i < 2; i++) {
                out[i] = ((float)cell[i] + squashed(y, x[i]) * y->scale_x_y - (y->scale_x_y - 1) / 2) / (float)grid[i];
                out[2 + i] = (y->new_coords ? 4 * x[2 + i] * x[2 + i] : expf(x[2 + i])) * y->sizes[box % y->anchors * 2 + i];
            }
            out[4] = score, out[5] = (float)c, out[6] = (float)(first_box + box), out += CANDIDATE;
        }
    }
    return count;
}
