#include "program/reader.h"

static const uint8_t record_sizes[TABLE_COUNT] = {
    [TABLE_TEXT] = 1,
    [TABLE_OPERANDS] = sizeof(uint32_t),
    [TABLE_SYMBOL_REFS] = sizeof(uint32_t),
    [TABLE_CONSTANT_REFS] = sizeof(uint32_t),
    [TABLE_REALS] = sizeof(double),
    [TABLE_SCALES] = sizeof(float),
    [TABLE_ZERO_POINTS] = sizeof(int32_t),
    [TABLE_TERMS] = sizeof(TermRecord),
    [TABLE_DIMS] = sizeof(DimRecord),
    [TABLE_SYMBOLS] = sizeof(SymbolRecord),
    [TABLE_TENSORS] = sizeof(TensorRecord),
    [TABLE_PORTS] = sizeof(PortRecord),
    [TABLE_ORIGINS] = sizeof(OriginRecord),
    [TABLE_CONSTRAINTS] = sizeof(ConstraintRecord),
    [TABLE_ATTRIBUTES] = sizeof(AttributeRecord),
    [TABLE_OPERATIONS] = sizeof(OperationRecord),
    [TABLE_STATES] = sizeof(StateRecord),
    [TABLE_SOLUTIONS] = sizeof(SolutionRecord),
    [TABLE_DEVICES] = sizeof(DeviceRecord),
    [TABLE_GRAPHS] = sizeof(uint64_t),
    [TABLE_PARTITIONS] = sizeof(PartitionRecord),
    [TABLE_STEPS] = sizeof(StepRecord),
    [TABLE_EXPORTS] = sizeof(ExportRecord),
    [TABLE_EXPORT_SIZES] = sizeof(int64_t),
};

/* A field of the records of `table` that is an index into `target`, or a span of it. */
typedef struct Reference {
    uint8_t table, offset, is_span, target;
} Reference;

#define INDEX(table, type, field, target) {TABLE_##table, offsetof(type, field), 0, TABLE_##target}
#define SPAN(table, type, field, target) {TABLE_##table, offsetof(type, field), 1, TABLE_##target}

static const Reference references[] = {
    {TABLE_OPERANDS, 0, 0, TABLE_TENSORS},
    {TABLE_SYMBOL_REFS, 0, 0, TABLE_SYMBOLS},
    SPAN(DIMS, DimRecord, terms, TERMS),
    INDEX(SYMBOLS, SymbolRecord, name, TEXT),
    SPAN(TENSORS, TensorRecord, shape, DIMS),
    SPAN(TENSORS, TensorRecord, scales, SCALES),
    SPAN(TENSORS, TensorRecord, scales, ZERO_POINTS),
    INDEX(PORTS, PortRecord, tensor, TENSORS),
    INDEX(PORTS, PortRecord, name, TEXT),
    INDEX(PORTS, PortRecord, type, TEXT),
    SPAN(PORTS, PortRecord, symbols, SYMBOL_REFS),
    SPAN(PORTS, PortRecord, bounds, DIMS),
    INDEX(ORIGINS, OriginRecord, name, TEXT),
    INDEX(ORIGINS, OriginRecord, source, TEXT),
    SPAN(CONSTRAINTS, ConstraintRecord, zeros, DIMS),
    SPAN(CONSTRAINTS, ConstraintRecord, arguments, DIMS),
    SPAN(CONSTRAINTS, ConstraintRecord, symbols, SYMBOL_REFS),
    SPAN(CONSTRAINTS, ConstraintRecord, origins, ORIGINS),
    INDEX(CONSTRAINTS, ConstraintRecord, message, TEXT),
    INDEX(ATTRIBUTES, AttributeRecord, name, TEXT),
    INDEX(OPERATIONS, OperationRecord, domain, TEXT),
    INDEX(OPERATIONS, OperationRecord, name, TEXT),
    SPAN(OPERATIONS, OperationRecord, inputs, OPERANDS),
    SPAN(OPERATIONS, OperationRecord, outputs, OPERANDS),
    SPAN(OPERATIONS, OperationRecord, attributes, ATTRIBUTES),
    SPAN(OPERATIONS, OperationRecord, origins, ORIGINS),
    INDEX(STATES, StateRecord, name, TEXT),
    INDEX(STATES, StateRecord, initial, TENSORS),
    INDEX(STATES, StateRecord, before, TENSORS),
    INDEX(STATES, StateRecord, after, TENSORS),
    INDEX(SOLUTIONS, SolutionRecord, symbol, SYMBOLS),
    INDEX(SOLUTIONS, SolutionRecord, factor, DIMS),
    INDEX(SOLUTIONS, SolutionRecord, rest, DIMS),
    INDEX(DEVICES, DeviceRecord, name, TEXT),
    INDEX(DEVICES, DeviceRecord, settings, TEXT),
    SPAN(DEVICES, DeviceRecord, options, ATTRIBUTES),
    INDEX(PARTITIONS, PartitionRecord, device, DEVICES),
    SPAN(PARTITIONS, PartitionRecord, graph, GRAPHS),
    SPAN(PARTITIONS, PartitionRecord, symbols, SYMBOL_REFS),
    SPAN(PARTITIONS, PartitionRecord, constants, CONSTANT_REFS),
    SPAN(STEPS, StepRecord, inputs, OPERANDS),
    SPAN(STEPS, StepRecord, outputs, OPERANDS),
    SPAN(STEPS, StepRecord, released, OPERANDS),
    SPAN(STEPS, StepRecord, dims, DIMS),
    SPAN(STEPS, StepRecord, symbols, SYMBOL_REFS),
    SPAN(STEPS, StepRecord, constraints, CONSTRAINTS),
    SPAN(STEPS, StepRecord, origins, ORIGINS),
    INDEX(EXPORTS, ExportRecord, partition, PARTITIONS),
    SPAN(EXPORTS, ExportRecord, sizes, EXPORT_SIZES),
};

