#include "program/flat_graph.h"

/* Where each array begins in the block. */
typedef struct Arrays {
    int64_t *dims;
    nnhal_tensor *tensors;
    nnhal_quantization *quantizations;
    nnhal_operation *operations;
    nnhal_attribute *attributes;
    const nnhal_tensor **tensor_list;
    const nnhal_operation **operation_list;
    const nnhal_attribute **attribute_list;
    uint32_t *ports;
} Arrays;

static void *take(char *block, uint64_t *used, uint64_t count, size_t size) {
    void *start = block ? block + *used : NULL;
    *used += (count * size + 7) / 8 * 8;
    return start;
}

/* Gives the size of the block, which may be NULL. */
static uint64_t carve(const Program *source, char *block, Arrays *arrays) {
    const uint64_t tensors = count_of(source, TABLE_TENSORS),
                   operations = count_of(source, TABLE_OPERATIONS),
                   attributes = count_of(source, TABLE_ATTRIBUTES);
    uint64_t used = 0;
    take(block, &used, 1, sizeof(FlatGraph));
    arrays->dims = take(block, &used, count_of(source, TABLE_DIMS), sizeof(int64_t));
    arrays->tensors = take(block, &used, tensors, sizeof(nnhal_tensor));
    arrays->quantizations = take(block, &used, tensors, sizeof(nnhal_quantization));
    arrays->operations = take(block, &used, operations, sizeof(nnhal_operation));
    arrays->attributes = take(block, &used, attributes, sizeof(nnhal_attribute));
    arrays->tensor_list = take(block, &used, tensors, sizeof(void *));
    arrays->operation_list = take(block, &used, operations, sizeof(void *));
    arrays->attribute_list = take(block, &used, attributes, sizeof(void *));
    arrays->ports = take(block, &used, count_of(source, TABLE_PORTS), sizeof(uint32_t));
    return used;
}

static void fill_tensors(const Program *source, const Constant *constants, const uint32_t *refs,
                         const Arrays *arrays) {
    for (uint32_t i = 0; i < count_of(source, TABLE_TENSORS); i++) {
        const TensorRecord *record = &source->tensors[i];
        nnhal_tensor *tensor = &arrays->tensors[i];
        arrays->tensor_list[i] = tensor;
        *tensor = (nnhal_tensor){.struct_size = sizeof *tensor,
                                 .dtype = record->dtype,
                                 .rank = record->shape.count,
                                 .shape = arrays->dims + record->shape.first};
        if (record->quantized) {
            arrays->quantizations[i] = (nnhal_quantization){
                sizeof(nnhal_quantization), record->quantized_axis, record->scales.count,
                source->scales + record->scales.first, source->zero_points + record->scales.first};
            tensor->quantization = &arrays->quantizations[i];
        }
        if (record->constant) {
            const Constant *constant =
                &constants[refs ? refs[record->constant - 1] : record->constant - 1];
            tensor->constant_id = constant->id;
            tensor->data = constant->data;
            tensor->data_size = constant->size;
            tensor->mapped = constant->mapped;
        }
    }
}

static void fill_operations(const Program *source, const Arrays *arrays) {
    for (uint32_t i = 0; i < count_of(source, TABLE_ATTRIBUTES); i++) {
        const AttributeRecord *record = &source->attributes[i];
        nnhal_attribute *attribute = &arrays->attributes[i];
        arrays->attribute_list[i] = attribute;
        *attribute = (nnhal_attribute){.struct_size = sizeof *attribute,
                                       .kind = record->kind,
                                       .name = source->text + record->name,
                                       .count = record->items.count};
        if (record->kind == NNHAL_ATTRIBUTE_INTS)
            attribute->ints = arrays->dims + record->items.first;
        else if (record->kind == NNHAL_ATTRIBUTE_FLOATS)
            attribute->floats = source->reals + record->items.first;
        else
            attribute->string = source->text + record->items.first;
    }
    for (uint32_t i = 0; i < count_of(source, TABLE_OPERATIONS); i++) {
        const OperationRecord *record = &source->operations[i];
        arrays->operation_list[i] = &arrays->operations[i];
        arrays->operations[i] =
            (nnhal_operation){.struct_size = sizeof(nnhal_operation),
                              .number = record->number,
                              .domain = source->text + record->domain,
                              .name = source->text + record->name,
                              .version = record->version,
                              .input_count = record->inputs.count,
                              .output_count = record->outputs.count,
                              .attribute_count = record->attributes.count,
                              .inputs = source->operands + record->inputs.first,
                              .outputs = source->operands + record->outputs.first,
                              .attributes = arrays->attribute_list + record->attributes.first};
    }
}

FlatGraph *flat_graph_new(const Program *source, const Constant *constants, const uint32_t *refs) {
    Arrays arrays;
    const uint64_t size = carve(source, NULL, &arrays);
    FlatGraph *flat = size == (size_t)size ? malloc(size) : NULL;
    if (!flat)
        return NULL;
    carve(source, (char *)flat, &arrays);
    for (uint32_t i = 0; i < count_of(source, TABLE_DIMS); i++)
        arrays.dims[i] = source->dims[i].value;
    for (uint32_t i = 0; i < count_of(source, TABLE_PORTS); i++)
        arrays.ports[i] = source->ports[i].tensor;
    fill_tensors(source, constants, refs, &arrays);
    fill_operations(source, &arrays);
    const Header *header = source->header;
    *flat = (FlatGraph){.graph = {.struct_size = sizeof(nnhal_graph),
                                  .tensor_count = count_of(source, TABLE_TENSORS),
                                  .operation_count = count_of(source, TABLE_OPERATIONS),
                                  .input_count = header->inputs.count,
                                  .output_count = header->outputs.count,
                                  .tensors = arrays.tensor_list,
                                  .operations = arrays.operation_list,
                                  .inputs = arrays.ports + header->inputs.first,
                                  .outputs = arrays.ports + header->outputs.first},
                        .source = *source,
                        .dims = arrays.dims};
    return flat;
}

bool flat_graph_resize(FlatGraph *flat, int64_t *symbols) {
    for (uint32_t i = 0; i < count_of(&flat->source, TABLE_DIMS); i++)
        if (!evaluate(&flat->source, i, (Sizes){symbols, NULL}, &flat->dims[i]))
            return false;
    return true;
}
