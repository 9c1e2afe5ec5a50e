/* Runs a program's tasks one by one on this thread, and records how long each takes. For cores.py. */
#include "../darknet/runtime/kernels/sparse.h"
#include <time.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

/* With `is_stolen`, no task finds in the scratch what the one before it has prepared. Returns the number of tasks. */
i64 time_tasks(const KernelCall *call, float *const *bases, float *scratch, int is_stolen, double *seconds) {
    const i64 tasks = call->most_cells ? tasks_for_cells(call, *(int32_t *)address(bases, &call->cells)) : call->tasks;
    Job job = {
        .call = call,
        .bases = bases,
        .weights = call->weights,
        .x = address(bases, &call->x),
        .other = address(bases, &call->other),
        .y = address(bases, &call->y),
        .scratch = scratch,
        .prepared = -1,
    };
    for (i64 task = 0; task < tasks; task++) {
        if (is_stolen) job.prepared = -1;
        const double start = now();
        call->run_task(&job, task);
        seconds[task] = now() - start;
    }
    return tasks;
}
