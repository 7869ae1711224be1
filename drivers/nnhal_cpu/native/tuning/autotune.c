#include "tuning/autotune.h"

#include <string.h>

#include "threading/processor.h"

enum { RUNS = 7 };

/* A layer is timed alone, with warm caches, so only a clear win is believed. */
#define CLEAR_WIN 0.95

/* A copy of a node, whose tensors but the constants lie one after the other in an arena. */
typedef struct Trial {
    Node node;
    Region region;
    int64_t arena_size;
} Trial;

static Tensor **dummy_tensors(Trial *trial, Tensor *const *tensors, uint32_t count) {
    Tensor **copies = region_take(&trial->region, count, sizeof *copies);
    for (uint32_t i = 0; copies && i < count; i++) {
        if (!(copies[i] = region_copy(&trial->region, tensors[i], 1, sizeof(Tensor))))
            return NULL;
        if (!tensors[i]->constant_id) {
            copies[i]->slot = SLOT_ARENA;
            copies[i]->strides = NULL;
            copies[i]->offset = trial->arena_size;
            trial->arena_size += round_up(tensor_bytes(tensors[i]), CACHE_LINE);
        }
    }
    return copies;
}

static int64_t fastest_run(const Trial *trial, Context *context, nnhal_error *error) {
    const Node *node = &trial->node;
    const int64_t workers = trial->arena_size + round_up(node->scratch, CACHE_LINE);
    Slab *arena = slab_create(workers + times(node->worker_scratch, context->threads));
    if (!arena)
        return INT64_MAX;
    memset(arena->data, 0, trial->arena_size);
    const Call call = {.node = node,
                       .context = context,
                       .kernels = context->kernels,
                       .threads = context->threads,
                       .bases = {[SLOT_ARENA] = (uintptr_t)arena->data},
                       .scratch = arena->data + trial->arena_size,
                       .worker_scratch = arena->data + workers,
                       .error = error};
    int64_t fastest = INT64_MAX;
    for (int run = 0; run < RUNS; run++) {
        const int64_t start = now_ns();
        node->op->run(&call);
        fastest = lesser(fastest, now_ns() - start);
    }
    slabs_release(arena);
    return fastest;
}

/* INT64_MAX if it could not be timed, or if there is nothing to decide. The weights that a trial
 * packs go with it, so that the forms that lose take no memory. */
static int64_t time_trial(const Node *original, const Context *owner, uint32_t reversed,
                          uint32_t *decisions) {
    Context context = {.threads = owner->threads,
                       .isa = owner->isa,
                       .kernels = owner->kernels,
                       .bf16 = owner->bf16};
    Trial trial = {.node = *original};
    Node *node = &trial.node;
    nnhal_error error;
    int64_t time = INT64_MAX;
    node->reversed = reversed;
    if ((node->state = region_copy(&trial.region, original->state, 1, node->op->state_size)) &&
        (node->inputs = dummy_tensors(&trial, original->inputs, read_count(node))) &&
        (node->outputs = dummy_tensors(&trial, original->outputs, node->output_count)) &&
        node->op->plan(node, &context, &error) == NNHAL_OK && node->decisions) {
        node->worker_scratch = round_up(node->worker_scratch, CACHE_LINE);
        time = fastest_run(&trial, &context, &error);
    }
    *decisions = node->decisions;
    weights_release(&context.weights);
    region_release(&trial.region);
    return time;
}

static uint32_t search(const Node *node, const Context *context, int64_t deadline) {
    uint32_t best = 0, open, opened;
    int64_t best_time = time_trial(node, context, best, &open);
    for (uint32_t decision = 1; decision <= open && now_ns() < deadline; decision <<= 1) {
        if (!(open & decision))
            continue;
        const int64_t time = time_trial(node, context, best | decision, &opened);
        if (time < CLEAR_WIN * best_time) {
            best |= decision;
            best_time = time;
            open = opened;
        }
    }
    return best;
}

void tune(Node *node, uint64_t operation, Context *context) {
    Choices *choices = &context->choices;
    const Choice *known = choices_find(choices, operation);
    if (known || (known = choices_find(&context->imported_choices, operation))) {
        node->reversed = (uint32_t)known->reversed;
    } else if (choices->budget_ns > 0 && !context->weights.imported) {
        const int64_t deadline = now_ns() + choices->budget_ns;
        const Choice choice = {operation, search(node, context, deadline)};
        choices->budget_ns = deadline - now_ns();
        node->reversed = choices_add(choices, choice) ? (uint32_t)choice.reversed : 0;
    }
}
