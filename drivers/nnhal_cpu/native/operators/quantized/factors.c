#include "operators/quantized/factors.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* The greatest product of two bytes less their zero points. */
enum { BYTE_PRODUCT = 255 * 255 };

static Ending ending_of(const Node *node, int64_t depth) {
    const Tensor *x = node->inputs[0], *weights = node->inputs[1], *y = node->outputs[0];
    if (dtype_size(x->dtype) > 1 || depth > INT32_MAX / BYTE_PRODUCT)
        return ENDING_WIDE;
    if (dtype_size(y->dtype) == 1)
        return ENDING_BYTES;
    if (y->dtype != NNHAL_INT32 || node->input_count > 2 || coding_of(y).zero)
        return ENDING_WIDE;
    for (uint64_t i = 0; i < weights->quantization->count; i++)
        if ((double)coding_of(x).scale * weights->quantization->scales[i] != coding_of(y).scale)
            return ENDING_WIDE;
    return ENDING_SUMS;
}

nnhal_status check_factors(Check *check, int channel_axis, int64_t depth) {
    static const Levels ranges[] = {[STORAGE_BYTE] = {.high = UINT8_MAX},
                                    [STORAGE_WORD] = {.high = UINT16_MAX},
                                    [STORAGE_INT32] = {.low = INT32_MIN, .high = INT32_MAX},
                                    [STORAGE_FLOAT] = {0}};
    const Node *node = check->node;
    const Tensor *weights = node->inputs[1];
    TRY(support_coded(check, node->inputs[0], NARROW_TYPES, "the input"));
    TRY(support_coded(check, node->outputs[0], CODED_TYPES, "the output"));
    SUPPORT_ONLY(DTYPE_BIT(weights->dtype) & BYTE_TYPES,
                 "no quantized kernel with %s as the weights", dtype_name(weights->dtype));
    const int axis = weights->quantization->axis;
    SUPPORT_ONLY(axis < 0 || axis == channel_axis,
                 "the weights have scales along axis %d, only axis %d is supported", axis,
                 channel_axis);
    Factors *factors = node->state;
    Epilogue *epilogue = &factors->epilogue;
    const Coding y = coding_of(node->outputs[0]);
    factors->depth = depth;
    epilogue->finish = (Finish){ending_of(node, depth), y.storage, .own = ranges[y.storage]};
    epilogue->finish.own.zero = y.zero;
    epilogue->scale = y.scale;
    epilogue->takes_residual = epilogue->finish.ending == ENDING_BYTES;
    return NNHAL_OK;
}

/* The level of the weights' zero point, or -1 if they have several. */
static int32_t shared_zero(const Tensor *weights) {
    const nnhal_quantization *q = weights->quantization;
    for (uint64_t i = 1; i < q->count; i++)
        if (q->zero_points[i] != q->zero_points[0])
            return -1;
    return coding_of(weights).zero;
}

Form fastest_form(const Node *node, const Context *context, bool by_column) {
    const Factors *factors = node->state;
    const int32_t zero = shared_zero(node->inputs[1]);
    const bool fits =
        factors->epilogue.finish.ending != ENDING_WIDE && (by_column ? zero == 0x80 : zero >= 0);
    return context->quantized->multiplies_bytes && fits ? FORM_BYTES : FORM_WORDS;
}

/* In the numbers that are multiplied. */
static int32_t input_zero(const Node *node) {
    const Coding x = coding_of(node->inputs[0]);
    return x.storage == STORAGE_WORD ? x.zero - 0x8000 : x.zero;
}

uint32_t zero_step(const Node *node, Form form) {
    return (uint16_t)input_zero(node) * (form == FORM_BYTES ? 0x01010101u : 0x00010001u);
}

typedef struct Packing {
    const Node *node;
    const QuantizedKernels *kernels;
    const uint8_t *weights;
    const void *bias;
    char *packed;
} Packing;

