/* Read, copy and triad over arrays well past the cache. Prints the best, in GB/s. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define N (32L << 20)

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec * 1e-9;
}

int main(void) {
    float *a = malloc(N * 4), *b = malloc(N * 4), *c = malloc(N * 4), sum = 0;
    double best = 0;
    for (long i = 0; i < N; i++) a[i] = b[i] = c[i] = 1;
    for (int repeat = 0; repeat < 6; repeat++) {
        double t[4] = {now()};
        for (long i = 0; i < N; i++) sum += a[i];
        t[1] = now();
        for (long i = 0; i < N; i++) c[i] = b[i];
        t[2] = now();
        for (long i = 0; i < N; i++) a[i] = b[i] + 3 * c[i];
        t[3] = now();
        for (int arrays = 1; arrays <= 3; arrays++) {
            double rate = arrays * N * 4 / (t[arrays] - t[arrays - 1]) / 1e9;
            if (rate > best) best = rate;
        }
    }
    printf("%f\n", best);
    return sum < 0; /* uses the sum, so that the compiler keeps its loop */
}
