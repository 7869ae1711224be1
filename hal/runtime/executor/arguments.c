/* Between a call's arguments and a program's tensors and symbols. */
#include <inttypes.h>

#include "executor/internal.h"

static void free_frame(Workspace *workspace) {
    free(workspace->slots);
    free(workspace->sizes.values);
    free(workspace->sizes.known);
    free(workspace->key);
    free(workspace->operands);
    free(workspace->operand_list);
    buffer_release(NULL, workspace->timings);
}

void workspace_free(Workspace *workspace) {
    free_frame(workspace);
    free(workspace->inputs);
    buffer_release(NULL, workspace->signal);
    free(workspace->states);
    pool_empty(&workspace->pool);
    os_condition_destroy(&workspace->changed);
}

static void *zeroed(uint32_t count, size_t size) { return calloc(count + (size_t)1, size); }

static bool fit_frame(Workspace *workspace, const Executable *executable) {
    if (workspace->sized_for == executable)
        return true;
    const uint32_t tensors = count_of(&executable->program, TABLE_TENSORS),
                   symbols = count_of(&executable->program, TABLE_SYMBOLS);
    free_frame(workspace);
    workspace->sized_for = NULL;
    workspace->slots = zeroed(tensors, sizeof(Slot));
    workspace->sizes = (Sizes){zeroed(symbols, sizeof(int64_t)), zeroed(symbols, sizeof(bool))};
    workspace->key = zeroed(executable->most_symbols, sizeof(int64_t));
    workspace->operands = zeroed(executable->most_operands, sizeof(Operand));
    workspace->operand_list = zeroed(executable->most_operands, sizeof(void *));
    workspace->timings = buffer_new(NULL, executable->most_operations * sizeof(uint64_t));
    if (!(workspace->slots && workspace->sizes.values && workspace->sizes.known && workspace->key &&
          workspace->operands && workspace->operand_list && workspace->timings))
        return false;
    for (uint32_t i = 0; i < executable->most_operands; i++)
        workspace->operand_list[i] = &workspace->operands[i].buffer;
    /* A tensor's old value lasts until it has its new one, and a kernel has scratch memory. */
    workspace->pool.most = 2 * tensors + 1;
    workspace->sized_for = executable;
    return true;
}

void workspace_clear(Call *call) {
    Workspace *workspace = &call->workspace;
    if (!workspace->sized_for)
        return;
    const Program *program = &workspace->sized_for->program;
    for (uint32_t i = 0; i < count_of(program, TABLE_TENSORS); i++) {
        slot_release(call, &workspace->slots[i]);
        workspace->slots[i] = (Slot){0};
    }
    for (size_t i = 0; i < state_slot_count(call->model); i++) {
        slot_release(call, &workspace->states[i]);
        workspace->states[i] = (Slot){0};
    }
    memset(workspace->sizes.known, 0, count_of(program, TABLE_SYMBOLS));
}

nnhal_status workspace_switch(Call *call, Executable *executable) {
    if (call->executable) {
        workspace_clear(call);
        pool_empty(&call->workspace.pool);
        executable_release(call->model, call->executable);
    }
    call->executable = executable;
    call->step = 0;
    call->has_begun = call->has_kept_states = false;
    if (fit_frame(&call->workspace, executable))
        return NNHAL_OK;
    return fail_memory(call, count_of(&executable->program, TABLE_TENSORS) * sizeof(Slot));
}

nnhal_status bind_symbol(Call *call, uint32_t symbol, int64_t value) {
    const SymbolRecord *record = &program_of(call)->symbols[symbol];
    if (value < record->min || value > record->max)
        return call_fail(
            call, NNHAL_INVALID_ARGUMENT, "the size %s must be at %s %" PRId64 ", but is %" PRId64,
            program_of(call)->text + record->name, value < record->min ? "least" : "most",
            value < record->min ? record->min : record->max, value);
    call->workspace.sizes.values[symbol] = value;
    call->workspace.sizes.known[symbol] = true;
    return NNHAL_OK;
}

static nnhal_status blame_input(Call *call, uint32_t index) {
    Failure *failure = &call->workspace.failure;
    snprintf(failure->where, sizeof failure->where, "input '%s'",
             program_of(call)->text + input_port(program_of(call), index)->name);
    return failure->status;
}

