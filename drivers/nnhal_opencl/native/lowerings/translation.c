/* Floats of 16 bits are computed with as float32, and stay so between operations. They are rounded
 * by a Cast, as outputs, and for a kernel that reads them as stored. */
#include "lowerings/translation.h"

#include "lowerings/lowerings.h"

static Operand *widened(Plan *plan, Operand *x) {
    if (!x->wide && (x->wide = ocl_take(plan, 1, sizeof *x))) {
        *x->wide = (Operand){.dtype = NNHAL_FLOAT32,
                             .rank = x->rank,
                             .shape = x->shape,
                             .count = x->count,
                             .tensor = x->tensor,
                             .readers = x->readers};
        if (!x->unrounded && !x->tensor->constant_id)
            ocl_convert(plan, x, x->wide);
    }
    return x->wide ? x->wide : x;
}

static Operand *stored(Plan *plan, Operand *x) {
    if (x->unrounded && x->wide && !x->storage)
        ocl_convert(plan, x->wide, x);
    return x;
}

/* The letter of the input or output `index`, or 0 if there is no such operand. */
static char letter_at(const char *letters, uint32_t index) {
    for (; *letters && *letters != '>'; letters++) {
        if (*letters == '*')
            return letters[-1];
        if (*letters != '?' && index-- == 0)
            return *letters;
    }
    return 0;
}

static bool fits(char letter, nnhal_dtype dtype, nnhal_dtype common) {
    const bool small_float = dtype == NNHAL_FLOAT32 || is_half(dtype);
    switch (letter) {
    case 'T':
        return dtype == common;
    case 'M':
        return dtype == common || dtype == NNHAL_BOOL;
    case 'B':
        return dtype == NNHAL_BOOL;
    case 'I':
        return dtype == NNHAL_INT32 || dtype == NNHAL_INT64;
    case 'L':
        return dtype == NNHAL_INT64;
    case 'F':
        return dtype == NNHAL_FLOAT32;
    case 'U':
        return dtype == NNHAL_UINT8;
    case 'S':
        return small_float;
    case 'Z':
        return small_float || dtype == NNHAL_UINT8;
    default:
        return letter == 'A';
    }
}

static int operand_count(const Node *node) {
    return node->input_count + node->operation->output_count;
}

static char letter_of(const Node *node, const OperatorRow *row, int index) {
    return index < node->input_count
               ? letter_at(row->operands, index)
               : letter_at(strchr(row->operands, '>') + 1, index - node->input_count);
}

static void check_limits(Node *node, const OperatorRow *row, const Operand *x) {
    const bool retypes = row->lower == ocl_retype;
    const bool only_moves = row->moves && row->lower != ocl_cast;
    ONLY_IF(node, nnhal_dtype_size(x->dtype), "the element type %d is unknown", x->dtype);
    ONLY_IF(node, x->rank <= MAX_RANK, "the rank is above %d", MAX_RANK);
    ONLY_IF(node, !x->tensor->quantization || retypes,
            "quantized tensors are only converted, not computed with");
    ONLY_IF(node, x->dtype != NNHAL_FLOAT64 || node->plan->limits->doubles || only_moves,
            "the device has no float64");
    /* Strides must fit 32 bits even where a tensor is empty. */
    int64_t extent = 1;
    for (int axis = 0; axis < x->rank; axis++)
        extent *= greater(x->shape[axis], 1);
    if (extent > MOST_ELEMENTS)
        ocl_scratch(node->plan, extent, x->dtype);
}

static void check_types(Node *node, const OperatorRow *row) {
    const int least = strcspn(row->operands, "?*>");
    const size_t outputs = strlen(strchr(row->operands, '>') + 1);
    REQUIRE(node, node->input_count >= least && node->operation->output_count == outputs,
            "it has the wrong number of operands");
    nnhal_dtype common = 0;
    for (int i = 0; i < operand_count(node); i++) {
        const char letter = letter_of(node, row, i);
        REQUIRE(node, letter, "it has too many inputs");
        common = !common && letter == 'T' ? node->inputs[i]->dtype : common;
        REQUIRE(node,
                fits(letter, node->inputs[i]->dtype, common) &&
                    (!common || row->dtypes >> common & 1),
                "operand %d has the wrong element type", i + 1);
    }
}

static void choose_forms(Node *node, const OperatorRow *row) {
    bool widens = !row->moves;
    for (int i = 0; i < node->input_count; i++)
        widens |= node->inputs[i]->unrounded;
    for (int i = 0; i < operand_count(node); i++) {
        Operand *x = node->inputs[i];
        const char letter = letter_of(node, row, i);
        if (widens && is_half(x->dtype) && (letter == 'T' || letter == 'M')) {
            x->unrounded |= i >= node->input_count;
            node->inputs[i] = widened(node->plan, x);
        } else if (i < node->input_count) {
            stored(node->plan, x);
        }
    }
}

