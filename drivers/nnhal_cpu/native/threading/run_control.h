/* What the host asks of the work on one thread: to stop, to pause, or to spare the cores. */
#pragma once

#include <nnhal/driver.h>
#include <stdbool.h>

typedef struct RunControl {
    nnhal_preference preference;
    int64_t deadline_ns;            /* or 0 */
    const volatile int32_t *signal; /* or NULL */
    nnhal_status status;            /* why the work must stop, once it must */
} RunControl;

/* Between these, the loops that the calling thread starts follow `control`. */
void run_control_begin(RunControl *control);
void run_control_end(void);

/* Sets the calling thread's run control, which may be NULL, and gives the one before. */
RunControl *run_control_swap(RunControl *control);
RunControl *current_run_control(void);

/* How many threads of the process have a run control and are not paused. */
int active_runs(void);

/* Whether the work must stop. Any thread may ask, so one long item of a loop can end early. The
 * control's own thread must then call `interrupted`, to make that the execution's outcome. */
bool must_stop(const RunControl *control);

/* Whether the work must stop or pause. */
bool interrupted(RunControl *control);

/* Pauses for as long as the host asks, but not for good. False once the work must stop. */
bool yield_point(RunControl *control);
