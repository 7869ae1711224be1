/* Follows a program's steps, and hands its partitions to their drivers. */
#include "executor/internal.h"

/* A size may be all three sides of a product. */
static double estimate_ns(const Partition *partition, const int64_t *key) {
    double ns = (double)partition->last_prepare_ns + (double)partition->last_run_ns;
    for (uint32_t i = 0; i < partition->record->symbols.count; i++) {
        const double growth = ((double)key[i] + 1) / ((double)partition->last_symbols[i] + 1);
        ns *= growth > 1 ? growth * growth * growth : 1;
    }
    return ns;
}

/* With the lock. Finds what is prepared for the call's sizes, once the call may run it. */
static nnhal_status enter_partition(Call *call, Partition *partition, Prepared **found) {
    const Context *context = partition->context;
    TRY(call_poll(call));
    if (context->scheduler)
        TRY(call_take_turn(call, context));
    Prepared *prepared = prepared_find(partition, call->workspace.key);
    const bool timed = prepared && prepared->run_ns;
    if (!(prepared && prepared->has_results)) {
        const double expected_ns = timed ? (double)prepared->run_ns
                                   : !prepared && context->busy
                                       ? (double)INT64_MAX
                                       : estimate_ns(partition, call->workspace.key);
        TRY(call_keep_caller_free(call, expected_ns, timed && context->device.interruptible));
    }
    call->has_stepped |= context->scheduler != NULL;
    if ((*found = prepared))
        prepared->users++;
    return NNHAL_OK;
}

static nnhal_status call_driver(Call *call, const Partition *partition, Prepared *prepared,
                                const nnhal_execution *execution, bool proven, nnhal_error *error) {
    const Context *context = partition->context;
    /* Whatever a driver does in its own memory cannot harm the host's. */
    if (!proven && context->device.guarded && !context->memory)
        return execute_guarded(partition, prepared, execution,
                               call->workspace.operands + execution->input_count, error);
    return context->enqueues
               ? enqueue_and_wait(call, context->device.driver, prepared, execution, error)
               : context->device.driver->execute(prepared->handle, execution, error);
}

static nnhal_status execute(Call *call, const StepRecord *step, Partition *partition,
                            Prepared *prepared, bool proven, uint32_t *placed) {
    Workspace *workspace = &call->workspace;
    const Device *device = &partition->context->device;
    const uint32_t input_count = step->inputs.count;
    bool restricted = false;
    TRY(place_operands(call, step, partition, prepared, placed, &restricted));
    if (restricted) {
        runtime_lock();
        const nnhal_status status = call_begin_writing(call, device->interruptible);
        runtime_unlock();
        TRY(status);
    }
    if (partition->profile_ns)
        memset(workspace->timings->data, 0,
               count_of(&partition->graph, TABLE_OPERATIONS) * sizeof(uint64_t));
    const nnhal_execution execution = {.struct_size = sizeof execution,
                                       .priority = call_priority(call),
                                       .input_count = input_count,
                                       .output_count = step->outputs.count,
                                       .inputs = workspace->operand_list,
                                       .outputs = workspace->operand_list + input_count,
                                       .deadline_ns = call->options.deadline_ns,
                                       .signal = call->signal.value,
                                       .timings_ns =
                                           partition->profile_ns ? workspace->timings->data : NULL};
    nnhal_error error = {.struct_size = sizeof error, .operation = -1};
    const nnhal_status status = call_driver(call, partition, prepared, &execution, proven, &error);
    return status == NNHAL_OK ? status
                              : fail_driver(call, partition, status, &error, fault_of(status));
}

/* With the lock, after a run that succeeded. */
static void record_run(Call *call, const StepRecord *step, Partition *partition, Prepared *prepared,
                       int64_t ns) {
    if (!prepared->run_ns) {
        partition->last_run_ns = ns;
        memcpy(partition->last_symbols, prepared->symbols,
               partition->record->symbols.count * sizeof(int64_t));
    }
    prepared->run_ns = ns + 1;
    partition->proven = true;
    if (partition->profile_ns) {
        partition->profile_ns[0] += ns;
        for (uint32_t i = 0; i < count_of(&partition->graph, TABLE_OPERATIONS); i++)
            partition->profile_ns[1 + i] += ((const uint64_t *)call->workspace.timings->data)[i];
    }
    if (keeps_results(partition) && !prepared->has_results) {
        for (uint32_t i = 0; i < step->outputs.count; i++) {
            const Operand *output = &call->workspace.operands[step->inputs.count + i];
            prepared->results[i] = buffer_retain(output->owner);
        }
        prepared->has_results = true;
    }
}