/* Gives the sum of the column's weights less their zero point. With `repeats`, all are the same. */
static int64_t pack_column(const Packing *job, char *out, int64_t width, int64_t part,
                           const uint8_t *weights, bool repeats, const Coding *coding) {
    const Factors *f = job->node->state;
    int64_t total = 0;
    for (int64_t segment = 0; segment < f->segments; segment++) {
        const Source source = f->source(job->node, part, segment);
        if (source.count)
            total += job->kernels->pack_run(
                f->form, out + (TERM_ROWS + segment * f->steps) * width * STEP, width * STEP,
                repeats ? weights : weights + source.offset, repeats ? 0 : f->depth_stride,
                source.count, coding);
    }
    return total;
}

static float finite_float(double x) { return (float)fmax(-FLT_MAX, fmin(x, FLT_MAX)); }

/* The whole part of the bias joins the integer sum, as far as there is room, so that the two cancel
 * exactly. */
static void write_terms(const Packing *job, char *panel, int64_t width, int64_t column,
                        int64_t channel, int64_t weight_sum) {
    const Node *node = job->node;
    const Factors *f = node->state;
    const double unit =
        (double)coding_of(node->inputs[0]).scale * coding_at(node->inputs[1], channel).scale;
    const double real = job->bias ? load_real(node->inputs[2], job->bias, channel, channel) : 0;
    const double bias = real / unit, scale = isnan(real) ? 0 : unit / f->epilogue.scale;
    const int64_t start = -input_zero(node) * weight_sum;
    if (f->epilogue.finish.ending == ENDING_WIDE) {
        const bool keeps_nan = isnan(real) && f->epilogue.finish.storage == STORAGE_FLOAT;
        ((double *)panel)[column] = isnan(real) && !keeps_nan ? 0 : (double)start + bias;
        ((double *)panel)[width + column] = scale;
        return;
    }
    const double room = (double)(INT32_MAX - f->depth * BYTE_PRODUCT);
    const double whole = fmax(-room, fmin(rint(bias), room));
    ((uint32_t *)panel)[TERM_START * width + column] = (uint32_t)(start + (int64_t)whole);
    ((float *)panel)[TERM_SCALE * width + column] = finite_float(scale);
    ((float *)panel)[TERM_OFFSET * width + column] =
        isnan(real) ? 0 : finite_float((bias - whole) * scale);
}

static int64_t column_bytes(const Factors *f) {
    return (TERM_ROWS + f->segments * f->steps) * STEP;
}

static void pack_zero_panel(const Packing *job, char *panel, int64_t part) {
    const Factors *f = job->node->state;
    const uint8_t zero = (uint8_t)shared_zero(job->node->inputs[1]);
    const int64_t lanes = job->kernels->lanes;
    memset(panel, 0, f->zero_bytes);
    for (int64_t column = 0; column < lanes; column++)
        pack_column(job, panel + column * STEP, lanes, part, &zero, true, &(Coding){0});
}

static void pack_panels(const void *argument, int64_t begin, int64_t end, int worker) {
    const Packing *job = argument;
    const Factors *f = job->node->state;
    const int64_t panels = ceil_div(f->columns, job->kernels->panel);
    (void)worker;
    for (int64_t i = begin; i < end; i++) {
        const int64_t part = i / panels, first = i % panels * job->kernels->panel;
        const int64_t count = lesser(job->kernels->panel, f->columns - first);
        const int64_t width = round_up(count, job->kernels->lanes);
        char *start = job->packed + part * f->part_bytes;
        char *panel = start + f->zero_bytes + first * column_bytes(f);
        if (f->zero_bytes && !first)
            pack_zero_panel(job, start, part);
        memset(panel, 0, width * column_bytes(f));
        for (int64_t column = 0; column < count; column++) {
            const int64_t channel = part % f->groups * f->columns + first + column;
            const Coding coding = coding_at(job->node->inputs[1], channel);
            const uint8_t *weights = f->depth ? job->weights + channel * f->column_stride : NULL;
            const int64_t sum =
                pack_column(job, panel + column * STEP, width, part, weights, false, &coding);
            write_terms(job, panel, width, column, channel, sum);
        }
    }
}

