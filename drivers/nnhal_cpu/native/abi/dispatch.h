/* Which kernels this processor runs. */
#pragma once

#include "kernels/quantized/kernels.h"
#include "operators/operator.h"

/* The best that the processor has, and NNHAL_CPU_ISA allows. */
nnhal_status choose_isa(Isa *isa, nnhal_error *error);
const char *isa_name(Isa isa);

const Kernels *float_kernels(Isa isa);
const QuantizedKernels *quantized_kernels(Isa isa);
/* NULL unless products may be in bfloat16, and gain by it. */
const Bf16Kernels *bf16_kernels(Isa isa, const nnhal_settings *settings);
