/* Runs a partition. Only the inputs and outputs that are the host's cross to it. */
#include "device/buffers.h"
#include "device/fences.h"
#include "driver/driver.h"

/* Kernels go to the device in batches. A run that can be stopped is at most two ahead of it. */
enum { BATCH = 16 };

nnhal_status ocl_check_deadline(int64_t deadline_ns, nnhal_error *error) {
    return deadline_ns && ocl_now() >= deadline_ns
               ? nnhal_fail(error, NNHAL_DEADLINE_EXCEEDED, -1, "the deadline has passed")
               : NNHAL_OK;
}

static nnhal_status check_wanted(const nnhal_execution *execution, nnhal_error *error) {
    if (execution->signal && *execution->signal == NNHAL_SIGNAL_CANCEL)
        return nnhal_fail(error, NNHAL_CANCELLED, -1, "the run was cancelled");
    return ocl_check_deadline(execution->deadline_ns, error);
}

cl_int ocl_enqueue_step(const Hardware *hardware, const Step *step, cl_event *event) {
    const cl_kernel kernel = step->kernel->handle;
    for (int i = 0; i < step->argument_count; i++) {
        const Argument *argument = &step->arguments[i];
        const void *value = argument->int32;
        if (argument->kind == ARGUMENT_LANES)
            value = &step->variant.lanes;
        else if (argument->kind == ARGUMENT_BUFFER)
            value = argument->storage && argument->storage->buffer ? &argument->storage->buffer
                                                                   : &hardware->placeholder;
        const cl_int code = ocl.SetKernelArg(kernel, i, argument->size, value);
        if (code != CL_SUCCESS)
            return code;
    }
    const size_t items = step->variant.items, all = items * step->variant.groups;
    return ocl.EnqueueNDRangeKernel(hardware->queues[QUEUE_RUNS].handle, kernel, 1, NULL, &all,
                                    &items, 0, NULL, event);
}

cl_int ocl_clear(const Hardware *hardware, const Storage *storage) {
    if (!storage || !storage->bytes)
        return CL_SUCCESS;
    return ocl.EnqueueFillBuffer(hardware->queues[QUEUE_RUNS].handle, storage->buffer, "", 1, 0,
                                 storage->bytes, 0, NULL, NULL);
}

int64_t ocl_nanoseconds(cl_event event) {
    cl_ulong start = 0, end = 0;
    ocl.GetEventProfilingInfo(event, CL_PROFILING_COMMAND_START, sizeof start, &start, NULL);
    ocl.GetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL);
    return end > start ? end - start : 0;
}

typedef struct Run {
    const Hardware *hardware;
    const Plan *plan;
    const nnhal_execution *execution;
    cl_command_queue queue;
    /* The events of the steps, where they are timed, or mark the start of a batch. */
    cl_event *events;
    /* As `report` writes it: the operation plus one, and the value. */
    int64_t fault[2];
} Run;

static nnhal_status launch_steps(Run *run, nnhal_error *error) {
    const nnhal_execution *execution = run->execution;
    const bool stoppable = execution->deadline_ns || execution->signal;
    int index = 0;
    cl_event earlier = NULL, latest = NULL;
    for (const Step *step = run->plan->first; step; step = step->next, index++) {
        if (index % BATCH == 0 && index) {
            OCL_TRY(ocl_check(ocl.Flush(run->queue), "start kernels", error));
            if (stoppable && earlier)
                OCL_TRY(ocl_check(ocl.WaitForEvents(1, &earlier), "run a kernel", error));
            OCL_TRY(check_wanted(execution, error));
            earlier = latest;
        }
        if (step->copied && step->copied->buffer == step->copy->buffer)
            continue;
        const bool watched = execution->timings_ns || (stoppable && latest == earlier);
        cl_event *event = watched ? &run->events[index] : NULL;
        if (ocl_check(ocl_enqueue_step(run->hardware, step, event), "launch a kernel", error)) {
            error->operation = step->operation;
            return error->code;
        }
        latest = event ? *event : latest;
    }
    return NNHAL_OK;
}

static nnhal_status launch(Run *run, nnhal_error *error) {
    const Plan *plan = run->plan;
    const nnhal_execution *execution = run->execution;
    cl_int code = ocl_clear(run->hardware, plan->fault);
    for (uint32_t i = 0; i < plan->input_count && code == CL_SUCCESS; i++) {
        const nnhal_buffer *input = execution->inputs[i];
        if (!memory_of(input) && input->size && plan->inputs[i]->last_use)
            code = ocl.EnqueueWriteBuffer(run->queue, plan->inputs[i]->buffer, false, 0,
                                          input->size, input->data, 0, NULL, NULL);
    }
    OCL_TRY(ocl_check(code, "copy an input", error));
    OCL_TRY(launch_steps(run, error));
    for (uint32_t i = 0; i < plan->output_count && code == CL_SUCCESS; i++) {
        const nnhal_buffer *output = execution->outputs[i];
        if (!memory_of(output) && output->size)
            code = ocl.EnqueueReadBuffer(run->queue, plan->outputs[i]->buffer, false, 0,
                                         output->size, output->data, 0, NULL, NULL);
    }
    OCL_TRY(ocl_check(code, "copy an output", error));
    /* Every run ends with this read, whose event also tells of a kernel that has crashed. */
    cl_event last;
    code = ocl.EnqueueReadBuffer(run->queue,
                                 plan->fault ? plan->fault->buffer : run->hardware->placeholder,
                                 false, 0, sizeof run->fault, run->fault, 0, NULL, &last);
    return ocl_check(code == CL_SUCCESS ? ocl_finish_event(last) : code, "finish a run", error);
}

