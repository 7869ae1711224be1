#include "operators/custom.h"

#include <string.h>
#include <unistd.h>

#include "operators/checks.h"
#include "operators/custom_library.h"

typedef struct Custom {
    const nnhal_cpu_kernel *kernel;
    const nnhal_layout *layouts;
    const nnhal_attribute **attributes;
    uint32_t attribute_count;
    nnhal_cpu_needs needs;
    int64_t scratch_offset;
} Custom;

/* What a kernel sees of one tensor. Addresses differ between executions, so it lives in scratch. */
typedef struct Operand {
    nnhal_cpu_tensor tensor;
    int64_t strides[MAX_RANK];
} Operand;

/* A kernel gets the address of `visible`, which leads parallel_for back to the rest. */
typedef struct Invocation {
    nnhal_cpu_call visible;
    const Call *call;
} Invocation;

typedef struct ParallelJob {
    const Invocation *invocation;
    nnhal_cpu_task *task;
    const void *argument;
} ParallelJob;

static int64_t operand_count(const Node *node) {
    return (int64_t)node->input_count + node->output_count;
}

static int64_t description_bytes(const Node *node) {
    return operand_count(node) * (int64_t)(sizeof(Operand) + sizeof(nnhal_cpu_tensor *));
}

/* Fills `memory`, of description_bytes. There is no `call` while the node is checked. */
static nnhal_cpu_call describe(const Node *node, const Call *call, void *memory) {
    const Custom *custom = node->state;
    Operand *operands = memory;
    const nnhal_cpu_tensor **list = (const nnhal_cpu_tensor **)(operands + operand_count(node));
    for (int64_t i = 0; i < operand_count(node); i++) {
        const Tensor *x =
            i < node->input_count ? node->inputs[i] : node->outputs[i - node->input_count];
        dense_strides(x->rank, x->shape, operands[i].strides);
        const int64_t *strides = x->strides ? x->strides : operands[i].strides;
        operands[i].tensor = (nnhal_cpu_tensor){
            .struct_size = sizeof(nnhal_cpu_tensor),
            .dtype = x->dtype,
            .rank = (uint32_t)x->rank,
            .count = x->count,
            .shape = x->shape,
            .strides = call ? strides : NULL,
            .data = call ? address(call, x) : (void *)x->constant,
        };
        list[i] = &operands[i].tensor;
    }
    return (nnhal_cpu_call){
        .struct_size = sizeof(nnhal_cpu_call),
        .input_count = node->input_count,
        .output_count = node->output_count,
        .attribute_count = custom->attribute_count,
        .inputs = list,
        .outputs = list + node->input_count,
        .attributes = custom->attributes,
    };
}

static nnhal_status forward_error(nnhal_status status, nnhal_error *own, nnhal_error *error) {
    own->message[NNHAL_MESSAGE_SIZE - 1] = 0;
    if (status == NNHAL_OK)
        return status;
    return fail(error, status, "%s", *own->message ? own->message : "its kernel gave no reason");
}

static void run_items(const void *argument, int64_t begin, int64_t end, int worker) {
    const ParallelJob *job = argument;
    job->task(&job->invocation->visible, job->argument, begin, end,
              worker_scratch(job->invocation->call, worker));
}

static void share(const nnhal_cpu_call *visible, int64_t count, int64_t cost, nnhal_cpu_task *task,
                  const void *argument) {
    const ParallelJob job = {(const Invocation *)visible, task, argument};
    if (count > 0)
        parallel_for(job.invocation->call->threads, count, clamped(cost, 1, INT32_MAX), run_items,
                     &job);
}

static nnhal_status run_custom(const Call *call) {
    const Custom *custom = call->node->state;
    Invocation invocation = {describe(call->node, call, call->scratch), call};
    invocation.visible.scratch = call->scratch + custom->scratch_offset;
    invocation.visible.parallel_for = share;
    nnhal_error own = {.struct_size = sizeof own};
    return forward_error(custom->kernel->run(&invocation.visible, &own), &own, call->error);
}

static nnhal_status plan_custom(Node *node, Context *context, nnhal_error *error) {
    Custom *custom = node->state;
    (void)context, (void)error;
    reserve_scratch(node, description_bytes(node));
    custom->scratch_offset = reserve_scratch(node, (int64_t)custom->needs.scratch);
    node->worker_scratch = (int64_t)custom->needs.thread_scratch;
    return NNHAL_OK;
}

