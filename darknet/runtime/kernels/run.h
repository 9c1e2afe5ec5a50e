/* Runs a list of kernel calls on several threads.
 *
 * Each thread works through its own share of a call's tasks, so that it meets again the rows that it wrote in the call
 * before, and then helps with the other shares. A call ends when its tasks are done, not when every thread has come,
 * so a thread that starts late or never only costs time. */
#pragma once
#include "call.h"
#include "threadpool.h"

typedef struct {
    _Alignas(64) atomic_llong value;
} Counter;

typedef struct {
    const KernelCall *calls;
    i64 count, threads, scratch_floats;
    float *const *bases, *scratch;
    Counter *counters; /* per call: each share's tasks taken, then all tasks done */
    atomic_int arrived;
} Run;

INLINE void wait_for(Counter *done, i64 tasks) {
    for (int spins = 0; atomic_load_explicit(&done->value, memory_order_acquire) < tasks; spins++) {
        if (spins > SPINS) yield_core();
        spin_pause();
    }
}

/* Runs tasks of one share until none is left. Returns how many this thread ran. */
INLINE i64 run_share(Job *job, Counter *taken, i64 first, i64 size) {
    i64 finished = 0;
    while (atomic_load_explicit(&taken->value, memory_order_relaxed) < size) {
        const i64 task = atomic_fetch_add(&taken->value, 1);
        if (task >= size) break;
        job->call->run_task(job, first + task);
        finished++;
    }
    return finished;
}

static void run_calls_on_this_thread(void *shared) {
    Run *run = shared;
    const i64 threads = run->threads;
    const i64 self = atomic_fetch_add(&run->arrived, 1);
#if defined(__SSE2__) /* denormal numbers, as in dead channels, are a hundred times slower */
    const unsigned modes = _mm_getcsr();
    _mm_setcsr(modes | 0x8040);
#endif
    for (i64 index = 0; index < run->count; index++) {
        const KernelCall *call = run->calls + index;
        Counter *taken = run->counters + index * (threads + 1);
        Counter *done = taken + threads;
        Job job = {
            .call = call,
            .bases = run->bases,
            .weights = call->weights_base ? run->bases[call->weights_base] : call->weights,
            .x = address(run->bases, &call->x),
            .other = address(run->bases, &call->other),
            .y = address(run->bases, &call->y),
            .scratch = run->scratch + self * run->scratch_floats,
            .prepared = -1,
        };
        i64 finished = 0;
        for (i64 turn = 0; turn < threads; turn++) {
            const i64 share = (self + turn) % threads;
            const i64 first = call->tasks * share / threads;
            finished += run_share(&job, taken + share, first, call->tasks * (share + 1) / threads - first);
        }
        atomic_fetch_add(&done->value, finished);
        wait_for(done, call->tasks);
        if (call->kind == BANDS) index += call->span; /* it has run those itself */
    }
#if defined(__SSE2__)
    _mm_setcsr(modes);
#endif
}

/* Returns 0, or -1 if there is no memory. */
static int run_calls(Run *run, Parallel parallel) {
    const size_t bytes = run->count * (run->threads + 1) * sizeof(Counter);
    run->counters = allocate_aligned(sizeof(Counter), bytes);
    if (!run->counters) return -1;
    memset(run->counters, 0, bytes);
    if (run->threads > 1)
        parallel(run_calls_on_this_thread, run, (unsigned)run->threads, 0);
    else
        run_calls_on_this_thread(run);
    free_aligned(run->counters);
    return 0;
}
