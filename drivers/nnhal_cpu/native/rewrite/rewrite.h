/* Rewrites of a checked graph, in the order in which they apply. */
#pragma once

#include "graph/graph.h"

/* Turns conversions through float32 that give every byte back into Reshapes. */
void shorten_reinterpretations(Graph *graph);

/* Moves additions and activations into the operators that produce their operands. */
void fuse_epilogues(Graph *graph);
void fuse_quantized_epilogues(Graph *graph);

/* Joins the layers with stored weights that have one input, and the product of two of them. */
nnhal_status fuse_siblings(Graph *graph, nnhal_error *error);

/* Makes uint8 of the quantized int8 tensors that stay inside the partition, as products read it. */
nnhal_status convert_int8_to_uint8(Graph *graph, nnhal_error *error);

/* Removes the movement operators whose readers can work on a view of their input. */
nnhal_status form_views(Graph *graph, nnhal_error *error);

/* Closes the gaps that the others leave, and drops the nodes that have nothing to compute. */
void remove_dead_steps(Graph *graph);

/* Has the parts of each Concat computed where they belong, if their writers and readers allow. */
nnhal_status concatenate_in_place(Graph *graph, nnhal_error *error);

/* After planning: joins operators on large images into chains. See operators/chain.h. */
nnhal_status form_chains(Graph *graph, int threads, nnhal_error *error);