static nnhal_status fail_input(Call *call, uint32_t index) {
    const Program *program = program_of(call);
    const Argument *input = &call->workspace.inputs[index];
    const PortRecord *port = input_port(program, index);
    call_fail(call, NNHAL_INVALID_ARGUMENT, "expected %s", program->text + port->type);
    explain_symbols(call, program, port->symbols, call->workspace.sizes, " with ");
    explain(call, ", got the shape ");
    explain_shape(call, input->rank, input->shape);
    return blame_input(call, index);
}

static bool same_shape(uint32_t rank, const int64_t *a, const int64_t *b) {
    for (uint32_t axis = 0; axis < rank; axis++)
        if (a[axis] != b[axis])
            return false;
    return true;
}

nnhal_status bind_sizes(Call *call) {
    const Program *program = program_of(call);
    const Argument *inputs = call->workspace.inputs;
    const Sizes sizes = call->workspace.sizes;
    const uint32_t count = program->header->inputs.count;
    for (uint32_t i = 0; i < count; i++)
        if (inputs[i].rank != program->tensors[input_port(program, i)->tensor].shape.count)
            return fail_input(call, i);
    for (uint32_t i = 0; i < count_of(program, TABLE_SOLUTIONS); i++) {
        const SolutionRecord *solution = &program->solutions[i];
        int64_t value;
        if (!solve(program, solution, sizes, inputs[solution->input].shape[solution->axis], &value))
            return fail_malformed(call);
        if (bind_symbol(call, solution->symbol, value) != NNHAL_OK)
            return blame_input(call, solution->input);
    }
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t tensor = input_port(program, i)->tensor;
        int64_t shape[PROGRAM_MAX_RANK];
        if (!evaluate_shape(program, tensor, sizes, shape) ||
            !same_shape(inputs[i].rank, shape, inputs[i].shape))
            return fail_input(call, i);
        if (byte_size(program, program->tensors[tensor].dtype, inputs[i].rank, shape) < 0) {
            fail_size(call, program, inputs[i].rank, shape);
            return blame_input(call, i);
        }
    }
    return NNHAL_OK;
}

Argument *call_inputs(Call *call) { return call->workspace.inputs; }

Argument *call_outputs(Call *call) { return call->workspace.outputs; }

nnhal_status call_bind(Call *call) {
    TRY(bind_sizes(call));
    call->is_bound = true;
    const Program *program = program_of(call);
    for (uint32_t i = 0; i < program->header->outputs.count; i++) {
        Argument *output = &call->workspace.outputs[i];
        const uint32_t tensor = output_port(program, i)->tensor;
        output->data = NULL;
        output->restricted = output->any_shape = output->stays = false;
        output->rank = program->tensors[tensor].shape.count;
        evaluate_shape(program, tensor, call->workspace.sizes, output->shape);
    }
    return NNHAL_OK;
}

/* Of an argument whose shape has been checked, or is that of real memory. */
static uint64_t size_of(const Program *program, const PortRecord *port, const Argument *argument) {
    if (argument->any_shape)
        return argument->capacity;
    uint64_t size = nnhal_dtype_size(program->tensors[port->tensor].dtype);
    for (uint32_t axis = 0; axis < argument->rank; axis++)
        size *= (uint64_t)argument->shape[axis];
    return size;
}

typedef struct Extent {
    uintptr_t start, end;
    const PortRecord *port;
    bool is_output;
} Extent;

static bool starts_before(const Extent *a, const Extent *b) {
    return a->start != b->start ? a->start < b->start : a->port < b->port;
}

/* Shell's sort, since qsort may allocate. */
static void sort_extents(Extent *extents, size_t count) {
    for (size_t gap = count; gap > 1;) {
        gap = gap < 5 ? 1 : gap * 5 / 11;
        for (size_t i = gap; i < count; i++) {
            const Extent extent = extents[i];
            size_t at = i;
            for (; at >= gap && starts_before(&extent, &extents[at - gap]); at -= gap)
                extents[at] = extents[at - gap];
            extents[at] = extent;
        }
    }
}

static nnhal_status find_overlap(Call *call, const Extent *extents, size_t count) {
    const char *text = program_of(call)->text;
    const Extent *furthest = NULL;
    /* Until one is found, nothing but inputs can reach past the start of another extent. */
    for (const Extent *extent = extents; extent < extents + count; extent++) {
        if (furthest && furthest->end > extent->start &&
            (furthest->is_output || extent->is_output)) {
            const Extent *output = extent->is_output ? extent : furthest;
            const Extent *other = extent->is_output ? furthest : extent;
            return call_fail(call, NNHAL_INVALID_ARGUMENT,
                             "output '%s': the buffer overlaps %s '%s'", text + output->port->name,
                             other->is_output ? "output" : "input", text + other->port->name);
        }
        if (!furthest || extent->end > furthest->end)
            furthest = extent;
    }
    return NNHAL_OK;
}

