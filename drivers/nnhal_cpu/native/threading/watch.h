/* What the host asks of the work on one thread: to stop, to pause, or to spare the cores. */
#pragma once

#include <nnhal/driver.h>
#include <stdbool.h>

typedef struct Watch {
    nnhal_preference preference;
    int64_t deadline_ns;            /* or 0 */
    const volatile int32_t *signal; /* or NULL */
    nnhal_status status;            /* why the work must stop, once it must */
} Watch;

/* Between these, the loops that the calling thread starts follow `watch`. */
void watch_begin(Watch *watch);
void watch_end(void);

/* Sets the calling thread's watch, which may be NULL, and gives the one before. */
Watch *watch_swap(Watch *watch);
Watch *current_watch(void);

/* How many threads of the process are under a watch and not paused. */
int watched_threads(void);

/* Whether the work must stop. Any thread may ask, so one long item of a loop can end early. The
 * watch's own thread must then call `interrupted`, to make that the execution's outcome. */
bool must_stop(const Watch *watch);

/* Whether the work must stop or pause. */
bool interrupted(Watch *watch);

/* Pauses for as long as the host asks, but not for good. False once the work must stop. */
bool carry_on(Watch *watch);
