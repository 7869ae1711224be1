/* The ways to multiply rows with stored weights. */
#include "operators/stored_linear.h"

#include <math.h>

static int form_of(const Layer *layer, bool streamed) {
    const StoredWeights *w = &layer->weights;
    if (!w->bits || w->shift < 0)
        return layer->rounds_input ? ROUNDED_FLOATS : UNSTAGED;
    if (!layer->rounds_input)
        return !streamed ? UNSTAGED : w->bits == 8 ? FLOATS_BY_BYTE : FLOATS_BY_NIBBLE;
    return w->bits == 8 ? LEVELS : streamed ? LEVELS_BY_VECTOR : LEVELS_BY_RUN;
}

int64_t plan_products(Layer *layer, bool streamed, const Context *context) {
    const StoredWeights *w = &layer->weights;
    layer->form = form_of(layer, streamed);
    /* Room for `stream_dequantized`, which takes the rows that are not finite. */
    if (layer->form < STAGINGS && !has_levels(layer->form))
        return round_up(times(STREAMS * FLOAT_BYTES, DEPTH_BLOCK + w->depth), CACHE_LINE);
    if (layer->form < STAGINGS)
        return streamed ? 0 : code_panel_bytes(w->depth, context->quantized->lanes);
    /* A block of packed columns, then the floats that codes become. It holds round_floats' levels.
     */
    return times(context->kernels->panel * FLOAT_BYTES, DEPTH_BLOCK + (w->bits ? w->depth : 0));
}

static void round_floats(const Call *call, float *out, const float *x, int64_t depth,
                         int8_t *levels) {
    const float *steps = (const float *)(levels + steps_offset(LEVELS, depth));
    call->context->quantized->stage_row(LEVELS, levels, x, depth);
    for (int64_t i = 0; i < depth; i++)
        out[i] = levels[i] * steps[i / RUN];
}

void stage_rows(const void *argument, int64_t begin, int64_t end, int worker) {
    const Call *call = argument;
    const Layer *first = call->node->state;
    const int64_t depth = first->weights.depth;
    for (int form = 0; form < STAGED_FORMS; form++) {
        for (int64_t row = begin; first->staged[form] >= 0 && row < end; row++) {
            const float *x = (const float *)input(call, 0) + row * depth;
            void *out = call->scratch + first->staged[form] + row * staged_pitch(form, depth);
            if (form < STAGINGS)
                call->context->quantized->stage_row(form, out, x, depth);
            else
                round_floats(call, out, x, depth, worker_scratch(call, worker));
        }
    }
}

static Matrix float_columns(const Call *call, const StoredWeights *w, RowRange range) {
    const nnhal_dtype dtype = w->tensors[0]->dtype;
    const void *data = stored_at(address(call, w->tensors[0]), range.first * w->depth, dtype);
    return (Matrix){data, w->depth, range.count, 1, w->depth, dtype};
}

/* For blocks that no kernel multiplies: one column of each stream at a time becomes floats. */
static void stream_dequantized(const Call *call, const StoredWeights *w, const Part *p,
                               const float *x, float *out) {
    const Matrix b = {p->panel, w->depth, 1, 1, w->depth, NNHAL_FLOAT32};
    for (int64_t i = 0; i < p->columns.count; i++) {
        for (int64_t s = 0; s < STREAMS; s++) {
            const RowRange one = {p->columns.first + s * p->columns.apart + i, 1, 1, 0};
            const BlockRows rows = block_rows(call, w, one, p->terms);
            call->context->quantized->dequantize_rows(p->panel + s * w->depth, &rows);
        }
        for (int64_t row = 0; row < p->rows; row++) {
            float results[STREAMS];
            call->kernels->gemv(results, &b, 1, x + row * w->depth);
            for (int64_t s = 0; s < STREAMS; s++)
                out[(row * STREAMS + s) * p->stride + i] = results[s];
        }
    }
}

/* The zero point is taken off as a multiple of each run's sum, which makes NaN of an infinity. */
static bool sums_are_finite(Staging staging, const char *x, int64_t rows, int64_t depth) {
    bool finite = true;
    for (int64_t row = 0; row < rows; row++, x += staged_pitch(staging, depth)) {
        const float *sums = (const float *)(x + steps_offset(staging, depth)) + padded_runs(depth);
        for (int64_t run = 0; run < ceil_div(depth, RUN); run++)
            finite &= isfinite(sums[run]) != 0;
    }
    return finite;
}

