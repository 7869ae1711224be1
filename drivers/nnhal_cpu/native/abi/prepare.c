#include <stdlib.h>
#include <string.h>

#include "abi/entries.h"
#include "memory/layout.h"
#include "rewrite/rewrite.h"
#include "threading/processor.h"

static nnhal_status answer_each(Graph *graph, const nnhal_graph *source,
                                nnhal_support *const *answers, nnhal_error *error) {
    TRY(graph_import(graph, source, error));
    for (uint32_t i = 0; i < graph->node_count; i++) {
        nnhal_status status = check_node(graph, &graph->nodes[i], source->operations[i], error);
        answers[i]->supported = status == NNHAL_OK;
        if (status == NNHAL_UNSUPPORTED)
            strcpy(answers[i]->reason, error->message);
        else
            TRY(blame(error, i, status));
    }
    return NNHAL_OK;
}

nnhal_status get_support(uint32_t device, const nnhal_settings *settings, const nnhal_graph *source,
                         nnhal_support *const *answers, nnhal_error *error) {
    Isa isa;
    TRY(read_settings(device, settings, &isa, error));
    Graph graph;
    nnhal_status status = answer_each(&graph, source, answers, error);
    region_release(&graph.region);
    return status;
}

static nnhal_status plan_steps(Partition *partition, int64_t *scratch, nnhal_error *error) {
    Context *context = partition->context;
    for (uint32_t step = 0; step < partition->graph.step_count; step++) {
        Node *node = partition->graph.steps[step];
        if (node->op->plan)
            TRY(blame(error, node->index, node->op->plan(node, context, error)));
        node->scratch = round_up(node->scratch, CACHE_LINE);
        node->worker_scratch = round_up(node->worker_scratch, CACHE_LINE);
        *scratch = greater(*scratch, node->scratch + times(node->worker_scratch, context->threads));
    }
    return NNHAL_OK;
}

static nnhal_status build(Partition *partition, const nnhal_graph *source, nnhal_error *error) {
    Graph *graph = &partition->graph;
    TRY(graph_import(graph, source, error));
    for (uint32_t i = 0; i < graph->node_count; i++)
        TRY(blame(error, i, check_node(graph, &graph->nodes[i], source->operations[i], error)));
    fuse_epilogues(graph);
    TRY(form_views(graph, error));
    drop_idle_steps(graph);
    int64_t scratch = 0, slots = (int64_t)SLOT_BUFFERS + graph->input_count + graph->output_count;
    TRY(plan_steps(partition, &scratch, error));
    partition->scratch_offset = round_up(slots * sizeof(uintptr_t), CACHE_LINE);
    TRY(lay_out(graph, &partition->scratch_offset, error));
    partition->arena_size = partition->scratch_offset + scratch;
    return NNHAL_OK;
}

nnhal_status prepare(Context *context, const nnhal_graph *source, Partition **result,
                     nnhal_error *error) {
    Partition *partition = calloc(1, sizeof *partition);
    if (!partition)
        return out_of_memory(error, "a partition");
    partition->context = context;
    const uint64_t callers_mode = float_mode();
    set_float_mode(IEEE_FLOAT_MODE);
    nnhal_status status = build(partition, source, error);
    set_float_mode(callers_mode);
    if (status == NNHAL_OK)
        *result = partition;
    else
        release_partition(partition);
    return status;
}

void release_partition(Partition *partition) {
    if (partition)
        region_release(&partition->graph.region);
    free(partition);
}
