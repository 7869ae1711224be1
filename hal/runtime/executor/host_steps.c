/* The steps that turn sizes into tensors, and tensors into sizes. */
#include "executor/internal.h"
#include "kernels/kernels.h"

static const Kernel *const kernels[KERNEL_COUNT] = {
    [KERNEL_IOTA] = &iota_kernel,
    [KERNEL_NON_ZERO] = &non_zero_kernel,
    [KERNEL_NON_MAX_SUPPRESSION] = &non_max_suppression_kernel,
    [KERNEL_UNIQUE] = &unique_kernel,
    [KERNEL_BIT_CAST] = &bit_cast_kernel,
};

static bool read_input(Call *call, const StepRecord *step, uint32_t index, KernelInput *input) {
    const Program *program = program_of(call);
    const uint32_t tensor = program->operands[step->inputs.first + index];
    const Slot slot = *slot_at(call, tensor);
    input->dtype = program->tensors[tensor].dtype;
    input->rank = program->tensors[tensor].shape.count;
    input->data = slot.data;
    evaluate_shape(program, tensor, call->workspace.sizes, input->shape);
    const int64_t size = byte_size(program, input->dtype, input->rank, input->shape);
    const uint64_t element = nnhal_dtype_size(input->dtype);
    input->count = (int64_t)(slot.size / element);
    return slot.data && size >= 0 && slot.size == (uint64_t)size &&
           !((uintptr_t)slot.data % element);
}

static nnhal_status bind_nth(Call *call, const StepRecord *step, uint32_t index, int64_t value) {
    const uint32_t symbol = program_of(call)->symbol_refs[step->symbols.first + index];
    return bind_symbol(call, symbol, value) == NNHAL_OK
               ? NNHAL_OK
               : blame(call, program_of(call), step->origins);
}

typedef struct KernelRun {
    KernelCall kernel;
    Call *call;
    Slot results[KERNEL_SCRATCH + 1];
} KernelRun;

static void *allocate(KernelCall *kernel, int output, int64_t count, size_t size) {
    KernelRun *run = (KernelRun *)kernel;
    const Program *program = program_of(run->call);
    const int64_t shape[] = {count, (int64_t)size};
    const int64_t bytes = byte_size(program, NNHAL_UINT8, 2, shape);
    Buffer *buffer = bytes < 0 ? NULL : buffer_new(&run->call->workspace.pool, bytes);
    if (buffer)
        return (run->results[output] = slot_of(buffer, bytes)).data;
    if (bytes < 0)
        fail_size(run->call, program, 1, shape);
    else
        fail_memory(run->call, bytes);
    return NULL;
}

static nnhal_status poll(KernelCall *kernel) { return call_poll(((KernelRun *)kernel)->call); }

nnhal_status run_kernel(Call *call, const StepRecord *step) {
    /* On the safe side, for choosing a thread. */
    enum { NS_PER_ELEMENT = 100 };
    const Program *program = program_of(call);
    const Kernel *kernel = kernels[step->operand];
    KernelRun run = {.kernel = {.allocate = allocate, .poll = poll}, .call = call};
    bool sound =
        step->inputs.count == kernel->input_count && step->outputs.count == kernel->output_count &&
        (!step->dims.count ||
         evaluate(program, step->dims.first, call->workspace.sizes, &run.kernel.attribute));
    for (uint32_t i = 0; sound && i < kernel->input_count; i++)
        sound = read_input(call, step, i, &run.kernel.inputs[i]);
    if (!sound)
        return fail_malformed(call);
    const double count = (double)run.kernel.inputs[0].count;
    runtime_lock();
    nnhal_status status =
        call_keep_caller_free(call, count * (kernel->quadratic ? count : NS_PER_ELEMENT), true);
    runtime_unlock();
    TRY(status);

    status = kernel->run(&run.kernel);
    buffer_release(&call->workspace.pool, run.results[KERNEL_SCRATCH].owner);
    for (uint32_t i = 0; i < kernel->output_count; i++)
        slot_assign(call, program->operands[step->outputs.first + i], run.results[i]);
    if (status == NNHAL_INVALID_GRAPH)
        return fail_malformed(call);
    if (status != NNHAL_OK)
        return blame(call, program, step->origins);
    return step->symbols.count ? bind_nth(call, step, 0, run.kernel.rows) : NNHAL_OK;
}

nnhal_status write_sizes(Call *call, const StepRecord *step) {
    const Program *program = program_of(call);
    const uint64_t size = step->dims.count * (uint64_t)sizeof(int64_t);
    Buffer *buffer = buffer_new(&call->workspace.pool, size);
    if (!buffer)
        return fail_memory(call, size);
    slot_assign(call, program->operands[step->outputs.first], slot_of(buffer, size));
    for (uint32_t i = 0; i < step->dims.count; i++)
        if (!evaluate(program, step->dims.first + i, call->workspace.sizes,
                      (int64_t *)buffer->data + i))
            return fail_malformed(call);
    return NNHAL_OK;
}

nnhal_status read_sizes(Call *call, const StepRecord *step) {
    KernelInput input;
    if (!read_input(call, step, 0, &input) || input.count != step->symbols.count)
        return fail_malformed(call);
    for (uint32_t i = 0; i < step->symbols.count; i++)
        TRY(bind_nth(call, step, i, integer_at(&input, i)));
    return NNHAL_OK;
}

nnhal_status set_sizes(Call *call, const StepRecord *step) {
    for (uint32_t i = 0; i < step->symbols.count; i++) {
        int64_t value;
        if (!evaluate(program_of(call), step->dims.first + i, call->workspace.sizes, &value))
            return fail_malformed(call);
        TRY(bind_nth(call, step, i, value));
    }
    return NNHAL_OK;
}

nnhal_status check_condition(Call *call, const StepRecord *step) {
    const Program *program = program_of(call);
    const Slot condition = *slot_at(call, program->operands[step->inputs.first]);
    if (!condition.data)
        return fail_malformed(call);
    if (!memchr(condition.data, 0, condition.size))
        return NNHAL_OK;
    call_fail(call, NNHAL_INVALID_ARGUMENT, "%s", program->text + step->operand);
    for (uint32_t i = 0; i < program->header->inputs.count; i++) {
        const PortRecord *port = input_port(program, i);
        if (!port->symbols.count)
            continue;
        explain(call, "; input '%s' has the shape ", program->text + port->name);
        explain_shape(call, call_inputs(call)[i].rank, call_inputs(call)[i].shape);
    }
    return blame(call, program, step->origins);
}