static bool has_plain_nibbles(const Layer *layer) {
    const StoredWeights *w = &layer->weights;
    return layer->form == LEVELS_BY_VECTOR && w->block_size == RUN && w->blocks % 2 == 0 &&
           w->knows_zero && w->tensors[1]->dtype == NNHAL_FLOAT16;
}

static void stream(const Call *call, const Layer *layer, const Part *p, const char *x, float *out) {
    const StoredWeights *w = &layer->weights;
    const int64_t pitch = staged_pitch(layer->form, w->depth), results = STREAMS * p->stride;
    /* Rows after the first find their codes in the cache, so they fetch the next part's. */
    const int64_t part_bytes = p->columns.count * w->depth * w->bits / 8;
    prefetch_span((uintptr_t)x, lesser(pitch, HANDED_OVER));
    if (layer->form < STAGINGS && !has_levels(layer->form) &&
        !sums_are_finite(layer->form, x, p->rows, w->depth)) {
        stream_dequantized(call, w, p, (const float *)input(call, 0) + p->row * w->depth, out);
    } else if (call->context->quantized->multiply_nibbles && has_plain_nibbles(layer)) {
        const RowRange c = p->columns;
        NibbleRows rows = {(const uint8_t *)address(call, w->tensors[0]) + c.first * w->depth / 2,
                           (const uint16_t *)address(call, w->tensors[1]) + c.first * w->blocks,
                           c.count,
                           c.apart,
                           w->depth,
                           w->zero,
                           0};
        for (int64_t row = 0; row < p->rows;
             row++, x += pitch, out += results, rows.further = part_bytes)
            call->context->quantized->multiply_nibbles(out, &rows, x, p->terms);
    } else if (layer->form < STAGINGS) {
        BlockRows rows = block_rows(call, w, p->columns, p->terms);
        for (int64_t row = 0; row < p->rows;
             row++, x += pitch, out += results, rows.further = part_bytes)
            call->context->quantized->multiply_codes(out, &rows, layer->form, x);
    } else if (w->bits) {
        stream_dequantized(call, w, p, (const float *)x, out);
    } else {
        const Matrix b = float_columns(call, w, p->columns);
        for (int64_t row = 0; row < p->rows; row++, x += pitch, out += results)
            call->kernels->gemv(out, &b, p->columns.apart, (const float *)x);
    }
}

static void multiply_panels(const Call *call, const Layer *layer, const Part *p, const void *x,
                            float *out) {
    const QuantizedKernels *quantized = call->context->quantized;
    const StoredWeights *w = &layer->weights;
    Gemm gemm = {p->rows, 1, x, w->depth, .scratch = p->panel, .c = out, .c_stride = p->stride};
    if (!w->bits) {
        gemm.b = float_columns(call, w, p->columns);
        call->kernels->gemm(&gemm);
        return;
    }
    const bool integers = layer->form < STAGINGS;
    const int64_t most = integers ? PASS_VECTORS * quantized->lanes : call->kernels->panel;
    for (int64_t at = 0; at < p->columns.count; at += most) {
        const RowRange range = {p->columns.first + at, lesser(most, p->columns.count - at), 1, 0};
        const BlockRows rows = block_rows(call, w, range, p->terms);
        if (integers) {
            quantized->multiply_code_panel(out + at, p->stride, &rows, x, p->rows, p->panel);
            continue;
        }
        float *floats = p->panel + DEPTH_BLOCK * most;
        quantized->dequantize_rows(floats, &rows);
        gemm.b = (Matrix){floats, w->depth, range.count, 1, w->depth, 0};
        gemm.c = out + at;
        call->kernels->gemm(&gemm);
    }
}

void multiply_layer(const Call *call, const Layer *layer, const Part *p, float *out) {
    const Layer *first = call->node->state;
    const char *x =
        layer->form == UNSTAGED ? input(call, 0) : call->scratch + first->staged[layer->form];
    x += p->row * staged_pitch(layer->form, layer->weights.depth);
    if (first->streamed)
        stream(call, layer, p, x, out);
    else
        multiply_panels(call, layer, p, x, out);
}
