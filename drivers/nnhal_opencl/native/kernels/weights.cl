/* Layers over the matrices of `matrix.cl`. Many rows at once go through `product.cl`. */

enum { ROUNDED_TOGETHER = 32, FEW_ROWS = 4 };

/* A device may divide with an error of 2.5 ULP, which would move an input to the next step. */
float divided(float a, float b) {
    float quotient = a / b, better = quotient + fma(-quotient, b, a) / b;
    return isfinite(better) ? better : quotient;
}

/* What `round_input` makes of each run of a row. */
kernel void round_input(int count, int depth, global const float *x, global float *result) {
    int i = get_global_id(0), runs = (depth - 1) / ROUNDED_TOGETHER + 1;
    if (i >= count) {
        return;
    }
    int k = i % runs * ROUNDED_TOGETHER, first = i / runs * depth + k;
    int end = first + min(depth - k, (int)ROUNDED_TOGETHER);
    float reach = 1e-30f;
    for (int at = first; at < end; at++) {
        reach = combine(OP_MAXIMUM, reach, fabs(x[at]));
    }
    float steps = divided(127, reach), step = divided(reach, 127);
    for (int at = first; at < end; at++) {
        result[at] = rint(x[at] * steps) * step;
    }
}

float8 eight_inputs(global const float *x, int depth, int row, int k) {
    if (depth % 8 == 0) {
        return ((global const float8 *)x)[(row * depth + k) / 8];
    }
    float each[8];
    for (int j = 0; j < 8; j++) {
        each[j] = k + j < depth ? x[row * depth + k + j] : 0;
    }
    return vload8(0, each);
}

/* A product with up to FEW_ROWS rows, which reading the weights bounds. `lanes` neighbours share
 * each of the `count` outputs, and read neighbouring weights. */
kernel void few_rows(int count, int lanes, int rows, global const float *x, MATRIX_ARGUMENTS,
                     global float *result, EPILOGUE_ARGUMENTS) {
    local float4 shared[MOST_ITEMS];
    int column = get_global_id(0) / lanes, lane = get_global_id(0) % lanes;
    int depth = format->depth, end = column < count ? depth : 0, item = get_local_id(0);
    float8 first = 0, second = 0, third = 0, fourth = 0;
    for (int k = 8 * lane; k < end; k += 8 * lanes) {
        float8 weights = eight_weights(MATRIX, column, k);
        first += weights * eight_inputs(x, depth, 0, k);
        if (rows > 1) {
            second += weights * eight_inputs(x, depth, 1, k);
            third += weights * eight_inputs(x, depth, min(2, rows - 1), k);
            fourth += weights * eight_inputs(x, depth, rows - 1, k);
        }
    }
    shared[item] = (float4)(sum_of_eight(first), sum_of_eight(second), sum_of_eight(third),
                            sum_of_eight(fourth));
    barrier(CLK_LOCAL_MEM_FENCE);
    if (column < count && lane == 0) {
        float4 sums = 0;
        for (int other = 0; other < lanes; other++) {
            sums += shared[item + other];
        }
        for (int row = 0; row < rows; row++, sums = sums.yzwx) {
            int at = row * count + column;
            result[at] = finish(EPILOGUE, sums.x, column, at);
        }
    }
}

/* A row of -1 stands for a bad index. */
kernel void take_rows(int count, global const int *rows, MATRIX_ARGUMENTS, global float *result) {
    int i = get_global_id(0);
    if (i < count) {
        int row = rows[i / format->depth];
        result[i] = row < 0 ? 0 : weight_at(MATRIX, row, i % format->depth);
    }
}
