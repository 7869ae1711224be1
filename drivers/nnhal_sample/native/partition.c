/* A partition is a program, compiled here or elsewhere, with its weights on the device. */
#include "sample.h"

void release_partition(nnhal_partition *partition) {
    free(partition->program);
    free(partition);
}

static bool bind_weights(nnhal_context *context, const nnhal_graph *graph, nnhal_partition *p) {
    for (uint32_t i = 0; i < graph->operation_count; i++)
        for (uint32_t k = 0; k < graph->operations[i]->input_count; k++) {
            const nnhal_tensor *x = graph->tensors[graph->operations[i]->inputs[k]];
            if (x->constant_id && !(p->weights[i][k] = weight_of(context, x)))
                return false;
        }
    /* Better to fail now than in a run: the host can still give the graph to another device. */
    hw_block *scratch = hw_allocate(context->heap, p->program->scratch_size);
    bool fits = scratch != NULL;
    hw_free(scratch);
    return fits;
}

/* Takes over `code`. */
static nnhal_status install(nnhal_context *context, const nnhal_graph *graph, program *code,
                            nnhal_partition **partition, nnhal_error *error) {
    nnhal_partition *p = calloc(1, sizeof *p + graph->operation_count * sizeof *p->weights);
    if (!p) {
        free(code);
        return nnhal_fail(error, NNHAL_OUT_OF_MEMORY, -1, "no memory for a partition");
    }
    p->context = context;
    p->program = code;
    if (context->heap && !bind_weights(context, graph, p)) {
        release_partition(p);
        return out_of_memory(context, error);
    }
    *partition = p;
    return NNHAL_OK;
}

nnhal_status prepare(nnhal_context *context, const nnhal_graph *graph, nnhal_partition **partition,
                     nnhal_error *error) {
    program *code;
    if (nnhal_check_graph(graph, error) || compile(graph, &code, error))
        return error->code;
    return install(context, graph, code, partition, error);
}

nnhal_status export_partition(const nnhal_partition *partition, void *data, uint64_t capacity,
                              uint64_t *size, nnhal_error *error) {
    (void)error;
    *size = partition->program->size;
    if (data && capacity >= *size)
        memcpy(data, partition->program, *size);
    return NNHAL_OK;
}

nnhal_status import_partition(nnhal_context *context, const nnhal_graph *graph, const void *data,
                              uint64_t size, nnhal_partition **partition, nnhal_error *error) {
    if (nnhal_check_graph(graph, error))
        return error->code;
    if (!program_fits(data, size, graph))
        return nnhal_fail(error, NNHAL_UNFIT, -1, "damaged, or for another graph or revision");
    program *code = malloc(size);
    if (!code)
        return nnhal_fail(error, NNHAL_OUT_OF_MEMORY, -1, "no memory for a program");
    return install(context, graph, memcpy(code, data, size), partition, error);
}
