/* The CPU kernels' entry points. This is a plain C library: it knows neither Python nor libtorch. */
#include "amx_conv.h"
#include "attention.h"
#include "bands.h"
#include "depthwise.h"
#include "gemm.h"
#include "kernel_gradient.h"
#include "normalize.h"
#include "pack.h"
#include "resize.h"
#include "rows.h"
#include "scatter.h"
#include "sparse.h"
#include "strips.h"
#include "nms.h"
#include "run.h"
#include "winograd_int8.h"

/* These rows of the output, counted through the batch. */
static void run_rows(Job *job, i64 first, i64 end) {
    const KernelCall *call = job->call;
    if (call->kind == GEMM) return gemm_range(job, first * call->y.w, end * call->y.w);
    if (call->kind == AMX) return amx_rows(job, first, end);
    for (i64 row = first; row < end; row++) {
        const i64 n = row / call->y.h;
        const i64 oy = row % call->y.h;
        switch (call->kind) {
        case DEPTHWISE: depthwise(job, n, oy); break;
        case STRIPS: strips(job, n, oy); break;
        case ADD: add(job, n, oy); break;
        case MULTIPLY:
        case AFFINE: scale(job, n, oy); break;
        case DEQUANTIZE: dequantize(job, n, oy); break;
        case MAX_POOL_BYTES: pool(MAX_POOL_BYTES, job, n, oy); break;
        case MAX_POOL_BFLOAT16: pool(MAX_POOL_BFLOAT16, job, n, oy); break;
        case MAX_POOL: pool(MAX_POOL, job, n, oy); break;
        case AVERAGE_POOL: pool(AVERAGE_POOL, job, n, oy); break;
        case MEAN: mean(job, n); break;
        case PIXEL_SHUFFLE:
        case UPSAMPLE: upsample(job, n, oy); break;
        case INTERLEAVE: interleave(job, n, oy); break;
        case BEST_CHANNEL: best_channel(job, n, oy); break;
        case RESIZE: resize(job, oy); break;
        case RESIZE_AS_OPENCV: resize_as_opencv(job, oy); break;
        }
    }
}

static void run_task(Job *job, i64 task) {
    const KernelCall *call = job->call;
    switch (call->kind) {
    case GEMM: return gemm(job, task);
    case WINOGRAD: return call->int8 ? winograd_int8(job, task) : winograd(job, task);
    case AMX: return amx_conv(job, task);
    case ATTENTION: return attention(job, task);
    case BANDS: return bands(job, task);
    case CANDIDATES: return candidates(job);
    case SPARSE: return sparse(job, task);
    case PACK: return pack(job, task);
    case UNPACK: return unpack(job, task);
    case KERNEL_GRADIENT: return kernel_gradient(job, task);
    case SCATTER: return scatter(job, task);
    case UNPOOL: return unpool(job, task);
    case MOMENTS ... NORMALIZE_BACK: return normalize(job, task);
    case SETTLE: return settle(job);
    case SETTLE_BACK: return settle_back(job);
    }
    run_rows(job, task * call->block, min((task + 1) * call->block, call->batch * call->y.h));
}

EXPORT i64 dk_lanes(void) { return LANES; }
EXPORT i64 dk_rows(void) { return ROWS; }
EXPORT i64 dk_call_size(void) { return sizeof(KernelCall); }

/* How 16-bit integers are multiplied: 0 no faster than floats, 1 in pairs, 2 in pairs by VNNI. */
EXPORT i64 dk_int16_level(void) { return pairs_pay() + has_vnni(); }

/* The same for bytes, with 2 for a dot product. */
EXPORT i64 dk_int8_level(void) { return has_dot_product() ? 2 : pairs_pay(); }

EXPORT i64 dk_has_float16(void) { return HAS_FLOAT16; }
EXPORT i64 dk_request_amx(void) { return request_amx(); }

/* The best variant that this processor runs: 0 base, 1 AVX2, 2 AVX-512. */
EXPORT i64 dk_level(void) { return processor.avx2 + processor.avx512; }

