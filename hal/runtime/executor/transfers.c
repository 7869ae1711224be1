/* Brings a tensor to where it is needed. It stays where it was, too.
 *
 * A call holds no turn while it copies, so its copies overlap the work of others. */
#include "executor/internal.h"

static nnhal_status begin_transfer(Call *call, uint64_t size) {
    /* On the safe side, for choosing a thread. */
    enum { NS_PER_BYTE = 2 };
    runtime_lock();
    nnhal_status status = call_poll(call);
    if (status == NNHAL_OK) {
        call_leave_device(call);
        status = call_keep_caller_free(call, (double)size * NS_PER_BYTE, false);
    }
    runtime_unlock();
    return status;
}

static nnhal_status copy(Call *call, const Memory *memory, Slot source, Slot target) {
    nnhal_error error = {.struct_size = sizeof error, .operation = -1};
    const nnhal_status status = copy_and_wait(call, operand_of(source), operand_of(target), &error);
    if (status != NNHAL_OK)
        return fail_transfer(call, memory, status, &error);
    if (!(source.remote && target.remote))
        call->model->transfers += source.size;
    return NNHAL_OK;
}

nnhal_status allocate_slot(Call *call, const Memory *memory, Layout layout, uint64_t size,
                           Slot *slot) {
    BufferPool *pool = &call->workspace.pool;
    *slot = (Slot){.size = size};
    if (!memory)
        return (slot->owner = buffer_new_for(pool, size, layout, &slot->data))
                   ? NNHAL_OK
                   : fail_memory(call, size);
    nnhal_error error = {.struct_size = sizeof error, .operation = -1};
    const nnhal_status status = buffer_new_on(pool, memory, size, &slot->remote, &error);
    return status == NNHAL_OK ? status : fail_transfer(call, memory, status, &error);
}

/* The device of an array or of a state need not be one of the program's. */
static Layout layout_for(const Call *call, const Memory *memory) {
    const Context *context = context_with(call->executable, memory);
    return context ? context->device.layout : layout_of(UINT32_MAX, UINT32_MAX);
}

static void replace_host(Call *call, Slot *slot, Slot host) {
    buffer_release(&call->workspace.pool, slot->owner);
    slot->data = host.data;
    slot->owner = host.owner;
    slot->read_only = false;
    slot->saved = NULL;
}

nnhal_status fetch(Call *call, Slot *slot) {
    if (slot->data || !slot->remote)
        return NNHAL_OK;
    const Memory *memory = slot->remote->memory;
    if (buffer_is_inherited(slot->remote))
        return call_fail(call, NNHAL_UNAVAILABLE,
                         "the state lies on device '%s', which only the parent of this process "
                         "can reach; reset the state, or make another instance",
                         memory->name);
    TRY(begin_transfer(call, slot->size));
    Slot host;
    TRY(allocate_slot(call, NULL, layout_for(call, memory), slot->size, &host));
    const nnhal_status status = copy(call, memory, *slot, host);
    if (status == NNHAL_OK)
        replace_host(call, slot, host);
    else
        slot_release(call, &host);
    return status;
}

bool suits(const Slot *slot, Layout layout) {
    const Buffer *owner = slot->owner;
    return !((uintptr_t)slot->data & (layout.alignment - 1)) &&
           (!layout.padding || (owner && (char *)slot->data + slot->size + layout.padding <=
                                             (char *)owner->data + owner->capacity));
}

nnhal_status stage(Call *call, Slot *slot, Layout layout) {
    Slot host;
    TRY(allocate_slot(call, NULL, layout, slot->size, &host));
    memcpy(host.data, slot->data, slot->size);
    replace_host(call, slot, host);
    return NNHAL_OK;
}

/* Work that is `detached` may outlast the call's outcome. */
static nnhal_status offer(Call *call, Slot *slot, Layout layout, bool detached) {
    TRY(fetch(call, slot));
    const bool expires = call->model->options.arguments_expire && is_argument(slot);
    return suits(slot, layout) && !(detached && expires) ? NNHAL_OK : stage(call, slot, layout);
}

static bool lies_on(const Buffer *buffer, const Memory *memory) {
    return buffer && buffer->memory == memory && !buffer_is_inherited(buffer);
}

static void replace_remote(Call *call, Slot *slot, Buffer *remote) {
    buffer_release(&call->workspace.pool, slot->remote);
    slot->remote = remote;
}

/* From the host, or within the device. */
static nnhal_status copy_into(Call *call, Slot *slot, Buffer *target) {
    const Memory *memory = target->memory;
    Slot source = *slot;
    nnhal_status status = NNHAL_OK;
    if (lies_on(slot->remote, memory))
        return copy(call, memory, source, (Slot){.size = slot->size, .remote = target});
    /* On a slot of its own, so that a constant stays one. */
    source.remote = NULL;
    buffer_retain(source.owner);
    if ((status = offer(call, &source, layout_for(call, memory), true)) == NNHAL_OK)
        status = copy(call, memory, source, (Slot){.size = slot->size, .remote = target});
    slot_release(call, &source);
    return status;
}

nnhal_status duplicate_on(Call *call, Slot *slot, const Memory *memory) {
    if (!lies_on(slot->remote, memory))
        TRY(fetch(call, slot));
    TRY(begin_transfer(call, slot->size));
    Slot target;
    TRY(allocate_slot(call, memory, (Layout){0}, slot->size, &target));
    const nnhal_status status = copy_into(call, slot, target.remote);
    if (status == NNHAL_OK)
        replace_remote(call, slot, target.remote);
    else
        slot_release(call, &target);
    return status;
}

static nnhal_status upload(Call *call, Slot *slot, const Memory *memory) {
    Buffer *saved = slot->saved ? *slot->saved : NULL;
    if (lies_on(saved, memory)) {
        replace_remote(call, slot, buffer_retain(saved));
        return NNHAL_OK;
    }
    TRY(duplicate_on(call, slot, memory));
    if (slot->saved && !saved && atomic_compare_exchange_strong(slot->saved, &saved, slot->remote))
        buffer_retain(slot->remote);
    return NNHAL_OK;
}

nnhal_status deliver(Call *call, Slot *slot, const Context *context) {
    if (!slot_has_value(slot))
        return NNHAL_OK;
    if (!context->memory)
        return offer(call, slot, context->device.layout, context->enqueues);
    return lies_on(slot->remote, context->memory) ? NNHAL_OK : upload(call, slot, context->memory);
}

nnhal_status prepare_to_store(Call *call, Slot *slot, const Buffer *array) {
    if (array && array == slot->remote)
        return NNHAL_OK;
    if (!(array && array->memory && lies_on(slot->remote, array->memory)))
        TRY(fetch(call, slot));
    return array && array->memory ? begin_transfer(call, slot->size) : NNHAL_OK;
}

nnhal_status store_in_array(Call *call, Slot *slot, Buffer *array) {
    return array == slot->remote ? NNHAL_OK : copy_into(call, slot, array);
}
