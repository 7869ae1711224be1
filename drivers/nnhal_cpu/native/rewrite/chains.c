#include "operators/chain.h"
#include "rewrite/rewrite.h"

/* A smaller tensor stays in cache without help. */
enum { LEAST_LINKED_BYTES = 512 << 10 };

/* An epilogue may have absorbed a Reshape, after which the reader counts other rows. */
static bool counts_same_rows(const Window *from, const Window *to) {
    return from->batch == to->batch && from->out_sizes[HEIGHT] == to->sizes[HEIGHT];
}

static bool links(const Node *from, const Node *to) {
    const Tensor *between = from->outputs[0];
    return from->bands && to->bands && to->inputs[0] == between && between->readers == 1 &&
           tensor_bytes(between) >= LEAST_LINKED_BYTES &&
           counts_same_rows(from->bands->window, to->bands->window);
}

/* The chain reads all that its members read, but for what they pass to each other. */
static Node *chain_node(Graph *graph, const Chain *chain) {
    uint32_t reads = 0;
    for (int i = 0; i < chain->count; i++)
        reads += read_count(chain->members[i]);
    Node *node = region_take(&graph->region, 1, sizeof *node);
    if (!node || !(node->state = region_copy(&graph->region, chain, 1, sizeof *chain)) ||
        !(node->inputs = region_take(&graph->region, reads, sizeof *node->inputs)))
        return NULL;
    for (int i = 0; i < chain->count; i++) {
        const Node *member = chain->members[i];
        for (uint32_t j = i > 0; j < read_count(member); j++)
            node->inputs[node->input_count++] = member->inputs[j];
        if (i > 0)
            member->inputs[0]->slot = SLOT_BANDS + i % 2;
    }
    const Node *last = chain->members[chain->count - 1];
    node->op = &chain_operator;
    node->index = last->index;
    node->output_count = 1;
    node->outputs = last->outputs;
    node->worker_scratch = chain->worker_scratch;
    return node;
}

nnhal_status form_chains(Graph *graph, int threads, nnhal_error *error) {
    uint32_t kept = 0;
    for (uint32_t step = 0; step < graph->step_count;) {
        Node **next = &graph->steps[step];
        Chain chain = {.count = 1}, longer;
        while (step + chain.count < graph->step_count &&
               links(next[chain.count - 1], next[chain.count]) &&
               plan_chain(&longer, next, chain.count + 1, threads))
            chain = longer;
        if (!(graph->steps[kept++] = chain.count > 1 ? chain_node(graph, &chain) : *next))
            return out_of_memory(error, "the graph");
        step += chain.count;
    }
    graph->step_count = kept;
    return NNHAL_OK;
}
