#include "scheduler/scheduler.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* A turn goes before more urgent ones once they have passed it this often, and for this long.
     */
    MOST_PASSES = 16,
    STARVED_NS = 300000000,
    /* After this long, a call of several steps lets others in between two of them. */
    SLICE_NS = 250000000,
    /* A driver may go on with a stopped call. Only so many are left to run beside new ones. */
    MOST_ABANDONED = 4,
    /* Enough calls to keep an accelerator busy while others copy their tensors. */
    STREAMS = 4
};

typedef struct DeviceScheduler {
    Scheduler scheduler;
    struct DeviceScheduler *next;
    char name[];
} DeviceScheduler;

static DeviceScheduler *devices;

Scheduler *scheduler_of(const char *device) {
    DeviceScheduler *found = devices;
    while (found && strcmp(found->name, device))
        found = found->next;
    if (!found && (found = calloc(1, sizeof *found + strlen(device) + 1))) {
        strcpy(found->name, device);
        found->next = devices;
        devices = found;
    }
    return found ? &found->scheduler : NULL;
}

double device_share(nnhal_device_kind kind, nnhal_preference preference, uint32_t threads,
                    uint32_t cores) {
    if (preference == NNHAL_PREFERENCE_THROUGHPUT)
        return 1.0 / (kind != NNHAL_KIND_CPU ? STREAMS : cores > 2 ? cores : 2);
    return kind == NNHAL_KIND_CPU && threads < cores ? (double)threads / cores : 1;
}

uint32_t background_calls(uint32_t cores) { return 2 * (cores > STREAMS ? cores : STREAMS); }

void signal_set(Signal *signal, int32_t value) {
    __atomic_store_n(signal->value, value, __ATOMIC_RELAXED);
    if (signal->mirror)
        __atomic_store_n(signal->mirror, value, __ATOMIC_RELAXED);
}

static Turn *turn_of(Link *link) { return link ? OWNER(link, Turn, link) : NULL; }

static List *queue_of(Scheduler *scheduler, nnhal_priority priority) {
    return &scheduler->waiting[priority - NNHAL_PRIORITY_LOW];
}

static bool is_abandoned(const Turn *turn) {
    return turn->signal && *turn->signal->value == NNHAL_SIGNAL_CANCEL;
}

/* Below every priority if none waits. */
static nnhal_priority top_waiting(Scheduler *scheduler) {
    nnhal_priority priority = NNHAL_PRIORITY_HIGH;
    while (priority >= NNHAL_PRIORITY_LOW && !queue_of(scheduler, priority)->first)
        priority--;
    return priority;
}

bool scheduler_is_idle(Scheduler *scheduler) {
    if (scheduler->generation != os_generation())
        *scheduler = (Scheduler){.generation = os_generation()};
    return !scheduler->running.first && top_waiting(scheduler) < NNHAL_PRIORITY_LOW;
}

static void grant(Scheduler *scheduler, Turn *turn) {
    list_append(&scheduler->running, &turn->link);
    turn->granted = true;
    turn->since_ns = 0;
    turn->granted_to(turn);
}

static bool compete(const Turn *a, const Turn *b) {
    return a->priority == b->priority || !(a->priority < b->priority ? a : b)->interruptible;
}

static bool fits(const Scheduler *scheduler, const Turn *turn) {
    double live = 0, abandoned = 0;
    int abandoned_count = 0;
    for (Link *link = scheduler->running.first; link; link = link->next) {
        const Turn *other = turn_of(link);
        abandoned_count += is_abandoned(other);
        if (compete(turn, other))
            *(is_abandoned(other) ? &abandoned : &live) += other->share;
    }
    return live + (abandoned_count >= MOST_ABANDONED ? abandoned : 0) + turn->share <= 1 + 1e-9;
}

/* Only the first in line may go, or one behind it that would yield to it. */
static Turn *next_turn(Scheduler *scheduler) {
    bool first = true;
    for (int starved = 1; starved >= 0; starved--)
        for (int level = PRIORITY_COUNT - 1; level >= 0; level--) {
            Turn *turn = turn_of(scheduler->waiting[level].first);
            if (turn && starved && turn->passes >= MOST_PASSES && !turn->interruptible)
                turn->starved = os_now() - turn->since_ns > STARVED_NS;
            if (!turn || turn->starved != starved)
                continue;
            if ((first || turn->interruptible) && fits(scheduler, turn))
                return turn;
            first = false;
        }
    return NULL;
}

static void count_passes(Scheduler *scheduler, nnhal_priority passing) {
    for (nnhal_priority priority = NNHAL_PRIORITY_LOW; priority < passing; priority++) {
        Turn *passed = turn_of(queue_of(scheduler, priority)->first);
        if (passed && !passed->passes)
            passed->since_ns = os_now();
        if (passed && passed->passes < MOST_PASSES)
            passed->passes++;
    }
}

void scheduler_review(Scheduler *scheduler) {
    if (!scheduler || scheduler_is_idle(scheduler))
        return;
    for (Turn *turn; (turn = next_turn(scheduler));) {
        list_remove(queue_of(scheduler, turn->priority), &turn->link);
        count_passes(scheduler, turn->priority);
        grant(scheduler, turn);
    }
    nnhal_priority top = top_waiting(scheduler);
    for (Link *link = scheduler->running.first; link; link = link->next)
        if (!is_abandoned(turn_of(link)) && turn_of(link)->priority > top)
            top = turn_of(link)->priority;
    for (Link *link = scheduler->running.first; link; link = link->next) {
        Turn *turn = turn_of(link);
        if (turn->signal && !is_abandoned(turn))
            signal_set(turn->signal, turn->priority < top && !turn->starved ? NNHAL_SIGNAL_YIELD
                                                                            : NNHAL_SIGNAL_NONE);
    }
}

void scheduler_enter(Scheduler *scheduler, Turn *turn, bool at_once) {
    const bool idle = scheduler_is_idle(scheduler);
    turn->scheduler = scheduler;
    turn->granted = turn->starved = false;
    turn->passes = 0;
    if (idle || at_once)
        grant(scheduler, turn);
    else
        list_append(queue_of(scheduler, turn->priority), &turn->link);
    if (!idle)
        scheduler_review(scheduler);
}

Scheduler *scheduler_remove(Turn *turn) {
    Scheduler *scheduler = turn->scheduler;
    if (scheduler)
        list_remove(turn->granted ? &scheduler->running : queue_of(scheduler, turn->priority),
                    &turn->link);
    turn->scheduler = NULL;
    turn->granted = false;
    return scheduler;
}

bool scheduler_outstayed(Turn *turn) {
    const nnhal_priority top = top_waiting(turn->scheduler);
    if (top < NNHAL_PRIORITY_LOW)
        return false;
    if (!turn->since_ns)
        turn->since_ns = os_now();
    return os_now() - turn->since_ns > SLICE_NS ||
           (top > turn->priority && !turn->starved && !turn->interruptible);
}
