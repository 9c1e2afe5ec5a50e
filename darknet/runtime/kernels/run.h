/* Runs a list of kernel calls on several threads.
 *
 * Each thread works through its own share of a call's tasks, so that it meets again the rows that it wrote in the call
 * before, and then helps with the other shares. A call ends when its tasks are done, not when every thread has come,
 * so a thread that starts late or never only costs time. */
#pragma once
#include "sparse.h"
#include "threadpool.h"

typedef struct {
    _Alignas(64) atomic_llong value;
} Counter;

typedef struct {
    const KernelCall *calls;
    i64 count, threads, scratch_floats;
    float *const *bases, *scratch;
    Counter *counters; /* per call: each share's tasks taken, all tasks done, and the agreed count of tasks */
    atomic_int arrived;
} Run;

INLINE i64 counters_per_call(const Run *run) { return run->threads + 2; }

/* The first thread decides for all: by the time that a late one comes, other values may lie where the list did. */
INLINE i64 agree_on_tasks(const Run *run, const KernelCall *call, Counter *agreed) {
    long long known = atomic_load(&agreed->value);
    if (known) return known - 1;
    const i64 tasks = tasks_for_cells(call, *(const int32_t *)address(run->bases, &call->cells));
    return atomic_compare_exchange_strong(&agreed->value, &known, tasks + 1) ? tasks : known - 1;
}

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
        Counter *taken = run->counters + index * counters_per_call(run);
        Counter *done = taken + threads;
        const i64 tasks = call->most_cells ? agree_on_tasks(run, call, done + 1) : call->tasks;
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
            const i64 first = tasks * share / threads;
            finished += run_share(&job, taken + share, first, tasks * (share + 1) / threads - first);
        }
        atomic_fetch_add(&done->value, finished);
        wait_for(done, tasks);
        if (call->kind == BANDS) index += call->span; /* it has run those itself */
    }
#if defined(__SSE2__)
    _mm_setcsr(modes);
#endif
}

/* Returns 0, or -1 if there is no memory. */
static int run_calls(Run *run, Parallel parallel) {
    const size_t bytes = run->count * counters_per_call(run) * sizeof(Counter);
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
