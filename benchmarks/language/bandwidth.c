/* bandwidth THREADS BYTES: prints the best GB/s at which the threads read so many bytes, in huge
 * pages, with one to eight streams each. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum { LINE = 64, HUGE_PAGE = 2 << 20, AHEAD = 2048, MOST_STREAMS = 8, TRIES = 6 };

static pthread_barrier_t barrier;
static char *first;
static size_t share;
static double shortest = 1e9;
static volatile long sink;

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static void *read_share(void *data) {
    for (size_t streams = 1; streams <= MOST_STREAMS; streams *= 2) {
        for (int try = 0; try < TRIES; try++) {
            const double start = seconds();
            pthread_barrier_wait(&barrier);
            long sum = 0;
            for (size_t at = 0, length = share / streams; at < length; at += LINE) {
                for (char *p = (char *)data + at; p < (char *)data + share; p += length) {
                    __builtin_prefetch(p + AHEAD);
                    sum += *p;
                }
            }
            sink = sum;
            pthread_barrier_wait(&barrier);
            if (data == first && seconds() - start < shortest)
                shortest = seconds() - start;
        }
    }
    return NULL;
}

int main(int count, char **arguments) {
    const int threads = count == 3 ? atoi(arguments[1]) : 0;
    if (threads < 1)
        return 2;
    share = atol(arguments[2]) / threads / (MOST_STREAMS * LINE) * (MOST_STREAMS * LINE);
    char *data = first = aligned_alloc(HUGE_PAGE, (share * threads / HUGE_PAGE + 1) * HUGE_PAGE);
    madvise(data, share * threads, MADV_HUGEPAGE);
    memset(data, 1, share * threads);
    pthread_barrier_init(&barrier, NULL, threads);
    pthread_t others[threads];
    for (int i = 1; i < threads; i++)
        if (pthread_create(&others[i], NULL, read_share, data + i * share))
            return 1;
    read_share(data);
    for (int i = 1; i < threads; i++)
        pthread_join(others[i], NULL);
    printf("%f\n", (double)share * threads / shortest * 1e-9);
    return 0;
}
