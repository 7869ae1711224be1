#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "abi/dispatch.h"
#include "abi/entries.h"

nnhal_status read_settings(uint32_t device, const nnhal_settings *settings, Isa *isa,
                           nnhal_error *error) {
    TRY(choose_isa(isa, error));
    if (device != 0)
        return fail(error, NNHAL_INVALID_ARGUMENT, "there is no device %u", device);
    if (!settings || !NNHAL_HAS(nnhal_settings, settings, options) || settings->threads < 1)
        return fail(error, NNHAL_INVALID_ARGUMENT, "the settings must allow at least one thread");
    if (settings->option_count)
        return fail(error, NNHAL_INVALID_ARGUMENT, "unknown option '%.40s': cpu has no options",
                    settings->options[0]->name);
    return NNHAL_OK;
}

nnhal_status get_traits(uint32_t device, const nnhal_settings *settings, nnhal_traits *traits,
                        nnhal_error *error) {
    Isa isa;
    TRY(read_settings(device, settings, &isa, error));
    if (NNHAL_HAS(nnhal_traits, traits, abilities))
        traits->abilities = NNHAL_ABILITY_INTERRUPTIBLE | NNHAL_ABILITY_BFLOAT16;
    const bool in_bf16 = bf16_kernels(isa, settings);
    traits->deviations = NNHAL_DEVIATION_WINOGRAD | (in_bf16 ? NNHAL_DEVIATION_HALF_FLOATS : 0);
    traits->ignored_settings =
        settings->precision == NNHAL_PRECISION_EXACT || in_bf16 ? 0 : NNHAL_SETTING_PRECISION;
    snprintf(traits->fingerprint, sizeof traits->fingerprint, "%s %s%s%s", DRIVER_PROCESSOR,
             isa_name(isa),
             isa == ISA_AVX512 && quantized_kernels(isa)->multiplies_bytes ? " vnni" : "",
             in_bf16 ? " bf16" : "");
    return NNHAL_OK;
}

nnhal_status create_context(uint32_t device, const nnhal_settings *settings, Context **result,
                            nnhal_error *error) {
    Isa isa;
    TRY(read_settings(device, settings, &isa, error));
    Context *context = *result = calloc(1, sizeof *context);
    if (!context)
        return out_of_memory(error, "a context");
    context->threads = (int)lesser(settings->threads, MAX_THREADS);
    context->isa = isa;
    context->kernels = float_kernels(isa);
    context->bf16 = bf16_kernels(isa, settings);
    context->quantized = quantized_kernels(isa);
    if (NNHAL_HAS(nnhal_settings, settings, tuning_size)) {
        context->choices.budget_ns = (int64_t)(fmin(fmax(settings->tuning_seconds, 0), 1e6) * 1e9);
        import_tuning(context, settings->tuning, settings->tuning_size);
    }
    if (NNHAL_HAS(nnhal_settings, settings, preference))
        context->preference = settings->preference;
    arenas_init(&context->arenas);
    pool_retain();
    return NNHAL_OK;
}

void release_context(Context *context) {
    if (!context)
        return;
    pool_release();
    arenas_release(&context->arenas);
    weights_release(&context->weights);
    choices_release(&context->choices);
    free(context);
}
