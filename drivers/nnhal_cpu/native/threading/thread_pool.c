#include "threading/thread_pool.h"

#include <pthread.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <string.h>

#include "base/system.h"
#include "threading/lookahead.h"
#include "threading/processor.h"
#include "threading/run_control.h"

enum {
    CHUNK_CYCLES = 4000,   /* several times what it costs to hand a chunk to another core */
    SHARED_CYCLES = 16000, /* a shorter loop is over before a distant core could help */
    LONGEST_CYCLES =
        1000000, /* between two polls of the run control, where items are small enough */
    CHUNKS_PER_THREAD = 32,
    SPIN_NS = 300000,
    SPINS_PER_CHECK = 256
};

/* The chunks that are left of one thread's share. A worker may wake late and meet a later loop, so
 * whether it may take part is in the same atomic word, and it reads the loop only after a claim. */
typedef struct Share {
    uint16_t front, back;
    uint32_t threads;
} Share;

typedef struct Loop {
    Task *task;
    const void *argument;
    int64_t first, count, chunks;
} Loop;

static struct {
    struct {
        alignas(2 * CACHE_LINE) _Atomic Share left;
    } shares[MAX_THREADS];
    alignas(2 * CACHE_LINE) atomic_uint generation;
    atomic_int wanted; /* the threads of the latest loop */
    atomic_bool spins; /* whether its workers may spin for the next */
    atomic_bool stopping;
    atomic_uintptr_t hint; /* its argument, to be prefetched and no more */
    Loop loop;
    alignas(2 * CACHE_LINE) atomic_uint finished; /* chunks */
    atomic_bool awaited;                          /* its caller sleeps until they are all done */
    alignas(2 * CACHE_LINE) atomic_bool busy;
    atomic_int sleepers;
    int started, users;
    pthread_t workers[MAX_THREADS];
} pool;

static pthread_mutex_t users_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t sleep_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t work_available = PTHREAD_COND_INITIALIZER;
static pthread_cond_t work_done = PTHREAD_COND_INITIALIZER;

static int64_t chunk_start(const Loop *loop, int64_t chunk) {
    const int64_t each = loop->count / loop->chunks, rest = loop->count % loop->chunks;
    return loop->first + each * chunk + rest * chunk / loop->chunks;
}

static int64_t most_chunks(int64_t count, int64_t cost) {
    const int64_t cycles = times(count, cost);
    return cycles < SHARED_CYCLES ? 1 : lesser(count, cycles / CHUNK_CYCLES);
}

/* Of the most that the loop may have, as many for each thread, unless each is one item. */
static int64_t even_chunks(const Loop *loop, int threads, int64_t cost) {
    const int64_t each = clamped(times(loop->count, cost) / threads / LONGEST_CYCLES,
                                 CHUNKS_PER_THREAD, UINT16_MAX / threads);
    return loop->chunks < loop->count || loop->chunks > each * threads
               ? lesser(loop->chunks / threads, each) * threads
               : loop->chunks;
}

static int claim(int owner, int worker) {
    _Atomic Share *left = &pool.shares[owner].left;
    Share share = atomic_load_explicit(left, memory_order_relaxed);
    while (share.front < share.back && (uint32_t)worker < share.threads) {
        Share rest = share;
        int chunk = owner == worker ? rest.front++ : --rest.back;
        if (atomic_compare_exchange_weak(left, &share, rest))
            return chunk;
    }
    return -1;
}

/* Gives the number of chunks done. Only the loop's caller has a run control. */
static int work(int worker, int threads, RunControl *control, bool *cut_short) {
    int finished = 0;
    for (int i = 0; i < threads; i++) {
        for (int chunk; (chunk = claim((worker + i) % threads, worker)) >= 0;) {
            const Loop *loop = &pool.loop;
            loop->task(loop->argument, chunk_start(loop, chunk), chunk_start(loop, chunk + 1),
                       worker);
            finished++;
            if (control && (*cut_short = interrupted(control)))
                return finished;
        }
    }
    return finished;
}