nnhal_status call_check_overlaps(Call *call) {
    const Program *program = program_of(call);
    const size_t inputs = program->header->inputs.count,
                 total = inputs + program->header->outputs.count;
    Buffer *memory = buffer_new(&call->workspace.pool, total * sizeof(Extent));
    if (!memory)
        return fail_memory(call, total * sizeof(Extent));
    Extent *extents = memory->data;
    size_t count = 0;
    for (size_t i = 0; i < total; i++) {
        const Argument *argument = &call->workspace.inputs[i];
        if (argument->array || (i >= inputs && !argument->restricted))
            continue;
        const PortRecord *port =
            i < inputs ? input_port(program, i) : output_port(program, i - inputs);
        const uintptr_t start = (uintptr_t)argument->data;
        extents[count] =
            (Extent){start, start + size_of(program, port, argument), port, i >= inputs};
        count += extents[count].end > start;
    }
    sort_extents(extents, count);
    const nnhal_status status = find_overlap(call, extents, count);
    buffer_release(&call->workspace.pool, memory);
    return status;
}

nnhal_status call_copy_inputs(Call *call) {
    const Program *program = program_of(call);
    for (uint32_t i = 0; i < program->header->inputs.count; i++) {
        Argument *input = &call->workspace.inputs[i];
        const uint64_t size = size_of(program, input_port(program, i), input);
        if (input->owner || input->array)
            continue;
        if (!(input->owner = buffer_new(&call->workspace.pool, size)))
            return fail_memory(call, size);
        input->data = memcpy(input->owner->data, input->data, size);
    }
    return NNHAL_OK;
}

void call_recycle(Call *call, Buffer *buffer) { buffer_release(&call->workspace.pool, buffer); }

static void give_back_first(Call *call, uint32_t count) {
    for (Argument *argument = call->workspace.inputs; count--; argument++)
        if (argument->array)
            array_give_back(argument->array, argument >= call->workspace.outputs);
}

nnhal_status claim_arrays(Call *call) {
    const Program *program = program_of(call);
    const uint32_t inputs = program->header->inputs.count;
    const Argument *arguments = call->workspace.inputs;
    for (uint32_t i = 0; i < inputs + program->header->outputs.count; i++) {
        const char *obstacle =
            arguments[i].array ? array_claim(arguments[i].array, i >= inputs) : NULL;
        if (!obstacle)
            continue;
        give_back_first(call, i);
        for (uint32_t j = 0; j < i; j++)
            if (arguments[j].array == arguments[i].array)
                obstacle = "the device array is another argument of this call too";
        const PortRecord *port =
            i < inputs ? input_port(program, i) : output_port(program, i - inputs);
        return call_fail(call, NNHAL_INVALID_ARGUMENT, "%s '%s': %s",
                         i < inputs ? "input" : "output", program->text + port->name, obstacle);
    }
    call->holds_arrays = true;
    return NNHAL_OK;
}

void give_back_arrays(Call *call) {
    const Header *header = model_signature(call->model)->header;
    give_back_first(call, call->holds_arrays ? header->inputs.count + header->outputs.count : 0);
    call->holds_arrays = false;
}

void load_arguments(Call *call) {
    const Program *program = program_of(call);
    Workspace *workspace = &call->workspace;
    for (uint32_t i = 0; call->mode == CALL_RUN && i < program->header->inputs.count; i++) {
        const Argument *input = &workspace->inputs[i];
        const PortRecord *port = input_port(program, i);
        Slot slot = argument_slot(input, size_of(program, port, input));
        slot.owner = input->array && slot.data ? input->array : input->owner;
        slot.read_only = input->restricted;
        slot_assign(call, port->tensor, slot_share(slot));
    }
    for (uint32_t i = program->header->outputs.count; call->mode == CALL_RUN && i > 0; i--) {
        Slot *slot = &workspace->slots[output_port(program, i - 1)->tensor];
        slot->is_result = true;
        if (workspace->outputs[i - 1].data || workspace->outputs[i - 1].array)
            slot->output = i;
    }
    load_states(call);
}

bool output_fits(const Call *call, uint32_t index, uint64_t size) {
    const Argument *output = &call->workspace.outputs[index];
    const uint64_t room = size_of(program_of(call), output_port(program_of(call), index), output);
    return output->any_shape ? size <= room : size == room;
}

