/* Runs a list of steps on several threads.
 *
 * Each thread works through its own share of a step's tasks, so that it meets again the rows that it wrote in the step
 * before, and then helps with the other shares. A step ends when its tasks are done, not when every thread has come,
 * so a thread that starts late or never only costs time. */
#pragma once
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include "step.h"

/* OpenMP's GOMP_parallel. Borrowing torch's threads this way needs no linking, and leaves no second pool to fight. */
typedef void (*Parallel)(void (*)(void *), void *, unsigned, unsigned);

typedef struct { _Alignas(64) atomic_llong value; } Counter;

typedef struct {
    const Step *steps;
    i64 count, threads, scratch_floats;
    float *const *bases, *scratch;
    Counter *counters; /* per step: each share's tasks taken, then all tasks done */
    atomic_int arrived;
} Team;

INLINE float *address(const Team *team, const View *view) { return view->base < 0 ? 0 : team->bases[view->base] + view->offset; }

INLINE void wait_for(Counter *done, i64 tasks) {
    for (int spins = 0; atomic_load_explicit(&done->value, memory_order_acquire) < tasks; spins++) {
        if (spins > 2000) sched_yield();
#if defined(__SSE2__)
        _mm_pause();
#endif
    }
}

static void work(void *shared) {
    Team *team = shared;
    const i64 threads = team->threads, self = atomic_fetch_add(&team->arrived, 1);
#if defined(__SSE2__) /* denormal numbers, as in dead channels, are a hundred times slower */
    const unsigned modes = _mm_getcsr();
    _mm_setcsr(modes | 0x8040);
#endif
    for (i64 index = 0; index < team->count; index++) {
        const Step *s = team->steps + index;
        Counter *taken = team->counters + index * (threads + 1), *done = taken + threads;
        float *scratch = team->scratch + self * team->scratch_floats;
        const float *weights = s->weights_base ? team->bases[s->weights_base] : s->weights;
        Job job = {s, team->bases, weights, address(team, &s->x), address(team, &s->other), address(team, &s->y), scratch, -1};
        i64 finished = 0;
        for (i64 turn = 0; turn < threads; turn++) {
            const i64 share = (self + turn) % threads, first = s->tasks * share / threads;
            const i64 size = s->tasks * (share + 1) / threads - first;
            atomic_llong *next = &taken[share].value;
            for (i64 task; atomic_load_explicit(next, memory_order_relaxed) < size && (task = atomic_fetch_add(next, 1)) < size; finished++)
                s->run_task(&job, first + task);
        }
        atomic_fetch_add(&done->value, finished);
        wait_for(done, s->tasks);
    }
#if defined(__SSE2__)
    _mm_setcsr(modes);
#endif
}

static void *work_as_thread(void *team) { return work(team), NULL; }

/* Returns 0, or -1 if there is no memory. */
static int run_team(Team *team, Parallel parallel) {
    const size_t bytes = team->count * (team->threads + 1) * sizeof(Counter);
    if (!(team->counters = aligned_alloc(sizeof(Counter), bytes))) return -1;
    memset(team->counters, 0, bytes);
    if (team->threads > 1 && parallel) {
        parallel(work, team, (unsigned)team->threads, 0);
    } else {
        pthread_t helpers[team->threads];
        int started = 0;
        while (started < team->threads - 1 && !pthread_create(helpers + started, NULL, work_as_thread, team)) started++;
        work(team);
        while (started) pthread_join(helpers[--started], NULL);
    }
    free(team->counters);
    return 0;
}
