/* Lets a partition run beside the steps that follow it, if those are for other devices.
 *
 * It becomes a call of its own, of one step, with its own thread and its own turn. So drivers
 * without fences overlap too, and no call holds a turn while it waits for another. */
#include "executor/internal.h"

/* Several times what it costs to wake a thread and to wait for it. */
enum { WORTHWHILE_NS = 200000 };

static bool reads_result(const Program *program, const StepRecord *reader, const StepRecord *step) {
    for (uint32_t i = 0; i < reader->inputs.count; i++)
        for (uint32_t j = 0; j < step->outputs.count; j++)
            if (program->operands[reader->inputs.first + i] ==
                program->operands[step->outputs.first + j])
                return true;
    return false;
}

static bool are_apart(const Context *a, const Context *b) {
    return a->scheduler && b->scheduler && a->scheduler != b->scheduler &&
           (a->device.kind != NNHAL_KIND_CPU || b->device.kind != NNHAL_KIND_CPU);
}

void find_overlaps(Executable *executable) {
    const Program *program = &executable->program;
    for (uint32_t i = 1; i < count_of(program, TABLE_STEPS); i++) {
        const StepRecord *step = &program->steps[i - 1], *next = step + 1;
        if (step->kind != STEP_PARTITION || next->kind != STEP_PARTITION)
            continue;
        Partition *first = &executable->partitions[step->operand];
        const Partition *second = &executable->partitions[next->operand];
        /* State that two calls hold is not written in place. */
        if (are_apart(first->context, second->context) && !step->dims.count &&
            !reads_result(program, next, step))
            first->beside = second;
    }
}

static bool is_worthwhile(const Partition *partition) {
    const Link *latest = partition->prepared.first;
    const int64_t ns = latest ? OWNER(latest, Prepared, link)->run_ns : 0;
    return !ns || ns >= WORTHWHILE_NS;
}

static nnhal_status hand_over(Call *call, const StepRecord *step, Call *side) {
    const Program *program = program_of(call);
    const uint32_t symbols = count_of(program, TABLE_SYMBOLS);
    memcpy(side->workspace.sizes.values, call->workspace.sizes.values, symbols * sizeof(int64_t));
    memcpy(side->workspace.sizes.known, call->workspace.sizes.known, symbols);
    side->step = call->step;
    for (uint32_t i = 0; i < step->inputs.count; i++) {
        const uint32_t tensor = program->operands[step->inputs.first + i];
        Slot *slot = slot_at(call, tensor);
        /* It may outlast a call that fails. */
        if (call->model->options.arguments_expire && is_argument(slot))
            TRY(stage(call, slot, layout_of(0, 0)));
        slot_assign(side, tensor, slot_share(*slot));
    }
    return NNHAL_OK;
}

nnhal_status start_aside(Call *call, const StepRecord *step, bool *started) {
    const Partition *partition = &call->executable->partitions[step->operand];
    runtime_lock();
    nnhal_status status = call_poll(call);
    const bool wanted = status == NNHAL_OK && call->side_count < MOST_SIDE_CALLS && !call->parent &&
                        !call->outer_scheduler && is_worthwhile(partition) &&
                        is_worthwhile(partition->beside);
    runtime_unlock();
    Call *side = wanted ? side_call_new(call) : NULL;
    if (!side)
        return status;
    status = hand_over(call, step, side);
    if (!(*started = status == NNHAL_OK && side_call_start(side)))
        call_release(side);
    return status;
}

static nnhal_status take_over(Call *call, Call *side) {
    if (side->status != NNHAL_OK) {
        /* A side call is stopped only along with this one. */
        TRY(call_poll(call));
        call->workspace.failure = side->workspace.failure;
        call->fault = side->fault;
        call->faulty_device = side->faulty_device;
        return side->status;
    }
    const StepRecord *step = &program_of(call)->steps[side->step];
    for (uint32_t i = 0; i < step->outputs.count; i++) {
        const uint32_t tensor = program_of(call)->operands[step->outputs.first + i];
        slot_assign(call, tensor, slot_share(*slot_at(side, tensor)));
    }
    return NNHAL_OK;
}

nnhal_status join_side_calls(Call *call, const StepRecord *step) {
    const Program *program = program_of(call);
    for (uint32_t i = call->side_count; i-- > 0;) {
        Call *side = call->sides[i];
        if (step && step->kind == STEP_PARTITION &&
            !reads_result(program, step, &program->steps[side->step]))
            continue;
        TRY(side_call_await(call, i));
        const nnhal_status status = take_over(call, side);
        call_release(side);
        TRY(status);
    }
    return NNHAL_OK;
}
