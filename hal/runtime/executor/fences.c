/* Waits for a device's work. What a fence that is overdue may still touch is kept until it fires.
 */
#include "executor/internal.h"

enum { NS_PER_SECOND = 1000000000 };

typedef struct Overdue {
    Task watching;
    const nnhal_driver *driver;
    nnhal_fence *fence;
    Call *call; /* or NULL, and then so are the next three */
    Executable *executable;
    Prepared *prepared;
    Buffer *timings;
    uint32_t input_count, count;
    Buffer *buffers[];
} Overdue;

/* Nothing else may use an array that the work might write after all. */
static void count_writer(const Overdue *work, int change) {
    for (uint32_t i = work->input_count; i < work->count; i++)
        if (work->buffers[i] && work->buffers[i]->is_array)
            work->buffers[i]->writers += change;
}

static void watch(Task *task) {
    Overdue *work = OWNER(task, Overdue, watching);
    runtime_unlock();
    nnhal_error error = {.struct_size = sizeof error};
    while (work->driver->wait_fence(work->fence, os_now() + NS_PER_SECOND, &error) == NNHAL_PENDING)
        ;
    work->driver->release_fence(work->fence);
    runtime_lock();
    count_writer(work, -1);
    if (work->prepared)
        work->prepared->users--;
    runtime_unlock();
    for (uint32_t i = 0; i < work->count; i++)
        buffer_release(NULL, work->buffers[i]);
    buffer_release(NULL, work->timings);
    if (work->call) {
        executable_release(work->call->model, work->executable);
        call_release(work->call);
    }
    free(work);
    runtime_lock();
}

/* Without memory to note them in, the references are never given back. */
static void abandon(Call *call, Prepared *prepared, const nnhal_driver *driver, nnhal_fence *fence,
                    const Operand *operands, uint32_t input_count, uint32_t count) {
    Overdue *work = malloc(sizeof *work + count * sizeof(Buffer *));
    Buffer *timings = call ? buffer_retain(call->workspace.timings) : NULL;
    for (uint32_t i = 0; i < count; i++)
        buffer_retain(operands[i].owner);
    runtime_lock();
    if (prepared)
        prepared->users++;
    if (call) {
        call->references++;
        call->executable->users++;
        (call->parent ? call->parent : call)->has_left_work = true;
    }
    if (work) {
        *work =
            (Overdue){{.run = watch}, driver,  fence,       call, call ? call->executable : NULL,
                      prepared,       timings, input_count, count};
        for (uint32_t i = 0; i < count; i++)
            work->buffers[i] = operands[i].owner;
        count_writer(work, 1);
        task_post(QUEUE_CALLS, &work->watching);
    }
    runtime_unlock();
}

static nnhal_status await(Call *call, Prepared *prepared, const nnhal_driver *driver,
                          nnhal_fence *fence, const Operand *operands, uint32_t input_count,
                          uint32_t count, nnhal_error *error) {
    const double seconds = call ? call->model->options.device_timeout : DEVICE_TIMEOUT_SECONDS;
    int64_t until_ns = os_now() + (int64_t)((seconds < 1e8 ? seconds : 1e8) * NS_PER_SECOND);
    if (call && call->options.deadline_ns > until_ns)
        until_ns = call->options.deadline_ns;
    nnhal_status status;
    while ((status = driver->wait_fence(fence, until_ns, error)) == NNHAL_PENDING &&
           os_now() < until_ns)
        ;
    if (status != NNHAL_PENDING) {
        driver->release_fence(fence);
        return status;
    }
    abandon(call, prepared, driver, fence, operands, input_count, count);
    return nnhal_fail(error, NNHAL_UNAVAILABLE, -1,
                      "its fence has not fired within %g s. If the device is only slow, raise "
                      "the option device_timeout",
                      seconds);
}

static const nnhal_waits nothing = {.struct_size = sizeof nothing};

nnhal_status copy_and_wait(Call *call, Operand source, Operand target, nnhal_error *error) {
    const Operand operands[] = {source, target};
    const Memory *memory = operands[source.buffer.memory == NNHAL_MEMORY_HOST].owner->memory;
    nnhal_fence *fence = NULL;
    if (!source.buffer.size)
        return NNHAL_OK;
    TRY(memory->driver->copy(memory->index, &operands[0].buffer, &operands[1].buffer, &nothing,
                             &fence, error));
    return await(call, NULL, memory->driver, fence, operands, 1, 2, error);
}

nnhal_status enqueue_and_wait(Call *call, const nnhal_driver *driver, Prepared *prepared,
                              const nnhal_execution *execution, nnhal_error *error) {
    nnhal_fence *fence = NULL;
    TRY(driver->enqueue(prepared->handle, execution, &nothing, &fence, error));
    return await(call, prepared, driver, fence, call->workspace.operands, execution->input_count,
                 execution->input_count + execution->output_count, error);
}
