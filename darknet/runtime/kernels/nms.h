/* Greedy non-maximum suppression. Boxes are cx, cy, w, h, sorted by class and then by falling score. */
#pragma once
#include <math.h>
#include "vector.h"

INLINE float min_float(float a, float b) { return a < b ? a : b; }
INLINE float max_float(float a, float b) { return a > b ? a : b; }

/* IoU, less Darknet's distance term if `beta` is not negative. That term only lowers it, so it is seldom needed. */
INLINE int overlap_exceeds(const float *a, const float *b, float thresh, float beta) {
    float overlap = 1;
    float diagonal = 0;
    float distance = 0;
    for (int i = 0; i < 2; i++) {
        const float a_low = a[i] - a[i + 2] / 2;
        const float a_high = a[i] + a[i + 2] / 2;
        const float b_low = b[i] - b[i + 2] / 2;
        const float b_high = b[i] + b[i + 2] / 2;
        const float hull = max_float(a_high, b_high) - min_float(a_low, b_low);
        overlap *= max_float(min_float(a_high, b_high) - max_float(a_low, b_low), 0);
        diagonal += hull * hull;
        distance += (a[i] - b[i]) * (a[i] - b[i]);
    }
    const float iou = overlap / (a[2] * a[3] + b[2] * b[3] - overlap);
    return iou > thresh && (beta < 0 || iou - powf(distance / diagonal, beta) > thresh);
}

static void nms(const float *boxes, const i64 *classes, uint8_t *keep, i64 count, float thresh, float beta) {
    memset(keep, 1, count);
    for (i64 i = 0; i < count; i++)
        for (i64 j = i + 1; keep[i] && j < count && classes[j] == classes[i]; j++)
            if (keep[j] && overlap_exceeds(boxes + 4 * i, boxes + 4 * j, thresh, beta)) keep[j] = 0;
}