static Layout custom_layout(const Node *node, uint32_t input) {
    const nnhal_layout layout = ((const Custom *)node->state)->layouts[input];
    return layout == NNHAL_LAYOUT_STRIDED ? LAYOUT_ANY
           : layout == NNHAL_LAYOUT_ROWS  ? LAYOUT_ROWS
                                          : LAYOUT_DENSE;
}

static const Operator custom_operator = {.number = NNHAL_OP_CUSTOM,
                                         .plan = plan_custom,
                                         .run = run_custom,
                                         .required_layout = custom_layout};

static char *copy_text(Region *region, const char *text) {
    return region_copy(region, text, (int64_t)strlen(text) + 1, 1);
}

/* The host's attributes last only for the call of prepare. */
static const nnhal_attribute *copy_attribute(Region *region, const nnhal_attribute *source) {
    nnhal_attribute copy = {sizeof copy, source->kind, copy_text(region, source->name),
                            .count = source->count};
    const void *content = NULL;
    if (source->kind == NNHAL_ATTRIBUTE_INTS)
        content = copy.ints = region_copy(region, source->ints, (int64_t)source->count, 8);
    else if (source->kind == NNHAL_ATTRIBUTE_FLOATS)
        content = copy.floats = region_copy(region, source->floats, (int64_t)source->count, 8);
    else if (source->kind == NNHAL_ATTRIBUTE_STRING)
        content = copy.string = copy_text(region, source->string);
    return copy.name && content ? region_copy(region, &copy, 1, sizeof copy) : NULL;
}

static Custom *copy_operation(Region *region, const nnhal_operation *operation) {
    Custom *custom = region_take(region, 1, sizeof *custom);
    if (!custom ||
        !(custom->layouts = region_copy(region, operation->kernel->layouts, operation->input_count,
                                        sizeof(nnhal_layout))) ||
        !(custom->attributes = region_take(region, operation->attribute_count, sizeof(void *))))
        return NULL;
    custom->attribute_count = operation->attribute_count;
    for (uint32_t i = 0; i < custom->attribute_count; i++)
        if (!(custom->attributes[i] = copy_attribute(region, operation->attributes[i])))
            return NULL;
    return custom;
}

static nnhal_status check_declaration(Check *check) {
    const Node *node = check->node;
    const nnhal_operation *operation = check->operation;
    SUPPORT_ONLY(NNHAL_HAS(nnhal_operation, operation, kernel) && operation->kernel,
                 "no installed package has a kernel of this custom operator for cpu");
    const nnhal_kernel *declared = operation->kernel;
    REQUIRE(operation->domain && operation->name && node->input_count &&
                NNHAL_HAS(nnhal_kernel, declared, layouts) && declared->path && declared->layouts,
            "the custom operation is incomplete");
    for (uint32_t i = 0; i < node->input_count; i++)
        SUPPORT_ONLY(!node->inputs[i]->quantization, "its kernel takes no quantized tensors");
    for (uint32_t i = 0; i < node->output_count; i++)
        SUPPORT_ONLY(!node->outputs[i]->quantization, "its kernel gives no quantized tensors");
    const nnhal_dtype dtype = node->inputs[0]->dtype;
    SUPPORT_ONLY(declared->dtypes & DTYPE_BIT(dtype), "no kernel for %s", dtype_name(dtype));
    SUPPORT_ONLY(access(declared->path, F_OK) == 0, "its kernel is not built: no %s",
                 declared->path);
    return NNHAL_OK;
}

nnhal_status check_custom(Graph *graph, Check *check) {
    Node *node = check->node;
    const nnhal_cpu_kernel *kernel;
    TRY(check_declaration(check));
    TRY(find_custom_kernel(check->operation, &kernel, check->error));
    Custom *custom = node->state = copy_operation(&graph->region, check->operation);
    void *memory = region_take(&graph->region, description_bytes(node), 1);
    if (!custom || !memory)
        return out_of_memory(check->error, "the graph");
    node->op = &custom_operator;
    custom->kernel = kernel;
    custom->needs.struct_size = sizeof custom->needs;
    if (kernel->check) {
        const nnhal_cpu_call call = describe(node, NULL, memory);
        nnhal_error own = {.struct_size = sizeof own};
        TRY(forward_error(kernel->check(&call, &custom->needs, &own), &own, check->error));
    }
    SUPPORT_ONLY((custom->needs.scratch | custom->needs.thread_scratch) < (uint64_t)MAX_ELEMENTS,
                 "its kernel asks for more scratch than there can be");
    return NNHAL_OK;
}
