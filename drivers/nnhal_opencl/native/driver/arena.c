/* A slot gets its buffer when a run first needs it, so an input or an output that the host keeps on
 * the device takes none. */
#include "driver/driver.h"

static void empty(ArenaSlot *slot) {
    if (slot->buffer)
        ocl.ReleaseMemObject(slot->buffer);
    *slot = (ArenaSlot){0};
}

static nnhal_status add_slots(Arena *arena, int count, nnhal_error *error) {
    if (count <= arena->count)
        return NNHAL_OK;
    ArenaSlot *slots = realloc(arena->slots, count * sizeof *slots);
    if (!slots)
        return ocl_no_memory(error);
    memset(slots + arena->count, 0, (count - arena->count) * sizeof *slots);
    *arena = (Arena){slots, count};
    return NNHAL_OK;
}

nnhal_status ocl_bind_scratch(const Hardware *hardware, Arena *arena, const Plan *plan,
                              nnhal_error *error) {
    OCL_TRY(add_slots(arena, plan->slot_count, error));
    for (Storage *storage = plan->storages; storage; storage = storage->next) {
        if (!storage->slot || storage->buffer)
            continue;
        ArenaSlot *slot = &arena->slots[storage->slot - 1];
        const int64_t bytes = plan->slots[storage->slot - 1]->bytes;
        if (slot->bytes < bytes) {
            empty(slot);
            OCL_TRY(ocl_create_buffer(hardware, bytes, NULL, &slot->buffer, error));
            slot->bytes = bytes;
            slot->sized_for = plan;
        }
        storage->buffer = slot->buffer;
    }
    return NNHAL_OK;
}

void ocl_unbind_scratch(const Plan *plan) {
    for (Storage *storage = plan->storages; storage; storage = storage->next)
        if (storage->kind == STORAGE_SCRATCH)
            storage->buffer = NULL;
}

void ocl_shrink_arena(Arena *arena, const Plan *plan) {
    for (int i = 0; i < arena->count; i++)
        if (!plan || arena->slots[i].sized_for == plan)
            empty(&arena->slots[i]);
    if (!plan) {
        free(arena->slots);
        *arena = (Arena){0};
    }
}

/* Whether a run will need the slots of inputs and outputs is not known before it. */
int64_t ocl_arena_share(const Arena *arena, const Plan *plan) {
    int64_t total = 0;
    for (int i = 0; i < plan->slot_count; i++) {
        const ArenaSlot slot = i < arena->count ? arena->slots[i] : (ArenaSlot){0};
        const Storage *first = plan->slots[i];
        if (slot.sized_for == plan || (slot.bytes < first->bytes && !first->lasting))
            total += first->bytes;
    }
    return total;
}
