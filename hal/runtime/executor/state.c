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

Instance *instance_new(Model *model, const Call *reading) {
    Instance *instance = calloc(1, sizeof *instance + state_count(model) * sizeof(Slot));
    if (!instance)
        return NULL;
    instance->model = model;
    for (uint32_t i = 0; i < state_count(model); i++)
        instance->states[i] =
            reading ? slot_share(reading->workspace.states[i]) : initial_state(model, i);
    return instance;
}

void instance_free(Instance *instance) {
    for (uint32_t i = 0; i < state_count(instance->model); i++)
        slot_release(NULL, &instance->states[i]);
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

nnhal_status call_give_state(Call *call, uint32_t index, const void *data) {
    Slot *state = &call->workspace.states[index];
    slot_release(call, state);
    *state = (Slot){.data = (void *)data, .size = model_state_size(call->model, index)};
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
    for (uint32_t i = 0; i < state_count(call->model); i++) {
        const uint32_t wanted = states[i].output;
        states[i] = call->mode == CALL_RESET_STATE ? initial_state(call->model, i)
                                                   : slot_share(call->instance->states[i]);
        states[i].output = wanted;
    }
    runtime_unlock();
    for (uint32_t i = 0; call->mode == CALL_RUN && i < state_count(call->model); i++) {
        slot_assign(call, program->states[i].before, states[i]);
        states[i] = (Slot){0};
    }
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
        if (!slot_has_value(state) || state->size != model_state_size(call->model, i))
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

void commit_states(Call *call) {
    call->instance->has_run |= call->mode == CALL_RUN;
    for (uint32_t i = 0; i < state_count(call->model); i++) {
        Slot *given = &call->workspace.states[i], *state = &call->instance->states[i];
        if (!slot_has_value(given))
            continue;
        const Slot next = *given;
        *given = *state;
        *state = next;
        drop_if_shared(&given->owner, next.owner);
        drop_if_shared(&given->remote, next.remote);
    }
}
