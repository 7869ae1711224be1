/* Prints the GFLOP/s that a number of threads reach in multiply-adds that never leave registers. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#if defined(__AVX512F__)
enum { LANES = 16, CHAINS = 24 };
#elif defined(__AVX2__)
enum { LANES = 8, CHAINS = 12 };
#else
enum { LANES = 4, CHAINS = 24 };
#endif
enum { STEPS = 4000000, TRIES = 20, MOST_THREADS = 1024 };

typedef float Vector __attribute__((vector_size(LANES * sizeof(float))));

static volatile float seed = 0.5f;

static void *multiply(void *result) {
    Vector sums[CHAINS], factor = (Vector){0} + seed;
    for (int chain = 0; chain < CHAINS; chain++)
        sums[chain] = factor + (float)chain;
    for (int step = 0; step < STEPS; step++) {
#pragma GCC unroll 24
        for (int chain = 0; chain < CHAINS; chain++)
            sums[chain] = sums[chain] * factor + factor;
    }
    for (int chain = 0; chain < CHAINS; chain++)
        *(Vector *)result += sums[chain];
    return NULL;
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

int main(int count, char **arguments) {
    static pthread_t threads[MOST_THREADS];
    static Vector results[MOST_THREADS];
    int wanted = count > 1 ? atoi(arguments[1]) : 1;
    if (wanted < 1 || wanted > MOST_THREADS)
        return 2;
    double best = 0;
    for (int try = 0; try < TRIES; try++) {
        double start = seconds();
        for (int i = 0; i < wanted; i++)
            if (pthread_create(&threads[i], NULL, multiply, &results[i]))
                return 1;
        for (int i = 0; i < wanted; i++)
            pthread_join(threads[i], NULL);
        double rate = 2e-9 * LANES * CHAINS * STEPS * wanted / (seconds() - start);
        best = rate > best ? rate : best;
    }
    printf("%f\n", best);
    return 0;
}
