#include "operators/quantized/gemm_weights.h"

#include <stdlib.h>
#include <string.h>

static OutputMode output_mode_of(const Node *node, int64_t depth) {
    const Tensor *x = node->inputs[0], *weights = node->inputs[1], *y = node->outputs[0];
    if (dtype_size(x->dtype) == 2 || depth > INT32_MAX / BYTE_PRODUCT)
        return OUTPUT_WIDE;
    if (dtype_size(y->dtype) == 1)
        return OUTPUT_BYTES;
    if (y->dtype == NNHAL_FLOAT32)
        return OUTPUT_FLOATS;
    if (y->dtype != NNHAL_INT32 || node->input_count > 2 || quant_params_of(y).zero)
        return OUTPUT_WIDE;
    for (uint64_t i = 0; i < weights->quantization->count; i++)
        if ((double)quant_params_of(x).scale * weights->quantization->scales[i] !=
            quant_params_of(y).scale)
            return OUTPUT_WIDE;
    return OUTPUT_SUMS;
}

nnhal_status check_gemm_weights(Check *check, int channel_axis, int64_t depth) {
    static const Levels ranges[] = {[STORAGE_BYTE] = {.high = UINT8_MAX},
                                    [STORAGE_WORD] = {.high = UINT16_MAX},
                                    [STORAGE_INT32] = {.low = INT32_MIN, .high = INT32_MAX},
                                    [STORAGE_FLOAT] = {0}};
    const Node *node = check->node;
    const Tensor *weights = node->inputs[1];
    GemmWeights *rhs = node->state;
    if (rhs->dynamic.count)
        SUPPORT_ONLY(depth <= INT32_MAX / BYTE_PRODUCT, "the sums may not fit int32");
    else
        TRY(support_per_tensor(check, node->inputs[0], NARROW_TYPES, "the input"));
    TRY(support_per_tensor(check, node->outputs[0], READ_TYPES, "the output"));
    SUPPORT_ONLY(DTYPE_BIT(weights->dtype) & BYTE_TYPES,
                 "no quantized kernel with %s as the weights", dtype_name(weights->dtype));
    const int axis = weights->quantization->axis;
    SUPPORT_ONLY(axis < 0 || axis == channel_axis,
                 "the weights have scales along axis %d, only axis %d is supported", axis,
                 channel_axis);
    Epilogue *epilogue = &rhs->epilogue;
    const QuantParams y = quant_params_of(node->outputs[0]);
    rhs->depth = depth;
    epilogue->output_stage =
        (OutputStage){output_mode_of(node, depth), y.storage, .own = ranges[y.storage]};
    epilogue->output_stage.own.zero = y.zero;
    epilogue->scale = y.scale;
    epilogue->takes_residual = epilogue->output_stage.output_mode == OUTPUT_BYTES;
    return NNHAL_OK;
}

/* The level of the weights' zero point, or -1 if they have several. */
static int32_t shared_zero(const Tensor *weights) {
    const nnhal_quantization *q = weights->quantization;
    for (uint64_t i = 1; i < q->count; i++)
        if (q->zero_points[i] != q->zero_points[0])
            return -1;
    return quant_params_of(weights).zero;
}

bool allows_bytes(const Node *node, bool by_column) {
    const GemmWeights *rhs = node->state;
    const int32_t zero = shared_zero(node->inputs[1]);
    return rhs->epilogue.output_stage.output_mode != OUTPUT_WIDE &&
           (by_column ? zero == 0x80 : zero >= 0);
}

static bool are_bounded(const GemmWeights *f, const uint8_t *weights, int32_t flip) {
    for (int64_t column = 0; column < f->parts * f->columns; column++) {
        for (int64_t pair = 0; pair < f->depth / 4; pair++) {
            const int64_t first = pair / 2 * 8 + pair % 2 * 2;
            int32_t sum = 0, size = 0;
            for (int i = 0; i < 4; i++) {
                const int64_t depth = first + i / 2 * STEP + i % 2;
                const int32_t weight =
                    (weights[column * f->column_stride + depth * f->depth_stride] ^ flip) - 0x80;
                sum += weight, size += abs(weight);
            }
            if (size + abs(sum) > 2 * WEIGHT_BOUND)
                return false;
        }
    }
    return true;
}

/* The answer is kept like packed weights, so that a new shape reads none of the original ones. */
nnhal_status find_weight_bounds(Node *node, Context *context, nnhal_error *error) {
    GemmWeights *f = node->state;
    const Tensor *weights = node->inputs[1];
    /* Then a column's segments follow each other in the weights. */
    const bool one_matrix = f->parts == f->groups && node->number != NNHAL_OP_CONV_TRANSPOSE;
    if (!context->quantized->multiplies_bounded || !has_constant_weights(node) || !one_matrix ||
        !f->depth || f->run % (2 * STEP) || !allows_bytes(node, true))
        return NNHAL_OK;
    const WeightKey key = {weights->constant_id,
                           (uintptr_t)are_bounded,
                           {f->columns, f->depth, f->column_stride, f->depth_stride},
                           1};
    bool fresh;
    uint8_t *answer = weights_reserve(&context->weights, key, &fresh);
    if (!answer)
        return out_of_memory(error, "packed weights");
    if (fresh)
        *answer = are_bounded(f, weights->constant, quant_params_of(weights).flip);
    f->bounded = *answer;
    return NNHAL_OK;
}

