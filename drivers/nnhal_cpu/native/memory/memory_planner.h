/* Gives each intermediate tensor a place in the arena. */
#pragma once

#include "graph/graph.h"

/* Sets the slot and offset of every tensor. Offsets in the arena start at `*size`, which grows. */
nnhal_status plan_memory(Graph *graph, int64_t *size, nnhal_error *error);
