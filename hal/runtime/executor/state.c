/* Instances, and how calls read and replace their state. */
#include "executor/internal.h"

static uint32_t state_count(const Model *model) {
    return count_of(model_signature(model), TABLE_STATES);
}

static Slot initial_state(const Model *model, uint32_t index) {
    const Program *program = model_signature(model);
    return constant_slot(model->signature,
                         program->tensors[program->states[index].initial].constant - 1);
}

uint64_t model_state_size(const Model *model, uint32_t index) {
    return initial_state(model, index).size;
}

size_t state_slot_count(const Model *model) { return 2 * (size_t)state_count(model); }

/* Its words are the seed, then the count of runs. */
static bool is_generator(const Model *model, uint32_t index) {
    const Program *program = model_signature(model);
    return !strcmp(program->text + program->states[index].name, "nnhal.random") &&
           model_state_size(model, index) == sizeof(uint64_t[2]);
}

static Slot initial_slot(const Instance *instance, size_t index) {
    if (index >= state_count(instance->model))
        return (Slot){0};
    return is_generator(instance->model, (uint32_t)index)
               ? slot_share(instance->seeded)
               : initial_state(instance->model, (uint32_t)index);
}

static bool seed_generator(Instance *instance, uint64_t seed) {
    const uint64_t first[2] = {seed, 0};
    for (uint32_t i = 0; i < state_count(instance->model); i++) {
        if (!is_generator(instance->model, i))
            continue;
        Buffer *buffer = buffer_new(NULL, sizeof first);
        if (buffer) {
            memcpy(buffer->data, first, sizeof first);
            instance->seeded = slot_of(buffer, sizeof first);
        }
        return buffer;
    }
    return true;
}

static const TensorRecord *state_tensor(const Model *model, uint32_t index) {
    const Program *program = model_signature(model);
    return &program->tensors[program->states[index].initial];
}

bool model_state_grows(const Model *model, uint32_t index) {
    const Program *program = model_signature(model);
    const Span shape = program->tensors[program->states[index].before].shape;
    bool grows = false;
    for (uint32_t axis = 0; axis < shape.count; axis++)
        grows |= program->dims[shape.first + axis].terms.count > 0;
    return grows;
}

uint32_t call_state_shape(const Call *call, uint32_t index, int64_t *shape) {
    const Span first = state_tensor(call->model, index)->shape;
    const int64_t *kept = call->workspace.states[state_count(call->model) + index].data;
    for (uint32_t axis = 0; axis < first.count; axis++)
        shape[axis] =
            kept ? kept[axis] : model_signature(call->model)->dims[first.first + axis].value;
    return first.count;
}

static int64_t size_with(const Call *call, uint32_t index, const int64_t *shape) {
    const TensorRecord *tensor = state_tensor(call->model, index);
    return byte_size(model_signature(call->model), tensor->dtype, tensor->shape.count, shape);
}

static nnhal_status keep_shape(Call *call, uint32_t index, const int64_t *shape) {
    Slot *kept = &call->workspace.states[state_count(call->model) + index];
    slot_release(call, kept);
    *kept = (Slot){.data = (void *)shape,
                   .size = state_tensor(call->model, index)->shape.count * sizeof *shape};
    return stage(call, kept, layout_of(0, 0));
}

Instance *instance_new(Model *model, const Call *reading, uint64_t seed) {
    Instance *instance = calloc(1, sizeof *instance + state_slot_count(model) * sizeof(Slot));
    if (!instance)
        return NULL;
    instance->model = model;
    if (reading) {
        instance->seeded = slot_share(reading->instance->seeded);
    } else if (!seed_generator(instance, seed)) {
        free(instance);
        return NULL;
    }
    for (size_t i = 0; i < state_slot_count(model); i++)
        instance->states[i] =
            reading ? slot_share(reading->workspace.states[i]) : initial_slot(instance, i);
    return instance;
}

void instance_free(Instance *instance) {
    for (size_t i = 0; i < state_slot_count(instance->model); i++)
        slot_release(NULL, &instance->states[i]);
    slot_release(NULL, &instance->seeded);
    free(instance);
}