/* False if `word` has not come to equal `value`, or to differ from it, within `spin_ns`. */
static inline bool spin_until(atomic_uint *word, bool equal, unsigned value, int64_t spin_ns) {
    Lookahead *ahead = thread_lookahead();
    for (int64_t until = 0;;) {
        for (int i = 0; i < SPINS_PER_CHECK; i++) {
            if ((atomic_load_explicit(word, memory_order_acquire) == value) == equal)
                return true;
            if (!fetch_round(ahead))
                spin_once();
        }
        int64_t now = now_ns();
        if (!until)
            until = now + spin_ns;
        else if (now > until)
            return false;
        /* The thread that would change it may be waiting for this very core. */
        sched_yield();
    }
}

static void sleep_for_change(unsigned seen) {
    pthread_mutex_lock(&sleep_lock);
    pool.sleepers++;
    while (pool.generation == seen)
        pthread_cond_wait(&work_available, &sleep_lock);
    pool.sleepers--;
    pthread_mutex_unlock(&sleep_lock);
}

/* Whoever is about to sleep holds the lock, and must get there first. */
static void wake_all(pthread_cond_t *condition) {
    pthread_mutex_lock(&sleep_lock);
    pthread_mutex_unlock(&sleep_lock);
    pthread_cond_broadcast(condition);
}

static void notify_workers(void) {
    pool.generation++;
    if (pool.sleepers)
        wake_all(&work_available);
}

/* An argument lies on the caller's stack, just below most of what it points to. Asking for all of
 * that at once spares a chain of misses, each as slow as a trip to the caller's core. */
static void prefetch_loop(int worker) {
    const uintptr_t argument = atomic_load_explicit(&pool.hint, memory_order_relaxed);
    __builtin_prefetch(&pool.shares[worker], 1);
    for (int line = 0; line < 12; line++)
        __builtin_prefetch((const void *)(argument + line * CACHE_LINE));
}

static void *worker_main(void *argument) {
    const int worker = (int)(intptr_t)argument;
    set_float_mode(IEEE_FLOAT_MODE);
    for (;;) {
        unsigned seen = pool.generation;
        if (pool.stopping)
            return NULL;
        prefetch_loop(worker);
        int threads = pool.wanted,
            finished = worker < threads ? work(worker, threads, NULL, NULL) : 0;
        if (finished) {
            pool.finished += finished;
            if (pool.awaited)
                wake_all(&work_done);
        }
        if (worker >= threads || !pool.spins || !spin_until(&pool.generation, false, seen, SPIN_NS))
            sleep_for_change(seen);
    }
}

/* How many of `threads` there are. */
static int start_workers(int threads) {
    if (pool.started + 1 >= threads)
        return threads;
    while (pool.started + 1 < threads && start_thread(&pool.workers[pool.started], worker_main,
                                                      (void *)(intptr_t)(pool.started + 1)))
        pool.started++;
    return pool.started + 1;
}

/* The others may be on slow cores, or have lost theirs. Sleeping then frees this one for them. */
static void await_chunks(unsigned chunks, int64_t spin_ns) {
    if (spin_ns && spin_until(&pool.finished, true, chunks, spin_ns))
        return;
    pthread_mutex_lock(&sleep_lock);
    pool.awaited = true;
    while (pool.finished != chunks)
        pthread_cond_wait(&work_done, &sleep_lock);
    pool.awaited = false;
    pthread_mutex_unlock(&sleep_lock);
}

static void publish(const Loop *loop, int threads, bool spins) {
    prefetch_for_writing(&pool.finished, 1);
    for (int i = 0; i < threads; i++)
        prefetch_for_writing(&pool.shares[i], 1);
    pool.loop = *loop;
    atomic_store_explicit(&pool.hint, (uintptr_t)loop->argument, memory_order_relaxed);
    atomic_store_explicit(&pool.finished, 0, memory_order_relaxed);
    atomic_store_explicit(&pool.wanted, threads, memory_order_relaxed);
    atomic_store_explicit(&pool.spins, spins, memory_order_relaxed);
    for (int i = 0; i < threads; i++) {
        Share share = {loop->chunks * i / threads, loop->chunks * (i + 1) / threads, threads};
        atomic_store_explicit(&pool.shares[i].left, share, memory_order_release);
    }
    notify_workers();
}

static void run_loop(Loop loop, int threads, int64_t cost, RunControl *control);

