/* Which kernels each operator launches, and what the families of lowerings share. */
#pragma once

#include "lowerings/node.h"

typedef void Lowering(Node *node);

/* `operands` has a letter for each input, a '>', and one for each output. Those after a '?' are
 * optional, and a '*' repeats the one before it.
 *
 *   T  one of `dtypes`, the same for all   B  bool             F  float32    S  a float of 16 or 32
 *   M  bool, or as T                       I  int32 or int64   L  int64         bits, as stored
 *   A  any type, as stored                 U  uint8            Z  as S, or uint8
 *
 * For T and M, floats of 16 bits are widened, unless the operator only `moves` data. */
typedef struct OperatorRow {
    nnhal_operator number;
    const char *name;
    Lowering *lower;
    uint32_t dtypes;
    const char *operands;
    bool moves;
} OperatorRow;

/* Ends with a row of zeros. Composites that are not here are left to the host. */
extern const OperatorRow ocl_operators[];

Lowering ocl_unary, ocl_binary, ocl_function, ocl_compare, ocl_select, ocl_cast, ocl_retype;
Lowering ocl_reshape, ocl_transpose, ocl_repeat, ocl_slice, ocl_concat, ocl_pad;
Lowering ocl_gather, ocl_gather_elements, ocl_gather_nd, ocl_scatter_elements, ocl_scatter_nd;
Lowering ocl_reduce, ocl_arg_extreme, ocl_softmax, ocl_standardize, ocl_cumulative, ocl_top_k;
Lowering ocl_mat_mul, ocl_linear, ocl_attention, ocl_conv, ocl_pool;
Lowering ocl_mixed_linear, ocl_block_linear, ocl_block_gather;
Lowering ocl_cache_write, ocl_cache_attention, ocl_rotary_embedding, ocl_custom;

/* Movement */

/* Copies along the walk, from its first tensor to its second. */
Step *ocl_copy_along(Plan *plan, nnhal_dtype dtype, Walk walk, Storage *source, Storage *target);
Step *ocl_copy_whole(Plan *plan, Operand *source, Storage *target);
/* `x` as matrices of `rows` x `columns`, each transposed. A constant is rearranged once. */
Storage *ocl_transposed(Plan *plan, Operand *x, int64_t rows, int64_t columns);
/* Fills `y` with `count` slices of `inner` elements from each of `outer` blocks of `x`, which are
 * `pitch` apart. */
void ocl_take_slices(Plan *plan, nnhal_dtype dtype, Storage *x, int64_t outer, int64_t pitch,
                     Storage *offsets, int64_t count, int64_t inner, Storage *y);
void ocl_convert(Plan *plan, Operand *x, Operand *y);

/* The offsets that rows of `depth` indices name, along axes with these sizes and strides. */
Storage *ocl_resolve(Node *node, Operand *indices, int depth, const int64_t *sizes,
                     const int64_t *strides);

/* Rows */

/* As in `rows.cl`. */
enum { LOGARITHM = 1, CAUSAL = 2, ZERO_MASKED_ROWS = 4, BOOLEAN_MASK = 8, ADDED_MASK = 16 };

/* Rows lie along the axes of a dense tensor whose bits are set in `along`. The walk's first strides
 * are filled in. */
void ocl_over_rows(Plan *plan, const char *kernel, nnhal_dtype dtype, Walk walk, uint32_t along,
                   Arguments arguments);

/* Products */

/* `c[rows, columns] = a[rows, depth] b[depth, columns]`, for each position of `batches`, which has
 * the strides of a, b and c. `window` makes it a convolution. */
typedef struct Product {
    nnhal_dtype dtype;
    int64_t rows, columns, depth, c_pitch;
    Walk batches;
    Arguments window;
    Operand *bias;
    bool half_weights, stored_weights;
} Product;

/* A constant or not, as for ocl_transposed, and halved if it is a constant that is or will be. */
Storage *ocl_product_weights(Plan *plan, Product *product, Operand *b, int64_t rows,
                             int64_t columns);
Step *ocl_launch_product(Plan *plan, const Product *product, Storage *a, Arguments b, Storage *c);
/* Checks the shapes of a layer with `outputs` x `depth` weights, and gives its number of rows. */
int64_t ocl_layer_rows(Node *node, int64_t outputs, int64_t depth, const Operand *bias);
/* Checks the shapes of a query, a key, a value and the output. */
void ocl_check_attention(Node *node);

/* Epilogues */

/* The last arguments of a step that is a `producer`. */
typedef struct Epilogue {
    Argument parts, bias, other, activation, alpha, beta;
} Epilogue;

Epilogue ocl_epilogue(Plan *plan, nnhal_dtype dtype, Operand *bias);
#define EPILOGUE(e) (e).parts, (e).bias, (e).other, (e).activation, (e).alpha, (e).beta

/* Each is true if the step that computes an input now does the node's work too. */
bool ocl_fuse_activation(Node *node, double alpha, double beta);
bool ocl_fuse_binary(Node *node);