/* A driver that the host implements has no name, and may need a lock that the fork already holds.
 */
static bool is_reachable_at_fork(const Buffer *buffer) {
    return buffer->memory->driver->name && !buffer_is_inherited(buffer);
}

void instance_mirror(Instance *instance) {
    for (uint32_t i = 0; i < state_count(instance->model); i++) {
        Slot *state = &instance->states[i];
        runtime_lock();
        Slot remote = state->data ? (Slot){0} : slot_share(*state), host = {.size = state->size};
        runtime_unlock();
        nnhal_error error = {.struct_size = sizeof error};
        if (remote.remote && is_reachable_at_fork(remote.remote) &&
            (host.owner =
                 buffer_new_for(NULL, host.size, layout_of(UINT32_MAX, UINT32_MAX), &host.data)) &&
            copy_and_wait(NULL, operand_of(remote), operand_of(host), &error) == NNHAL_OK) {
            runtime_lock();
            if (state->remote == remote.remote && !state->data) {
                state->data = host.data;
                state->owner = buffer_retain(host.owner);
            }
            runtime_unlock();
        }
        slot_release(NULL, &host);
        slot_release(NULL, &remote);
    }
}

void call_want_state(Call *call, uint32_t index) { call->workspace.states[index].output = 1; }

nnhal_status call_give_state(Call *call, uint32_t index, const void *data, const int64_t *shape) {
    const int64_t size =
        shape ? size_with(call, index, shape) : (int64_t)model_state_size(call->model, index);
    if (size < 0)
        return call_fail(call, NNHAL_INVALID_ARGUMENT, "the state is larger than a tensor may be");
    if (shape && model_state_grows(call->model, index))
        TRY(keep_shape(call, index, shape));
    Slot *state = &call->workspace.states[index];
    slot_release(call, state);
    *state = (Slot){.data = (void *)data, .size = (uint64_t)size};
    return stage(call, state, layout_of(0, 0));
}

const void *call_state(const Call *call, uint32_t index) {
    return call->workspace.states[index].data;
}

void load_states(Call *call) {
    const Program *program = program_of(call);
    Slot *states = call->workspace.states;
    if (!state_count(call->model) || call->mode == CALL_WRITE_STATE)
        return;
    runtime_lock();
    call->is_first = !call->instance->has_run;
    for (size_t i = 0; i < state_slot_count(call->model); i++) {
        const uint32_t wanted = states[i].output;
        states[i] = call->mode == CALL_RESET_STATE ? initial_slot(call->instance, i)
                                                   : slot_share(call->instance->states[i]);
        states[i].output = wanted;
    }
    runtime_unlock();
    for (uint32_t i = 0; call->mode == CALL_RUN && i < state_count(call->model); i++) {
        slot_assign(call, program->states[i].before, states[i]);
        states[i] = (Slot){0};
    }
}

/* Copies a tensor with elements into the first corner of one that is no smaller along any axis. */
static void copy_to_corner(char *target, const int64_t *large, uint64_t target_size,
                           const char *source, const int64_t *small, uint64_t size) {
    if (size == target_size) {
        memcpy(target, source, size);
        return;
    }
    const uint64_t step = size / (uint64_t)*small, target_step = target_size / (uint64_t)*large;
    for (uint64_t i = 0; i < (uint64_t)*small; i++)
        copy_to_corner(target + i * target_step, large + 1, target_step, source + i * step,
                       small + 1, step);
}

