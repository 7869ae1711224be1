/* A stored graph as the structs of the driver ABI. */
#pragma once

#include "program/sizes.h"

/* Built once. New sizes only change the numbers that `graph` points to. */
typedef struct FlatGraph {
    nnhal_graph graph;
    Program source;
    int64_t *dims; /* the value of each record of the source's table */
} FlatGraph;

/* The graph's constant `i` is `constants[i]`, or `constants[refs[i]]` if there are `refs`. The
 * result is one block for `free`, or NULL if there is no memory. */
FlatGraph *flat_graph_new(const Program *source, const Constant *constants, const uint32_t *refs);

/* Takes a value for each of the source's symbols. False if a size is malformed. */
bool flat_graph_resize(FlatGraph *flat, int64_t *symbols);
