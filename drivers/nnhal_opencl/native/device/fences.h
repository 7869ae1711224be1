/* Work that waits for fences and gives one.
 *
 * Each of a device's queues has a thread, which takes work once all that it waits for has
 * succeeded, enqueues it, and fires its fence when the event of its last command completes. An
 * event's wait list would not do: OpenCL leaves open what follows a failed event, it has no wait
 * with a deadline, and only the host learns of a bad index or a cancellation. */
#pragma once

#include "device/hardware.h"

/* `perform` returns when the device is done with the work. */
typedef struct Work {
    Queue *queue;
    nnhal_priority priority;
    nnhal_status (*perform)(void *data, nnhal_error *error);
    void *data; /* from malloc, or NULL if that failed; the fence frees it */
} Work;

nnhal_status ocl_submit(Work work, const nnhal_waits *waits, nnhal_fence **fence,
                        nnhal_error *error);
nnhal_status ocl_wait_fence(nnhal_fence *fence, int64_t deadline_ns, nnhal_error *error);
void ocl_release_fence(nnhal_fence *fence);
