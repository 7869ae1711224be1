/* Compiles a graph to a program. Nothing here touches the device, so it runs on any machine. */
#include "sample.h"

enum { ALIGNMENT = 64 };
static const uint64_t max_scratch = 1ull << 60, fnv_basis = 0xCBF29CE484222325;

/* FNV-1a. It shows damage and mix-ups; it is no defence against forgery. */
static void mix(uint64_t *hash, const void *data, uint64_t size) {
    for (uint64_t i = 0; i < size; i++)
        *hash = (*hash ^ ((const unsigned char *)data)[i]) * 0x100000001B3;
    *hash += size;
}

/* Of all that `compile` reads. */
static uint64_t digest_of(const nnhal_graph *graph) {
    uint64_t hash = fnv_basis;
    for (uint32_t i = 0; i < graph->tensor_count; i++) {
        const nnhal_tensor *t = graph->tensors[i];
        const nnhal_quantization *q = t->quantization;
        int32_t kind[] = {t->dtype, t->constant_id != 0, q ? q->axis : -2};
        mix(&hash, kind, sizeof kind);
        mix(&hash, t->shape, t->rank * sizeof *t->shape);
        if (q) {
            mix(&hash, q->scales, q->count * sizeof *q->scales);
            mix(&hash, q->zero_points, q->count * sizeof *q->zero_points);
        }
    }
    for (uint32_t i = 0; i < graph->operation_count; i++) {
        const nnhal_operation *op = graph->operations[i];
        mix(&hash, &op->number, sizeof op->number);
        mix(&hash, op->inputs, op->input_count * sizeof *op->inputs);
        mix(&hash, op->outputs, op->output_count * sizeof *op->outputs);
        for (uint32_t k = 0; k < op->attribute_count; k++) {
            const nnhal_attribute *a = op->attributes[k];
            mix(&hash, a->ints, a->kind == NNHAL_ATTRIBUTE_INTS ? a->count * 8 : 0);
            mix(&hash, a->floats, a->kind == NNHAL_ATTRIBUTE_FLOATS ? a->count * 8 : 0);
        }
    }
    mix(&hash, graph->inputs, graph->input_count * sizeof *graph->inputs);
    mix(&hash, graph->outputs, graph->output_count * sizeof *graph->outputs);
    return hash;
}

static uint64_t checksum_of(const program *p) {
    uint64_t hash = fnv_basis;
    mix(&hash, (const char *)p + sizeof p->checksum, p->size - sizeof p->checksum);
    return hash;
}

bool program_fits(const void *data, uint64_t size, const nnhal_graph *graph, uint64_t revision) {
    const program *p = data;
    return size >= sizeof *p && p->size == size && p->checksum == checksum_of(p) &&
           p->revision == revision && p->graph_digest == digest_of(graph);
}

/* A variable's part of the scratch block. It is free again once `readers` is 0. */
typedef struct slot {
    uint64_t offset, size, readers;
} slot;

/* Puts a tensor in the first gap that fits among the slots that are in use. */
static void assign(const nnhal_graph *graph, slot *slots, uint32_t tensor, program *p) {
    uint64_t size = nnhal_byte_size(graph->tensors[tensor]), offset = 0;
    size = (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    for (bool moved = true; moved;) {
        moved = false;
        for (const slot *other = slots; other < slots + graph->tensor_count; other++)
            if (other->readers && other->size && offset < other->offset + other->size &&
                other->offset < offset + size) {
                offset = other->offset + other->size;
                moved = true;
            }
    }
    slots[tensor].offset = offset;
    slots[tensor].size = size;
    p->scratch_size = offset + size > p->scratch_size ? offset + size : p->scratch_size;
}

static void plan_memory(const nnhal_graph *graph, slot *slots, program *p) {
    for (uint32_t i = 0; i < graph->operation_count; i++)
        for (uint32_t k = 0; k < graph->operations[i]->input_count; k++)
            slots[graph->operations[i]->inputs[k]].readers++;
    for (uint32_t i = 0; i < graph->output_count; i++)
        slots[graph->outputs[i]].readers++;
    for (uint32_t i = 0; i < graph->input_count && p->scratch_size < max_scratch; i++) {
        /* Even an input that nothing reads is uploaded, and must not land on another. */
        slots[graph->inputs[i]].readers += !slots[graph->inputs[i]].readers;
        assign(graph, slots, graph->inputs[i], p);
    }
    for (uint32_t i = 0; i < graph->operation_count && p->scratch_size < max_scratch; i++) {
        const nnhal_operation *op = graph->operations[i];
        assign(graph, slots, op->outputs[0], p);
        p->instructions[i].output.offset = slots[op->outputs[0]].offset;
        for (uint32_t k = 0; k < op->input_count; k++) {
            /* A constant has a block of its own, and its slot stays at 0. */
            p->instructions[i].inputs[k].offset += slots[op->inputs[k]].offset;
            slots[op->inputs[k]].readers--;
        }
    }
    for (uint64_t i = 0; i < p->input_count + p->output_count; i++) {
        uint32_t t = i < p->input_count ? graph->inputs[i] : graph->outputs[i - p->input_count];
        transfers_of(p)[i] = (transfer){slots[t].offset, nnhal_byte_size(graph->tensors[t])};
    }
}

static nnhal_status emit(const nnhal_graph *graph, slot *slots, program *p, nnhal_error *error) {
    p->graph_digest = digest_of(graph);
    p->instruction_count = graph->operation_count;
    p->input_count = graph->input_count;
    p->output_count = graph->output_count;
    for (uint32_t i = 0; i < graph->operation_count; i++) {
        const char *reason = lower(graph, graph->operations[i], &p->instructions[i]);
        if (reason)
            return nnhal_fail(error, NNHAL_UNSUPPORTED, (int32_t)i, "%s", reason);
    }
    plan_memory(graph, slots, p);
    if (p->scratch_size >= max_scratch)
        return nnhal_fail(error, NNHAL_OUT_OF_MEMORY, -1, "the tensors exceed any memory");
    p->checksum = checksum_of(p);
    return NNHAL_OK;
}

nnhal_status compile(const nnhal_graph *graph, uint64_t revision, program **result,
                     nnhal_error *error) {
    uint64_t size = sizeof(program) + graph->operation_count * sizeof(hw_instruction) +
                    ((uint64_t)graph->input_count + graph->output_count) * sizeof(transfer);
    program *p = calloc(1, size);
    slot *slots = calloc(graph->tensor_count + 1ull, sizeof *slots);
    if (p)
        *p = (program){.size = size, .revision = revision};
    nnhal_status status = p && slots
                              ? emit(graph, slots, p, error)
                              : nnhal_fail(error, NNHAL_OUT_OF_MEMORY, -1, "no memory to compile");
    free(slots);
    if (status)
        free(p);
    *result = status ? NULL : p;
    return status;
}