static nnhal_status grow_state(Call *call, uint32_t index) {
    const Program *program = program_of(call);
    const StateRecord *record = &program->states[index];
    int64_t shape[PROGRAM_MAX_RANK], wanted[PROGRAM_MAX_RANK];
    const uint32_t rank = call_state_shape(call, index, shape);
    if (program->tensors[record->before].shape.count != rank ||
        !evaluate_shape(program, record->before, call->workspace.sizes, wanted))
        return fail_malformed(call);
    if (!memcmp(shape, wanted, rank * sizeof *shape))
        return NNHAL_OK;
    const int64_t size = size_with(call, index, wanted);
    bool fits = size >= 0;
    for (uint32_t axis = 0; axis < rank; axis++)
        fits &= shape[axis] <= wanted[axis];
    if (!fits) {
        call_fail(call, NNHAL_INVALID_ARGUMENT, "the state '%s' cannot grow from the shape ",
                  program->text + record->name);
        explain_shape(call, rank, shape);
        explain(call, " to ");
        explain_shape(call, rank, wanted);
        explain(call, "; reset it, or make another instance");
        return NNHAL_INVALID_ARGUMENT;
    }
    Slot *old = slot_at(call, record->before);
    TRY(fetch(call, old));
    if (old->size != (uint64_t)size_with(call, index, shape))
        return fail_malformed(call);
    Buffer *zeros = buffer_new_zeroed((uint64_t)size);
    if (!zeros)
        return fail_memory(call, (uint64_t)size);
    if (old->size)
        copy_to_corner(zeros->data, wanted, (uint64_t)size, old->data, shape, old->size);
    slot_assign(call, record->before, slot_of(zeros, (uint64_t)size));
    return keep_shape(call, index, wanted);
}

nnhal_status grow_states(Call *call) {
    for (uint32_t i = 0; i < state_count(call->model); i++)
        if (model_state_grows(call->model, i))
            TRY(grow_state(call, i));
    return NNHAL_OK;
}

nnhal_status fetch_states(Call *call) {
    for (uint32_t i = 0; i < state_count(call->model); i++)
        if (call->workspace.states[i].output)
            TRY(fetch(call, &call->workspace.states[i]));
    return NNHAL_OK;
}

/* What outlasts the call must not live in an argument. */
static nnhal_status detach(Call *call, Slot *state) {
    if (state->remote && state->remote->is_array)
        TRY(duplicate_on(call, state, state->remote->memory));
    if (!is_argument(state) && !(state->owner && state->owner->is_array))
        return NNHAL_OK;
    if (!state->remote)
        return stage(call, state, layout_of(0, 0));
    buffer_release(&call->workspace.pool, state->owner);
    state->data = state->owner = NULL;
    return NNHAL_OK;
}

nnhal_status keep_states(Call *call) {
    const Program *program = program_of(call);
    const uint32_t count = state_count(call->model);
    for (uint32_t i = 0; i < count; i++) {
        Slot *state = &call->workspace.states[i];
        if (!slot_has_value(state))
            *state = slot_share(*slot_at(call, program->states[i].after));
        int64_t shape[PROGRAM_MAX_RANK];
        call_state_shape(call, i, shape);
        if (!slot_has_value(state) || state->size != (uint64_t)size_with(call, i, shape))
            return fail_malformed(call);
        TRY(detach(call, state));
    }
    for (uint32_t i = 0; i < count; i++) {
        const Slot *state = &call->workspace.states[i];
        Slot *before = slot_at(call, program->states[i].before);
        /* Later runs give the pool an old state for each new one. The first has none to give. */
        if (call->is_first && !before->owner && state->owner)
            buffer_release(&call->workspace.pool, buffer_new(NULL, state->size));
        /* The next run may begin before this one is disposed of, and must find these its own. */
        Slot *after = slot_at(call, program->states[i].after);
        if (!after->is_result)
            slot_release(call, after);
        if (!before->is_result)
            slot_release(call, before);
    }
    return NNHAL_OK;
}

/* With the lock, so a reference goes only if another stays. */
static void drop_if_shared(Buffer **old, const Buffer *kept) {
    if (*old && *old == kept) {
        (*old)->references--;
        *old = NULL;
    }
}

static void commit(Call *call, size_t index) {
    Slot *given = &call->workspace.states[index], *state = &call->instance->states[index];
    const Slot next = *given;
    *given = *state;
    *state = next;
    drop_if_shared(&given->owner, next.owner);
    drop_if_shared(&given->remote, next.remote);
}

void commit_states(Call *call) {
    call->instance->has_run |= call->mode == CALL_RUN;
    for (uint32_t i = 0; i < state_count(call->model); i++) {
        if (slot_has_value(&call->workspace.states[i])) {
            commit(call, i);
            commit(call, (size_t)state_count(call->model) + i);
        }
    }
}
