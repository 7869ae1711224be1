#include "threading/watch.h"

#include <pthread.h>
#include <stdatomic.h>

#include "base/sizes.h"
#include "threading/processor.h"

enum {
    NAP_NS = 500000,
    /* A thread that has yielded for this long, net of what it ran, runs for a respite. */
    PATIENCE_NS = 300000000,
    RESPITE_NS = 10000000
};

static atomic_int watched;

/* A model's steps are separate executions, so the time spent yielding is kept with the thread. */
static _Thread_local struct {
    Watch *watch;
    int64_t yielded_ns, resumed_at, respite_until;
} thread;

void watch_begin(Watch *watch) {
    thread.watch = watch;
    atomic_fetch_add_explicit(&watched, 1, memory_order_relaxed);
}

void watch_end(void) {
    thread.watch = NULL;
    atomic_fetch_sub_explicit(&watched, 1, memory_order_relaxed);
}

Watch *watch_swap(Watch *watch) {
    Watch *before = thread.watch;
    thread.watch = watch;
    return before;
}

Watch *current_watch(void) { return thread.watch; }

int watched_threads(void) { return atomic_load_explicit(&watched, memory_order_relaxed); }

static int32_t signal_of(const Watch *watch) {
    return watch->signal ? __atomic_load_n(watch->signal, __ATOMIC_RELAXED) : NNHAL_SIGNAL_NONE;
}

static bool is_late(const Watch *watch) {
    return watch->deadline_ns && now_ns() >= watch->deadline_ns;
}

bool must_stop(const Watch *watch) {
    return watch && (signal_of(watch) == NNHAL_SIGNAL_CANCEL || is_late(watch));
}

bool interrupted(Watch *watch) {
    if (!watch)
        return false;
    const int32_t signal = signal_of(watch);
    if (signal == NNHAL_SIGNAL_CANCEL)
        watch->status = NNHAL_CANCELLED;
    else if (is_late(watch))
        watch->status = NNHAL_DEADLINE_EXCEEDED;
    return watch->status != NNHAL_OK ||
           (signal == NNHAL_SIGNAL_YIELD && now_ns() >= thread.respite_until);
}

/* The signal may lie in another process's memory, and nothing rings when it changes. */
static void yield(Watch *watch) {
    int64_t now = now_ns();
    const int64_t ran = lesser(now - thread.resumed_at, RESPITE_NS);
    const int64_t since = now - greater(0, thread.yielded_ns - ran * (PATIENCE_NS / RESPITE_NS));
    atomic_fetch_sub_explicit(&watched, 1, memory_order_relaxed);
    do {
        nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL);
        now = now_ns();
        if (now - since >= PATIENCE_NS)
            thread.respite_until = now + RESPITE_NS;
    } while (interrupted(watch) && watch->status == NNHAL_OK);
    atomic_fetch_add_explicit(&watched, 1, memory_order_relaxed);
    thread.yielded_ns = now - since;
    thread.resumed_at = now;
}

bool carry_on(Watch *watch) {
    if (!interrupted(watch))
        return true;
    if (watch->status == NNHAL_OK)
        yield(watch);
    return watch->status == NNHAL_OK;
}

static void forget_threads(void) { watched = 0; }

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_threads);
}
