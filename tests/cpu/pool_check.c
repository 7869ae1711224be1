/* Drives the thread pool from several callers while a host pauses and cancels them. Built with
 * ThreadSanitizer, which sees any item whose writes the pool fails to order. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "threading/run_control.h"
#include "threading/thread_pool.h"

enum { CALLERS = 3, THREADS = 4, ITEMS = 600, ROUNDS = 400 };

#define REQUIRE(condition)                                                                         \
    if (!(condition)) {                                                                            \
        printf("line %d: %s\n", __LINE__, #condition);                                             \
        exit(1);                                                                                   \
    }

typedef struct Caller {
    int32_t signal;
    unsigned seed;
    int threads;
    bool nested, slow;
    int64_t trigger; /* the item at which the host gives `command` */
    int32_t command;
    int visits[ITEMS];
    int64_t scratch[THREADS];
} Caller;

static Caller callers[CALLERS];
static atomic_int helped, cut_short, callers_left = CALLERS;

static void nap(long microseconds) {
    nanosleep(&(struct timespec){.tv_nsec = microseconds * 1000}, NULL);
}

static void count_items(const void *argument, int64_t begin, int64_t end, int worker) {
    (void)worker;
    atomic_fetch_add_explicit((atomic_int *)argument, (int)(end - begin), memory_order_relaxed);
}

static void visit(const void *argument, int64_t begin, int64_t end, int worker) {
    Caller *caller = (Caller *)argument;
    REQUIRE(begin < end && worker < caller->threads);
    atomic_fetch_add_explicit(&helped, worker > 0, memory_order_relaxed);
    for (int64_t i = begin; i < end; i++) {
        caller->visits[i]++;
        caller->scratch[worker]++;
        if (i == caller->trigger)
            __atomic_store_n(&caller->signal, caller->command, __ATOMIC_RELAXED);
    }
    if (caller->slow && begin % 16 == 0)
        nap(worker == 1 ? 1500 : 20);
    if (caller->nested && caller->command != NNHAL_SIGNAL_CANCEL) {
        atomic_int inner = 0;
        parallel_for(2, 50, 5000, count_items, &inner);
        REQUIRE(inner == 50);
    }
}

static void run_round(Caller *caller, nnhal_preference preference) {
    unsigned *seed = &caller->seed;
    const int64_t count = rand_r(seed) % (ITEMS + 1), cost = 1 << rand_r(seed) % 22;
    caller->threads = 1 + rand_r(seed) % THREADS;
    caller->nested = rand_r(seed) % 8 == 0;
    caller->slow = rand_r(seed) % 8 == 0;
    caller->trigger = rand_r(seed) % ITEMS;
    caller->command = rand_r(seed) % 3;
    __atomic_store_n(&caller->signal, NNHAL_SIGNAL_NONE, __ATOMIC_RELAXED);
    memset(caller->visits, 0, sizeof caller->visits);
    RunControl control = {.preference = preference, .signal = &caller->signal};
    run_control_begin(&control);
    parallel_for(caller->threads, count, cost, visit, caller);
    run_control_end();
    int64_t done = 0;
    for (int64_t i = 0; i < ITEMS; i++) {
        REQUIRE(caller->visits[i] <= (i < count));
        done += caller->visits[i];
    }
    REQUIRE(done == count || control.status == NNHAL_CANCELLED);
    cut_short += done < count;
}

static void *call(void *argument) {
    Caller *caller = argument;
    for (int round = 0; round < ROUNDS; round++) {
        if (round % 20 == 0)
            pool_retain();
        run_round(caller, rand_r(&caller->seed) % 3);
        if (round % 20 == 19)
            pool_release();
    }
    callers_left--;
    return NULL;
}

/* Takes the place of the system's. Only a thread that has spun for a while calls it. */
static atomic_int spells;
int sched_yield(void) {
    atomic_fetch_add_explicit(&spells, 1, memory_order_relaxed);
    nap(1);
    return 0;
}

static void rest(const void *argument, int64_t begin, int64_t end, int worker) {
    (void)argument, (void)begin, (void)end;
    nap(worker ? 3000 : 1000);
}

static bool spins(nnhal_preference preference) {
    spells = 0;
    pool_retain();
    run_control_begin(&(RunControl){.preference = preference});
    for (int i = 0; i < 20; i++) {
        parallel_for(2, 2, 100000, rest, NULL);
        nap(1000);
    }
    run_control_end();
    pool_release();
    return spells > 0;
}

int main(void) {
    pthread_t threads[CALLERS];
    for (int i = 0; i < CALLERS; i++) {
        callers[i].seed = i + 1;
        REQUIRE(pthread_create(&threads[i], NULL, call, &callers[i]) == 0);
    }
    for (; callers_left; nap(700)) {
        for (int i = 0; i < CALLERS; i++) {
            int32_t yield = NNHAL_SIGNAL_YIELD;
            __atomic_compare_exchange_n(&callers[i].signal, &yield, NNHAL_SIGNAL_NONE, false,
                                        __ATOMIC_RELAXED, __ATOMIC_RELAXED);
        }
    }
    for (int i = 0; i < CALLERS; i++)
        pthread_join(threads[i], NULL);
    REQUIRE(helped > 0 && cut_short > 0 && active_runs() == 0);
    REQUIRE(spins(NNHAL_PREFERENCE_LATENCY) && !spins(NNHAL_PREFERENCE_LOW_POWER));
    return 0;
}
