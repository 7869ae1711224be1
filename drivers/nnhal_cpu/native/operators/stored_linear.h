/* MixedLinear and BlockLinear. One node may compute several layers that have the same input. */
#pragma once

#include "operators/stored_weights.h"

/* What a layer multiplies its weights with: a Staging, floats in order that have been rounded, or
 * the input as it is. */
enum { ROUNDED_FLOATS = STAGINGS, STAGED_FORMS, UNSTAGED = STAGED_FORMS };

/* The operands of a streamed layer pass from core to core. A thread asks for so many of their bytes
 * at once, or it would wait for each line in turn. */
enum { HANDED_OVER = 12 << 10 };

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
    const struct Layer *following; /* the first layer of the next such node, or NULL */
    bool streamed; /* with few rows, each goes through STREAMS parts of the weights by itself */
    int64_t rows, row_blocks, piece_columns, all_pieces, cost;
    int64_t staged[STAGED_FORMS];  /* offsets in the scratch, or -1 */
    int64_t results, terms, panel; /* the sizes of the parts of a worker's scratch */
} Layer;

static inline bool is_stored_linear(const Node *node) {
    return node->number == NNHAL_OP_MIXED_LINEAR || node->number == NNHAL_OP_BLOCK_LINEAR;
}

/* Some rows and columns of a layer. Their results are [rows][streams][stride]. */
typedef struct Part {
    int64_t row, rows;
    RowRange columns;
    int64_t stride;
    float *terms, *panel; /* scratch */
} Part;

static inline int64_t staged_pitch(int form, int64_t depth) {
    return form < STAGINGS ? staged_bytes(form, depth) : depth * FLOAT_BYTES;
}

/* Chooses the layer's form. Gives the bytes of `panel` that its products need. */
int64_t plan_products(Layer *layer, bool streamed, const Context *context);
/* A task over the rows of a call's input, which makes every form that its layers need. */
void stage_rows(const void *call, int64_t begin, int64_t end, int worker);
void multiply_layer(const Call *call, const Layer *layer, const Part *part, float *out);
