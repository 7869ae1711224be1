/* Stands in for the `cpu` driver's thread pool. One thread plays all: whichever has spent the least
 * time on a loop claims the next chunk, as the pool deals them out. */
#define parallel_for parallel_for_on_workers
#include "threading/thread_pool.c"
#undef parallel_for

enum { MOST_LOOPS = 1 << 16 };

/* For each loop that was shared: the nanoseconds of all threads, of the last to finish, and of
 * playing them. */
NNHAL_EXPORT int64_t trace[MOST_LOOPS][3];
NNHAL_EXPORT int64_t trace_length;

static int next_chunk(int worker, int threads) {
    int chunk = -1;
    for (int i = 0; i < threads && chunk < 0; i++)
        chunk = claim((worker + i) % threads, worker);
    return chunk;
}

void parallel_for(int threads, int64_t count, int64_t cost, Task *task, const void *argument) {
    Loop loop = {task, argument, 0, count, most_chunks(count, cost)};
    threads = (int)lesser(threads, loop.chunks);
    if (threads <= 1 || trace_length == MOST_LOOPS || !take_pool()) {
        parallel_for_on_workers(1, count, cost, task, argument);
        return;
    }
    const int64_t began = now_ns();
    loop.chunks = even_chunks(&loop, threads, cost);
    publish(&loop, threads, false);
    int64_t clocks[MAX_THREADS] = {0}, total = 0, latest = 0;
    for (int worker = 0, chunk; (chunk = next_chunk(worker, threads)) >= 0;) {
        const int64_t start = now_ns();
        task(argument, chunk_start(&loop, chunk), chunk_start(&loop, chunk + 1), worker);
        const int64_t spent = now_ns() - start;
        total += spent;
        latest = greater(latest, clocks[worker] += spent);
        for (int other = 0; other < threads; other++)
            worker = clocks[other] < clocks[worker] ? other : worker;
    }
    pool.busy = false;
    trace[trace_length][0] = total;
    trace[trace_length][1] = latest;
    trace[trace_length++][2] = now_ns() - began;
}
