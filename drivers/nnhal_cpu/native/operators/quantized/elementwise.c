/* Elementwise operators. A function of one tensor of bytes becomes a table before it runs. */
#include "operators/quantized/elementwise.h"

#include <stdalign.h>
#include <string.h>

#include "operators/iterator.h"
#include "operators/quantized/families.h"

enum { BUFFER = 1024, TABLE_CHUNK = 4096, SHORT_ROW = 32, JOINED_ROWS = 16 };

/* Has the plain operator check the node as one of float32 tensors, and choose its function. */
static nnhal_status check_as_real(Check *check) {
    Node *node = check->node;
    Tensor tensors[3], *inputs[] = {&tensors[1], &tensors[2]};
    for (uint32_t i = 0; i <= node->input_count; i++) {
        const Tensor *given = i ? node->inputs[i - 1] : node->outputs[0];
        tensors[i] = (Tensor){real_dtype(given), given->rank, given->shape, .count = given->count};
    }
    Node real = {.op = plain_operator(node->number),
                 .number = node->number,
                 .input_count = node->input_count,
                 .output_count = 1,
                 .inputs = inputs,
                 .outputs = (Tensor *[]){tensors},
                 .state = node->state};
    Check inner = {&real, check->operation, 0, check->error};
    TRY(real.op->check(&inner));
    check->read = inner.read;
    node->overwrites = real.overwrites;
    ((QuantizedElementwise *)node->state)->activation = real.activation;
    return NNHAL_OK;
}

static nnhal_status check_quantized_elementwise(Check *check) {
    const Node *node = check->node;
    TRY(check_as_real(check));
    for (uint32_t i = 0; i < node->input_count; i++)
        TRY(support_per_tensor(check, node->inputs[i], WRITTEN_TYPES, "an input"));
    return support_per_tensor(check, node->outputs[0], WRITTEN_TYPES, "the output");
}

static Plane plane_at(Plane plane, int64_t row, int64_t column) {
    plane.data +=
        (row * plane.stride + (plane.repeats ? 0 : column)) * storage_size(plane.quant.storage);
    return plane;
}

static void map_unary(const QuantizedElementwise *state, const Kernels *floats,
                      const QuantizedKernels *kernels, const Plane *planes, int64_t rows,
                      int64_t columns) {
    alignas(CACHE_LINE) float reals[BUFFER];
    const Plane buffer = float_plane(reals, 0);
    const size_t kernel = state->elementwise.kernel;
    Loop *loop = kernel ? *(Loop *const *)((const char *)floats + kernel) : state->elementwise.loop;
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t column = 0; column < columns; column += BUFFER) {
            const int64_t count = lesser(BUFFER, columns - column);
            const Plane out = plane_at(planes[0], row, column),
                        x = plane_at(planes[1], row, column);
            kernels->requantize(&buffer, &x, 1, count);
            if (loop)
                loop(count, reals, (const void *[]){reals});
            floats->activate(&state->activation, reals, reals, 1, count, count);
            kernels->requantize(&out, &buffer, 1, count);
        }
    }
}

void map_planes(const Node *node, const Kernels *floats, const QuantizedKernels *kernels,
                const Plane *planes, int64_t rows, int64_t columns) {
    if (node->number == NNHAL_OP_QUANTIZE)
        kernels->requantize(&planes[0], &planes[1], rows, columns);
    else if (node->input_count == 1)
        map_unary(node->state, floats, kernels, planes, rows, columns);
    else
        kernels->combine_planes(*(const Binary *)node->op->detail, &planes[0], &planes[1],
                                &planes[2], rows, columns);
}

typedef struct Job {
    const Call *call;
    Plane planes[3];
} Job;

/* Short rows, such as the colours of a pixel, fill whole vectors once several are joined. An
 * operand that is the same for all of them is copied as often. Gives the rows that it has covered.
 */
static int64_t map_joined_rows(Job job, int operands, int64_t rows, int64_t columns) {
    alignas(CACHE_LINE) char copies[2][JOINED_ROWS * SHORT_ROW * sizeof(float)];
    for (int i = 0; i < operands; i++) {
        Plane *plane = &job.planes[i];
        const int64_t bytes = columns * storage_size(plane->quant.storage);
        if (plane->repeats ? plane->stride != 0 : plane->stride && plane->stride != columns)
            return 0;
        if (!plane->repeats && !plane->stride) {
            for (int row = 0; row < JOINED_ROWS; row++)
                memcpy(copies[i - 1] + row * bytes, plane->data, bytes);
            plane->data = copies[i - 1];
        }
        plane->stride *= JOINED_ROWS;
    }
    map_planes(job.call->node, job.call->kernels, job.call->context->quantized, job.planes,
               rows / JOINED_ROWS, columns * JOINED_ROWS);
    return rows / JOINED_ROWS * JOINED_ROWS;
}

