/* Runs steps that another process planned, so that a cross-compiled build can be tested under an emulator.
 * stdin: one block that starts with a Header, in which every pointer is an offset. stdout: the block after the run. */
#include <stdio.h>
#include "../darknet/runtime/kernels/library.c"

typedef struct { i64 bytes, steps, count, scratch, scratch_floats, threads, bases[10]; } Header;

int main(void) {
    Header h;
    if (fread(&h, sizeof h, 1, stdin) != 1) return 1;
    char *block = aligned_alloc(64, h.bytes);
    if (!block || fread(block + sizeof h, h.bytes - sizeof h, 1, stdin) != 1) return 1;
    Step *steps = (Step *)(block + h.steps);
    float *bases[10];
    for (int i = 0; i < 10; i++) bases[i] = (float *)(block + h.bases[i]);
    for (Step *s = steps; s < steps + h.count; s++) {
        s->weights = (float *)(block + (i64)s->weights);
        s->scale = (float *)(block + (i64)s->scale);
        s->bias = (float *)(block + (i64)s->bias);
        s->run_task = run_task;
    }
    if (dk_run(steps, h.count, bases, (float *)(block + h.scratch), h.scratch_floats, h.threads, NULL)) return 1;
    return fwrite(block, h.bytes, 1, stdout) != 1;
}
