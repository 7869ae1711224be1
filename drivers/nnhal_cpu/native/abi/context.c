#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "abi/entries.h"
#include "kernels/quantized/kernels.h"

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

#if defined(__x86_64__)
#define ON_X86(table) &table
#define ON_ARM(table) NULL
#elif defined(__aarch64__)
#define ON_X86(table) NULL
#define ON_ARM(table) &table
#else
#define ON_X86(table) NULL
#define ON_ARM(table) NULL
#endif

/* Each follows the one that it extends. As a cap, one allows as many extensions of any family. */
static const struct {
    const char *name;
    int extensions;
    const Kernels *kernels;
} isas[] = {
    [ISA_SCALAR] = {"scalar", 0, &kernels_scalar},
    [ISA_AVX2] = {"avx2", 1, ON_X86(kernels_avx2)},
    [ISA_AVX512] = {"avx512", 2, ON_X86(kernels_avx512)},
    [ISA_NEON] = {"neon", 1, ON_ARM(kernels_neon)},
    [ISA_NEONDOT] = {"neondot", 2, ON_ARM(kernels_neon)},
};

#ifdef EMULATED_AVX512
#define HAS(feature) (strstr(feature, "avx512") || __builtin_cpu_supports(feature))
#define IS_INTEL false
#else
#define HAS __builtin_cpu_supports
#define IS_INTEL __builtin_cpu_is("intel")
#endif

static Isa best_isa(void) {
#ifdef __x86_64__
    /* F16C is older than both, and Clang before version 19 cannot ask for it. */
    if (HAS("avx2") && HAS("fma"))
        return HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl") ? ISA_AVX512
                                                                                       : ISA_AVX2;
#elif defined(__aarch64__) && defined(__linux__)
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? ISA_NEONDOT : ISA_NEON;
#elif defined(__aarch64__)
    return ISA_NEON;
#endif
    return ISA_SCALAR;
}

static const QuantizedKernels *quantized_kernels(Isa isa) {
#ifdef __x86_64__
    if (isa != ISA_SCALAR)
        return isa == ISA_AVX512 && HAS("avx512vnni") ? &quantized_avx512 : &quantized_avx2;
#elif defined(__aarch64__)
    if (isa != ISA_SCALAR)
        return isa == ISA_NEONDOT ? &quantized_neondot : &quantized_neon;
#endif
    (void)isa;
    return &quantized_scalar;
}

/* Intel's processors that have vdpbf16ps multiply no faster with it than in float32. */
static const Pairing *pairing_for(Isa isa, const nnhal_settings *settings) {
#ifdef __x86_64__
    if (settings->precision == NNHAL_PRECISION_RELAXED && HAS("avx512bf16") && !IS_INTEL)
        return isas[isa].kernels->pairing;
#endif
    (void)isa, (void)settings;
    return NULL;
}

static nnhal_status choose_isa(Isa *isa, nnhal_error *error) {
    const char *cap = getenv("NNHAL_CPU_ISA");
    *isa = best_isa();
    if (!cap || !*cap)
        return NNHAL_OK;
    for (int i = 0; i < LENGTH(isas); i++) {
        if (strcmp(cap, isas[i].name) == 0) {
            while (isas[*isa].extensions > isas[i].extensions)
                *isa = isas[*isa].extensions > 1 ? *isa - 1 : ISA_SCALAR;
            return NNHAL_OK;
        }
    }
    return fail(error, NNHAL_INVALID_ARGUMENT,
                "NNHAL_CPU_ISA is '%.40s', but must be neondot, neon, avx512, avx2 or scalar", cap);
}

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
        traits->abilities = NNHAL_ABILITY_INTERRUPTIBLE;
    const bool paired = pairing_for(isa, settings);
    traits->deviations = NNHAL_DEVIATION_WINOGRAD | (paired ? NNHAL_DEVIATION_HALF_FLOATS : 0);
    traits->ignored_settings =
        settings->precision == NNHAL_PRECISION_EXACT || paired ? 0 : NNHAL_SETTING_PRECISION;
    snprintf(traits->fingerprint, sizeof traits->fingerprint, "%s %s%s%s", DRIVER_PROCESSOR,
             isas[isa].name,
             isa == ISA_AVX512 && quantized_kernels(isa)->multiplies_bytes ? " vnni" : "",
             paired ? " bf16" : "");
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
    context->kernels = isas[isa].kernels;
    context->pairing = pairing_for(isa, settings);
    context->quantized = quantized_kernels(isa);
    if (NNHAL_HAS(nnhal_settings, settings, tuning_size)) {
        context->choices.budget_ns = (int64_t)(fmin(fmax(settings->tuning_seconds, 0), 1e6) * 1e9);
        import_tuning(context, settings->tuning, settings->tuning_size);
    }
    if (NNHAL_HAS(nnhal_settings, settings, preference))
        context->preference = settings->preference;
    arenas_init(&context->arenas);
    pool_join();
    return NNHAL_OK;
}

void release_context(Context *context) {
    if (!context)
        return;
    pool_leave();
    arenas_release(&context->arenas);
    weights_release(&context->weights);
    choices_release(&context->choices);
    free(context);
}
