/* Turns one operation into one instruction. Linear, ReduceMean and Reshape have none of their own:
 * they are a convolution, an average pool and a clamp on tensors viewed in another shape. */
#include <math.h>

#include "sample.h"

/* The width of the device's registers for a window, a stride or a padding. */
enum { MAX_GEOMETRY = INT32_MAX };

static const char malformed[] = "its operands and attributes do not fit each other";

typedef struct source {
    const nnhal_operation *operation;
    const nnhal_tensor *x[HW_MAX_INPUTS], *y;
} source;

static void view(hw_operand *operand, int64_t n, int64_t h, int64_t w, int64_t c) {
    memcpy(operand->shape, (int64_t[]){n, h, w, c}, sizeof operand->shape);
}

static int64_t count_of(const nnhal_tensor *tensor) { return (int64_t)nnhal_element_count(tensor); }

static bool read_pair(const source *s, const char *name, int64_t least, int64_t *pair) {
    return nnhal_read_ints(s->operation, name, 2, pair) && least <= pair[0] && least <= pair[1] &&
           pair[0] <= MAX_GEOMETRY && pair[1] <= MAX_GEOMETRY;
}

/* Reads how the window moves, and checks the output's shape against that. */
static bool slide(const source *s, hw_instruction *in, int64_t channels) {
    int64_t after[2], shape[] = {s->x[0]->shape[0], 0, 0, channels};
    if (!read_pair(s, "strides", 1, in->strides) || !read_pair(s, "dilations", 1, in->dilations) ||
        !read_pair(s, "before", 0, in->before) || !read_pair(s, "after", 0, after))
        return false;
    for (int axis = 0; axis < 2; axis++) {
        int64_t last = s->x[0]->shape[axis + 1] + in->before[axis] + after[axis] - 1;
        if (in->window[axis] - 1 > last / in->dilations[axis])
            return false;
        last -= (in->window[axis] - 1) * in->dilations[axis];
        shape[axis + 1] = last / in->strides[axis] + 1;
    }
    return nnhal_has_shape(s->y, 4, shape);
}

static bool bias_fits(const source *s) {
    return !s->x[2] || nnhal_has_shape(s->x[2], 1, s->x[1]->shape);
}

static const char *conv(const source *s, hw_instruction *in) {
    if (s->x[0]->rank != 4)
        return "only two spatial axes are supported";
    const int64_t *weights = s->x[1]->shape, channels = s->x[0]->shape[3];
    int64_t groups;
    if (s->x[1]->rank != 4 || !nnhal_read_ints(s->operation, "groups", 1, &groups) ||
        channels % weights[3] || groups != channels / weights[3] || weights[0] % groups)
        return malformed;
    memcpy(in->window, weights + 1, sizeof in->window);
    return bias_fits(s) && slide(s, in, weights[0]) ? NULL : malformed;
}

static const char *linear(const source *s, hw_instruction *in) {
    const nnhal_tensor *x = s->x[0], *weights = s->x[1], *y = s->y;
    if (!x->rank || weights->rank != 2 || y->rank != x->rank || !bias_fits(s))
        return malformed;
    int64_t outputs = weights->shape[0], depth = weights->shape[1];
    if (nnhal_trailing_size(x, 0) != depth || nnhal_trailing_size(y, 0) != outputs ||
        memcmp(x->shape, y->shape, (x->rank - 1) * sizeof *x->shape))
        return malformed;
    view(&in->inputs[0], count_of(x) / depth, 1, 1, depth);
    view(&in->inputs[1], outputs, 1, 1, depth);
    view(&in->output, count_of(x) / depth, 1, 1, outputs);
    return NULL;
}

static const char *pool(const source *s, hw_instruction *in) {
    if (s->x[0]->rank != 4)
        return "only two spatial axes are supported";
    if (in->opcode == HW_AVERAGE_POOL && !(read_pair(s, "counted_before", 0, in->counted_before) &&
                                           read_pair(s, "counted_after", 0, in->counted_after)))
        return malformed;
    return read_pair(s, "window", 1, in->window) && slide(s, in, s->x[0]->shape[3]) ? NULL
                                                                                    : malformed;
}

static const char *mean(const source *s, hw_instruction *in) {
    const nnhal_tensor *x = s->x[0];
    const nnhal_attribute *axes = nnhal_find_attribute(s->operation, "axes", NNHAL_ATTRIBUTE_INTS);
    int64_t keep, shape[4], outer = 1;
    if (!axes || !nnhal_read_ints(s->operation, "keep_dims", 1, &keep))
        return malformed;
    uint32_t rank = 0, reduced = 0;
    for (uint32_t axis = 0; axis < x->rank; axis++) {
        bool gone = reduced < axes->count && axes->ints[reduced] == axis;
        if (gone && reduced && axes->ints[reduced - 1] != axis - 1)
            return "only neighbouring axes can be reduced";
        reduced += gone;
        outer *= reduced ? 1 : x->shape[axis];
        in->window[0] *= gone ? x->shape[axis] : 1;
        if (!gone || keep)
            shape[rank++] = gone ? 1 : x->shape[axis];
    }
    view(&in->inputs[0], outer, in->window[0], 1, count_of(s->y) / outer);
    view(&in->output, outer, 1, 1, count_of(s->y) / outer);
    return reduced == axes->count && nnhal_has_shape(s->y, rank, shape) ? NULL : malformed;
}

