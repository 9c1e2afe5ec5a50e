/* Runs calls that another process planned, so that a wheel's library can be tested under an emulator.
 * stdin: one block that starts with a Header, in which every pointer is an offset. stdout: the block after the run. */
#include <stdio.h>
#include "../darknet/runtime/kernels/call.h"

typedef void Parallel(void (*function)(void *), void *data, unsigned threads, unsigned flags);
Parallel dk_parallel;
i64 dk_prepare(KernelCall *call);
i64 dk_run(const KernelCall *calls, i64 count, float *const *bases, float *scratch, i64 scratch_floats, i64 threads,
           Parallel *parallel);

typedef struct {
    i64 bytes, calls, count, scratch, scratch_floats, threads, bases[10];
} Header;

int main(void) {
    Header h;
    if (fread(&h, sizeof h, 1, stdin) != 1) return 1;
    char *block = allocate_aligned(64, h.bytes);
    if (!block || fread(block + sizeof h, h.bytes - sizeof h, 1, stdin) != 1) return 1;
    KernelCall *calls = (KernelCall *)(block + h.calls);
    float *bases[10];
    for (int i = 0; i < 10; i++) bases[i] = (float *)(block + h.bases[i]);
    for (KernelCall *call = calls; call < calls + h.count; call++) {
        call->weights = (float *)(block + (i64)call->weights);
        call->scale = (float *)(block + (i64)call->scale);
        call->bias = (float *)(block + (i64)call->bias);
        dk_prepare(call);
    }
    if (dk_run(calls, h.count, bases, (float *)(block + h.scratch), h.scratch_floats, h.threads, dk_parallel)) return 1;
    return fwrite(block, h.bytes, 1, stdout) != 1;
}
