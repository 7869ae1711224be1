/* Scratch that is not needed at the same time shares a slot.
 *
 * Each slot is a buffer of its own, since a device's largest buffer may be a quarter of its memory,
 * and OpenCL promises little about sub-buffers that overlap. */
#include "plan/plan.h"

static Storage *storage_at(const Step *step, int index) {
    const Argument *argument = &step->arguments[index];
    return argument->kind == ARGUMENT_BUFFER ? argument->storage : NULL;
}

static int place_among(Storage *const *storages, uint32_t count, const Storage *wanted) {
    for (uint32_t i = 0; i < count; i++)
        if (storages[i] == wanted)
            return i;
    return -1;
}

/* An input may be its copy if nothing reads it afterwards. */
static void find_in_place(Plan *plan) {
    for (uint32_t i = 0; i < plan->output_count; i++)
        plan->in_place[i] = -1;
    for (const Step *step = plan->first; step; step = step->next) {
        if (!step->copied || step->copied->last_use != step)
            continue;
        const int output = place_among(plan->outputs, plan->output_count, step->copy);
        if (output >= 0)
            plan->in_place[output] = place_among(plan->inputs, plan->input_count, step->copied);
    }
}

typedef struct PlannedSlot {
    const Storage *first; /* which gives it its size */
    bool is_free;
    int number;
} PlannedSlot;

static void assign(Storage *storage, PlannedSlot *slots, int *count) {
    if (!storage || storage->kind != STORAGE_SCRATCH || !storage->bytes || storage->slot)
        return;
    PlannedSlot *best = NULL;
    for (PlannedSlot *slot = slots; slot < slots + *count && !storage->lasting; slot++)
        if (slot->is_free && slot->first->bytes >= storage->bytes &&
            (!best || slot->first->bytes < best->first->bytes))
            best = slot;
    if (!best) {
        best = &slots[(*count)++];
        *best = (PlannedSlot){.first = storage, .number = *count};
    }
    best->is_free = false;
    storage->slot = best->number;
}

static int by_falling_size(const void *a, const void *b) {
    const PlannedSlot *x = a, *y = b;
    return x->first->bytes == y->first->bytes  ? x->number - y->number
           : x->first->bytes < y->first->bytes ? 1
                                               : -1;
}

static void assign_slots(Plan *plan, PlannedSlot *slots, int *ranks) {
    for (Storage *storage = plan->storages; storage; storage = storage->next)
        if (storage->lasting)
            assign(storage, slots, &plan->slot_count);
    for (const Step *step = plan->first; step; step = step->next) {
        for (int i = 0; i < step->argument_count; i++)
            assign(storage_at(step, i), slots, &plan->slot_count);
        for (int i = 0; i < step->argument_count; i++) {
            const Storage *storage = storage_at(step, i);
            if (storage && storage->slot && !storage->lasting && storage->last_use == step)
                slots[storage->slot - 1].is_free = true;
        }
    }
    qsort(slots, plan->slot_count, sizeof *slots, by_falling_size);
    for (int i = 0; i < plan->slot_count; i++) {
        plan->slots[i] = slots[i].first;
        ranks[slots[i].number] = i + 1;
    }
    for (Storage *storage = plan->storages; storage; storage = storage->next)
        storage->slot = ranks[storage->slot];
}

void ocl_plan_memory(Plan *plan) {
    for (const Step *step = plan->first; step; step = step->next)
        for (int i = 0; i < step->argument_count; i++)
            if (storage_at(step, i))
                storage_at(step, i)->last_use = step;
    find_in_place(plan);
    int most = 1;
    for (const Storage *storage = plan->storages; storage; storage = storage->next)
        most += storage->kind == STORAGE_SCRATCH;
    PlannedSlot *slots = calloc(most, sizeof *slots);
    int *ranks = calloc(most, sizeof *ranks);
    if (slots && ranks && (plan->slots = ocl_take(plan, most, sizeof *plan->slots)))
        assign_slots(plan, slots, ranks);
    else
        ocl_fail(plan, NNHAL_OUT_OF_MEMORY, "the host is out of memory");
    free(slots);
    free(ranks);
}