static const void *table_of(const Header *header, int table) {
    return (const char *)header + header->tables[table].first;
}

static Program view(const Header *header) {
    return (Program){
        .header = header,
        .text = table_of(header, TABLE_TEXT),
        .operands = table_of(header, TABLE_OPERANDS),
        .symbol_refs = table_of(header, TABLE_SYMBOL_REFS),
        .constant_refs = table_of(header, TABLE_CONSTANT_REFS),
        .reals = table_of(header, TABLE_REALS),
        .scales = table_of(header, TABLE_SCALES),
        .zero_points = table_of(header, TABLE_ZERO_POINTS),
        .terms = table_of(header, TABLE_TERMS),
        .dims = table_of(header, TABLE_DIMS),
        .symbols = table_of(header, TABLE_SYMBOLS),
        .tensors = table_of(header, TABLE_TENSORS),
        .ports = table_of(header, TABLE_PORTS),
        .origins = table_of(header, TABLE_ORIGINS),
        .constraints = table_of(header, TABLE_CONSTRAINTS),
        .attributes = table_of(header, TABLE_ATTRIBUTES),
        .operations = table_of(header, TABLE_OPERATIONS),
        .states = table_of(header, TABLE_STATES),
        .solutions = table_of(header, TABLE_SOLUTIONS),
        .devices = table_of(header, TABLE_DEVICES),
        .graphs = table_of(header, TABLE_GRAPHS),
        .partitions = table_of(header, TABLE_PARTITIONS),
        .steps = table_of(header, TABLE_STEPS),
        .exports = table_of(header, TABLE_EXPORTS),
        .export_sizes = table_of(header, TABLE_EXPORT_SIZES),
    };
}

Program graph_of(const Program *program, uint32_t partition) {
    return view((const Header *)&program->graphs[program->partitions[partition].graph.first]);
}

static bool within(const Program *program, Span span, int table) {
    return (uint64_t)span.first + span.count <= count_of(program, table);
}

