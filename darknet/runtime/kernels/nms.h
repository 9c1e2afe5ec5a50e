/* Greedy non-maximum suppression. Boxes are cx, cy, w, h, sorted by class and then by falling score. */
#pragma once
#include <math.h>
#include <stdlib.h>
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

#define NMS_FEW_BOXES 256

/* A grid over the boxes' centres. Each cell has a list of its boxes, from the worst to the best. */
typedef struct {
    i64 side;
    float low[2], scale[2];
    i64 *worst;  /* of each cell, or -1 */
    i64 *better; /* the next box in each box's list, or -1 */
} CentreGrid;

INLINE i64 grid_place(const CentreGrid *grid, int axis, float position) {
    const float place = (position - grid->low[axis]) * grid->scale[axis];
    return place > 0 ? (i64)min_float(place, grid->side - 1) : 0;
}

/* Leaves `worst` NULL if there is no memory for the grid. */
static CentreGrid centre_grid(const float *boxes, i64 count) {
    CentreGrid grid = {.side = (i64)sqrtf(count) / 2};
    const i64 cells = grid.side * grid.side;
    grid.worst = malloc((cells + count) * sizeof(i64));
    if (!grid.worst) return grid;
    grid.better = grid.worst + cells;
    for (int axis = 0; axis < 2; axis++) {
        float low = INFINITY;
        float high = -INFINITY;
        for (i64 i = 0; i < count; i++) {
            low = min_float(boxes[4 * i + axis], low);
            high = max_float(boxes[4 * i + axis], high);
        }
        grid.low[axis] = low;
        grid.scale[axis] = grid.side / (high - low);
    }
    for (i64 cell = 0; cell < cells; cell++) grid.worst[cell] = -1;
    for (i64 i = 0; i < count; i++) {
        const i64 cell = grid_place(&grid, 1, boxes[4 * i + 1]) * grid.side + grid_place(&grid, 0, boxes[4 * i]);
        grid.better[i] = grid.worst[cell];
        grid.worst[cell] = i;
    }
    return grid;
}

/* If two boxes have an IoU above `thresh`, their hull is less than 1 / thresh times as wide and high as either. */
static void suppress_near(const CentreGrid *grid, const float *boxes, i64 i, uint8_t *keep, float thresh, float beta) {
    const float *box = boxes + 4 * i;
    i64 first[2], last[2];
    for (int axis = 0; axis < 2; axis++) {
        const float reach = box[axis + 2] * (1 / thresh - 0.49f);
        first[axis] = grid_place(grid, axis, box[axis] - reach);
        last[axis] = grid_place(grid, axis, box[axis] + reach);
    }
    for (i64 row = first[1]; row <= last[1]; row++)
        for (i64 column = first[0]; column <= last[0]; column++)
            for (i64 j = grid->worst[row * grid->side + column]; j > i; j = grid->better[j])
                if (keep[j] && overlap_exceeds(box, boxes + 4 * j, thresh, beta)) keep[j] = 0;
}

static void nms_of_class(const float *boxes, uint8_t *keep, i64 count, float thresh, float beta) {
    const CentreGrid grid = count > NMS_FEW_BOXES && thresh > 0 ? centre_grid(boxes, count) : (CentreGrid){0};
    for (i64 i = 0; i < count; i++) {
        if (keep[i] && grid.worst) suppress_near(&grid, boxes, i, keep, thresh, beta);
        for (i64 j = i + 1; keep[i] && !grid.worst && j < count; j++)
            if (keep[j] && overlap_exceeds(boxes + 4 * i, boxes + 4 * j, thresh, beta)) keep[j] = 0;
    }
    free(grid.worst);
}

typedef struct {
    i64 group;
    int32_t score; /* as a whole number that sorts alike */
    int32_t place;
} Ranked;

static int by_group_and_score(const void *first, const void *second) {
    const Ranked *a = first, *b = second;
    if (a->group != b->group) return a->group < b->group ? -1 : 1;
    if (a->score != b->score) return a->score > b->score ? -1 : 1;
    return a->place < b->place ? -1 : a->place > b->place;
}

/* Writes the indices of the boxes that stay, best first, and returns their count; -1 if there is no memory.
 * Equal scores go by class, and then by index. */
static i64 nms(const float *boxes, const float *scores, const i64 *classes, i64 count, float thresh, float beta,
               i64 *kept) {
    Ranked *order = malloc(count * (sizeof(Ranked) + 4 * sizeof(float) + sizeof(int32_t) + 1) + 1);
    if (!order) return -1;
    float *sorted = (float *)(order + count);
    int32_t *indices = (int32_t *)(sorted + 4 * count);
    uint8_t *keep = memset(indices + count, 1, count);
    for (i64 i = 0; i < count; i++) {
        int32_t bits;
        memcpy(&bits, scores + i, sizeof bits);
        order[i] = (Ranked){classes[i], bits < 0 ? bits ^ INT32_MAX : bits, (int32_t)i};
    }
    qsort(order, count, sizeof *order, by_group_and_score);
    for (i64 i = 0; i < count; i++) {
        indices[i] = order[i].place;
        memcpy(sorted + 4 * i, boxes + 4 * (i64)indices[i], 4 * sizeof(float));
    }
    for (i64 start = 0, end = 0; start < count && thresh; start = end) {
        while (end < count && order[end].group == order[start].group) end++;
        nms_of_class(sorted + 4 * start, keep + start, end - start, thresh, beta);
    }
    i64 survivors = 0;
    for (i64 i = 0; i < count; i++)
        if (keep[i]) order[survivors++] = (Ranked){0, order[i].score, (int32_t)i};
    qsort(order, survivors, sizeof *order, by_group_and_score);
    for (i64 i = 0; i < survivors; i++) kept[i] = indices[order[i].place];
    free(order);
    return survivors;
}