/* Runs a loop on the pool, which the caller has taken, and gives the pool back. An interruption
 * takes back the chunks that nobody has begun, so that more urgent work finds the workers free. */
static void run_on_pool(Loop loop, int threads, int64_t cost, RunControl *control) {
    const int64_t cycles = times(loop.count, cost);
    loop.chunks = even_chunks(&loop, threads, cost);
    const bool spins = !control || control->preference != NNHAL_PREFERENCE_LOW_POWER;
    publish(&loop, threads, spins);
    /* A loop inside a task must not pause while this one has the pool. */
    run_control_swap(NULL);
    bool cut_short = false;
    int64_t others = loop.chunks - work(0, threads, control, &cut_short);
    run_control_swap(control);
    Share left[MAX_THREADS];
    for (int i = 0; cut_short && i < threads; i++) {
        left[i] = atomic_exchange(&pool.shares[i].left, ((Share){0, 0, 0}));
        others -= left[i].back - left[i].front;
    }
    /* A sound core ends its last chunk in about as many nanoseconds as that has cycles. */
    await_chunks((unsigned)others,
                 spins ? SPIN_NS + lesser(cycles / loop.chunks, LONGEST_CYCLES) : 0);
    atomic_store_explicit(&pool.busy, false, memory_order_release);
    for (int i = 0; cut_short && i < threads; i++) {
        Loop rest = loop;
        rest.first = chunk_start(&loop, left[i].front);
        rest.count = chunk_start(&loop, left[i].back) - rest.first;
        run_loop(rest, threads, cost, control);
    }
}

/* Executions that run side by side each have a core of their own already. */
static int fair_threads(int threads, const RunControl *control) {
    const bool side_by_side = control && control->preference == NNHAL_PREFERENCE_THROUGHPUT;
    return side_by_side ? threads + 1 - (int)greater(active_runs(), 1) : threads;
}

static bool take_pool(void) {
    return !atomic_load_explicit(&pool.busy, memory_order_relaxed) &&
           !atomic_exchange(&pool.busy, true);
}

/* Alone, it works in slices, and between them polls the run control and looks for a free pool. */
static void run_loop(Loop loop, int threads, int64_t cost, RunControl *control) {
    while (loop.count > 0 && yield_point(control)) {
        const int64_t cycles = times(loop.count, cost);
        loop.chunks = most_chunks(loop.count, cost);
        const int wanted = (int)lesser(fair_threads(threads, control), loop.chunks);
        if (wanted > 1 && take_pool()) {
            const int started = start_workers(wanted);
            if (started > 1) {
                run_on_pool(loop, started, cost, control);
                return;
            }
            atomic_store_explicit(&pool.busy, false, memory_order_release);
            threads = 1;
        }
        const int64_t slice = wanted > 1 ? LONGEST_CYCLES / 4 : LONGEST_CYCLES;
        const int64_t count = cycles <= slice ? loop.count : ceil_div(slice, cost);
        loop.task(loop.argument, loop.first, loop.first + count, 0);
        loop.first += count;
        loop.count -= count;
    }
}

void parallel_for(int threads, int64_t count, int64_t cost, Task *task, const void *argument) {
    run_loop((Loop){task, argument, 0, count, 1}, threads, cost, current_run_control());
}

/* The child of a fork has none of the workers, and its locks may be held by threads that it lacks.
 */
static void reset_after_fork(void) {
    memset(&pool, 0, sizeof pool);
    pthread_mutex_init(&users_lock, NULL);
    pthread_mutex_init(&sleep_lock, NULL);
    pthread_cond_init(&work_available, NULL);
    pthread_cond_init(&work_done, NULL);
}

__attribute__((constructor)) static void register_fork_handler(void) {
    run_in_forked_child(reset_after_fork);
}

void pool_retain(void) {
    pthread_mutex_lock(&users_lock);
    pool.users++;
    pthread_mutex_unlock(&users_lock);
}

void pool_release(void) {
    pthread_mutex_lock(&users_lock);
    if (pool.users > 0 && --pool.users == 0) {
        pool.stopping = true;
        notify_workers();
        while (pool.started > 0)
            pthread_join(pool.workers[--pool.started], NULL);
        pool.stopping = false;
        pool.wanted = 0;
    }
    pthread_mutex_unlock(&users_lock);
}