static nnhal_status report_fault(const Run *run, nnhal_error *error) {
    const int32_t operation = run->plan->fault ? (int32_t)run->fault[0] - 1 : -1;
    if (operation < 0)
        return NNHAL_OK;
    const FaultText *text = &run->plan->fault_texts[operation];
    if (!text->after)
        return nnhal_fail(error, NNHAL_INVALID_ARGUMENT, operation, "%s", text->before);
    return nnhal_fail(error, NNHAL_INVALID_ARGUMENT, operation, "%s%lld%s", text->before,
                      (long long)run->fault[1], text->after);
}

static void bind_memories(Storage *const *storages, const nnhal_buffer *const *buffers,
                          uint32_t count) {
    for (uint32_t i = 0; i < count; i++)
        if (memory_of(buffers[i]))
            storages[i]->buffer = memory_of(buffers[i])->buffer;
}

static nnhal_status run_in_turn(nnhal_context *context, Run *run, nnhal_error *error) {
    const Plan *plan = run->plan;
    OCL_TRY(check_wanted(run->execution, error));
    bind_memories(plan->inputs, run->execution->inputs, plan->input_count);
    bind_memories(plan->outputs, run->execution->outputs, plan->output_count);
    nnhal_status status = ocl_bind_scratch(run->hardware, &context->arena, plan, error);
    if (status == NNHAL_OK)
        status = launch(run, error);
    /* What was launched before a failure still has the host's buffers. */
    if (status != NNHAL_OK)
        ocl.Finish(run->queue);
    ocl_unbind_scratch(plan);
    if (status == NNHAL_OUT_OF_MEMORY)
        ocl_shrink_arena(&context->arena, plan);
    return status == NNHAL_OK ? report_fault(run, error) : status;
}

static nnhal_status perform(const nnhal_partition *partition, const nnhal_execution *execution,
                            nnhal_error *error) {
    nnhal_context *context = partition->context;
    Hardware *hardware = context->hardware;
    const Plan *plan = &partition->plan;
    Run run = {hardware, plan, execution, hardware->queues[QUEUE_RUNS].handle,
               .events = calloc(plan->step_count + 1, sizeof(cl_event))};
    if (!run.events)
        return ocl_no_memory(error);
    pthread_mutex_lock(&hardware->running);
    pthread_mutex_lock(&context->arena_lock);
    const nnhal_status status = run_in_turn(context, &run, error);
    pthread_mutex_unlock(&context->arena_lock);
    pthread_mutex_unlock(&hardware->running);
    const cl_event *event = run.events;
    for (const Step *step = plan->first; step; step = step->next, event++) {
        if (*event && execution->timings_ns)
            execution->timings_ns[step->operation] += ocl_nanoseconds(*event);
        if (*event)
            ocl.ReleaseEvent(*event);
    }
    free(run.events);
    return status;
}

static nnhal_status check_buffers(const nnhal_partition *partition,
                                  const nnhal_execution *execution, nnhal_error *error) {
    const Hardware *hardware = partition->context->hardware;
    const Plan *plan = &partition->plan;
    if (execution->input_count != plan->input_count ||
        execution->output_count != plan->output_count)
        return nnhal_fail(error, NNHAL_INVALID_ARGUMENT, -1,
                          "the partition has %u inputs and %u outputs", plan->input_count,
                          plan->output_count);
    for (uint32_t i = 0; i < plan->input_count; i++)
        OCL_TRY(ocl_check_buffer(hardware, execution->inputs[i], plan->inputs[i]->bytes, error));
    for (uint32_t i = 0; i < plan->output_count; i++)
        OCL_TRY(ocl_check_buffer(hardware, execution->outputs[i], plan->outputs[i]->bytes, error));
    return NNHAL_OK;
}

nnhal_status ocl_execute(const nnhal_partition *partition, const nnhal_execution *execution,
                         nnhal_error *error) {
    OCL_TRY(check_buffers(partition, execution, error));
    return perform(partition, execution, error);
}

/* An execution that outlasts the call. Its buffers follow the pointers to them. */
typedef struct KeptExecution {
    const nnhal_partition *partition;
    nnhal_execution execution;
    const nnhal_buffer *buffers[];
} KeptExecution;

static KeptExecution *keep(const nnhal_partition *partition, const nnhal_execution *execution) {
    const size_t inputs = execution->input_count, count = inputs + execution->output_count;
    /* An even number of pointers keeps the buffers aligned where pointers have 32 bits. */
    const size_t pointers = round_up(count, 2);
    KeptExecution *kept =
        malloc(sizeof *kept + pointers * sizeof(void *) + count * sizeof(nnhal_buffer));
    if (!kept)
        return NULL;
    *kept = (KeptExecution){partition, *execution};
    nnhal_buffer *copies = (nnhal_buffer *)(kept->buffers + pointers);
    for (size_t i = 0; i < count; i++) {
        copies[i] = i < inputs ? *execution->inputs[i] : *execution->outputs[i - inputs];
        kept->buffers[i] = &copies[i];
    }
    kept->execution.inputs = kept->buffers;
    kept->execution.outputs = kept->buffers + inputs;
    return kept;
}

static nnhal_status perform_kept(void *data, nnhal_error *error) {
    const KeptExecution *kept = data;
    return perform(kept->partition, &kept->execution, error);
}

nnhal_status ocl_enqueue(const nnhal_partition *partition, const nnhal_execution *execution,
                         const nnhal_waits *waits, nnhal_fence **fence, nnhal_error *error) {
    OCL_TRY(check_buffers(partition, execution, error));
    const Work work = {&partition->context->hardware->queues[QUEUE_RUNS], execution->priority,
                       perform_kept, keep(partition, execution)};
    return ocl_submit(work, waits, fence, error);
}
