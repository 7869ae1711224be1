#include <inttypes.h>

#include "abi/entries.h"
#include "threading/processor.h"
#include "threading/run_control.h"

static nnhal_status bind(uintptr_t *slots, Tensor *const *tensors, uint32_t count,
                         const nnhal_buffer *const *buffers, const char *role, nnhal_error *error) {
    for (uint32_t i = 0; i < count; i++) {
        const nnhal_buffer *buffer = buffers ? buffers[i] : NULL;
        const uint64_t bytes = tensor_bytes(tensors[i]);
        if (!buffer || !NNHAL_HAS(nnhal_buffer, buffer, size) ||
            buffer->memory != NNHAL_MEMORY_HOST || (bytes && !buffer->data))
            return fail(error, NNHAL_INVALID_ARGUMENT, "%s %u is not in host memory", role, i);
        if (buffer->size != bytes)
            return fail(error, NNHAL_INVALID_ARGUMENT,
                        "%s %u has %" PRIu64 " bytes, but must have %" PRIu64, role, i,
                        buffer->size, bytes);
        slots[i] = (uintptr_t)buffer->data;
        if (bytes && slots[i] & (dtype_size(tensors[i]->dtype) - 1))
            return fail(error, NNHAL_INVALID_ARGUMENT, "%s %u is not aligned", role, i);
    }
    return NNHAL_OK;
}

static nnhal_status stopped(const RunControl *control, nnhal_error *error) {
    return fail(error, control->status,
                control->status == NNHAL_CANCELLED ? "the execution was cancelled"
                                                   : "the deadline has passed");
}

static nnhal_status run_steps(const Partition *partition, const nnhal_execution *execution,
                              char *arena, RunControl *control, nnhal_error *error) {
    const Graph *graph = &partition->graph;
    const Context *context = partition->context;
    uintptr_t *buffers = (uintptr_t *)arena;
    TRY(bind(buffers, graph->inputs, graph->input_count, execution->inputs, "input", error));
    TRY(bind(buffers + graph->input_count, graph->outputs, graph->output_count, execution->outputs,
             "output", error));
    Call call = {.context = context,
                 .kernels = context->kernels,
                 .threads = context->threads,
                 .bases = {[SLOT_ARENA] = (uintptr_t)arena},
                 .buffers = buffers,
                 .scratch = arena + partition->scratch_offset,
                 .error = error};
    for (uint32_t step = 0; step < graph->step_count; step++) {
        const Node *node = call.node = graph->steps[step];
        if (!yield_point(control))
            return stopped(control, error);
        call.worker_scratch = call.scratch + node->scratch;
        const int64_t start = execution->timings_ns ? now_ns() : 0;
        const nnhal_status status = node->op->run(&call);
        /* An operator whose loops were cut short has no result, and any fault it finds is void. */
        if (control->status != NNHAL_OK)
            return stopped(control, error);
        TRY(tag_error(error, node->index, status));
        if (execution->timings_ns)
            execution->timings_ns[node->index] = now_ns() - start;
    }
    return NNHAL_OK;
}

nnhal_status execute(const Partition *partition, const nnhal_execution *execution,
                     nnhal_error *error) {
    const Graph *graph = &partition->graph;
    if (!execution || !NNHAL_HAS(nnhal_execution, execution, timings_ns) ||
        execution->input_count != graph->input_count ||
        execution->output_count != graph->output_count)
        return fail(error, NNHAL_INVALID_ARGUMENT, "the partition takes %u inputs and %u outputs",
                    graph->input_count, graph->output_count);
    Slab *arena = arena_borrow(&partition->context->arenas, partition->arena_size);
    if (!arena)
        return fail(error, NNHAL_OUT_OF_MEMORY, "out of memory for an arena of %" PRId64 " bytes",
                    partition->arena_size);
    const uint64_t callers_mode = float_mode();
    if (callers_mode != IEEE_FLOAT_MODE)
        set_float_mode(IEEE_FLOAT_MODE);
    RunControl control = {partition->context->preference, execution->deadline_ns, execution->signal,
                          NNHAL_OK};
    run_control_begin(&control);
    nnhal_status status = run_steps(partition, execution, arena->data, &control, error);
    run_control_end();
    if (callers_mode != IEEE_FLOAT_MODE)
        set_float_mode(callers_mode);
    arena_return(&partition->context->arenas, arena);
    return status;
}