static bool references_hold(const Program *program) {
    for (size_t i = 0; i < sizeof references / sizeof *references; i++) {
        const Reference reference = references[i];
        const char *records = table_of(program->header, reference.table);
        for (size_t row = 0; row < count_of(program, reference.table); row++) {
            const uint32_t *field =
                (const uint32_t *)(records + row * record_sizes[reference.table] +
                                   reference.offset);
            if (!within(program, (Span){field[0], reference.is_span ? field[1] : 1},
                        reference.target))
                return false;
        }
    }
    const Header *header = program->header;
    for (uint32_t i = 0; i < count_of(program, TABLE_CONSTANT_REFS); i++)
        if (program->constant_refs[i] >= header->constant_count)
            return false;
    return within(program, header->inputs, TABLE_PORTS) &&
           within(program, header->outputs, TABLE_PORTS) &&
           within(program, header->notes, TABLE_TEXT);
}

static bool tensor_holds(const Program *program, const TensorRecord *tensor) {
    if (!nnhal_dtype_size(tensor->dtype) || tensor->shape.count > PROGRAM_MAX_RANK ||
        tensor->constant > program->header->constant_count)
        return false;
    if (!tensor->quantized || tensor->quantized_axis == -1)
        return tensor->scales.count == (tensor->quantized ? 1u : 0u);
    if ((uint32_t)tensor->quantized_axis >= tensor->shape.count)
        return false;
    const DimRecord *dim = &program->dims[tensor->shape.first + tensor->quantized_axis];
    return !dim->terms.count && dim->value == tensor->scales.count;
}

static bool attribute_holds(const Program *program, const AttributeRecord *attribute) {
    switch (attribute->kind) {
    case NNHAL_ATTRIBUTE_INTS:
        return within(program, attribute->items, TABLE_DIMS);
    case NNHAL_ATTRIBUTE_FLOATS:
        return within(program, attribute->items, TABLE_REALS);
    default:
        return attribute->kind == NNHAL_ATTRIBUTE_STRING && attribute->items.count == 1 &&
               within(program, attribute->items, TABLE_TEXT);
    }
}

static const char *read_tables(Program *program, const void *data, uint64_t size) {
    const Header *header = data;
    if (size < sizeof *header || (uintptr_t)data % 8 || memcmp(header->magic, "nnhalprg", 8))
        return "it is not a program";
    if (header->version != PROGRAM_VERSION)
        return "it has another version of the program format";
    for (int table = 0; table < TABLE_COUNT; table++) {
        const Span span = header->tables[table];
        if (span.first % 8 || span.first + (uint64_t)span.count * record_sizes[table] > size)
            return "a table lies outside it";
    }
    *program = view(header);
    const uint32_t length = count_of(program, TABLE_TEXT);
    if (!length || program->text[length - 1] || !references_hold(program))
        return "a record points outside its table";
    for (uint32_t i = 0; i < count_of(program, TABLE_TERMS); i++) {
        const TermRecord *term = &program->terms[i];
        const bool named = (uint64_t)term->value < count_of(program, TABLE_SYMBOLS);
        if (term->kind >= TERM_COUNT || (term->kind == TERM_SYMBOL && !named))
            return "a size is malformed";
    }
    for (uint32_t i = 0; i < count_of(program, TABLE_TENSORS); i++)
        if (!tensor_holds(program, &program->tensors[i]))
            return "a tensor is malformed";
    for (uint32_t i = 0; i < count_of(program, TABLE_ATTRIBUTES); i++)
        if (!attribute_holds(program, &program->attributes[i]))
            return "an attribute is malformed";
    for (uint32_t i = 0; i < count_of(program, TABLE_OPERATIONS); i++) {
        const OperationRecord *operation = &program->operations[i];
        if (operation->typed_by &&
            operation->typed_by >= (uint64_t)operation->inputs.count + operation->outputs.count)
            return "an operation is malformed";
    }
    return NULL;
}

