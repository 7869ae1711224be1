/* Gives out turns at something that calls share: a device, or a model's state.
 *
 * It serves by priority, then in order of arrival. An interruptible turn is no obstacle to a more
 * urgent one: both run, and it is asked to yield. Every function needs the lock. */
#pragma once

#include <nnhal/driver.h>

#include "os/os.h"
#include "scheduler/list.h"

enum { PRIORITY_COUNT = 3 };

/* Zeroed, it is empty. */
typedef struct Scheduler {
    List running, waiting[PRIORITY_COUNT];
    uint32_t generation;
} Scheduler;

/* What a call asks of its running driver. `mirror` is a copy in another process's memory. */
typedef struct Signal {
    int32_t *value, *mirror;
} Signal;

typedef struct Turn {
    /* Set by whoever enters it. */
    double share; /* up to 1, of what the scheduler gives out */
    nnhal_priority priority;
    bool interruptible;
    Signal *signal;                        /* or NULL */
    void (*granted_to)(struct Turn *turn); /* called when it is granted */

    Scheduler *scheduler; /* NULL once it has left */
    Link link;
    bool granted, starved;
    int passes;
    int64_t since_ns; /* when it was first passed, and later when another first waited for it */
} Turn;

/* How much of a device one call takes, where the process has `cores`. */
double device_share(nnhal_device_kind kind, nnhal_preference preference, uint32_t threads,
                    uint32_t cores);
/* How many background calls of a model without state may be under way, each with a thread. */
uint32_t background_calls(uint32_t cores);

void signal_set(Signal *signal, int32_t value);

/* The one that all of this process's models share. NULL if there is no memory. */
Scheduler *scheduler_of(const char *device);

/* With `at_once`, it is granted whether there is room or not. */
void scheduler_enter(Scheduler *scheduler, Turn *turn, bool at_once);

/* Ends a turn, granted or not, if it has been entered. Others get its room in the next review. */
Scheduler *scheduler_remove(Turn *turn);

/* Grants what there is room for, and tells the running turns whether to yield. Takes NULL too. */
void scheduler_review(Scheduler *scheduler);

/* Whether a call that is between two steps should queue again. */
bool scheduler_outstayed(Turn *turn);

bool scheduler_is_idle(Scheduler *scheduler);
