/* A partition is a program, compiled here or elsewhere, with its weights on the device. */
#include "sample.h"

void release_partition(nnhal_partition *partition) {
    free(partition->program);
    free(partition);
}

static int64_t buffer_of(const nnhal_graph *graph, uint32_t tensor) {
    for (int64_t i = 0; i < (int64_t)graph->input_count + graph->output_count; i++)
        if (tensor ==
            (i < graph->input_count ? graph->inputs[i] : graph->outputs[i - graph->input_count]))
            return i;
    return -1;
}

static bool bind_operands(nnhal_context *context, const nnhal_graph *graph, nnhal_partition *p) {
    for (uint32_t i = 0; i < graph->operation_count; i++) {
        const nnhal_operation *op = graph->operations[i];
        p->bindings[i].output.buffer = buffer_of(graph, op->outputs[0]);
        for (uint32_t k = 0; k < op->input_count; k++) {
            const nnhal_tensor *x = graph->tensors[op->inputs[k]];
            binding *input = &p->bindings[i].inputs[k];
            input->buffer = buffer_of(graph, op->inputs[k]);
            if (context->heap && x->constant_id && !(input->weight = weight_of(context, x)))
                return false;
        }
    }
    if (!context->heap)
        return true;
    /* Better to fail now than in a run: the host can still give the graph to another device. */
    hw_block *scratch = hw_allocate(context->heap, p->program->scratch_size);
    bool fits = scratch != NULL;
    hw_free(scratch);
    return fits;
}

/* Takes over `code`. */
static nnhal_status install(nnhal_context *context, const nnhal_graph *graph, program *code,
                            nnhal_partition **partition, nnhal_error *error) {
    nnhal_partition *p = calloc(1, sizeof *p + graph->operation_count * sizeof *p->bindings);
    if (!p) {
        free(code);
        return nnhal_fail(error, NNHAL_OUT_OF_MEMORY, -1, "no memory for a partition");
    }
    p->context = context;
    p->program = code;
    if (!bind_operands(context, graph, p)) {
        release_partition(p);
        return out_of_memory(context, error);
    }
    *partition = p;
    return NNHAL_OK;
}

nnhal_status prepare(nnhal_context *context, const nnhal_graph *graph, nnhal_partition **partition,
                     nnhal_error *error) {
    program *code;
    if (nnhal_check_graph(graph, error) || compile(graph, context->options.revision, &code, error))
        return error->code;
    if (NNHAL_HAS(nnhal_graph, graph, deadline_ns) && graph->deadline_ns &&
        now_ns() >= graph->deadline_ns) {
        free(code);
        return nnhal_fail(error, NNHAL_DEADLINE_EXCEEDED, -1, "the deadline passed in preparing");
    }
    return install(context, graph, code, partition, error);
}

static bool is_read_after(const nnhal_partition *partition, uint64_t index, int64_t buffer) {
    const program *p = partition->program;
    for (uint64_t i = index + 1; i < p->instruction_count; i++)
        for (uint32_t k = 0; k < p->instructions[i].input_count; k++)
            if (partition->bindings[i].inputs[k].buffer == buffer)
                return true;
    return false;
}

/* An elementwise instruction may write over an input of which it is the last reader. */
void describe_partition(const nnhal_partition *partition, nnhal_partition_traits *traits) {
    const program *p = partition->program;
    const int64_t inputs = (int64_t)p->input_count;
    /* Weights are the context's, and scratch memory is a run's. */
    traits->memory_bytes = p->size + p->instruction_count * sizeof *partition->bindings;
    for (uint64_t i = 0; i < p->instruction_count; i++) {
        const int64_t y = partition->bindings[i].output.buffer;
        if (y < 0 || p->instructions[i].opcode < HW_ADD)
            continue;
        for (uint32_t k = p->instructions[i].input_count; k--;) {
            const int64_t x = partition->bindings[i].inputs[k].buffer;
            if (0 <= x && x < inputs && transfers_of(p)[x].size == transfers_of(p)[y].size &&
                !is_read_after(partition, i, x))
                traits->in_place[y - inputs] = (int32_t)x;
        }
    }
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
    if (!program_fits(data, size, graph, context->options.revision))
        return nnhal_fail(error, NNHAL_UNFIT, -1, "damaged, or for another graph or revision");
    program *code = malloc(size);
    if (!code)
        return nnhal_fail(error, NNHAL_OUT_OF_MEMORY, -1, "no memory for a program");
    return install(context, graph, memcpy(code, data, size), partition, error);
}
