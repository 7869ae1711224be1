#include "kernels/declarations.h"

#define ENTRY(result, name, parameters) .name = KERNEL(name),

const Kernels KERNEL(kernels) = {.lanes = LANES,
                                 .tile_rows = TILE_ROWS,
                                 .panel = PANEL,
                                 .bf16 = BF16_KERNELS,
                                 EACH_KERNEL(ENTRY)};
