/* The queue. Work starts as soon as all that it waits for has succeeded, in any order, so a copy
 * overlaps a run, and urgent work passes work that yields. Threads stand in for the engines, and
 * end when nothing is ready. */
#include <pthread.h>
#include <time.h>

#include "sample.h"

enum { SECOND_NS = 1000000000 };

struct nnhal_fence {
    nnhal_fence *next; /* in the queue, until the work starts */
    nnhal_status (*perform)(void *work, nnhal_error *error);
    void *work;
    bool fired;
    nnhal_error outcome;
    /* Those that have not fired. One is struck out as it fires, since the host may then free it. */
    uint32_t wait_count;
    const nnhal_fence *waits[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t firing = PTHREAD_COND_INITIALIZER;
static nnhal_fence *queue;

/* The child of a fork has none of the threads, one of which may have held the lock. */
static void forget_queue(void) {
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    firing = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    queue = NULL;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_queue);
}

static void strike_fired_waits(nnhal_fence *fence) {
    for (uint32_t i = fence->wait_count; i--;)
        if (fence->waits[i]->fired) {
            if (fence->waits[i]->outcome.code)
                fence->outcome = fence->waits[i]->outcome;
            fence->waits[i] = fence->waits[--fence->wait_count];
        }
}

/* The link to the first work that is ready, or else the queue's end. */
static nnhal_fence **first_ready(void) {
    nnhal_fence **link = &queue;
    while (*link && (*link)->wait_count)
        link = &(*link)->next;
    return link;
}

static bool start_thread(void);

static void *serve(void *unused) {
    pthread_mutex_lock(&lock);
    for (nnhal_fence **link, *fence; (fence = *(link = first_ready()));) {
        *link = fence->next;
        /* If no other thread can be had, this one comes back for the rest. */
        if (*first_ready())
            start_thread();
        pthread_mutex_unlock(&lock);
        if (!fence->outcome.code)
            fence->perform(fence->work, &fence->outcome);
        free(fence->work);
        pthread_mutex_lock(&lock);
        fence->fired = true;
        for (nnhal_fence *later = queue; later; later = later->next)
            strike_fired_waits(later);
        pthread_cond_broadcast(&firing);
    }
    pthread_mutex_unlock(&lock);
    return unused;
}

static bool start_thread(void) {
    pthread_t thread;
    return !pthread_create(&thread, NULL, serve, NULL) && !pthread_detach(thread);
}

nnhal_status submit(nnhal_status (*perform)(void *work, nnhal_error *error), void *work,
                    const nnhal_waits *waits, nnhal_fence **result, nnhal_error *error) {
    nnhal_fence *fence = work ? calloc(1, sizeof *fence + waits->count * sizeof(void *)) : NULL;
    bool queued = false;
    if (fence) {
        fence->perform = perform;
        fence->work = work;
        for (; fence->wait_count < waits->count; fence->wait_count++)
            fence->waits[fence->wait_count] = waits->fences[fence->wait_count];
        pthread_mutex_lock(&lock);
        strike_fired_waits(fence);
        /* Work that must wait is found by the thread that ends its wait. */
        queued = fence->wait_count || start_thread();
        nnhal_fence **end = &queue;
        while (*end)
            end = &(*end)->next;
        *end = queued ? fence : NULL;
        pthread_mutex_unlock(&lock);
    }
    if (!queued) {
        free(work);
        free(fence);
        return nnhal_fail(error, NNHAL_OUT_OF_MEMORY, -1, "no memory or no thread for the queue");
    }
    *result = fence;
    return NNHAL_OK;
}

nnhal_status wait_fence(nnhal_fence *fence, int64_t deadline_ns, nnhal_error *error) {
    pthread_mutex_lock(&lock);
    for (int64_t left; !fence->fired && (left = deadline_ns - now_ns()) > 0;) {
        /* A condition goes by the wall clock, which may be set: so a second at a time. */
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        const int64_t ns = until.tv_nsec + (left < SECOND_NS ? left : SECOND_NS);
        until = (struct timespec){until.tv_sec + ns / SECOND_NS, ns % SECOND_NS};
        pthread_cond_timedwait(&firing, &lock, &until);
    }
    const bool fired = fence->fired;
    pthread_mutex_unlock(&lock);
    if (!fired)
        return nnhal_fail(error, NNHAL_PENDING, -1, "the work is under way");
    const nnhal_error *outcome = &fence->outcome;
    return outcome->code
               ? nnhal_fail(error, outcome->code, outcome->operation, "%s", outcome->message)
               : NNHAL_OK;
}

void release_fence(nnhal_fence *fence) { free(fence); }
