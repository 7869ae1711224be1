#include "kernels/quantized/declarations.h"

#define ENTRY(result, name, parameters) .name = KERNEL(name),

const QuantizedKernels KERNEL(quantized) = {.lanes = LANES,
                                            .panel = PANEL,
                                            .code_rows = CODE_ROWS,
                                            .multiplies_bytes = MULTIPLIES_BYTES,
                                            .multiplies_bounded = MULTIPLIES_BOUNDED,
                                            .byte_sign = BYTE_SIGN,
#ifdef FOR_AVX2
                                            .multiply_nibbles = KERNEL(multiply_nibbles),
#endif
                                            EACH_QUANTIZED_KERNEL(ENTRY)};
