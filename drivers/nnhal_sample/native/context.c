/* One model's share of the device: its options, its heap, and its weights. */
#include "sample.h"

typedef struct weight {
    struct weight *next;
    uint64_t constant_id;
    hw_block *block;
} weight;

static nnhal_status read_number(const nnhal_attribute *option, int least, int most, int64_t *value,
                                nnhal_error *error) {
    if (option->kind != NNHAL_ATTRIBUTE_INTS || option->count != 1 || option->ints[0] < least ||
        option->ints[0] > most)
        return nnhal_fail(error, NNHAL_INVALID_ARGUMENT, -1,
                          "sample's option %s must be a whole number from %d to %d", option->name,
                          least, most);
    *value = option->ints[0];
    return NNHAL_OK;
}

static nnhal_status read_target(const char *target, options *result, nnhal_error *error) {
    result->has_target = true;
    for (result->revision = 1; result->revision <= HW_NEWEST_REVISION; result->revision++) {
        char name[16];
        snprintf(name, sizeof name, "r%d", result->revision);
        if (!strcmp(target, name))
            return NNHAL_OK;
    }
    return nnhal_fail(error, NNHAL_INVALID_ARGUMENT, -1,
                      "sample has no target '%.60s'; it has r1 to r%d", target, HW_NEWEST_REVISION);
}

nnhal_status read_options(const nnhal_settings *settings, options *result, nnhal_error *error) {
    *result = (options){.memory_mb = 1024, .latency_us = 0, .revision = HW_REVISION};
    nnhal_status status = NNHAL_HAS(nnhal_settings, settings, target) && settings->target
                              ? read_target(settings->target, result, error)
                              : NNHAL_OK;
    for (uint32_t i = 0; i < settings->option_count && !status; i++) {
        const nnhal_attribute *option = settings->options[i];
        if (!strcmp(option->name, "memory_mb"))
            status = read_number(option, 1, 1 << 16, &result->memory_mb, error);
        else if (!strcmp(option->name, "latency_us"))
            status = read_number(option, 0, 60000000, &result->latency_us, error);
        else
            status = nnhal_fail(error, NNHAL_INVALID_ARGUMENT, -1,
                                "sample has no option '%s'; it has memory_mb and latency_us",
                                option->name);
    }
    return status;
}

nnhal_status create_context(uint32_t device, const nnhal_settings *settings,
                            nnhal_context **context, nnhal_error *error) {
    (void)device;
    options chosen;
    if (read_options(settings, &chosen, error))
        return error->code;
    bool present = hw_present() && !chosen.has_target;
    hw_heap *heap = present ? hw_reserve((uint64_t)chosen.memory_mb << 20) : NULL;
    if ((present && !heap) || !(*context = malloc(sizeof **context))) {
        hw_release(heap);
        return nnhal_fail(error, NNHAL_OUT_OF_MEMORY, -1, "no memory for a context");
    }
    **context = (nnhal_context){.options = chosen, .heap = heap};
    return NNHAL_OK;
}

void release_context(nnhal_context *context) {
    for (weight *w = context->weights, *next; w; w = next) {
        next = w->next;
        hw_free(w->block);
        free(w);
    }
    hw_release(context->heap);
    free(context);
}

/* No lock: the host never prepares two partitions of one context at once. */
const hw_block *weight_of(nnhal_context *context, const nnhal_tensor *constant) {
    for (const weight *w = context->weights; w; w = w->next)
        if (w->constant_id == constant->constant_id)
            return w->block;
    const nnhal_quantization *q = constant->quantization;
    uint64_t channels = q && q->count > 1 ? q->count : 0, start = channels * sizeof(hw_scaling);
    weight *w = malloc(sizeof *w);
    hw_block *block = w ? hw_allocate(context->heap, start + constant->data_size) : NULL;
    if (!block) {
        free(w);
        return NULL;
    }
    for (uint64_t i = 0; i < channels; i++) {
        hw_scaling scaling = {q->scales[i], q->zero_points[i]};
        hw_upload(block, i * sizeof scaling, &scaling, sizeof scaling);
    }
    hw_upload(block, start, constant->data, constant->data_size);
    *w = (weight){context->weights, constant->constant_id, block};
    context->weights = w;
    return block;
}

nnhal_status out_of_memory(const nnhal_context *context, nnhal_error *error) {
    return nnhal_fail(error, NNHAL_OUT_OF_MEMORY, -1,
                      "the device's memory of %lld MB is full; raise the option memory_mb",
                      (long long)context->options.memory_mb);
}
