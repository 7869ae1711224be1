/* The runtime's threads. They start when there is work, and end soon after it.
 *
 * All but runtime_lock need the lock. */
#pragma once

#include "os/os.h"
#include "scheduler/list.h"

/* `run` is called with the lock held, and releases it around whatever takes time. */
typedef struct Task {
    void (*run)(struct Task *task);
    Link link;
    int64_t due_ns;
    bool queued;
} Task;

typedef enum Queue {
    /* Each gets a thread at once. One that a task has just made ready stays on that task's thread:
     * another could be queued on a busy core, and leave this one's idle. */
    QUEUE_CALLS,
    /* Run one after another, unless one takes long: it may be waiting for the next. */
    QUEUE_CALLBACKS,
    /* Run at `due_ns`, and must not release the lock. */
    QUEUE_TIMERS,
    QUEUE_COUNT
} Queue;

/* The lock, for code that may post tasks: they get their threads when it is released. */
void runtime_lock(void);
void runtime_unlock(void);
void runtime_wait(Condition *condition, int64_t until_ns);

/* Keeps a thread for tasks, and one for timers, until threads_release. False if there are none to
 * be had. */
bool threads_reserve(bool timers);
void threads_release(void);

void task_post(Queue queue, Task *task);
/* Does nothing unless the task is queued. */
void task_withdraw(Queue queue, Task *task);

bool threads_are_idle(void);
