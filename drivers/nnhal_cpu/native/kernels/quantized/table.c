#include "kernels/quantized/declarations.h"

#define ENTRY(result, name, parameters) .name = KERNEL(name),

const QuantizedKernels KERNEL(quantized) = {.lanes = LANES,
                                            .panel = PANEL,
#ifdef HAS_DOT_BYTES
                                            .multiplies_bytes = true,
                                            .byte_sign = BYTE_SIGN,
#endif
                                            EACH_QUANTIZED_KERNEL(ENTRY)};
