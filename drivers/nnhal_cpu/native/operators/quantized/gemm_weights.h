/* The weights, the bias and the epilogue of an integer product: Conv, ConvTranspose, Linear,
 * MatMul, DynamicConv or DynamicLinear. */
#pragma once

#include "operators/quantized/quant_params.h"

/* The greatest product of two bytes less their zero points. */
enum { BYTE_PRODUCT = 255 * 255 };

/* What fusion adds to a product that gives bytes: a residual, clamps, then a table. */
typedef struct Epilogue {
    OutputStage output_stage;
    float scale; /* of the operator's own output */
    bool takes_residual, has_table;
    Table table;
} Epilogue;

/* Where the first column of a part has the `count` weights of one segment. */
typedef struct Source {
    int64_t offset, count;
} Source;

typedef enum Scheme { SCHEME_UINT8, SCHEME_INT8, SCHEME_SYMMETRIC, SCHEME_UINT7 } Scheme;

/* The float input of a dynamic product is `count` slices of `length`, each with its DynamicParams.
 */
typedef struct DynamicInput {
    Scheme scheme;
    int64_t count, length; /* 0 for other products */
    int64_t at, extents;   /* in scratch */
} DynamicInput;

/* The weights are `parts` matrices, such as one for each group. Column `c` of part `p` is output
 * channel `p % groups * columns + c`. */
typedef struct GemmWeights {
    Epilogue epilogue;
    DynamicInput dynamic;

    /* The operator sets these before it calls plan_gemm_weights. */
    Form form;
    bool bounded;                                  /* as in Block */
    int64_t parts, groups, columns, segments, run; /* `run` elements in a segment, at most */
    int64_t column_stride, depth_stride;           /* in the weights */
    Source (*source)(const Node *node, int64_t part, int64_t segment);
    /* Optional, in place of `source`: packs all segments of one vector of columns. */
    void (*pack)(const struct GemmWeights *rhs, const PackArgs *args);
    int64_t variant; /* all else that these two depend on */

    int32_t sign; /* what is taken off the levels of an input of bytes */
    int32_t zero; /* the input's zero point in the numbers that are multiplied */
    int64_t depth, steps, part_bytes;
    int64_t zero_bytes; /* of the panel of the weights' zero point that starts a part, or 0 */
    const char *packed; /* NULL if they are packed on each run... */
    int64_t spare;      /* ...at this offset in scratch */
} GemmWeights;

static inline int64_t column_bytes(const GemmWeights *f) {
    return (TERM_ROWS + f->segments * f->steps) * STEP;
}

/* Takes a node whose shapes are checked, and whose state starts with its GemmWeights. The weights
 * may have a scale for each index along `channel_axis`. A sum has at most `depth` terms. */
nnhal_status check_gemm_weights(Check *check, int channel_axis, int64_t depth);

/* For a dynamic product, before check_gemm_weights. Its input has so many `samples`. */
nnhal_status check_dynamic(Check *check, int64_t samples);
/* These two do nothing for other products. */
void plan_dynamic_params(Node *node);
void compute_dynamic_params(const Call *call);

/* NULL unless the product is dynamic. */
static inline const DynamicParams *sample_params(const Call *call, int64_t sample) {
    const DynamicInput *dynamic = &((const GemmWeights *)call->node->state)->dynamic;
    return dynamic->count ? (const DynamicParams *)(call->scratch + dynamic->at) +
                                (dynamic->count > 1) * sample
                          : NULL;
}

static inline bool has_constant_weights(const Node *node) {
    return node->inputs[1]->constant_id && (node->input_count < 3 || node->inputs[2]->constant_id);
}

/* Whether the types allow FORM_BYTES. Blocks by column cannot take a zero panel. */
bool allows_bytes(const Node *node, bool by_column);
/* Sets `bounded`, for weights whose form is yet to be chosen. */
nnhal_status find_weight_bounds(Node *node, Context *context, nnhal_error *error);
nnhal_status plan_gemm_weights(Node *node, Context *context, nnhal_error *error);

void pack_integer_weights(const Context *context, const Node *node, const void *weights,
                          const void *bias, char *packed);
/* Packs what is not constant. */
void pack_runtime_weights(const Call *call);

/* Points `block` at the columns from `column` on of `part`, and at their results. `at` is the index
 * in the output of the first row's first channel. */
void set_block_operands(const Call *call, Block *block, int64_t part, int64_t column, int64_t at);

/* What is left of the epilogue once a kernel has stored its results: a table, or an activation. */
static inline bool has_last_function(const Node *node) {
    return ((const Epilogue *)node->state)->has_table || node->activation.function != FUNCTION_NONE;
}
void apply_last_function(const Call *call, const Block *block, int64_t row, int64_t rows);

/* Sets the operands, multiplies and applies the last function. The caller has set the block's input
 * and its sizes. */
void multiply_part(const Call *call, Block *block, int64_t part, int64_t column, int64_t at);
