/* The commands that run a partition, and those for a device's memory and fences. */
#include "agent.h"

enum { MOST_REPEATS = 16 };

/* The host's clock means nothing here, so it sends how long there is to go, or INT64_MAX. */
static int64_t read_deadline(Command *command) {
    const int64_t left = (int64_t)read_word(&command->arguments), now = os_now();
    return left >= INT64_MAX - now ? INT64_MAX : now + left > 0 ? now + left : 1;
}

/* A memory's first bytes, or a block's from an offset on. */
static nnhal_buffer read_buffer(Command *command) {
    Reader *arguments = &command->arguments;
    const Object *object = read_object(command, BLOCK | MEMORY);
    const uint64_t offset = read_word(arguments), size = read_word(arguments);
    if ((arguments->malformed |= !object || offset > object->size || size > object->size - offset))
        return (nnhal_buffer){0};
    return object->kind == MEMORY
               ? (nnhal_buffer){sizeof(nnhal_buffer), NNHAL_MEMORY_DEVICE, object->handle, size}
               : (nnhal_buffer){sizeof(nnhal_buffer), NNHAL_MEMORY_HOST, object->data + offset,
                                size};
}

static const nnhal_buffer *const *read_buffers(Command *command, uint32_t *count) {
    *count = read_count(&command->arguments);
    nnhal_buffer *buffers = command_allocate(command, *count, sizeof *buffers);
    const nnhal_buffer **listed = command_allocate(command, *count, sizeof *listed);
    for (uint32_t i = 0; buffers && listed && i < *count; i++) {
        buffers[i] = read_buffer(command);
        listed[i] = &buffers[i];
    }
    return listed;
}

static nnhal_waits read_waits(Command *command) {
    const uint32_t count = read_count(&command->arguments);
    nnhal_fence **fences = command_allocate(command, count, sizeof *fences);
    for (uint32_t i = 0; fences && i < count; i++) {
        const Object *fence = read_object(command, FENCE);
        fences[i] = fence ? fence->handle : NULL;
    }
    return (nnhal_waits){sizeof(nnhal_waits), count, fences};
}

typedef struct Run {
    const Object *partition, *signal;
    nnhal_execution execution;
} Run;

static Run read_run(Command *command) {
    Run run = {.partition = read_object(command, PARTITION),
               .execution = {.struct_size = sizeof run.execution}};
    nnhal_execution *execution = &run.execution;
    execution->priority = (nnhal_priority)read_word(&command->arguments);
    execution->inputs = read_buffers(command, &execution->input_count);
    execution->outputs = read_buffers(command, &execution->output_count);
    if ((run.signal = read_optional(command, BLOCK))) {
        command->arguments.malformed |= run.signal->size != 4 || run.signal->gap % 4;
        execution->signal = (const volatile void *)run.signal->data;
    }
    const Object *timings = read_optional(command, BLOCK);
    if (timings && run.partition) {
        command->arguments.malformed |=
            timings->size != 8 * (uint64_t)run.partition->operation_count || timings->gap % 8;
        execution->timings_ns = (void *)timings->data;
    }
    const int64_t deadline = read_deadline(command);
    execution->deadline_ns = deadline == INT64_MAX ? 0 : deadline;
    return run;
}

/* Gives the nanoseconds that the last repeat took, then for how long it went on after it could know
 * that it should stop: a negative number if it ended sooner, or was not asked. */
nnhal_status do_execute(Command *command) {
    const uint64_t repeats = read_word(&command->arguments);
    command->arguments.malformed |= !repeats || repeats > MOST_REPEATS;
    const Run run = read_run(command);
    TRY(command_check(command));
    nnhal_status status = NNHAL_OK;
    int64_t start = 0, end = 0;
    for (uint64_t i = 0; i < repeats && status == NNHAL_OK; i++) {
        if (run.execution.timings_ns)
            memset(run.execution.timings_ns, 0, 8 * (size_t)run.partition->operation_count);
        start = os_now();
        status = driver->execute(run.partition->handle, &run.execution, &command->error);
        end = os_now();
    }
    write_word(&command->results, (uint64_t)(end - start));
    const int64_t cancelled = run.signal ? run.signal->cancelled_ns : 0;
    const int64_t deadline = run.execution.deadline_ns;
    const int64_t asked = deadline && (!cancelled || deadline < cancelled) ? deadline : cancelled;
    write_word(&command->results, (uint64_t)(asked ? end - (asked > start ? asked : start) : -1));
    return status;
}

/* The fence keeps all that the command refers to, until it is seen to have fired. */
static Object *new_fence(Command *command) {
    Link *held = command->held;
    Object *fence = object_new(command, FENCE);
    for (; fence && held; held = held->next)
        command->out_of_memory |= !link_object(&fence->needed, held->object);
    return fence;
}

static nnhal_status publish(Command *command, Object *object, void *handle, uint64_t number) {
    object->handle = handle;
    object->made = true;
    return object_publish(command, object, number);
}

nnhal_status do_enqueue(Command *command) {
    const uint64_t number = read_word(&command->arguments);
    const nnhal_waits waits = read_waits(command);
    const Run run = read_run(command);
    Object *fence = new_fence(command);
    TRY(command_check(command));
    nnhal_fence *handle = NULL;
    TRY(driver->enqueue(run.partition->handle, &run.execution, &waits, &handle, &command->error));
    return publish(command, fence, handle, number);
}

nnhal_status do_copy(Command *command) {
    const uint64_t number = read_word(&command->arguments);
    const nnhal_waits waits = read_waits(command);
    const uint32_t device = read_device(command);
    const nnhal_buffer source = read_buffer(command), target = read_buffer(command);
    Object *fence = new_fence(command);
    TRY(command_check(command));
    nnhal_fence *handle = NULL;
    TRY(driver->copy(device, &source, &target, &waits, &handle, &command->error));
    return publish(command, fence, handle, number);
}

/* Gives the nanoseconds that it took. */
nnhal_status do_wait_fence(Command *command) {
    Object *fence = read_object(command, FENCE);
    const int64_t deadline = read_deadline(command);
    TRY(command_check(command));
    const int64_t start = os_now();
    const nnhal_status status = driver->wait_fence(fence->handle, deadline, &command->error);
    write_word(&command->results, (uint64_t)(os_now() - start));
    if (status != NNHAL_PENDING) {
        pthread_mutex_lock(&fence->lock);
        Link *needed = fence->needed;
        fence->needed = NULL;
        pthread_mutex_unlock(&fence->lock);
        release_links(needed);
    }
    return status;
}

nnhal_status do_allocate(Command *command) {
    const uint64_t number = read_word(&command->arguments);
    const uint32_t device = read_device(command);
    const uint64_t size = read_word(&command->arguments);
    Object *memory = object_new(command, MEMORY);
    TRY(command_check(command));
    nnhal_memory *handle = NULL;
    TRY(driver->allocate(device, size, &handle, &command->error));
    memory->size = size;
    return publish(command, memory, handle, number);
}

nnhal_status do_map_memory(Command *command) {
    Object *memory = read_object(command, MEMORY);
    TRY(command_check(command));
    void *data = NULL;
    TRY(driver->map_memory(memory->handle, &data, &command->error));
    memory->data = data;
    return NNHAL_OK;
}

nnhal_status do_unmap_memory(Command *command) {
    Object *memory = read_object(command, MEMORY);
    TRY(command_check(command));
    memory->data = NULL;
    return driver->unmap_memory(memory->handle, &command->error);
}