static void pack(const Context *context, const Node *node, const void *weights, const void *bias,
                 char *packed) {
    const Factors *f = node->state;
    const int64_t panel = context->quantized->panel;
    parallel_for(context->threads, f->parts * ceil_div(f->columns, panel),
                 times(lesser(f->columns, panel), column_bytes(f) + 40 * f->segments), pack_panels,
                 &(Packing){node, context->quantized, weights, bias, packed});
}

static int64_t joined(float scale, int32_t rest) {
    int32_t bits;
    memcpy(&bits, &scale, sizeof bits);
    return (int64_t)bits << 32 | (uint32_t)rest;
}

static nnhal_status cache(Node *node, Context *context, const Tensor *bias, nnhal_error *error) {
    Factors *f = node->state;
    const Finish *finish = &f->epilogue.finish;
    const int32_t kind = node->number << 16 | (int32_t)context->quantized->lanes << 8 |
                         finish->storage << 4 | finish->ending << 1 | f->form;
    const WeightKey key = {node->inputs[1]->constant_id,
                           (uintptr_t)f->source,
                           {bias ? (int64_t)bias->constant_id : 0,
                            joined(coding_of(node->inputs[0]).scale, input_zero(node)),
                            joined(f->epilogue.scale, kind), f->groups, f->segments, f->variant},
                           times(f->parts, f->part_bytes)};
    bool fresh;
    char *packed = weights_reserve(&context->weights, key, &fresh);
    if (!packed)
        return out_of_memory(error, "packed weights");
    if (fresh)
        pack(context, node, node->inputs[1]->constant, bias ? bias->constant : NULL, packed);
    f->packed = packed;
    return NNHAL_OK;
}

nnhal_status plan_factors(Node *node, Context *context, nnhal_error *error) {
    Factors *f = node->state;
    Epilogue *epilogue = &f->epilogue;
    const Tensor *weights = node->inputs[1], *bias = node->input_count > 2 ? node->inputs[2] : NULL;
    const int64_t lanes = context->quantized->lanes;
    epilogue->finish.flip = coding_of(node->outputs[0]).flip;
    if (node->has_residual)
        epilogue->finish.residual_flip = coding_of(node->inputs[node->input_count]).flip;
    if (epilogue->has_table)
        settle_table(&epilogue->table, epilogue->finish.flip, epilogue->finish.flip);
    /* An empty sum still takes a step, of zeros. */
    f->steps = greater(1, ceil_div(f->run * element_size(f->form), STEP));
    const bool shifted = f->form == FORM_BYTES && shared_zero(weights) != 0x80;
    f->zero_bytes = shifted ? lanes * column_bytes(f) : 0;
    f->part_bytes = f->zero_bytes + times(round_up(f->columns, lanes), column_bytes(f));
    if (weights->constant_id && (!bias || bias->constant_id))
        return cache(node, context, bias, error);
    f->spare = reserve_scratch(node, times(f->parts, f->part_bytes));
    return NNHAL_OK;
}

void refresh_factors(const Call *call) {
    const Factors *f = call->node->state;
    if (!f->packed)
        pack(call->context, call->node, input(call, 1), input(call, 2), call->scratch + f->spare);
}

void multiply_part(const Call *call, Block *block, int64_t part, int64_t column, int64_t at) {
    const Factors *f = call->node->state;
    const Epilogue *epilogue = &f->epilogue;
    const QuantizedKernels *kernels = call->context->quantized;
    const char *start = (f->packed ? f->packed : call->scratch + f->spare) + part * f->part_bytes;
    at += (part ? part % f->groups * f->columns : 0) + column;
    block->form = f->form;
    block->segments = f->segments;
    block->steps = f->steps;
    block->zero_panel = f->zero_bytes ? start : NULL;
    block->panels = start + f->zero_bytes + column * column_bytes(f);
    block->out = (char *)output(call, 0) + at * storage_size(epilogue->finish.storage);
    block->residual = call->node->has_residual ? (const uint8_t *)residual(call) + at : NULL;
    block->finish = &epilogue->finish;
    kernels->multiply_block(block);
    if (epilogue->has_table)
        kernels->look_up(epilogue->table.stored, (uint8_t *)block->out, (uint8_t *)block->out,
                         block->rows, block->columns, block->out_stride);
}
