#include "scheduler/threads.h"

enum { LINGER_NS = 1000000000, CALLBACK_STALL_NS = 10000000 };

static struct {
    uint32_t generation;
    List queues[QUEUE_COUNT];
    Condition work, timers_changed;
    int waiting_calls, reservations;
    /* Of the workers, `asleep` wait for work, and `summoned` have been woken or started for some.
     */
    int workers, asleep, summoned, wakeups;
    /* How many callbacks run, how many may, and when the last one began. */
    int calling_back, callback_limit;
    int64_t callback_ns;
    bool has_timer;
    int64_t timer_until_ns;
} pool;

static Task *first_of(Queue queue) {
    Link *link = pool.queues[queue].first;
    return link ? OWNER(link, Task, link) : NULL;
}

static bool callback_may_start(void) {
    return first_of(QUEUE_CALLBACKS) && pool.calling_back < pool.callback_limit;
}

void task_withdraw(Queue queue, Task *task) {
    if (!task->queued)
        return;
    list_remove(&pool.queues[queue], &task->link);
    task->queued = false;
    pool.waiting_calls -= queue == QUEUE_CALLS;
}

static void run_first(Queue queue) {
    Task *task = first_of(queue);
    task_withdraw(queue, task);
    task->run(task);
}

static bool work_once(void) {
    if (first_of(QUEUE_CALLS)) {
        run_first(QUEUE_CALLS);
    } else if (callback_may_start()) {
        pool.calling_back++;
        pool.callback_ns = os_now();
        run_first(QUEUE_CALLBACKS);
        pool.calling_back--;
        pool.callback_limit -= pool.callback_limit > 1;
    } else {
        return false;
    }
    return true;
}

/* False if no work came, and the thread may end. */
static bool await_work(void) {
    pool.asleep++;
    do {
        const int64_t until_ns = os_now() + LINGER_NS;
        while (!pool.wakeups && os_now() < until_ns)
            runtime_wait(&pool.work, until_ns);
    } while (!pool.wakeups && pool.reservations && pool.workers == 1);
    if (!pool.wakeups) {
        pool.asleep--;
        return false;
    }
    pool.wakeups--;
    return true;
}

static void *work(void *unused) {
    os_lock();
    do {
        pool.summoned--;
        while (work_once())
            ;
    } while (await_work());
    pool.workers--;
    os_unlock();
    return unused;
}

static bool summon_worker(void) {
    if (pool.asleep) {
        pool.asleep--;
        pool.wakeups++;
        os_wake_one(&pool.work);
    } else if (os_start_thread(work)) {
        pool.workers++;
    } else {
        return false;
    }
    pool.summoned++;
    return true;
}

/* When the timer thread next has something to do, or 0. */
static int64_t next_alarm(void) {
    const Task *timer = first_of(QUEUE_TIMERS);
    const bool blocked = first_of(QUEUE_CALLBACKS) && !callback_may_start();
    const int64_t stalled_ns = blocked ? pool.callback_ns + CALLBACK_STALL_NS : 0;
    return timer && (!blocked || timer->due_ns < stalled_ns) ? timer->due_ns : stalled_ns;
}

static void *keep_time(void *unused) {
    os_lock();
    for (int64_t busy_ns = os_now();;) {
        const int64_t alarm_ns = next_alarm(), now = os_now();
        if (alarm_ns || pool.reservations)
            busy_ns = now;
        else if (now - busy_ns >= LINGER_NS)
            break;
        if (!alarm_ns || alarm_ns > now) {
            pool.timer_until_ns =
                alarm_ns && alarm_ns < now + LINGER_NS ? alarm_ns : now + LINGER_NS;
            runtime_wait(&pool.timers_changed, pool.timer_until_ns);
        } else if (first_of(QUEUE_TIMERS) && first_of(QUEUE_TIMERS)->due_ns <= now) {
            run_first(QUEUE_TIMERS);
        } else {
            pool.callback_limit++;
        }
    }
    pool.has_timer = false;
    os_unlock();
    return unused;
}

static bool start_timer(void) {
    return pool.has_timer || (pool.has_timer = os_start_thread(keep_time));
}

/* Without a new thread, a task waits for one of those that there are. */
static void dispatch(void) {
    while (pool.summoned < pool.waiting_calls + callback_may_start() && summon_worker())
        ;
    const int64_t alarm_ns = next_alarm();
    if (alarm_ns && start_timer() && alarm_ns < pool.timer_until_ns) {
        pool.timer_until_ns = alarm_ns;
        os_wake_one(&pool.timers_changed);
    }
}

void runtime_lock(void) {
    os_lock();
    if (pool.generation != os_generation()) {
        pool = (__typeof__(pool)){.generation = os_generation(), .callback_limit = 1};
        os_condition_init(&pool.work);
        os_condition_init(&pool.timers_changed);
    }
}

void runtime_unlock(void) {
    dispatch();
    os_unlock();
}

void runtime_wait(Condition *condition, int64_t until_ns) {
    dispatch();
    os_wait(condition, until_ns);
}

bool threads_reserve(bool timers) {
    if (!(pool.workers || summon_worker()) || (timers && !start_timer()))
        return false;
    pool.reservations++;
    return true;
}

void threads_release(void) { pool.reservations--; }

void task_post(Queue queue, Task *task) {
    Link *previous = pool.queues[queue].last;
    while (queue == QUEUE_TIMERS && previous && OWNER(previous, Task, link)->due_ns > task->due_ns)
        previous = previous->previous;
    list_insert(&pool.queues[queue], previous, &task->link);
    task->queued = true;
    pool.waiting_calls += queue == QUEUE_CALLS;
}

bool threads_are_idle(void) { return pool.asleep == pool.workers; }
