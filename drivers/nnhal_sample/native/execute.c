/* One run: copy the inputs to the device, launch each instruction, and copy the outputs back. */
#include <time.h>

#include "sample.h"

/* Yielding is a pause of at most this many naps between two bits of work, so a run always ends. */
enum { NAP_NS = 200000, MAX_NAPS = 250 };

typedef struct run {
    const nnhal_execution *execution;
    nnhal_status stopped;
} run;

static int64_t now_ns(void) {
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

static nnhal_status check_buffers(const program *p, const nnhal_execution *e, nnhal_error *error) {
    if (e->input_count != p->input_count || e->output_count != p->output_count)
        return nnhal_fail(error, NNHAL_INVALID_ARGUMENT, -1, "the number of buffers is wrong");
    for (uint64_t i = 0; i < p->input_count + p->output_count; i++) {
        const nnhal_buffer *b = i < p->input_count ? e->inputs[i] : e->outputs[i - p->input_count];
        if (nnhal_check_buffer(b, transfers_of(p)[i].size, error))
            return error->code;
    }
    return NNHAL_OK;
}

static nnhal_status launch(const nnhal_partition *partition, uint32_t index, hw_block *scratch,
                           const nnhal_execution *execution, nnhal_error *error) {
    run r = {.execution = execution};
    hw_launch request = {.instruction = &partition->program->instructions[index],
                         .output = scratch,
                         .latency_us = partition->context->options.latency_us,
                         .proceed = proceed,
                         .caller = &r};
    for (int k = 0; k < HW_MAX_INPUTS; k++)
        request.inputs[k] = partition->weights[index][k] ? partition->weights[index][k] : scratch;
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
    if (!partition->context->heap)
        return nnhal_fail(error, NNHAL_UNAVAILABLE, -1,
                          "the card is unplugged: this machine can compile and save, but not run");
    if (check_buffers(p, execution, error))
        return error->code;
    /* Each run has scratch memory of its own, so runs may overlap. */
    hw_block *scratch = hw_allocate(partition->context->heap, p->scratch_size);
    if (!scratch)
        return out_of_memory(partition->context, error);
    const transfer *t = transfers_of(p);
    for (uint32_t i = 0; i < p->input_count; i++, t++)
        hw_upload(scratch, t->offset, execution->inputs[i]->data, t->size);
    nnhal_status status = NNHAL_OK;
    for (uint32_t i = 0; i < p->instruction_count && !status; i++)
        status = launch(partition, i, scratch, execution, error);
    for (uint32_t i = 0; i < p->output_count && !status; i++, t++)
        hw_download(scratch, t->offset, execution->outputs[i]->data, t->size);
    hw_free(scratch);
    return status;
}
