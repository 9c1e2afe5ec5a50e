/* Prints one core's best rate of fused multiply-adds, in GFLOP/s. */
#include <stdio.h>
#include <time.h>
#include "../darknet/runtime/kernels/vector.h"

enum { CHAINS = 12, ROUNDS = 5000000 };

int main(int count, char **words) {
    double best = 0;
    for (int attempt = 0; attempt < 20; attempt++) {
        vec sums[CHAINS], factor = splat(.5f * (float)count), total = {0};
        UNROLL for (int i = 0; i < CHAINS; i++) sums[i] = splat((float)(i + attempt));
        const clock_t start = clock();
        for (int round = 0; round < ROUNDS; round++)
            UNROLL for (int i = 0; i < CHAINS; i++) sums[i] = sums[i] * factor + factor;
        UNROLL for (int i = 0; i < CHAINS; i++) total += sums[i];
        volatile vec kept = total;
        const double rate = 2e-9 * LANES * CHAINS * ROUNDS * CLOCKS_PER_SEC / (double)(clock() - start);
        best = rate > best ? rate : best;
    }
    printf("%f\n", best);
}
