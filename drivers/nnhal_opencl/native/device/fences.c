#include "device/fences.h"

#include <time.h>

#include "base/system.h"

enum { NS_PER_SECOND = 1000000000 };

/* Lies in the fence that waits, and is listed in the one that it waits for. */
typedef struct Dependency {
    struct Dependency *next;
    nnhal_fence *waiter;
} Dependency;

struct nnhal_fence {
    nnhal_fence *next; /* among those that are ready */
    Work work;
    bool fired;
    nnhal_error outcome;
    Dependency *waiters;
    uint32_t unmet;
    Dependency dependencies[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t some_fired = PTHREAD_COND_INITIALIZER;

static void make_ready(nnhal_fence *fence) {
    nnhal_fence **place = &fence->work.queue->ready;
    while (*place && (*place)->work.priority >= fence->work.priority)
        place = &(*place)->next;
    fence->next = *place;
    *place = fence;
    pthread_cond_signal(&fence->work.queue->has_work);
}

static void meet(nnhal_fence *waiter, const nnhal_fence *fired) {
    if (fired->outcome.code != NNHAL_OK)
        waiter->outcome = fired->outcome;
    if (--waiter->unmet == 0)
        make_ready(waiter);
}

static void *feed(void *argument) {
    Queue *queue = argument;
    pthread_mutex_lock(&lock);
    for (;;) {
        while (!queue->ready)
            pthread_cond_wait(&queue->has_work, &lock);
        nnhal_fence *fence = queue->ready;
        queue->ready = fence->next;
        pthread_mutex_unlock(&lock);
        if (fence->outcome.code == NNHAL_OK)
            fence->outcome.code = fence->work.perform(fence->work.data, &fence->outcome);
        free(fence->work.data);
        pthread_mutex_lock(&lock);
        fence->fired = true;
        for (const Dependency *link = fence->waiters; link; link = link->next)
            meet(link->waiter, fence);
        pthread_cond_broadcast(&some_fired);
    }
    return NULL;
}

static bool ensure_thread(Queue *queue) {
    pthread_t thread;
    if (!queue->has_thread && start_thread(&thread, feed, queue)) {
        pthread_detach(thread);
        queue->has_thread = true;
    }
    return queue->has_thread;
}

static void await_all(nnhal_fence *fence, const nnhal_waits *waits) {
    if (!(fence->unmet = waits->count))
        make_ready(fence);
    for (uint32_t i = 0; i < waits->count; i++) {
        nnhal_fence *awaited = waits->fences[i];
        if (awaited->fired) {
            meet(fence, awaited);
            continue;
        }
        /* At the end, so that work which becomes ready together keeps its order. */
        Dependency **end = &awaited->waiters;
        while (*end)
            end = &(*end)->next;
        *end = &fence->dependencies[i];
        (*end)->waiter = fence;
    }
}

nnhal_status ocl_submit(Work work, const nnhal_waits *waits, nnhal_fence **result,
                        nnhal_error *error) {
    nnhal_fence *fence = calloc(1, sizeof *fence + waits->count * sizeof(Dependency));
    pthread_mutex_lock(&lock);
    const bool possible = fence && work.data && ensure_thread(work.queue);
    if (possible) {
        fence->work = work;
        await_all(*result = fence, waits);
    }
    pthread_mutex_unlock(&lock);
    if (possible)
        return NNHAL_OK;
    free(fence);
    free(work.data);
    return ocl_no_memory(error);
}

nnhal_status ocl_wait_fence(nnhal_fence *fence, int64_t deadline_ns, nnhal_error *error) {
    pthread_mutex_lock(&lock);
    /* Not every system has conditions on the monotonic clock, so no wait is longer than 1 s. */
    for (int64_t now; !fence->fired && (now = ocl_now()) < deadline_ns;) {
        struct timespec wall;
        clock_gettime(CLOCK_REALTIME, &wall);
        const lldiv_t later =
            lldiv(wall.tv_nsec + lesser(deadline_ns - now, NS_PER_SECOND), NS_PER_SECOND);
        wall.tv_sec += later.quot;
        wall.tv_nsec = later.rem;
        pthread_cond_timedwait(&some_fired, &lock, &wall);
    }
    const nnhal_error *outcome = fence->fired ? &fence->outcome : NULL;
    pthread_mutex_unlock(&lock);
    if (outcome && outcome->code == NNHAL_OK)
        return NNHAL_OK;
    return outcome ? nnhal_fail(error, outcome->code, outcome->operation, "%s", outcome->message)
                   : nnhal_fail(error, NNHAL_PENDING, -1, "the device is still at work");
}

void ocl_release_fence(nnhal_fence *fence) { free(fence); }
