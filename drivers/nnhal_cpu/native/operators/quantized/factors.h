/* The weights, the bias and the epilogue of an integer product: Conv, ConvTranspose, Linear or
 * MatMul. */
#pragma once

#include "operators/quantized/codings.h"

/* The greatest product of two bytes less their zero points. */
enum { BYTE_PRODUCT = 255 * 255 };

/* What fusion adds to a product that gives bytes: a residual, clamps, then a table. */
typedef struct Epilogue {
    Finish finish;
    float scale; /* of the operator's own output */
    bool takes_residual, has_table;
    Table table;
} Epilogue;

/* Where the first column of a part has the `count` weights of one segment. */
typedef struct Source {
    int64_t offset, count;
} Source;

/* The weights are `parts` matrices, such as one for each group. Column `c` of part `p` is output
 * channel `p % groups * columns + c`. */
typedef struct Factors {
    Epilogue epilogue;

    /* The operator sets these before it calls plan_factors. */
    Form form;
    int64_t parts, groups, columns, segments, run; /* `run` elements in a segment, at most */
    int64_t column_stride, depth_stride;           /* in the weights */
    Source (*source)(const Node *node, int64_t part, int64_t segment);
    int64_t variant; /* all else that `source` depends on */

    int32_t sign; /* what is taken off the levels of an input of bytes */
    int64_t depth, steps, part_bytes;
    int64_t zero_bytes; /* of the panel of the weights' zero point that starts a part, or 0 */
    const char *packed; /* NULL if they are packed on each run... */
    int64_t spare;      /* ...at this offset in scratch */
} Factors;

static inline int64_t column_bytes(const Factors *f) {
    return (TERM_ROWS + f->segments * f->steps) * STEP;
}

/* Takes a node whose shapes are checked, and whose state starts with its Factors. The weights may
 * have a scale for each index along `channel_axis`. A sum has at most `depth` terms. */
nnhal_status check_factors(Check *check, int channel_axis, int64_t depth);

/* Bytes where the processor and the types allow. Blocks by column cannot take a zero panel. */
Form fastest_form(const Node *node, const Context *context, bool by_column);
nnhal_status plan_factors(Node *node, Context *context, nnhal_error *error);

void pack_integer_factors(const Context *context, const Node *node, const void *weights,
                          const void *bias, char *packed);
/* Packs what is not constant. */
void refresh_factors(const Call *call);

/* Multiplies the columns from `column` on of `part`, and runs the epilogue. The caller has set the
 * block's input and its sizes. `at` is the index in the output of the first row's first channel. */
void multiply_part(const Call *call, Block *block, int64_t part, int64_t column, int64_t at);

/* The input's zero point in the numbers that are multiplied. */
int32_t input_zero(const Node *node);
