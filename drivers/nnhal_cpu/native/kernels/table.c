#include "kernels/declarations.h"

#define ENTRY(result, name, parameters) .name = KERNEL(name),

const Kernels KERNEL(kernels) = {
    .lanes = LANES, .tile_rows = TILE_ROWS, .panel = PANEL, .pairing = PAIRING, EACH_KERNEL(ENTRY)};