static int32_t input_zero(const Node *node) {
    const GemmWeights *f = node->state;
    const QuantParams x = quant_params_of(node->inputs[0]);
    if (f->dynamic.count)
        return f->form == FORM_BYTES;
    return x.zero - (x.storage == STORAGE_WORD ? 0x8000 : f->sign);
}

static int64_t joined(float scale, int32_t rest) {
    int32_t bits;
    memcpy(&bits, &scale, sizeof bits);
    return (int64_t)bits << 32 | (uint32_t)rest;
}

static nnhal_status cache(Node *node, Context *context, const Tensor *bias, nnhal_error *error) {
    GemmWeights *f = node->state;
    const OutputStage *output_stage = &f->epilogue.output_stage;
    const int32_t kind = node->number << 16 | (int32_t)context->quantized->lanes << 8 |
                         output_stage->storage << 4 | output_stage->output_mode << 2 | f->form;
    const WeightKey key = {node->inputs[1]->constant_id,
                           f->pack ? (uintptr_t)f->pack : (uintptr_t)f->source,
                           {bias ? (int64_t)bias->constant_id : 0,
                            joined(quant_params_of(node->inputs[0]).scale, f->zero),
                            joined(f->epilogue.scale, kind), f->groups, f->segments, f->variant},
                           times(f->parts, f->part_bytes)};
    bool fresh;
    char *packed = weights_reserve(&context->weights, key, &fresh);
    if (!packed)
        return out_of_memory(error, "packed weights");
    if (fresh)
        pack_integer_weights(context, node, node->inputs[1]->constant, bias ? bias->constant : NULL,
                             packed);
    f->packed = packed;
    return NNHAL_OK;
}

nnhal_status plan_gemm_weights(Node *node, Context *context, nnhal_error *error) {
    GemmWeights *f = node->state;
    Epilogue *epilogue = &f->epilogue;
    const Tensor *weights = node->inputs[1], *bias = node->input_count > 2 ? node->inputs[2] : NULL;
    const int64_t lanes = context->quantized->lanes;
    f->sign = f->form == FORM_BYTES ? context->quantized->byte_sign : 0;
    f->zero = input_zero(node);
    epilogue->output_stage.flip = quant_params_of(node->outputs[0]).flip;
    if (node->has_residual)
        epilogue->output_stage.residual_flip =
            quant_params_of(node->inputs[node->input_count]).flip;
    if (epilogue->has_table)
        build_table(&epilogue->table, epilogue->output_stage.flip, epilogue->output_stage.flip);
    /* An empty sum still takes a step, of zeros. */
    f->steps = greater(1, ceil_div(f->run * element_size(f->form), STEP));
    const bool shifted = f->form == FORM_BYTES && shared_zero(weights) != 0x80;
    f->zero_bytes = shifted ? lanes * column_bytes(f) : 0;
    f->part_bytes = f->zero_bytes + times(round_up(f->columns, lanes), column_bytes(f));
    plan_dynamic_params(node);
    if (has_constant_weights(node))
        return cache(node, context, bias, error);
    f->spare = reserve_scratch(node, times(f->parts, f->part_bytes));
    return NNHAL_OK;
}

void pack_runtime_weights(const Call *call) {
    const GemmWeights *f = call->node->state;
    if (!f->packed)
        pack_integer_weights(call->context, call->node, input(call, 1), input(call, 2),
                             call->scratch + f->spare);
}

void set_block_operands(const Call *call, Block *block, int64_t part, int64_t column, int64_t at) {
    const GemmWeights *f = call->node->state;
    const Epilogue *epilogue = &f->epilogue;
    const char *start = (f->packed ? f->packed : call->scratch + f->spare) + part * f->part_bytes;
    at += (part ? part % f->groups * f->columns : 0) + column;
    block->form = f->form;
    block->bounded = f->bounded;
    block->segments = f->segments;
    block->steps = f->steps;
    block->zero_panel = f->zero_bytes ? start : NULL;
    block->panels = start + f->zero_bytes + column * column_bytes(f);
    block->out = (char *)output(call, 0) + at * storage_size(epilogue->output_stage.storage);
    block->residual = call->node->has_residual ? (const uint8_t *)residual(call) + at : NULL;
    block->output_stage = &epilogue->output_stage;
}

void apply_last_function(const Call *call, const Block *block, int64_t row, int64_t rows) {
    const Epilogue *epilogue = call->node->state;
    const int64_t stride = block->out_stride;
    if (epilogue->has_table) {
        uint8_t *out = (uint8_t *)block->out + row * stride;
        call->context->quantized->look_up(&epilogue->table.stored, out, out, rows, block->columns,
                                          stride);
    } else {
        float *out = (float *)block->out + row * stride;
        call->kernels->activate(&call->node->activation, out, out, rows, block->columns, stride);
    }
}

void multiply_part(const Call *call, Block *block, int64_t part, int64_t column, int64_t at) {
    set_block_operands(call, block, part, column, at);
    call->context->quantized->multiply_block(block);
    if (has_last_function(call->node))
        apply_last_function(call, block, 0, block->rows);
}