static void map_tile(const void *argument, const Iterator *iterator, const int64_t *offsets,
                     int64_t rows, int64_t columns) {
    Job job = *(const Job *)argument;
    bool runs = true;
    for (int i = 0; i < iterator->operands; i++) {
        Plane *plane = &job.planes[i];
        plane->data += offsets[i] * storage_size(plane->quant.storage);
        plane->stride = row_stride(iterator, i);
        plane->repeats = !column_stride(iterator, i);
        runs &= plane->repeats || column_stride(iterator, i) == 1;
    }
    const Call *call = job.call;
    if (runs) {
        if (columns < SHORT_ROW && rows >= 2 * JOINED_ROWS) {
            const int64_t done = map_joined_rows(job, iterator->operands, rows, columns);
            if (!(rows -= done))
                return;
            for (int i = 0; i < iterator->operands; i++)
                job.planes[i] = plane_at(job.planes[i], done, 0);
        }
        map_planes(call->node, call->kernels, call->context->quantized, job.planes, rows, columns);
        return;
    }
    /* A view whose last axis has one element leaves a strided one last. */
    for (int64_t row = 0; row < rows; row++) {
        Plane planes[3];
        for (int i = 0; i < iterator->operands; i++) {
            planes[i] = plane_at(job.planes[i], row, 0);
            planes[i].stride = column_stride(iterator, i);
        }
        map_planes(call->node, call->kernels, call->context->quantized, planes, columns, 1);
    }
}

static nnhal_status run_quantized_elementwise(const Call *call) {
    const Node *node = call->node;
    const Elementwise *elementwise = node->state;
    Job job = {call, {plane_of(node->outputs[0], output(call, 0), 0)}};
    Iterator iterator;
    iterator.operands = 1 + (int)node->input_count;
    dense_strides(elementwise->rank, elementwise->shape, iterator.strides[0]);
    for (uint32_t i = 0; i < node->input_count; i++) {
        job.planes[1 + i] = plane_of(node->inputs[i], input(call, i), 0);
        broadcast_strides(node->inputs[i], elementwise->rank, iterator.strides[1 + i]);
    }
    coalesce_axes(&iterator, elementwise->rank, elementwise->shape);
    for_each_tile(&iterator, call->threads, elementwise->cost + (node->input_count == 1 ? 16 : 2),
                  map_tile, &job);
    return NNHAL_OK;
}

static Layout required_layout(const Node *node, uint32_t input) {
    (void)node, (void)input;
    return LAYOUT_RUNS;
}

static nnhal_status plan_table(Node *node, Context *context, nnhal_error *error) {
    (void)context, (void)error;
    build_table(&((QuantizedElementwise *)node->state)->table,
                quant_params_of(node->inputs[0]).flip, quant_params_of(node->outputs[0]).flip);
    return NNHAL_OK;
}

static void look_up_chunks(const void *argument, int64_t begin, int64_t end, int worker) {
    const Call *call = argument;
    const int64_t first = begin * TABLE_CHUNK;
    const int64_t count = lesser(end * TABLE_CHUNK, call->node->outputs[0]->count) - first;
    (void)worker;
    call->context->quantized->look_up(
        &((const QuantizedElementwise *)call->node->state)->table.stored,
        (uint8_t *)output(call, 0) + first, (const uint8_t *)input(call, 0) + first, 1, count,
        count);
}

static nnhal_status run_table(const Call *call) {
    parallel_for(call->threads, ceil_div(call->node->outputs[0]->count, TABLE_CHUNK),
                 TABLE_CHUNK / 8, look_up_chunks, call);
    return NNHAL_OK;
}

const Operator table_operator = {.flags = MIXES_SIGNS, .plan = plan_table, .run = run_table};

#define POINTWISE(name, arity, binary)                                                             \
    {NNHAL_OP_##name,                                                                              \
     arity,                                                                                        \
     arity,                                                                                        \
     1,                                                                                            \
     FLOATS,                                                                                       \
     .flags = MIXES_SIGNS | IS_ELEMENTWISE,                                                        \
     .state_size = sizeof(QuantizedElementwise),                                                   \
     .detail = binary,                                                                             \
     .check = check_quantized_elementwise,                                                         \
     .run = run_quantized_elementwise,                                                             \
     .required_layout = required_layout}
#define UNARY(name) POINTWISE(name, 1, NULL)
#define BINARY(name) POINTWISE(name, 2, &(const Binary){BINARY_##name})

const Operator quantized_elementwise_operators[] = {BINARY(ADD),
                                                    BINARY(SUB),
                                                    BINARY(MUL),
                                                    BINARY(DIV),
                                                    BINARY(MAXIMUM),
                                                    BINARY(MINIMUM),
                                                    BINARY(PRELU),
                                                    UNARY(NEG),
                                                    UNARY(ABS),
                                                    UNARY(SIGN),
                                                    UNARY(FLOOR),
                                                    UNARY(CEIL),
                                                    UNARY(ROUND),
                                                    UNARY(TRUNC),
                                                    UNARY(EXP),
                                                    UNARY(EXPM1),
                                                    UNARY(LOG),
                                                    UNARY(LOG1P),
                                                    UNARY(SQRT),
                                                    UNARY(RSQRT),
                                                    UNARY(TANH),
                                                    UNARY(ERF),
                                                    UNARY(SIN),
                                                    UNARY(COS),
                                                    UNARY(TAN),
                                                    UNARY(ASIN),
                                                    UNARY(ACOS),
                                                    UNARY(ATAN),
                                                    UNARY(SINH),
                                                    UNARY(COSH),
                                                    UNARY(ASINH),
                                                    UNARY(ACOSH),
                                                    UNARY(ATANH),
                                                    UNARY(CLAMP),
                                                    UNARY(HARD_SIGMOID),
                                                    UNARY(LEAKY_RELU),
                                                    UNARY(ELU),
                                                    UNARY(SIGMOID),
                                                    UNARY(SILU),
                                                    UNARY(HARD_SWISH),
                                                    UNARY(SOFTPLUS),
                                                    UNARY(GELU),
                                                    {0}};
