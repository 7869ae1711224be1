#include "operators/operator.h"
#include "rewrite/rewrite.h"

static bool has_work(const Node *node) {
    for (uint32_t i = 0; i < node->output_count; i++)
        if (node->outputs[i]->count)
            return true;
    return node->op->flags & RUNS_WHEN_EMPTY;
}

void remove_dead_steps(Graph *graph) {
    uint32_t kept = 0;
    for (uint32_t step = 0; step < graph->step_count; step++)
        if (graph->steps[step] && has_work(graph->steps[step]))
            graph->steps[kept++] = graph->steps[step];
    graph->step_count = kept;
}
