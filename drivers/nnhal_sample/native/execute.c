/* One run: launch each instruction. It uses buffers of the device where they are, and copies those
 * of the host to and from its scratch block. */
#include <time.h>

#include "sample.h"

/* Yielding is a pause of at most this many naps between two bits of work, so a run always ends. */
enum { NAP_NS = 200000, MAX_NAPS = 250 };

typedef struct run {
    const nnhal_execution *execution;
    nnhal_status stopped;
} run;

int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static bool proceed(void *caller) {
    run *r = caller;
    const nnhal_execution *e = r->execution;
    for (int naps = 0;; naps++) {
        int32_t signal = e->signal ? __atomic_load_n(e->signal, __ATOMIC_RELAXED) : 0;
        if (signal == NNHAL_SIGNAL_CANCEL)
            r->stopped = NNHAL_CANCELLED;
        else if (e->deadline_ns && now_ns() >= e->deadline_ns)
            r->stopped = NNHAL_DEADLINE_EXCEEDED;
        if (r->stopped || signal != NNHAL_SIGNAL_YIELD || naps == MAX_NAPS)
            return !r->stopped;
        nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL);
    }
}

static const nnhal_buffer *buffer_at(const nnhal_execution *e, uint64_t i) {
    return i < e->input_count ? e->inputs[i] : e->outputs[i - e->input_count];
}

static nnhal_status check_run(const nnhal_partition *partition, const nnhal_execution *e,
                              uintptr_t alignment, nnhal_error *error) {
    const program *p = partition->program;
    if (!partition->context->heap)
        return nnhal_fail(error, NNHAL_UNAVAILABLE, -1,
                          "the card is unplugged: this machine can compile and save, but not run");
    if (e->input_count != p->input_count || e->output_count != p->output_count)
        return nnhal_fail(error, NNHAL_INVALID_ARGUMENT, -1, "the number of buffers is wrong");
    for (uint64_t i = 0; i < p->input_count + p->output_count; i++)
        if (check_buffer(buffer_at(e, i), transfers_of(p)[i].size, alignment, error))
            return error->code;
    return NNHAL_OK;
}

/* The block of a variable. In a buffer of the device it lies at the start. */
static hw_block *locate(binding place, const nnhal_execution *e, hw_block *scratch,
                        hw_operand *operand) {
    hw_block *block = place.buffer < 0 ? NULL : block_of(buffer_at(e, (uint64_t)place.buffer));
    operand->offset = block ? 0 : operand->offset;
    return block ? block : scratch;
}

static nnhal_status launch(const nnhal_partition *partition, uint32_t index, hw_block *scratch,
                           const nnhal_execution *execution, nnhal_error *error) {
    run r = {.execution = execution};
    hw_instruction in = partition->program->instructions[index];
    hw_launch request = {.instruction = &in,
                         .latency_us = partition->context->options.latency_us,
                         .proceed = proceed,
                         .caller = &r};
    request.output = locate(partition->bindings[index].output, execution, scratch, &in.output);
    for (uint32_t k = 0; k < in.input_count; k++) {
        const binding x = partition->bindings[index].inputs[k];
        request.inputs[k] = x.weight ? x.weight : locate(x, execution, scratch, &in.inputs[k]);
    }
    int64_t start = now_ns();
    bool finished = hw_run(&request);
    if (execution->timings_ns)
        execution->timings_ns[index] = (uint64_t)(now_ns() - start);
    if (finished)
        return NNHAL_OK;
    if (!r.stopped)
        return nnhal_fail(error, NNHAL_OUT_OF_MEMORY, (int32_t)index,
                          "the simulator has no memory");
    return nnhal_fail(error, r.stopped, (int32_t)index,
                      r.stopped == NNHAL_CANCELLED ? "the run was cancelled"
                                                   : "the deadline passed");
}

nnhal_status execute(const nnhal_partition *partition, const nnhal_execution *execution,
                     nnhal_error *error) {
    const program *p = partition->program;
    if (check_run(partition, execution, 1, error))
        return error->code;
    /* Each run has scratch memory of its own, so runs may overlap. */
    hw_block *scratch = hw_allocate(partition->context->heap, p->scratch_size);
    if (!scratch)
        return out_of_memory(partition->context, error);
    const transfer *t = transfers_of(p);
    for (uint32_t i = 0; i < p->input_count; i++, t++)
        if (!block_of(execution->inputs[i]))
            hw_upload(scratch, t->offset, execution->inputs[i]->data, t->size);
    nnhal_status status = NNHAL_OK;
    for (uint32_t i = 0; i < p->instruction_count && !status; i++)
        status = launch(partition, i, scratch, execution, error);
    for (uint32_t i = 0; i < p->output_count && !status; i++, t++)
        if (!block_of(execution->outputs[i]))
            hw_download(scratch, t->offset, execution->outputs[i]->data, t->size);
    hw_free(scratch);
    return status;
}

/* The host's structs are gone when `enqueue` returns, so a queued run has copies. */
typedef struct queued_run {
    const nnhal_partition *partition;
    nnhal_execution execution;
    nnhal_buffer buffers[]; /* and then a pointer to each */
} queued_run;

static nnhal_status perform_run(void *work, nnhal_error *error) {
    const queued_run *queued = work;
    return execute(queued->partition, &queued->execution, error);
}

nnhal_status enqueue(const nnhal_partition *partition, const nnhal_execution *execution,
                     const nnhal_waits *waits, nnhal_fence **fence, nnhal_error *error) {
    if (check_run(partition, execution, HW_BURST, error))
        return error->code;
    const uint64_t count = (uint64_t)execution->input_count + execution->output_count;
    queued_run *queued = malloc(sizeof *queued + count * (sizeof(nnhal_buffer) + sizeof(void *)));
    if (queued) {
        const nnhal_buffer **list = (const nnhal_buffer **)(queued->buffers + count);
        for (uint64_t i = 0; i < count; i++) {
            queued->buffers[i] = *buffer_at(execution, i);
            list[i] = &queued->buffers[i];
        }
        queued->partition = partition;
        queued->execution = *execution;
        queued->execution.inputs = list;
        queued->execution.outputs = list + execution->input_count;
    }
    return submit(perform_run, queued, waits, fence, error);
}
