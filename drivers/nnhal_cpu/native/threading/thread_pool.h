/* The process's worker threads, shared by all contexts. */
#pragma once

#include "base/sizes.h"

enum { MAX_THREADS = 256 };

/* Works on the items from `begin` to before `end`. No two tasks that run at the same time for one
 * loop have the same `worker`, which is less than that loop's `threads`. */
typedef void Task(const void *argument, int64_t begin, int64_t end, int worker);

/* Workers start when first needed, and end when the last user leaves. */
void pool_retain(void);
void pool_release(void);

/* Covers `count` items of about `cost` cycles each. Each thread starts on one contiguous share, in
 * order, then takes from the ends of the others'. The caller works alone if the loop is too short
 * to share, or if another loop has the workers, so results must not depend on the division.
 *
 * Between chunks it follows the calling thread's run control. Once the work must stop, loops return
 * with items undone, so what comes after one must not take its results for addresses. */
void parallel_for(int threads, int64_t count, int64_t cost, Task *task, const void *argument);