static void lower_node(Node *node) {
    static const OperatorRow custom = {.name = "CUSTOM", .lower = ocl_custom, .operands = "A*>A*"};
    const nnhal_operation *operation = node->operation;
    const OperatorRow *row = node->number == NNHAL_OP_CUSTOM ? &custom : ocl_operators;
    while (row->lower && row->number != node->number)
        row++;
    ONLY_IF(node, row->lower, "the device has no operator that computes %.100s", operation->name);
    node->name = row->name;
    for (int i = 0; i < operand_count(node); i++)
        check_limits(node, row, node->inputs[i]);
    if (row != &custom && !has_failed(node->plan))
        check_types(node, row);
    if (!has_failed(node->plan))
        choose_forms(node, row);
    if (!has_failed(node->plan))
        row->lower(node);
    for (uint32_t i = 0; i < operation->attribute_count && row != &custom; i++)
        ONLY_IF(node, i < 64 && node->attributes_read >> i & 1, "the attribute %.100s is unknown",
                operation->attributes[i]->name);
    /* So that one which is too large for the device is refused, even if no step writes it. */
    for (uint32_t i = 0; i < operation->output_count; i++)
        ocl_storage(node->plan, node->outputs[i]);
}

static void lower(Plan *plan, const nnhal_graph *graph, Operand *operands, uint32_t index) {
    const nnhal_operation *operation = graph->operations[index];
    const uint32_t inputs = operation->input_count, outputs = operation->output_count;
    plan->operation = index;
    Operand **list = ocl_take(plan, (int64_t)inputs + outputs, sizeof *list);
    if (!list)
        return;
    for (uint32_t i = 0; i < inputs + outputs; i++)
        list[i] = &operands[i < inputs ? operation->inputs[i] : operation->outputs[i - inputs]];
    lower_node(&(Node){plan, operation, operation->number, NULL, inputs, list, list + inputs, 0});
}

/* One for each of the graph's tensors, or NULL. */
static Operand *begin(Plan *plan, const nnhal_graph *graph) {
    plan->operation = -1;
    if (nnhal_check_graph(graph, &plan->failure) != NNHAL_OK)
        return NULL;
    Operand *operands = ocl_take(plan, graph->tensor_count, sizeof *operands);
    plan->fault_texts = ocl_take(plan, graph->operation_count, sizeof *plan->fault_texts);
    plan->inputs = ocl_take(plan, plan->input_count = graph->input_count, sizeof *plan->inputs);
    plan->outputs = ocl_take(plan, plan->output_count = graph->output_count, sizeof *plan->outputs);
    plan->in_place = ocl_take(plan, graph->output_count, sizeof *plan->in_place);
    if (has_failed(plan))
        return NULL;
    for (uint32_t i = 0; i < graph->tensor_count; i++) {
        const nnhal_tensor *x = graph->tensors[i];
        operands[i] = (Operand){x->dtype, x->rank, x->shape, nnhal_element_count(x), .tensor = x};
    }
    for (uint32_t i = 0; i < graph->operation_count; i++)
        for (uint32_t k = 0; k < graph->operations[i]->input_count; k++)
            operands[graph->operations[i]->inputs[k]].readers++;
    for (uint32_t i = 0; i < graph->output_count; i++)
        operands[graph->outputs[i]].readers++;
    return operands;
}

/* An output may be the host's own memory, so it cannot be another tensor under a new shape. */
static Storage *output_storage(Plan *plan, Operand *y) {
    Storage *storage = ocl_storage(plan, stored(plan, y));
    if (storage->kind != STORAGE_SCRATCH || storage->lasting)
        ocl_copy_whole(plan, y, storage = ocl_scratch(plan, y->count, y->dtype));
    storage->lasting = true;
    return storage;
}

static nnhal_status outcome(const Plan *plan, nnhal_error *error) {
    const nnhal_error *failure = &plan->failure;
    return has_failed(plan)
               ? nnhal_fail(error, failure->code, failure->operation, "%s", failure->message)
               : NNHAL_OK;
}

static int32_t source_of(const nnhal_graph *graph, uint32_t tensor) {
    for (uint32_t i = graph->operation_count; i-- > 0;)
        for (uint32_t k = 0; k < graph->operations[i]->output_count; k++)
            if (graph->operations[i]->outputs[k] == tensor)
                return i;
    return -1;
}

nnhal_status ocl_translate(Plan *plan, const nnhal_graph *graph, nnhal_error *error) {
    Operand *operands = begin(plan, graph);
    for (uint32_t i = 0; i < graph->operation_count && !has_failed(plan); i++)
        lower(plan, graph, operands, i);
    for (uint32_t i = 0; i < graph->input_count && !has_failed(plan); i++)
        (plan->inputs[i] = ocl_storage(plan, &operands[graph->inputs[i]]))->lasting = true;
    for (uint32_t i = 0; i < graph->output_count && !has_failed(plan); i++) {
        plan->operation = source_of(graph, graph->outputs[i]);
        plan->outputs[i] = output_storage(plan, &operands[graph->outputs[i]]);
    }
    if (plan->fault)
        plan->fault->lasting = true;
    if (!has_failed(plan))
        ocl_plan_memory(plan);
    return outcome(plan, error);
}

nnhal_status ocl_answer_support(const Limits *limits, const nnhal_graph *graph,
                                nnhal_support *const *answers, nnhal_error *error) {
    Plan plan = {.limits = limits};
    Operand *operands = begin(&plan, graph);
    for (uint32_t i = 0; i < graph->operation_count && !has_failed(&plan); i++) {
        lower(&plan, graph, operands, i);
        answers[i]->supported = !has_failed(&plan);
        if (plan.failure.code == NNHAL_UNSUPPORTED || plan.failure.code == NNHAL_OUT_OF_MEMORY) {
            strcpy(answers[i]->reason, plan.failure.message);
            plan.failure.code = NNHAL_OK;
        }
    }
    region_release(&plan.region);
    return outcome(&plan, error);
}
