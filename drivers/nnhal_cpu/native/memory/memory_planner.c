#include "memory/memory_planner.h"

#include <string.h>

#include "base/error.h"

/* With more gaps than this the smallest is given up, which keeps planning linear. */
enum { MOST_GAPS = 128 };

typedef struct Gap {
    int64_t begin, end;
} Gap;

/* What is free: the gaps by address, and all from `top` on. */
typedef struct Space {
    Gap gaps[MOST_GAPS + 1];
    int count;
    int64_t top, max;
} Space;

static void find_last_uses(Graph *graph) {
    for (uint32_t step = 0; step < graph->step_count; step++) {
        const Node *node = graph->steps[step];
        for (uint32_t i = 0; i < read_count(node); i++)
            node->inputs[i]->owner->last_use = step;
        for (uint32_t i = 0; i < node->output_count; i++)
            node->outputs[i]->owner->last_use = step;
    }
}

static int64_t block_bytes(const Tensor *tensor) {
    return round_up(tensor_bytes(tensor), CACHE_LINE);
}

static void remove_gap(Space *space, int i) {
    memmove(&space->gaps[i], &space->gaps[i + 1], (--space->count - i) * sizeof(Gap));
}

/* The lowest gap that fits, which keeps the memory in use compact, and so in cache. */
static int64_t take(Space *space, int64_t bytes) {
    for (int i = 0; i < space->count; i++) {
        const Gap gap = space->gaps[i];
        if (gap.end - gap.begin < bytes)
            continue;
        if ((space->gaps[i].begin += bytes) == gap.end)
            remove_gap(space, i);
        return gap.begin;
    }
    const int64_t begin = space->top;
    space->top = times(begin + bytes, 1);
    space->max = greater(space->max, space->top);
    return begin;
}

static void give_back(Space *space, Gap gap) {
    int i = 0;
    while (i < space->count && space->gaps[i].begin < gap.begin)
        i++;
    if (i < space->count && space->gaps[i].begin == gap.end) {
        gap.end = space->gaps[i].end;
        remove_gap(space, i);
    }
    if (i > 0 && space->gaps[i - 1].end == gap.begin) {
        gap.begin = space->gaps[i - 1].begin;
        remove_gap(space, --i);
    }
    if (gap.end >= space->top) {
        space->top = gap.begin;
        return;
    }
    memmove(&space->gaps[i + 1], &space->gaps[i], (space->count++ - i) * sizeof(Gap));
    space->gaps[i] = gap;
    if (space->count <= MOST_GAPS)
        return;
    const Gap *least = space->gaps;
    for (const Gap *other = least; other < space->gaps + space->count; other++)
        if (other->end - other->begin < least->end - least->begin)
            least = other;
    remove_gap(space, (int)(least - space->gaps));
}

static bool can_overwrite(const Node *node, uint32_t index, uint32_t step) {
    const Tensor *input = node->inputs[index], *owner = input->owner, *output = node->outputs[0];
    if (owner->slot != SLOT_ARENA || owner->last_use != step || input->strides ||
        input->count != owner->count || input->count != output->count ||
        input->dtype != output->dtype)
        return false;
    for (uint32_t i = 0; i < read_count(node); i++)
        if (i != index && node->inputs[i]->owner == owner)
            return false;
    return true;
}

/* The owner whose memory the node's first output may take over, if any. */
static Tensor *overwritten(const Node *node, uint32_t step) {
    for (uint32_t i = 0; i < read_count(node) && i < 32; i++)
        if (node->overwrites >> i & 1 && can_overwrite(node, i, step))
            return node->inputs[i]->owner;
    return NULL;
}

static void release_if_spent(Space *space, Tensor *tensor, uint32_t step, bool *holds) {
    if (*holds && tensor->last_use == step) {
        give_back(space, (Gap){tensor->offset, tensor->offset + block_bytes(tensor)});
        *holds = false;
    }
}

nnhal_status plan_memory(Graph *graph, int64_t *size, nnhal_error *error) {
    Space space = {.top = *size, .max = *size};
    /* For each tensor, whether it has a block at present. */
    bool *holds = region_take(&graph->region, graph->tensor_count, sizeof *holds);
    if (!holds)
        return out_of_memory(error, "the memory plan");
    find_last_uses(graph);
    for (uint32_t step = 0; step < graph->step_count; step++) {
        const Node *node = graph->steps[step];
        for (uint32_t i = 0; i < node->output_count; i++) {
            /* A concatenation gets its memory with the first part that is computed in place. */
            Tensor *output = node->outputs[i]->owner;
            if (output->slot != SLOT_ARENA || !output->count || holds[output - graph->tensors])
                continue;
            const Tensor *old = output == node->outputs[0] ? overwritten(node, step) : NULL;
            output->offset = old ? (int64_t)old->offset : take(&space, block_bytes(output));
            holds[output - graph->tensors] = true;
            if (old)
                holds[old - graph->tensors] = false;
        }
        for (uint32_t i = 0; i < read_count(node) + node->output_count; i++) {
            Tensor *tensor =
                (i < read_count(node) ? node->inputs[i] : node->outputs[i - read_count(node)])
                    ->owner;
            release_if_spent(&space, tensor, step, &holds[tensor - graph->tensors]);
        }
    }
    for (Tensor *view = graph->tensors; view < graph->tensors + graph->tensor_count; view++) {
        view->slot = view->owner->slot;
        view->offset = view->owner->offset + view->start;
    }
    *size = space.max;
    return NNHAL_OK;
}
