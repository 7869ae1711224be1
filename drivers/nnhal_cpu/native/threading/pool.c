#include "threading/pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <string.h>

#include "threading/processor.h"

enum {
    CHUNK_CYCLES = 4000,   /* several times what it costs to hand a chunk to another core */
    SHARED_CYCLES = 16000, /* a shorter loop is over before a distant core could help */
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
    int64_t count, chunks;
} Loop;

static struct {
    struct {
        alignas(2 * CACHE_LINE) _Atomic Share left;
    } shares[MAX_THREADS];
    alignas(2 * CACHE_LINE) atomic_uint generation;
    atomic_int wanted; /* the threads of the latest loop */
    atomic_bool stopping;
    atomic_uintptr_t hint; /* its argument, to be prefetched and no more */
    Loop loop;
    alignas(2 * CACHE_LINE) atomic_int finished; /* chunks */
    alignas(2 * CACHE_LINE) atomic_bool busy;
    atomic_int sleepers;
    int started, users;
    pthread_t workers[MAX_THREADS];
} pool;

static pthread_mutex_t users_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t sleep_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t alarm_bell = PTHREAD_COND_INITIALIZER;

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

static int work(int worker, int threads) {
    int finished = 0;
    for (int i = 0; i < threads; i++) {
        for (int chunk; (chunk = claim((worker + i) % threads, worker)) >= 0; finished++) {
            const Loop *loop = &pool.loop;
            loop->task(loop->argument, loop->count * chunk / loop->chunks,
                       loop->count * (chunk + 1) / loop->chunks, worker);
        }
    }
    return finished;
}

static bool spin_for_change(unsigned seen) {
    for (int64_t until = 0;;) {
        for (int i = 0; i < SPINS_PER_CHECK; i++) {
            if (atomic_load_explicit(&pool.generation, memory_order_relaxed) != seen)
                return true;
            spin_once();
        }
        int64_t now = now_ns();
        if (!until)
            until = now + SPIN_NS;
        else if (now > until)
            return false;
        /* The thread that has the next loop may be waiting for this very core. */
        sched_yield();
    }
}

static void sleep_for_change(unsigned seen) {
    pthread_mutex_lock(&sleep_lock);
    pool.sleepers++;
    while (pool.generation == seen)
        pthread_cond_wait(&alarm_bell, &sleep_lock);
    pool.sleepers--;
    pthread_mutex_unlock(&sleep_lock);
}

static void announce(void) {
    pool.generation++;
    if (pool.sleepers) {
        pthread_mutex_lock(&sleep_lock);
        pthread_mutex_unlock(&sleep_lock);
        pthread_cond_broadcast(&alarm_bell);
    }
}

/* An argument lies on the caller's stack, just below most of what it points to. Asking for all of
 * that at once spares a chain of misses, each as slow as a trip to the caller's core. */
static void prefetch_loop(int worker) {
    const uintptr_t argument = atomic_load_explicit(&pool.hint, memory_order_relaxed);
    __builtin_prefetch(&pool.shares[worker], 1);
    for (int line = 0; line < 12; line++)
        __builtin_prefetch((const void *)(argument + line * CACHE_LINE));
}

static void *serve(void *argument) {
    const int worker = (int)(intptr_t)argument;
    set_float_mode(IEEE_FLOAT_MODE);
    for (;;) {
        unsigned seen = pool.generation;
        if (pool.stopping)
            return NULL;
        prefetch_loop(worker);
        int threads = pool.wanted, finished = worker < threads ? work(worker, threads) : 0;
        if (finished)
            pool.finished += finished;
        if (worker >= threads || !spin_for_change(seen))
            sleep_for_change(seen);
    }
}

/* How many of `threads` there are. Signals stay with the application's own threads. */
static int start_workers(int threads) {
    if (pool.started + 1 >= threads)
        return threads;
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    while (pool.started + 1 < threads && pthread_create(&pool.workers[pool.started], NULL, serve,
                                                        (void *)(intptr_t)(pool.started + 1)) == 0)
        pool.started++;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return pool.started + 1;
}

void parallel_for(int threads, int64_t count, int64_t cost, Task *task, const void *argument) {
    const int64_t cycles = threads > 1 ? times(count, cost) : 0;
    int64_t chunks = cycles < SHARED_CYCLES ? 1 : lesser(count, cycles / CHUNK_CYCLES);
    if (chunks < 2 || atomic_exchange(&pool.busy, true)) {
        if (count > 0)
            task(argument, 0, count, 0);
        return;
    }
    threads = start_workers((int)lesser(threads, chunks));
    if (chunks < count || chunks > CHUNKS_PER_THREAD * threads)
        chunks = lesser(chunks / threads, CHUNKS_PER_THREAD) * threads;
    pool.loop = (Loop){task, argument, count, chunks};
    atomic_store_explicit(&pool.hint, (uintptr_t)argument, memory_order_relaxed);
    atomic_store_explicit(&pool.finished, 0, memory_order_relaxed);
    atomic_store_explicit(&pool.wanted, threads, memory_order_relaxed);
    for (int i = 0; i < threads; i++) {
        Share share = {chunks * i / threads, chunks * (i + 1) / threads, threads};
        atomic_store_explicit(&pool.shares[i].left, share, memory_order_release);
    }
    announce();
    const int64_t others = chunks - work(0, threads);
    for (unsigned spins = 1; pool.finished != others; spins++) {
        if (spins % SPINS_PER_CHECK)
            spin_once();
        else
            sched_yield();
    }
    atomic_store_explicit(&pool.busy, false, memory_order_release);
}

/* The child of a fork has none of the workers, and its locks may be held by threads that it lacks.
 */
static void forget_workers(void) {
    memset(&pool, 0, sizeof pool);
    pthread_mutex_init(&users_lock, NULL);
    pthread_mutex_init(&sleep_lock, NULL);
    pthread_cond_init(&alarm_bell, NULL);
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_workers);
}

void pool_join(void) {
    pthread_mutex_lock(&users_lock);
    pool.users++;
    pthread_mutex_unlock(&users_lock);
}

void pool_leave(void) {
    pthread_mutex_lock(&users_lock);
    if (pool.users > 0 && --pool.users == 0) {
        pool.stopping = true;
        announce();
        while (pool.started > 0)
            pthread_join(pool.workers[--pool.started], NULL);
        pool.stopping = false;
    }
    pthread_mutex_unlock(&users_lock);
}
