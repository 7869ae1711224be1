/* MixedLinear and BlockLinear. One node may compute several layers that have the same input. */
#pragma once

#include "operators/stored_weights.h"

/* What a layer multiplies its weights with: a Staging, floats in order that have been rounded, or
 * the input as it is. */
enum { ROUNDED_FLOATS = STAGINGS, STAGED_FORMS, UNSTAGED = STAGED_FORMS };

/* The state of such a node. */
typedef struct Layer {
    const Node *node;
    StoredWeights weights;
    Tensor *bias, *result;
    bool rounds_input;
    struct Layer *next; /* the sibling that the same node computes */
    struct Layer *gate; /* or the one whose results multiply these, and are never stored */

    int form;
    int64_t pieces; /* of its columns */

    /* These are the first layer's, and hold for all. */
    int64_t rows, row_blocks, piece_columns, all_pieces, cost;
    int64_t staged[STAGED_FORMS];  /* offsets in the scratch, or -1 */
    int64_t results, terms, panel; /* the sizes of the parts of a worker's scratch */
} Layer;

static inline bool is_stored_linear(const Node *node) {
    return node->number == NNHAL_OP_MIXED_LINEAR || node->number == NNHAL_OP_BLOCK_LINEAR;
}
