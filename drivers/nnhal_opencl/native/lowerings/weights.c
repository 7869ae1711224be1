/* Layers whose weights have fewer bits than float32, and stay so on the device. */
#include "lowerings/lowerings.h"

/* As in `weights.cl`. Its sums are not compensated, and each has an eighth of the depth. */
enum { ROUNDED_TOGETHER = 32, FEW_ROWS = 4, LONGEST_ROW = 1 << 16 };

/* As in `matrix.cl`. */
typedef struct Format {
    int32_t depth, type, bits, block_size, block_shift, blocks, scale_type, zero_type, zero_step;
} Format;

typedef struct Matrix {
    int64_t rows, depth;
    Argument format, codes, scales, zero_points;
} Matrix;

#define MATRIX(m) (m)->format, (m)->codes, (m)->scales, (m)->zero_points

/* `parts` are the codes, the scales and the zero points. */
static void read_blocks(Node *node, Operand **parts, Matrix *matrix) {
    Plan *plan = node->plan;
    const int64_t bits = ocl_int(node, "bits"), size = ocl_int(node, "block_size");
    REQUIRE(node, (bits == 4 || bits == 8) && size > 0 && parts[0]->rank == 2,
            "bits, block_size or the rank of the codes is out of range");
    const int64_t rows = parts[0]->shape[0], depth = parts[0]->shape[1] * (8 / bits);
    ONLY_IF(node, depth <= MOST_ELEMENTS, "the rows of the weights are too long");
    const int64_t block = clamped(size, 1, depth), shape[] = {rows, ceil_div(depth, block)};
    REQUIRE_SHAPE(node, parts[1], 2, shape);
    REQUIRE_SHAPE(node, parts[2], parts[2]->rank ? 2 : 0, shape);
    const bool regular =
        depth % 8 == 0 && (block == depth || (block >= 8 && block == power_of_two(block)));
    const Format format = {.depth = depth,
                           .bits = bits,
                           .block_size = block,
                           .block_shift = regular ? bit_length(block - 1) : -1,
                           .blocks = shape[1],
                           .scale_type = parts[1]->dtype,
                           .zero_type = parts[2]->dtype,
                           .zero_step = parts[2]->rank != 0};
    *matrix = (Matrix){rows,
                       depth,
                       buffer(ocl_table(plan, &format, sizeof format)),
                       ocl_data(plan, parts[0]),
                       ocl_data(plan, parts[1]),
                       ocl_data(plan, parts[2])};
}

static void multiply(Node *node, Storage *x, const Matrix *matrix, Operand *bias) {
    Plan *plan = node->plan;
    Operand *y = node->outputs[0];
    const int64_t columns = matrix->rows, depth = matrix->depth;
    const int64_t rows = ocl_layer_rows(node, columns, depth, bias);
    if (has_failed(plan) || !y->count)
        return;
    if (rows > FEW_ROWS || depth > LONGEST_ROW) {
        const Product p = {NNHAL_FLOAT32, rows,         columns,
                           depth,         .bias = bias, .stored_weights = true};
        y->producer =
            ocl_launch_product(plan, &p, x, ARGUMENTS(MATRIX(matrix)), ocl_storage(plan, y));
        return;
    }
    /* Each lane of a GPU gets at least two reads of eight weights. */
    const int64_t lanes = plan->limits->is_cpu ? 1 : lesser(power_of_two(depth / 16), 32);
    const Launch launch =
        KERNEL("weights", "few_rows", NNHAL_FLOAT32, .grid = {GRID_LANES, columns, .lanes = lanes},
               .problem = ocl_text(plan, "%d %d %d", rows > 1, (int)columns, (int)depth),
               .work = columns * depth / 8);
    const Epilogue epilogue = ocl_epilogue(plan, NNHAL_FLOAT32, bias);
    const Arguments arguments = ARGUMENTS(integer(columns), lane_count(), integer(rows), buffer(x),
                                          MATRIX(matrix), ocl_data(plan, y), EPILOGUE(epilogue));
    y->producer = ocl_add_step(plan, launch, &arguments, 1);
}

void ocl_mixed_linear(Node *node) {
    Plan *plan = node->plan;
    Operand *weights = node->inputs[1];
    REQUIRE(node, weights->rank == 2, "the weights are no matrix");
    const int64_t depth = weights->shape[1];
    const Format format = {
        .depth = depth, .type = weights->dtype, .block_shift = depth % 8 ? -1 : 0};
    const Matrix matrix = {
        weights->shape[0],       depth,        buffer(ocl_table(plan, &format, sizeof format)),
        ocl_data(plan, weights), buffer(NULL), buffer(NULL)};
    multiply(node, ocl_storage(plan, node->inputs[0]), &matrix, optional_input(node, 2));
}

static Storage *rounded(Plan *plan, Operand *x) {
    const int64_t depth = nnhal_trailing_size(x->tensor, 0);
    if (!x->rounded) {
        x->rounded = ocl_scratch(plan, x->count, NNHAL_FLOAT32);
        ocl_each(plan, KERNEL("weights", "round_input", NNHAL_FLOAT32),
                 x->count / greater(depth, 1) * ceil_div(depth, ROUNDED_TOGETHER),
                 ARGUMENTS(integer(depth), ocl_data(plan, x), buffer(x->rounded)));
    }
    return x->rounded;
}

void ocl_block_linear(Node *node) {
    Operand *x = node->inputs[0];
    Matrix matrix = {0};
    read_blocks(node, node->inputs + 1, &matrix);
    Storage *input =
        ocl_int(node, "round_input") ? rounded(node->plan, x) : ocl_storage(node->plan, x);
    multiply(node, input, &matrix, optional_input(node, 4));
}

void ocl_block_gather(Node *node) {
    Plan *plan = node->plan;
    Operand *indices = node->inputs[3], *y = node->outputs[0];
    Matrix matrix = {0};
    read_blocks(node, node->inputs, &matrix);
    Axes shape = ocl_shape_of(indices);
    shape.at[indices->rank] = matrix.depth;
    REQUIRE_SHAPE(node, y, indices->rank + 1, shape.at);
    Storage *rows = ocl_resolve(node, indices, 1, &matrix.rows, SIZES(1));
    ocl_each(plan, KERNEL("weights", "take_rows", NNHAL_FLOAT32), y->count,
             ARGUMENTS(buffer(rows), MATRIX(&matrix), ocl_data(plan, y)));
}
