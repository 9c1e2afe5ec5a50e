/* The CPU kernels' entry points. This is a plain C library: it knows neither Python nor libtorch. */
#include "depthwise.h"
#include "gemm.h"
#include "kernel_gradient.h"
#include "normalize.h"
#include "pack.h"
#include "resize.h"
#include "rows.h"
#include "scatter.h"
#include "strips.h"
#include "suppress.h"
#include "team.h"
#include "winograd.h"
#include "yolo.h"

static void run_task(Job *job, i64 task) {
    const Step *s = job->step;
    switch (s->kind) {
    case GEMM: return gemm(job, task);
    case WINOGRAD: return winograd(job, task);
    case PACK: return pack(job, task);
    case UNPACK: return unpack(job, task);
    case KERNEL_GRADIENT: return kernel_gradient(job, task);
    case SCATTER: return scatter(job, task);
    case UNPOOL: return unpool(job, task);
    case MOMENTS ... NORMALIZE_BACK: return normalize(job, task);
    case SETTLE: return settle(job);
    case SETTLE_BACK: return settle_back(job);
    }
    for (i64 row = task * s->block, end = least(row + s->block, s->batch * s->y.h); row < end; row++) {
        const i64 n = row / s->y.h, oy = row % s->y.h;
        switch (s->kind) {
        case DEPTHWISE: depthwise(job, n, oy); break;
        case STRIPS: strips(job, n, oy); break;
        case ADD: add(job, n, oy); break;
        case MULTIPLY:
        case AFFINE: scale(job, n, oy); break;
        case MAX_POOL: max_pool(job, n, oy); break;
        case MEAN: mean(job, n); break;
        case UPSAMPLE: upsample(job, n, oy); break;
        case INTERLEAVE: interleave(job, n, oy); break;
        case RESIZE: resize(job, oy); break;
        }
    }
}

i64 dk_lanes(void) { return LANES; }
i64 dk_rows(void) { return ROWS; }
i64 dk_step_size(void) { return sizeof(Step); }

/* The best variant that this processor runs: 0 base, 1 AVX2, 2 AVX-512. */
i64 dk_level(void) {
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return __builtin_cpu_supports("avx512f") ? 2 : 1;
#endif
    return 0;
}

/* Sets the step's count of tasks and what runs them, and returns the floats of scratch that each thread needs. */
i64 dk_prepare(Step *s) {
    s->run_task = run_task;
    switch (s->kind) {
    case GEMM: return s->tasks = gemm_tasks(s), gemm_scratch(s) + PANEL;
    case WINOGRAD: return s->tasks = winograd_tasks(s), winograd_scratch(s);
    case STRIPS: return s->tasks = parts(s->batch * s->y.h, s->block), strips_scratch(s);
    case PACK:
    case UNPACK: return s->tasks = pack_panels(s, s->method), 0;
    case KERNEL_GRADIENT: return s->tasks = gradient_tasks(s), gradient_scratch(s);
    case SCATTER: return s->tasks = s->batch, scatter_scratch(s);
    case UNPOOL: return s->tasks = s->batch, 0;
    case MOMENTS ... NORMALIZE_BACK: return s->tasks = s->shares, 0;
    case SETTLE:
    case SETTLE_BACK: return s->tasks = 1, 0;
    default: return s->tasks = parts(s->batch * s->y.h, s->block), round_up(s->x.c, LANES) * (s->kind == MAX_POOL ? s->x.w : 1);
    }
}

i64 dk_packed_floats(const Step *s) { return pack_panels(s, s->kind) * panel_floats(s, s->kind); }

i64 dk_run(const Step *steps, i64 count, float *const *bases, float *scratch, i64 scratch_floats, i64 threads, Parallel parallel) {
    Team team = {steps, count, threads, scratch_floats, bases, scratch, NULL, 0};
    return run_team(&team, parallel);
}

void dk_suppress(const float *boxes, const i64 *classes, uint8_t *keep, i64 count, float thresh, float beta) {
    suppress(boxes, classes, keep, count, thresh, beta);
}

i64 dk_decode_yolo(const Yolo *head, const float *x, float thresh, i64 first_box, float *out, i64 room) {
    return decode_yolo(head, x, thresh, first_box, out, room);
}

typedef struct { const uint32_t *words; i64 count, stride; } Span;

/* A hash that any change of one word alters. */
uint64_t dk_fingerprint(const Span *spans, i64 count) {
    uint64_t hash = 0;
    for (const Span *s = spans; s < spans + count; s++) {
        uint32_t sum = 0, factor = 1;
        for (i64 i = 0; i < s->count; i++, factor += 0x9e3779b8) sum += (s->words[i * s->stride] ^ s->words[i * s->stride] >> 15) * factor;
        hash = hash * 0x100000001b3 + sum;
    }
    return hash;
}
