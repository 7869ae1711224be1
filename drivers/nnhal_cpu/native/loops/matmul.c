#include "loops/loops.h"

enum { STRIP = 64, SUM_BLOCK = 64 };

/* `Term` is wide enough that C's promotions cannot make the product a signed overflow. */
#define ROW_MATMUL(name, T, Term)                                                                  \
    static void name(void *out, const void *a, const void *b, int64_t depth, int64_t columns) {    \
        for (int64_t column = 0; column < columns; column += STRIP) {                              \
            const int64_t width = lesser(STRIP, columns - column);                                 \
            T totals[STRIP] = {0};                                                                 \
            for (int64_t start = 0; start < depth; start += SUM_BLOCK) {                           \
                T sums[STRIP] = {0};                                                               \
                for (int64_t k = start; k < lesser(start + SUM_BLOCK, depth); k++)                 \
                    for (int64_t i = 0; i < width; i++)                                            \
                        sums[i] +=                                                                 \
                            (Term)((const T *)a)[k] * ((const T *)b)[k * columns + column + i];    \
                for (int64_t i = 0; i < width; i++)                                                \
                    totals[i] += sums[i];                                                          \
            }                                                                                      \
            for (int64_t i = 0; i < width; i++)                                                    \
                ((T *)out)[column + i] = totals[i];                                                \
        }                                                                                          \
    }

ROW_MATMUL(of_8, uint8_t, uint32_t)
ROW_MATMUL(of_16, uint16_t, uint32_t)
ROW_MATMUL(of_32, uint32_t, uint32_t)
ROW_MATMUL(of_64, uint64_t, uint64_t)
ROW_MATMUL(of_doubles, double, double)

/* Products that wrap around are the same for signed and unsigned integers. */
RowMatMul *const row_matmuls[DTYPE_END] = {
    [NNHAL_INT8] = of_8,    [NNHAL_UINT8] = of_8,   [NNHAL_INT16] = of_16,
    [NNHAL_UINT16] = of_16, [NNHAL_INT32] = of_32,  [NNHAL_UINT32] = of_32,
    [NNHAL_INT64] = of_64,  [NNHAL_UINT64] = of_64, [NNHAL_FLOAT64] = of_doubles};