static const char *read_partitions(const Program *program) {
    uint64_t end = 0;
    for (uint32_t i = 0; i < count_of(program, TABLE_PARTITIONS); i++) {
        const PartitionRecord *partition = &program->partitions[i];
        /* So that no byte is checked twice. */
        if (partition->graph.first < end)
            return "two partitions overlap";
        end = (uint64_t)partition->graph.first + partition->graph.count;
        Program graph;
        const char *flaw = read_tables(&graph, &program->graphs[partition->graph.first],
                                       partition->graph.count * sizeof(uint64_t));
        if (flaw)
            return flaw;
        if (partition->symbols.count != count_of(&graph, TABLE_SYMBOLS) ||
            partition->constants.count != graph.header->constant_count)
            return "a partition does not fit its graph";
    }
    return NULL;
}

static bool step_holds(const Program *program, const StepRecord *step) {
    const uint32_t inputs = step->inputs.count, outputs = step->outputs.count;
    switch (step->kind) {
    case STEP_PARTITION: {
        if (step->operand >= count_of(program, TABLE_PARTITIONS))
            return false;
        const Header *graph = graph_of(program, step->operand).header;
        return inputs == graph->inputs.count && outputs == graph->outputs.count;
    }
    case STEP_KERNEL:
        return step->operand < KERNEL_COUNT;
    case STEP_WRITE_SIZES:
        return outputs == 1;
    case STEP_READ_SIZES:
        return inputs == 1;
    case STEP_SET_SIZES:
        return step->symbols.count == step->dims.count;
    case STEP_CHECK:
        return inputs == 1 && step->operand < count_of(program, TABLE_TEXT);
    case STEP_MOVE:
        return inputs == outputs;
    case STEP_BRANCH:
    case STEP_JUMP:
        return inputs == (step->kind == STEP_BRANCH) &&
               step->operand <= count_of(program, TABLE_STEPS);
    default:
        return step->kind == STEP_REQUIRE;
    }
}

const char *program_read(Program *program, const void *data, uint64_t size) {
    const char *flaw = read_tables(program, data, size);
    if (flaw || (flaw = read_partitions(program)))
        return flaw;
    for (uint32_t i = 0; i < count_of(program, TABLE_STEPS); i++)
        if (!step_holds(program, &program->steps[i]))
            return "a step is malformed";
    for (uint32_t i = 0; i < count_of(program, TABLE_SOLUTIONS); i++) {
        const SolutionRecord *solution = &program->solutions[i];
        if (solution->input >= program->header->inputs.count ||
            solution->axis >=
                program->tensors[input_port(program, solution->input)->tensor].shape.count)
            return "a size is read from an axis that no input has";
    }
    for (uint32_t i = 0; i < count_of(program, TABLE_PORTS); i++)
        if (program->ports[i].bounds.count &&
            program->ports[i].bounds.count !=
                3 * program->tensors[program->ports[i].tensor].shape.count)
            return "an input or an output is malformed";
    for (uint32_t i = 0; i < count_of(program, TABLE_STATES); i++)
        if (!program->tensors[program->states[i].initial].constant)
            return "a state has no first value";
    for (uint32_t i = 0; i < count_of(program, TABLE_EXPORTS); i++) {
        const ExportRecord *export = &program->exports[i];
        if (export->constant >= program->header->constant_count ||
            export->sizes.count != program->partitions[export->partition].symbols.count)
            return "an exported partition is malformed";
    }
    return NULL;
}

static bool same_kind(const Program *a, uint32_t in_a, const Program *b, uint32_t in_b) {
    const TensorRecord *x = &a->tensors[in_a], *y = &b->tensors[in_b];
    return x->dtype == y->dtype && x->shape.count == y->shape.count;
}

bool same_signature(const Program *a, const Program *b) {
    const uint32_t inputs = a->header->inputs.count, outputs = a->header->outputs.count;
    bool same = inputs == b->header->inputs.count && outputs == b->header->outputs.count &&
                count_of(a, TABLE_STATES) == count_of(b, TABLE_STATES);
    for (uint32_t i = 0; same && i < inputs; i++)
        same = same_kind(a, input_port(a, i)->tensor, b, input_port(b, i)->tensor);
    for (uint32_t i = 0; same && i < outputs; i++)
        same = same_kind(a, output_port(a, i)->tensor, b, output_port(b, i)->tensor);
    return same;
}