static const char *binary(const source *s, hw_instruction *in) {
    (void)in;
    return nnhal_is_broadcast(s->y, s->x[0], s->x[1]) ? NULL : malformed;
}

static const char *clamp(const source *s, hw_instruction *in) {
    bool bounded = nnhal_read_float(s->operation, "low", &in->low) &&
                   nnhal_read_float(s->operation, "high", &in->high);
    return bounded && nnhal_has_shape(s->y, s->x[0]->rank, s->x[0]->shape) ? NULL : malformed;
}

static const char *reshape(const source *s, hw_instruction *in) {
    int64_t shape[4];
    memcpy(in->inputs[0].shape, in->output.shape, sizeof shape);
    bool told = nnhal_read_ints(s->operation, "shape", s->y->rank, shape) &&
                nnhal_has_shape(s->y, s->y->rank, shape);
    return told && count_of(s->y) == count_of(s->x[0]) ? NULL : malformed;
}

static const struct lowering {
    nnhal_operator number;
    uint32_t opcode, least_inputs, most_inputs;
    const char *(*apply)(const source *s, hw_instruction *in);
} lowerings[] = {
    {NNHAL_OP_CONV, HW_CONVOLVE, 2, 3, conv},
    {NNHAL_OP_LINEAR, HW_CONVOLVE, 2, 3, linear},
    {NNHAL_OP_MAX_POOL, HW_MAX_POOL, 1, 1, pool},
    {NNHAL_OP_AVERAGE_POOL, HW_AVERAGE_POOL, 1, 1, pool},
    {NNHAL_OP_REDUCE_MEAN, HW_AVERAGE_POOL, 1, 1, mean},
    {NNHAL_OP_ADD, HW_ADD, 2, 2, binary},
    {NNHAL_OP_SUB, HW_SUB, 2, 2, binary},
    {NNHAL_OP_MUL, HW_MUL, 2, 2, binary},
    {NNHAL_OP_CLAMP, HW_CLAMP, 1, 1, clamp},
    {NNHAL_OP_RESHAPE, HW_CLAMP, 1, 1, reshape},
};

static const char *describe(const nnhal_tensor *tensor, bool is_bias, hw_operand *operand) {
    const nnhal_quantization *q = tensor->quantization;
    if (tensor->dtype == NNHAL_FLOAT32)
        return "float32 runs only as float16, with precision=relaxed";
    if (q ? tensor->dtype != NNHAL_INT8 && !(tensor->dtype == NNHAL_INT32 && is_bias)
          : tensor->dtype != NNHAL_FLOAT16)
        return "only float16 and quantized int8 are supported";
    if (tensor->rank > 4 || !count_of(tensor))
        return "only tensors of up to 4 axes, none of them empty, are supported";
    if (q && q->count > 1 && (q->axis != 0 || !tensor->constant_id || q->count > UINT32_MAX))
        return "only constants may have several scales, along their first axis";
    operand->format = !q ? HW_FLOAT16 : tensor->dtype == NNHAL_INT8 ? HW_INT8 : HW_INT32;
    if (q) {
        operand->scaling = (hw_scaling){q->scales[0], q->zero_points[0]};
        operand->channels = q->count > 1 ? (uint32_t)q->count : 0;
        operand->offset = operand->channels * sizeof(hw_scaling);
    }
    for (uint32_t back = 0; back < 4; back++)
        operand->shape[3 - back] = nnhal_trailing_size(tensor, back);
    return NULL;
}

const char *lower(const nnhal_graph *graph, const nnhal_operation *operation, hw_instruction *in) {
    const struct lowering *found = NULL;
    for (size_t i = 0; i < sizeof lowerings / sizeof *lowerings; i++)
        found = lowerings[i].number == operation->number ? &lowerings[i] : found;
    if (!found)
        return "operator not implemented";
    if (operation->input_count < found->least_inputs ||
        operation->input_count > found->most_inputs || operation->output_count != 1)
        return malformed;
    *in = (hw_instruction){.opcode = found->opcode,
                           .input_count = operation->input_count,
                           .window = {1, 1},
                           .strides = {1, 1},
                           .dilations = {1, 1},
                           .low = -INFINITY,
                           .high = INFINITY};
    source s = {.operation = operation, .y = graph->tensors[operation->outputs[0]]};
    const char *reason = describe(s.y, false, &in->output);
    for (uint32_t k = 0; k < in->input_count && !reason; k++) {
        s.x[k] = graph->tensors[operation->inputs[k]];
        reason = describe(s.x[k], k == 2, &in->inputs[k]);
        if (!reason && !s.x[k]->quantization != !s.y->quantization)
            reason = "float16 and int8 cannot be mixed";
    }
    return reason ? reason : found->apply(&s, in);
}