static nnhal_status check_output(Call *call, uint32_t index) {
    const Program *program = program_of(call);
    const PortRecord *port = output_port(program, index);
    Argument *output = &call->workspace.outputs[index];
    const Slot slot = *slot_at(call, port->tensor);
    int64_t shape[PROGRAM_MAX_RANK];
    evaluate_shape(program, port->tensor, call->workspace.sizes, shape);
    const int64_t size =
        byte_size(program, program->tensors[port->tensor].dtype, output->rank, shape);
    if (!slot_has_value(&slot) || size < 0 || slot.size != (uint64_t)size)
        return fail_malformed(call);
    if (output->any_shape && slot.size > output->capacity)
        return call_fail(call, NNHAL_INVALID_ARGUMENT,
                         "output '%s': it has %" PRIu64 " bytes, and its buffer holds %" PRIu64,
                         program->text + port->name, slot.size, output->capacity);
    if (!(output->data || output->array) || output->any_shape) {
        memcpy(output->shape, shape, output->rank * sizeof *shape);
    } else if (!same_shape(output->rank, shape, output->shape)) {
        call_fail(call, NNHAL_INVALID_ARGUMENT, "output '%s': expected the shape ",
                  program->text + port->name);
        explain_shape(call, output->rank, shape);
        explain(call, ", got a buffer of the shape ");
        explain_shape(call, output->rank, output->shape);
        return NNHAL_INVALID_ARGUMENT;
    }
    return NNHAL_OK;
}

static Slot *result_slot(Call *call, uint32_t index) {
    return slot_at(call, output_port(program_of(call), index)->tensor);
}

/* Gives the output an array that nothing else holds, where the result lies. */
static nnhal_status make_array(Call *call, Argument *output, Slot *result) {
    Slot own = slot_share(*result);
    const Buffer *buffer = own.remote ? own.remote : own.owner;
    nnhal_status status = NNHAL_OK;
    if (!buffer || buffer->references > 2 || buffer->is_array ||
        (!own.remote && own.data != buffer->data))
        status = own.remote ? duplicate_on(call, &own, own.remote->memory)
                            : stage(call, &own, layout_of(0, 0));
    if (status == NNHAL_OK) {
        output->owner = buffer_retain(own.remote ? own.remote : own.owner);
        output->owner->is_array = true;
    }
    slot_release(call, &own);
    return status;
}

static nnhal_status fill_outputs(Call *call) {
    for (uint32_t i = 0; i < program_of(call)->header->outputs.count; i++) {
        const Argument *output = &call->workspace.outputs[i];
        Slot *result = result_slot(call, i);
        const Slot target = argument_slot(output, result->size);
        if (target.remote)
            TRY(store_in_array(call, result, target.remote));
        else if (target.data && target.data != result->data)
            memmove(target.data, result->data, result->size);
        else if (!target.data && !output->stays &&
                 (is_argument(result) || (result->owner && result->owner->is_array)))
            TRY(stage(call, result, layout_of(0, 0)));
    }
    return NNHAL_OK;
}

/* A call that is suspended here comes back to its start, so all that may suspend it comes first. */
nnhal_status store_results(Call *call) {
    bool restricted = false;
    if (!call->has_kept_states)
        TRY(keep_states(call));
    call->has_kept_states = true;
    for (uint32_t i = 0; i < program_of(call)->header->outputs.count; i++) {
        Argument *output = &call->workspace.outputs[i];
        Slot *result = result_slot(call, i);
        TRY(check_output(call, i));
        if (output->stays && !output->owner)
            TRY(make_array(call, output, result));
        else if (!output->stays && (output->array || !result->data))
            TRY(prepare_to_store(call, result, output->array));
        const Slot target = argument_slot(output, result->size);
        restricted |= output->restricted && (target.remote ? target.remote != result->remote
                                                           : target.data != result->data);
    }
    if (restricted) {
        runtime_lock();
        const nnhal_status status = call_begin_writing(call, true);
        runtime_unlock();
        TRY(status);
    }
    return fill_outputs(call);
}

const void *call_result(Call *call, uint32_t index, uint64_t *size) {
    const Slot *result = result_slot(call, index);
    *size = result->size;
    return result->data;
}

Buffer *call_result_owner(Call *call, uint32_t index) {
    const Argument *output = &call->workspace.outputs[index];
    return output->stays ? output->owner : result_slot(call, index)->owner;
}
