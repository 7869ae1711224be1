#include "operators/broadcasting.h"

#include <stdalign.h>

#include "loops/loops.h"
#include "operators/iterator.h"

/* An operand that is not dense is gathered, this many elements at a time. Short rows are gathered
 * several at once, which spares a call for each. */
enum { BUFFER_ELEMENTS = 512, SHORT_ROW = 128 };

nnhal_status check_elementwise(Check *check, nnhal_dtype dtype) {
    Node *node = check->node;
    Elementwise *elementwise = node->state;
    int64_t shape[MAX_RANK];
    for (uint32_t i = 0; i < node->input_count; i++)
        TRY(broadcast_with(check, &elementwise->rank, shape, node->inputs[i]->rank,
                           node->inputs[i]->shape));
    elementwise->shape = node->outputs[0]->shape;
    elementwise->operands = (int)node->input_count;
    node->overwrites = (1u << node->input_count) - 1;
    return require_output(check, 0, dtype, elementwise->rank, shape);
}

typedef struct Job {
    const Call *call;
    Loop *loop;
    char *data[MAX_OPERANDS]; /* the output, then the inputs */
    int64_t sizes[MAX_OPERANDS];
} Job;

typedef struct Buffer {
    alignas(CACHE_LINE) uint64_t elements[BUFFER_ELEMENTS];
    const char *source;
    int64_t count;
} Buffer;

static const void *densely(const Job *job, const Iterator *iterator, int operand,
                           const char *source, int64_t rows, int64_t columns, Buffer *buffer) {
    const int64_t down = rows > 1 ? row_stride(iterator, operand) : 0;
    const int64_t across = column_stride(iterator, operand), count = rows * columns;
    if (across == 1 && (rows == 1 || down == columns))
        return source;
    if (source == buffer->source && count <= buffer->count)
        return buffer->elements;
    buffer->source = source;
    buffer->count = count;
    if (!down && !across && job->sizes[operand] == FLOAT_BYTES)
        job->call->kernels->fill((float *)buffer->elements, (const float *)source, count);
    else
        copy_2d(job->sizes[operand], rows, columns, buffer->elements, columns, 1, source, down,
                across);
    return buffer->elements;
}

static void map_tile(const void *argument, const Iterator *iterator, const int64_t *offsets,
                     int64_t rows, int64_t columns) {
    const Job *job = argument;
    const Activation *activation = &job->call->node->activation;
    Buffer buffers[MAX_OPERANDS - 1];
    int64_t most_columns = columns;
    for (int i = 1; i < iterator->operands; i++) {
        buffers[i - 1].source = NULL;
        most_columns = column_stride(iterator, i) == 1 ? most_columns : BUFFER_ELEMENTS;
    }
    const int64_t most_rows = columns <= SHORT_ROW ? BUFFER_ELEMENTS / columns : 1;
    for (int64_t row = 0; row < rows; row += most_rows) {
        for (int64_t column = 0; column < columns; column += most_columns) {
            const int64_t height = lesser(most_rows, rows - row);
            const int64_t width = lesser(most_columns, columns - column);
            const void *at[MAX_OPERANDS] = {0};
            for (int i = 0; i < iterator->operands; i++) {
                const int64_t offset = offsets[i] + row * row_stride(iterator, i) +
                                       column * column_stride(iterator, i);
                at[i] = job->data[i] + offset * job->sizes[i];
                if (i)
                    at[i] = densely(job, iterator, i, at[i], height, width, &buffers[i - 1]);
            }
            if (job->loop)
                job->loop(height * width, (void *)at[0], at + 1);
            if (activation->function != FUNCTION_NONE)
                job->call->kernels->activate(activation, (float *)at[0], at[job->loop ? 0 : 1], 1,
                                             height * width, 0);
        }
    }
}

static Job job_of(const Call *call) {
    const Node *node = call->node;
    const Elementwise *elementwise = node->state;
    Job job = {call, elementwise->loop, {output(call, 0)}, {dtype_size(node->outputs[0]->dtype)}};
    if (elementwise->kernel)
        job.loop = *(Loop *const *)((const char *)call->kernels + elementwise->kernel);
    for (int i = 0; i < elementwise->operands; i++) {
        job.data[1 + i] = address(call, node->inputs[i]);
        job.sizes[1 + i] = dtype_size(node->inputs[i]->dtype);
    }
    return job;
}

nnhal_status run_elementwise(const Call *call) {
    const Node *node = call->node;
    const Elementwise *elementwise = node->state;
    const Job job = job_of(call);
    Iterator iterator;
    iterator.operands = 1 + elementwise->operands;
    dense_strides(elementwise->rank, elementwise->shape, iterator.strides[0]);
    for (int i = 0; i < elementwise->operands; i++)
        broadcast_strides(node->inputs[i], elementwise->rank, iterator.strides[1 + i]);
    coalesce_axes(&iterator, elementwise->rank, elementwise->shape);
    const int64_t cost = elementwise->cost + (node->activation.function > FUNCTION_CLAMP ? 10 : 0);
    for_each_tile(&iterator, call->threads, cost, map_tile, &job);
    return NNHAL_OK;
}

static void map_band(const Call *call, Range rows) {
    const Window *w = &((const ImageElementwise *)call->node->state)->window;
    const int64_t channels = w->channels, first = rows.begin * w->sizes[WIDTH] * channels;
    int64_t strides[4];
    broadcast_strides(call->node->inputs[1], 4, strides);
    const Job job = job_of(call);
    const Iterator iterator = {2, 3, .strides = {{channels, 1}, {channels, 1}, {0, strides[3]}}};
    map_tile(&job, &iterator, (int64_t[]){first, first, rows.begin / w->sizes[HEIGHT] * strides[0]},
             (rows.end - rows.begin) * w->sizes[WIDTH], channels);
}

static bool can_chain(const Tensor *image, const Tensor *terms, int64_t count) {
    int64_t strides[4];
    broadcast_strides(terms, 4, strides);
    return image->rank == 4 && image->count == count && !image->strides && !strides[1] &&
           !strides[2];
}

nnhal_status plan_image_elementwise(Node *node, Context *context, nnhal_error *error) {
    ImageElementwise *m = node->state;
    Tensor *first = node->inputs[0], *second = node->inputs[1];
    const int64_t *shape = m->elementwise.shape, count = node->outputs[0]->count;
    const bool commutes = node->number == NNHAL_OP_ADD || node->number == NNHAL_OP_MUL;
    (void)context, (void)error;
    if (m->elementwise.rank != 4 || !m->elementwise.kernel)
        return NNHAL_OK;
    if (!can_chain(first, second, count)) {
        if (!commutes || !can_chain(second, first, count))
            return NNHAL_OK;
        node->inputs[0] = second;
        node->inputs[1] = first;
    }
    m->window = (Window){shape[0],
                         shape[3],
                         shape[3],
                         shape[3],
                         .sizes = {1, shape[1], shape[2]},
                         .out_sizes = {1, shape[1], shape[2]},
                         .taps = {1, 1, 1},
                         .strides = {1, 1, 1},
                         .dilations = {1, 1, 1}};
    m->bands = (Bands){&m->window, map_band};
    node->bands = &m->bands;
    return NNHAL_OK;
}
