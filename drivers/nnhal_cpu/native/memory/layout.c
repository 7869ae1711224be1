#include "memory/layout.h"

#include <string.h>

#include "base/error.h"

typedef struct Block {
    int64_t begin, end;
    uint32_t last_use;
} Block;

/* The blocks in use, by address. */
typedef struct Live {
    Block *blocks;
    int64_t count, floor, peak;
} Live;

static void find_last_uses(Graph *graph) {
    for (uint32_t step = 0; step < graph->step_count; step++) {
        const Node *node = graph->steps[step];
        for (uint32_t i = 0; i < read_count(node); i++)
            node->inputs[i]->owner->last_use = step;
        for (uint32_t i = 0; i < node->output_count; i++)
            node->outputs[i]->last_use = step;
    }
}

static void drop_dead(Live *live, uint32_t step) {
    int64_t kept = 0;
    for (int64_t i = 0; i < live->count; i++)
        if (live->blocks[i].last_use >= step)
            live->blocks[kept++] = live->blocks[i];
    live->count = kept;
}

/* The lowest gap that fits, which keeps the memory in use compact, and so in cache. */
static void place(Live *live, Tensor *tensor) {
    int64_t bytes = round_up(tensor_bytes(tensor), CACHE_LINE), begin = live->floor, i = 0;
    for (; i < live->count && live->blocks[i].begin - begin < bytes; i++)
        begin = live->blocks[i].end;
    memmove(&live->blocks[i + 1], &live->blocks[i], (live->count++ - i) * sizeof(Block));
    live->blocks[i] = (Block){begin, times(begin + bytes, 1), tensor->last_use};
    live->peak = greater(live->peak, live->blocks[i].end);
    tensor->offset = begin;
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

static bool place_over_input(Live *live, const Node *node, uint32_t step) {
    for (uint32_t i = 0; i < read_count(node) && i < 32; i++) {
        if (!(node->overwrites >> i & 1) || !can_overwrite(node, i, step))
            continue;
        Block *block = live->blocks, *last = block + live->count - 1;
        while (block < last && block->begin != (int64_t)node->inputs[i]->owner->offset)
            block++;
        block->last_use = node->outputs[0]->last_use;
        node->outputs[0]->offset = block->begin;
        return true;
    }
    return false;
}

nnhal_status lay_out(Graph *graph, int64_t *size, nnhal_error *error) {
    Live live = {region_take(&graph->region, graph->tensor_count, sizeof(Block)), 0, *size, *size};
    if (!live.blocks)
        return out_of_memory(error, "the memory plan");
    find_last_uses(graph);
    for (uint32_t step = 0; step < graph->step_count; step++) {
        const Node *node = graph->steps[step];
        drop_dead(&live, step);
        for (uint32_t i = 0; i < node->output_count; i++) {
            Tensor *output = node->outputs[i];
            if (output->slot == SLOT_ARENA && output->count &&
                !(i == 0 && place_over_input(&live, node, step)))
                place(&live, output);
        }
    }
    for (Tensor *view = graph->tensors; view < graph->tensors + graph->tensor_count; view++) {
        view->slot = view->owner->slot;
        view->offset = view->owner->offset + view->start;
    }
    *size = live.peak;
    return NNHAL_OK;
}
