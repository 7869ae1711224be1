/* Plain C loops for the element types and functions that have no vector kernel. */
#pragma once

#include "base/dtypes.h"
#include "kernels/kernels.h"

/* Tables by the element type of the first operand. NULL where there is no such loop. */
typedef Loop *const Loops[DTYPE_END];

extern Loops add_loops, sub_loops, mul_loops, div_loops, rem_loops, pow_loops, maximum_loops,
    minimum_loops, floor_div_loops, mod_loops, neg_loops, abs_loops, sign_loops, floor_loops,
    ceil_loops, round_loops, trunc_loops, square_loops, cube_loops;
extern Loops exp_loops, expm1_loops, log_loops, log1p_loops, sqrt_loops, rsqrt_loops, sin_loops,
    cos_loops, tan_loops, tanh_loops, erf_loops, atan2_loops, asin_loops, acos_loops, atan_loops,
    sinh_loops, cosh_loops, asinh_loops, acosh_loops, atanh_loops;
extern Loops equal_loops, not_equal_loops, less_loops, less_equal_loops, and_loops, or_loops,
    xor_loops, not_loops, shift_left_loops, shift_right_loops;

/* By the size of an element, in bytes. */
extern Loop *const select_loops[9];
/* By the type to cast from, then the type to cast to. */
extern Loops cast_loops[DTYPE_END];

/* Copies `rows` by `columns` elements of `size` bytes. Strides count elements. */
void copy_2d(int64_t size, int64_t rows, int64_t columns, void *to, int64_t to_row,
             int64_t to_column, const void *from, int64_t from_row, int64_t from_column);

/* Copies the slices of `bytes` at `indices` to consecutive places. */
void copy_gathered(int64_t bytes, int64_t count, void *to, const void *from,
                   const int64_t *indices);

/* Each works on `count` elements that are `stride` apart. A scan writes as many, as far apart. */
typedef void AxisLoop(void *out, const void *x, int64_t count, int64_t stride);
extern AxisLoop *const reduce_loops[COMBINE_END][DTYPE_END],
    *const scan_loops[COMBINE_END][DTYPE_END];
/* These write one int64_t. */
extern AxisLoop *const arg_max_loops[DTYPE_END], *const arg_min_loops[DTYPE_END];
/* These write dense uint64_t keys that sort as the elements do, with NaN above all. */
extern AxisLoop *const sort_key_loops[DTYPE_END];

/* One row of `a` times a dense matrix. */
typedef void RowMatMul(void *out, const void *a, const void *b, int64_t depth, int64_t columns);
extern RowMatMul *const row_matmuls[DTYPE_END];
