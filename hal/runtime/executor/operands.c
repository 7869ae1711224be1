/* The buffers that a partition's step gives its driver. */
#include "executor/internal.h"

static uint32_t input_of(const Call *call, const StepRecord *step, uint32_t index) {
    return program_of(call)->operands[step->inputs.first + index];
}

nnhal_status deliver_inputs(Call *call, const StepRecord *step, const Context *context) {
    const bool plain = !context->memory && !context->enqueues &&
                       context->device.layout.alignment == 1 && !context->device.layout.padding;
    for (uint32_t i = 0; i < step->inputs.count; i++) {
        Slot *slot = slot_at(call, input_of(call, step, i));
        if (!plain || !slot->data)
            TRY(deliver(call, slot, context));
    }
    return NNHAL_OK;
}

/* Whether the step writes that input, a state, only where a failure would do it no harm. */
static bool appends_to(const Call *call, const StepRecord *step, uint32_t index) {
    for (uint32_t i = 0; i < step->dims.count; i++)
        if (program_of(call)->dims[step->dims.first + i].value == index)
            return true;
    return false;
}

static bool is_released(const Call *call, const StepRecord *step, uint32_t tensor) {
    for (uint32_t i = 0; i < step->released.count; i++)
        if (program_of(call)->operands[step->released.first + i] == tensor)
            return true;
    return false;
}

/* A cache that starts empty costs memory only as it fills. */
static void back_with_zero_pages(Call *call, Slot *slot) {
    const uint8_t *data = slot->data;
    if (!slot->size ||
        (call->model->known_zeros != data && (*data || memcmp(data, data + 1, slot->size - 1))))
        return;
    call->model->known_zeros = data;
    Buffer *zeros = buffer_new_zeroed(slot->size);
    if (!zeros)
        return;
    const uint64_t size = slot->size;
    slot_release(call, slot);
    *slot = slot_of(zeros, size);
}

/* The memory of an input that nothing else will read, for an output to take, or an empty slot. */
static Slot take_input(Call *call, const StepRecord *step, const Context *context, uint32_t index) {
    const uint32_t tensor = input_of(call, step, index);
    Slot *slot = slot_at(call, tensor);
    const bool appends = appends_to(call, step, index);
    for (uint32_t i = 0; i < step->inputs.count; i++)
        if (i != index && input_of(call, step, i) == tensor)
            return (Slot){0};
    if (appends && !context->memory && is_constant(slot))
        back_with_zero_pages(call, slot);
    Buffer *buffer = context->memory ? slot->remote : slot->owner;
    /* A state's other reference is its instance's. */
    if (!buffer || buffer->is_array || slot->saved || buffer->references > 1 + appends ||
        !(appends || is_released(call, step, tensor)))
        return (Slot){0};
    buffer_retain(buffer);
    return context->memory ? (Slot){.size = slot->size, .remote = buffer}
                           : (Slot){.data = slot->data, .size = slot->size, .owner = buffer};
}

/* The memory that the call has for this output, if the driver may write there, or an empty slot. */
static Slot take_argument(Call *call, const Partition *partition, uint32_t tensor, uint64_t size,
                          bool *restricted) {
    const Context *context = partition->context;
    const uint32_t number = call->workspace.slots[tensor].output;
    if (!number || keeps_results(partition))
        return (Slot){0};
    const Argument *output = &call->workspace.outputs[number - 1];
    const Slot slot = argument_slot(output, size);
    /* A driver that is abandoned at the deadline must not have the caller's memory. */
    const bool trusted = !call->options.deadline_ns || !output->restricted ||
                         (context->device.interruptible && !context->enqueues);
    const bool reachable =
        context->memory ? slot.remote && slot.remote->memory == context->memory
                        : slot.data && !context->enqueues && suits(&slot, context->device.layout);
    if (!(trusted && reachable && output_fits(call, number - 1, size)))
        return (Slot){0};
    *restricted |= output->restricted;
    buffer_retain(slot.remote);
    return slot;
}

nnhal_status place_operands(Call *call, const StepRecord *step, const Partition *partition,
                            const Prepared *prepared, uint32_t *placed, bool *restricted) {
    const Context *context = partition->context;
    const uint32_t input_count = step->inputs.count;
    Operand *operands = call->workspace.operands;
    for (uint32_t i = 0; i < input_count; i++) {
        const Slot *slot = slot_at(call, input_of(call, step, i));
        if (!slot_has_value(slot) || slot->size != prepared->sizes[i])
            return fail_malformed(call);
    }
    for (uint32_t i = 0; i < step->outputs.count; i++) {
        const uint32_t tensor = program_of(call)->operands[step->outputs.first + i];
        const uint64_t size = prepared->sizes[input_count + i];
        Slot slot = take_argument(call, partition, tensor, size, restricted);
        if (!slot_has_value(&slot) && prepared->in_place[i] >= 0)
            slot = take_input(call, step, context, (uint32_t)prepared->in_place[i]);
        if (!slot_has_value(&slot))
            TRY(allocate_slot(call, context->memory, context->device.layout, size, &slot));
        operands[input_count + (*placed)++] = operand_of(slot);
    }
    for (uint32_t i = 0; i < input_count; i++) {
        Slot slot = *slot_at(call, input_of(call, step, i));
        slot.remote = context->memory ? slot.remote : NULL;
        operands[i] = operand_of(slot);
    }
    return NNHAL_OK;
}

void assign_outputs(Call *call, const StepRecord *step, uint32_t placed) {
    for (uint32_t i = 0; i < placed; i++) {
        const Operand *output = &call->workspace.operands[step->inputs.count + i];
        const uint64_t size = output->buffer.size;
        slot_assign(
            call, program_of(call)->operands[step->outputs.first + i],
            output->buffer.memory == NNHAL_MEMORY_DEVICE
                ? (Slot){.size = size, .remote = output->owner}
                : (Slot){.data = output->buffer.data, .size = size, .owner = output->owner});
    }
}