/* Whether a convolution fills this build's vectors even with few filters. */
EXPORT i64 dk_fills_vectors(const KernelCall *call) {
#if defined(__AVX512F__)
    if (call->groups == 1) return !call->int8 && !holds_bytes(&call->y); /* slim_product.h */
    return call->groups == call->x.c && call->groups == call->y.c && is_two_pixels_per_vector(call);
#else
    (void)call;
    return 0;
#endif
}

static i64 task_count(const KernelCall *call) {
    switch (call->kind) {
    case GEMM: return gemm_tasks(call);
    case WINOGRAD: return winograd_tasks(call);
    case AMX: return amx_tasks(call);
    case ATTENTION: return attention_tasks(call);
    case BANDS: return call->batch * bands_per_picture(call);
    case PACK:
    case UNPACK: return pack_panels(call, call->method);
    case KERNEL_GRADIENT: return gradient_tasks(call);
    case SCATTER:
    case UNPOOL: return call->batch;
    case MOMENTS ... NORMALIZE_BACK: return call->shares;
    case SPARSE: return tasks_for_cells(call, call->most_cells);
    case CANDIDATES:
    case SETTLE:
    case SETTLE_BACK: return 1;
    default: return ceil_div(call->batch * call->y.h, call->block);
    }
}

static i64 scratch_per_thread(const KernelCall *call) {
    switch (call->kind) {
    case GEMM: return gemm_scratch(call) + PANEL;
    case WINOGRAD: return winograd_scratch(call);
    case AMX: return amx_scratch(call);
    case ATTENTION: return attention_scratch(call);
    case CANDIDATES: return ceil_div(call->x.h * call->x.w, 4);
    case SPARSE: return sparse_scratch(call);
    case STRIPS: return strips_scratch(call);
    case PACK: return pack_scratch(call);
    case KERNEL_GRADIENT: return gradient_scratch(call);
    case SCATTER: return scatter_scratch(call);
    case MAX_POOL:
    case MAX_POOL_BYTES:
    case MAX_POOL_BFLOAT16:
    case AVERAGE_POOL: return round_up(call->x.c, LANES) * call->x.w;
    case DEPTHWISE:
    case MEAN: return round_up(call->x.c, LANES);
    default: return 0;
    }
}

/* Sets the call's count of tasks and what runs them, and returns the floats of scratch that each thread needs. */
EXPORT i64 dk_prepare(KernelCall *call) {
    call->run_task = run_task;
    call->run_rows = run_rows;
    call->tasks = task_count(call);
    return scratch_per_thread(call);
}

EXPORT i64 dk_packed_floats(const KernelCall *call) {
    return pack_panels(call, call->kind) * panel_floats(call, call->kind);
}

/* The library's own pool, as a `Parallel`. */
EXPORT void dk_parallel(void (*function)(void *), void *data, unsigned threads, unsigned flags) {
    (void)flags;
    run_on_pool(function, data, threads);
}

EXPORT i64 dk_run(const KernelCall *calls, i64 count, float *const *bases, float *scratch, i64 scratch_floats,
                  i64 threads, Parallel parallel) {
    Run run = {calls, count, threads, scratch_floats, bases, scratch, NULL, 0};
    return run_calls(&run, parallel);
}

EXPORT i64 dk_nms(const float *boxes, const float *scores, const i64 *classes, i64 count, float thresh, float beta,
                  i64 *kept) {
    return nms(boxes, scores, classes, count, thresh, beta, kept);
}

typedef struct {
    const uint8_t *bytes;
    i64 count;
} Span;

/* A hash of every byte. Each word has an odd factor of its own, so any change of one word alters it. */
EXPORT uint64_t dk_hash_memory(const Span *spans, i64 count) {
    uint64_t hash = 0;
    for (const Span *span = spans; span < spans + count; span++) {
        uint64_t sum = 0;
        uint32_t key = 0;
        for (i64 i = 0; i < span->count / 4; i++) {
            uint32_t word;
            memcpy(&word, span->bytes + 4 * i, 4);
            key += 0x9e3779b9;
            sum += (uint64_t)word * ((key ^ key >> 15) | 1);
        }
        for (i64 i = span->count / 4 * 4; i < span->count; i++) sum = sum * 257 + span->bytes[i];
        hash = hash * 0x100000001b3 + sum;
    }
    return hash;
}
