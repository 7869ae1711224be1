#include "threading/run_control.h"

#include <stdatomic.h>

#include "base/sizes.h"
#include "base/system.h"
#include "threading/processor.h"

enum {
    POLL_NS = 500000,
    /* A thread that has yielded for this long, net of what it ran, runs for a time slice. */
    LONGEST_YIELD_NS = 300000000,
    TIME_SLICE_NS = 10000000
};

static atomic_int active;

/* A model's steps are separate executions, so the time spent yielding is kept with the thread. */
static _Thread_local struct {
    RunControl *control;
    int64_t yielded_ns, resumed_at, time_slice_end;
} thread;

void run_control_begin(RunControl *control) {
    thread.control = control;
    atomic_fetch_add_explicit(&active, 1, memory_order_relaxed);
}

void run_control_end(void) {
    thread.control = NULL;
    atomic_fetch_sub_explicit(&active, 1, memory_order_relaxed);
}

RunControl *run_control_swap(RunControl *control) {
    RunControl *before = thread.control;
    thread.control = control;
    return before;
}

RunControl *current_run_control(void) { return thread.control; }

int active_runs(void) { return atomic_load_explicit(&active, memory_order_relaxed); }

static int32_t signal_of(const RunControl *control) {
    return control->signal ? __atomic_load_n(control->signal, __ATOMIC_RELAXED) : NNHAL_SIGNAL_NONE;
}

static bool is_late(const RunControl *control) {
    return control->deadline_ns && now_ns() >= control->deadline_ns;
}

bool must_stop(const RunControl *control) {
    return control && (signal_of(control) == NNHAL_SIGNAL_CANCEL || is_late(control));
}

bool interrupted(RunControl *control) {
    if (!control)
        return false;
    const int32_t signal = signal_of(control);
    if (signal == NNHAL_SIGNAL_CANCEL)
        control->status = NNHAL_CANCELLED;
    else if (is_late(control))
        control->status = NNHAL_DEADLINE_EXCEEDED;
    return control->status != NNHAL_OK ||
           (signal == NNHAL_SIGNAL_YIELD && now_ns() >= thread.time_slice_end);
}

/* The signal may lie in another process's memory, and nothing wakes this thread when it changes. */
static void yield(RunControl *control) {
    int64_t now = now_ns();
    const int64_t ran = lesser(now - thread.resumed_at, TIME_SLICE_NS);
    const int64_t since =
        now - greater(0, thread.yielded_ns - ran * (LONGEST_YIELD_NS / TIME_SLICE_NS));
    atomic_fetch_sub_explicit(&active, 1, memory_order_relaxed);
    do {
        nanosleep(&(struct timespec){.tv_nsec = POLL_NS}, NULL);
        now = now_ns();
        if (now - since >= LONGEST_YIELD_NS)
            thread.time_slice_end = now + TIME_SLICE_NS;
    } while (interrupted(control) && control->status == NNHAL_OK);
    atomic_fetch_add_explicit(&active, 1, memory_order_relaxed);
    thread.yielded_ns = now - since;
    thread.resumed_at = now;
}

bool yield_point(RunControl *control) {
    if (!interrupted(control))
        return true;
    if (control->status == NNHAL_OK)
        yield(control);
    return control->status == NNHAL_OK;
}

static void reset_after_fork(void) { active = 0; }

__attribute__((constructor)) static void register_fork_handler(void) {
    run_in_forked_child(reset_after_fork);
}
