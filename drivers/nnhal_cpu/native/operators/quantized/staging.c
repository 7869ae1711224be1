/* Brings the input of a product into the form of its steps, with its padding. */
#include <string.h>

#include "operators/quantized/gemm.h"

enum { STAGE_CHUNK = 4096, GREATEST_BORDERS = 1 << 20 };

nnhal_status support_borders(Check *check, const int64_t *borders) {
    int64_t volume = 1;
    for (int axis = 0; axis < SPATIAL; axis++)
        volume = times(volume, 1 + borders[axis]);
    SUPPORT_ONLY(volume <= GREATEST_BORDERS, "the padding is too wide for the quantized kernel");
    return NNHAL_OK;
}

static bool is_padded(const GemmPlan *p) { return memcmp(p->sizes, p->padded, sizeof p->sizes); }

void plan_staging(Node *node) {
    GemmPlan *p = node->state;
    const GemmWeights *f = &p->rhs;
    const int64_t size = element_size(f->form);
    const nnhal_dtype native = f->form != FORM_BYTES ? NNHAL_INT16
                               : f->sign             ? NNHAL_INT8
                                                     : NNHAL_UINT8;
    p->quant = quant_params_of(node->inputs[0]);
    p->sample_pitch = p->channels * size;
    for (int axis = WIDTH; axis >= DEPTH; axis--) {
        p->pitches[axis] = p->sample_pitch;
        p->sample_pitch = times(p->sample_pitch, p->padded[axis]);
    }
    p->stages =
        node->inputs[0]->dtype != native || is_padded(p) || f->run * size != f->steps * STEP;
    p->stages_blocks &= p->stages && !is_padded(p);
    /* The last step or vector of a run may reach past it, where its weights are zeros. */
    if (p->stages_blocks)
        node->worker_scratch = times(p->row_block, p->pitches[WIDTH]) + CACHE_LINE;
    else if (p->stages)
        p->staged = reserve_scratch(node, times(p->batch, p->sample_pitch) + CACHE_LINE);
    p->segment_offsets = reserve_scratch(node, f->segments * sizeof(int64_t));
}

static void fill_zero_point(const Call *call, int64_t sample, char *out, int64_t bytes) {
    const GemmWeights *f = call->node->state;
    const DynamicParams *dynamic_params = sample_params(call, sample);
    const int32_t zero =
        dynamic_params && f->form == FORM_BYTES ? dynamic_params->zero - f->sign : f->zero;
    if (f->form == FORM_BYTES) {
        memset(out, (uint8_t)zero, bytes);
        return;
    }
    const uint32_t pair = (uint16_t)zero * 0x00010001u;
    int64_t i = 0;
    for (; i + 16 <= bytes; i += 16)
        memcpy(out + i, (uint32_t[]){pair, pair, pair, pair}, 16);
    for (; i < bytes; i += 2)
        memcpy(out + i, &pair, 2);
}

void stage_elements(const Call *call, char *out, int64_t first, int64_t count) {
    const GemmPlan *p = call->node->state;
    const GemmWeights *f = &p->rhs;
    const QuantizedKernels *kernels = call->context->quantized;
    const char *x = input(call, 0);
    if (!f->dynamic.count && count)
        kernels->stage(f->form, out, x + first * storage_size(p->quant.storage), count, &p->quant);
    for (const int64_t end = first + count; f->dynamic.count && first < end; first += count) {
        const int64_t slice = first / f->dynamic.length;
        count = lesser(end, (slice + 1) * f->dynamic.length) - first;
        kernels->stage_floats(f->form, out, (const float *)x + first, count,
                              sample_params(call, slice));
        out += count * element_size(f->form);
    }
}

static void stage_chunks(const void *argument, int64_t begin, int64_t end, int worker) {
    const Call *call = argument;
    const GemmPlan *p = call->node->state;
    const int64_t first = begin * STAGE_CHUNK;
    (void)worker;
    stage_elements(call, call->scratch + p->staged + first * element_size(p->rhs.form), first,
                   lesser(end * STAGE_CHUNK, call->node->inputs[0]->count) - first);
}

/* All padding between two runs of elements is filled at once, up to the end of a sample. */
static void stage_lines(const void *argument, int64_t begin, int64_t end, int worker) {
    const Call *call = argument;
    const GemmPlan *p = call->node->state;
    const int64_t lines[SPATIAL] = {p->padded[DEPTH], p->padded[HEIGHT], 1};
    const int64_t count = p->sizes[WIDTH] * p->channels, pitch = p->pitches[HEIGHT];
    char *staged = call->scratch + p->staged, *filled = staged + begin * pitch;
    (void)worker;
    for (Pixel line = pixel_at(lines, begin); begin < end; begin++) {
        const int64_t sample = line.sample, z = line.at[DEPTH] - p->before[DEPTH];
        const int64_t y = line.at[HEIGHT] - p->before[HEIGHT];
        if (z >= 0 && z < p->sizes[DEPTH] && y >= 0 && y < p->sizes[HEIGHT]) {
            char *out = staged + begin * pitch + p->before[WIDTH] * p->pitches[WIDTH];
            fill_zero_point(call, sample, filled, out - filled);
            stage_elements(call, out,
                           ((sample * p->sizes[DEPTH] + z) * p->sizes[HEIGHT] + y) * count, count);
            filled = out + p->sizes[WIDTH] * p->pitches[WIDTH];
        }
        next_pixel(lines, &line);
        if (line.sample != sample || begin + 1 == end) {
            fill_zero_point(call, sample, filled, staged + (begin + 1) * pitch - filled);
            filled = staged + (begin + 1) * pitch;
        }
    }
}

void stage_input(const Call *call) {
    const GemmPlan *p = call->node->state;
    const int64_t effort = p->rhs.dynamic.count ? 4 : 1;
    if (is_padded(p))
        parallel_for(call->threads, p->batch * p->padded[DEPTH] * p->padded[HEIGHT],
                     100 + effort * p->pitches[HEIGHT] / 3, stage_lines, call);
    else
        parallel_for(call->threads, ceil_div(call->node->inputs[0]->count, STAGE_CHUNK),
                     effort * STAGE_CHUNK / 8, stage_chunks, call);
}
