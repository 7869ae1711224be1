#include <stdlib.h>
#include <string.h>

#include "abi/entries.h"
#include "memory/memory_planner.h"
#include "memory/pages.h"
#include "rewrite/rewrite.h"
#include "threading/processor.h"
#include "threading/run_control.h"
#include "tuning/autotune.h"

static nnhal_status answer_each(Graph *graph, const nnhal_graph *source,
                                nnhal_support *const *answers, nnhal_error *error) {
    TRY(graph_import(graph, source, error));
    for (uint32_t i = 0; i < graph->node_count; i++) {
        nnhal_status status = check_node(graph, &graph->nodes[i], source->operations[i], error);
        answers[i]->supported = status == NNHAL_OK;
        if (status == NNHAL_UNSUPPORTED)
            strcpy(answers[i]->reason, error->message);
        else
            TRY(tag_error(error, i, status));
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

static nnhal_status choose(Partition *partition, Node *node, const nnhal_graph *source,
                           nnhal_error *error) {
    Context *context = partition->context;
    if (!context->choices.count && !context->choices.budget_ns && !context->imported_choices.count)
        return NNHAL_OK;
    const uint64_t operation = operation_digest(source, node->index);
    tune(node, operation, context);
    if (node->reversed && !choices_add(&partition->choices, (Choice){operation, node->reversed}))
        return out_of_memory(error, "a partition");
    return NNHAL_OK;
}

static nnhal_status plan_steps(Partition *partition, const nnhal_graph *source,
                               nnhal_error *error) {
    Graph *graph = &partition->graph;
    Context *context = partition->context;
    Weights *weights = &context->weights;
    weights->log_count = 0;
    context->region = &graph->region;
    const Node *previous = NULL;
    for (uint32_t step = 0; step < graph->step_count; step++) {
        Node *node = graph->steps[step];
        if (node->op->flags & TUNED)
            TRY(choose(partition, node, source, error));
        const int64_t packed = weights->total;
        if (node->op->plan)
            TRY(tag_error(error, node->index, node->op->plan(node, context, error)));
        if (weights->total > packed) {
            /* Reading one constant brings back the ends of its neighbours in the file. */
            release_inputs(previous ? previous : node);
            release_inputs(previous = node);
        }
        node->scratch = round_up(node->scratch, CACHE_LINE);
        node->worker_scratch = round_up(node->worker_scratch, CACHE_LINE);
    }
    partition->weight_count = weights->log_count;
    partition->weights =
        region_copy(&graph->region, weights->log, weights->log_count, sizeof(WeightEntry));
    return partition->weights ? NNHAL_OK : out_of_memory(error, "a partition");
}

static int64_t most_scratch(const Graph *graph, int threads) {
    int64_t most = 0;
    for (uint32_t step = 0; step < graph->step_count; step++) {
        const Node *node = graph->steps[step];
        most = greater(most, node->scratch + times(node->worker_scratch, threads));
    }
    return most;
}

static nnhal_status build(Partition *partition, const nnhal_graph *source, nnhal_error *error) {
    Graph *graph = &partition->graph;
    TRY(graph_import(graph, source, error));
    for (uint32_t i = 0; i < graph->node_count; i++)
        TRY(tag_error(error, i, check_node(graph, &graph->nodes[i], source->operations[i], error)));
    partition->digest = graph_digest(source);
    shorten_reinterpretations(graph);
    fuse_epilogues(graph);
    fuse_quantized_epilogues(graph);
    TRY(fuse_siblings(graph, error));
    TRY(convert_int8_to_uint8(graph, error));
    TRY(form_views(graph, error));
    remove_dead_steps(graph);
    TRY(concatenate_in_place(graph, error));
    const int threads = partition->context->threads;
    TRY(plan_steps(partition, source, error));
    TRY(form_chains(graph, threads, error));
    const int64_t buffers = (int64_t)graph->input_count + graph->output_count;
    partition->scratch_offset = round_up(buffers * sizeof(uintptr_t), CACHE_LINE);
    TRY(plan_memory(graph, &partition->scratch_offset, error));
    partition->arena_size = partition->scratch_offset + most_scratch(graph, threads);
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
    run_control_begin(&(RunControl){.preference = context->preference});
    nnhal_status status = build(partition, source, error);
    run_control_end();
    set_float_mode(callers_mode);
    if (status == NNHAL_OK)
        *result = partition;
    else
        release_partition(partition);
    return status;
}

/* Packed weights and arenas are the context's, so a partition holds little but its graph. */
void describe_partition(const Partition *partition, nnhal_partition_traits *traits) {
    const Graph *graph = &partition->graph;
    const uint32_t first_output = SLOT_BUFFERS + graph->input_count;
    traits->memory_bytes = sizeof *partition + graph->region.bytes;
    for (uint32_t step = 0; step < graph->step_count; step++) {
        const Node *node = graph->steps[step];
        if (!(node->op->flags & WRITES_IN_PLACE))
            continue;
        const Tensor *x = node->inputs[0], *y = node->outputs[0];
        if (x->owner == x && x->readers == 1 && x->slot >= SLOT_BUFFERS && x->slot < first_output &&
            y->slot >= first_output && y->slot - first_output < traits->output_count)
            traits->in_place[y->slot - first_output] = (int32_t)(x->slot - SLOT_BUFFERS);
    }
}

void release_partition(Partition *partition) {
    if (!partition)
        return;
    region_release(&partition->graph.region);
    choices_release(&partition->choices);
    free(partition);
}
