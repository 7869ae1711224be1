#include "abi/dispatch.h"

#include <stdlib.h>
#include <string.h>

#if defined(WITH_NEON) && defined(__linux__)
#include <sys/auxv.h>
#endif

#if defined(WITH_AVX)
#define ON_X86(table) &table
#define ON_ARM(table) NULL
#elif defined(WITH_NEON)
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
#ifdef WITH_AVX
    /* F16C is older than both, and Clang before version 19 cannot ask for it. */
    if (HAS("avx2") && HAS("fma"))
        return HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl") ? ISA_AVX512
                                                                                       : ISA_AVX2;
#elif defined(WITH_NEON) && defined(__linux__)
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? ISA_NEONDOT : ISA_NEON;
#elif defined(WITH_NEON)
    return ISA_NEON;
#endif
    return ISA_SCALAR;
}

const char *isa_name(Isa isa) { return isas[isa].name; }

const Kernels *float_kernels(Isa isa) { return isas[isa].kernels; }

const QuantizedKernels *quantized_kernels(Isa isa) {
#ifdef WITH_AVX
    if (isa != ISA_SCALAR)
        return isa == ISA_AVX512 && HAS("avx512vnni") ? &quantized_avx512 : &quantized_avx2;
#elif defined(WITH_NEON)
    if (isa != ISA_SCALAR)
        return isa == ISA_NEONDOT ? &quantized_neondot : &quantized_neon;
#endif
    (void)isa;
    return &quantized_scalar;
}

/* Intel's processors that have vdpbf16ps multiply no faster with it than in float32. */
const Bf16Kernels *bf16_kernels(Isa isa, const nnhal_settings *settings) {
#ifdef WITH_AVX
    if (settings->precision == NNHAL_PRECISION_RELAXED && HAS("avx512bf16") && !IS_INTEL)
        return isas[isa].kernels->bf16;
#endif
    (void)isa, (void)settings;
    return NULL;
}

nnhal_status choose_isa(Isa *isa, nnhal_error *error) {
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