static void reuse_results(Call *call, const StepRecord *step, const Prepared *prepared) {
    for (uint32_t i = 0; i < step->outputs.count; i++) {
        Buffer *result = buffer_retain(prepared->results[i]);
        Slot slot = slot_of(result, prepared->sizes[step->inputs.count + i]);
        slot.saved = &result->saved;
        slot_assign(call, program_of(call)->operands[step->outputs.first + i], slot);
    }
}

nnhal_status run_partition(Call *call, const StepRecord *step) {
    Partition *partition = &call->executable->partitions[step->operand];
    if (!gather_key(call, partition))
        return fail_malformed(call);
    TRY(deliver_inputs(call, step, partition->context));
    Prepared *prepared = NULL;
    runtime_lock();
    nnhal_status status = enter_partition(call, partition, &prepared);
    const bool proven = partition->proven, has_results = prepared && prepared->has_results;
    runtime_unlock();
    TRY(status);
    if (!prepared)
        TRY(prepared_acquire(call, partition, &prepared));
    if (has_results)
        reuse_results(call, step, prepared);
    const int64_t start_ns = os_now();
    uint32_t placed = 0;
    if (!has_results)
        status = execute(call, step, partition, prepared, proven, &placed);
    const int64_t ns = os_now() - start_ns;
    runtime_lock();
    if (status == NNHAL_OK && !has_results)
        record_run(call, step, partition, prepared, ns);
    prepared->users--;
    call_end_writing(call);
    runtime_unlock();
    assign_outputs(call, step, placed);
    return status;
}

static void move(Call *call, const StepRecord *step) {
    const uint32_t *operands = program_of(call)->operands;
    for (uint32_t i = 0; i < step->inputs.count; i++)
        slot_assign(call, operands[step->outputs.first + i],
                    slot_share(*slot_at(call, operands[step->inputs.first + i])));
}

static nnhal_status jump(Call *call, const StepRecord *step, uint32_t *next) {
    if (step->kind == STEP_BRANCH) {
        const Slot flag = *slot_at(call, program_of(call)->operands[step->inputs.first]);
        if (!flag.data)
            return fail_malformed(call);
        if (flag.size != 1) {
            call_fail(call, NNHAL_INVALID_ARGUMENT, "the condition has %llu elements, not one",
                      (unsigned long long)flag.size);
            return blame(call, program_of(call), step->origins);
        }
        if (*(const uint8_t *)flag.data)
            return NNHAL_OK;
    }
    *next = step->operand;
    if (*next > call->step)
        return NNHAL_OK;
    /* A loop need not hold a partition, and need not end. */
    runtime_lock();
    nnhal_status status = call_poll(call);
    if (status == NNHAL_OK)
        status = call_keep_caller_free(call, 0, true);
    runtime_unlock();
    return status;
}

static nnhal_status run_step(Call *call, const StepRecord *step, uint32_t *next) {
    if (call->side_count)
        TRY(join_side_calls(call, step));
    if (step->kind == STEP_PARTITION) {
        bool started = false;
        if (call->executable->partitions[step->operand].beside)
            TRY(start_aside(call, step, &started));
        return started ? NNHAL_OK : run_partition(call, step);
    }
    for (uint32_t i = 0; step->kind != STEP_MOVE && i < step->inputs.count; i++)
        TRY(fetch(call, slot_at(call, program_of(call)->operands[step->inputs.first + i])));
    switch (step->kind) {
    case STEP_KERNEL:
        return run_kernel(call, step);
    case STEP_WRITE_SIZES:
        return write_sizes(call, step);
    case STEP_READ_SIZES:
        return read_sizes(call, step);
    case STEP_SET_SIZES:
        return set_sizes(call, step);
    case STEP_REQUIRE:
        return check_constraints(call, program_of(call), step->constraints, call->workspace.sizes);
    case STEP_CHECK:
        return check_condition(call, step);
    case STEP_MOVE:
        move(call, step);
        return NNHAL_OK;
    default:
        return jump(call, step, next);
    }
}

nnhal_status run_steps(Call *call) {
    const Program *program = program_of(call);
    while (call->step < count_of(program, TABLE_STEPS)) {
        const StepRecord *step = &program->steps[call->step];
        uint32_t next = call->step + 1;
        TRY(run_step(call, step, &next));
        for (uint32_t i = 0; i < step->released.count; i++)
            slot_assign(call, program->operands[step->released.first + i], (Slot){0});
        call->step = next;
    }
    return call->side_count ? join_side_calls(call, NULL) : NNHAL_OK;
}
