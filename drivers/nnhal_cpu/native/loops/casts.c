#include "base/half.h"
#include "loops/templates.h"

static int64_t saturated(double x) {
    return isnan(x) ? 0 : x >= 0x1p63 ? INT64_MAX : x <= -0x1p63 ? INT64_MIN : (int64_t)x;
}

static uint64_t saturated_unsigned(double x) {
    return x >= 0x1p64 ? UINT64_MAX : x > 0 ? (uint64_t)x : 0;
}

/* A long integer's last 11 bits become one, so that a double holds it and makes no false tie. */
#define STICKY(x) (fabs((double)(x)) < 0x1p53 ? (x) : ((x) & ~0x7ff) | (((x) & 0x7ff) ? 0x800 : 0))

/* Narrowing wraps around, so signed and unsigned targets of one width share a loop. */
#define CASTS(dtype, type, real, sticky, whole, whole_unsigned)                                    \
    LOOP(dtype##_to_bool, type, uint8_t, 0, real != 0)                                             \
    LOOP(dtype##_to_8, type, uint8_t, 0, whole)                                                    \
    LOOP(dtype##_to_16, type, uint16_t, 0, whole)                                                  \
    LOOP(dtype##_to_32, type, uint32_t, 0, whole)                                                  \
    LOOP(dtype##_to_int64, type, int64_t, 0, whole)                                                \
    LOOP(dtype##_to_uint64, type, uint64_t, 0, whole_unsigned)                                     \
    LOOP(dtype##_to_half, type, uint16_t, 0, to_half(real))                                        \
    LOOP(dtype##_to_bfloat16, type, uint16_t, 0, nnhal_to_bfloat16(sticky))                        \
    LOOP(dtype##_to_float, type, float, 0, real)                                                   \
    LOOP(dtype##_to_double, type, double, 0, real)

EACH_INTEGER(CASTS, x, STICKY(x), x, x)
EACH_FLOAT(CASTS, x, x, saturated(x), saturated_unsigned(x))
CASTS(NNHAL_FLOAT16, uint16_t, from_half(x), from_half(x), saturated(from_half(x)),
      saturated_unsigned(from_half(x)))
CASTS(NNHAL_BFLOAT16, uint16_t, nnhal_from_bfloat16(x), nnhal_from_bfloat16(x),
      saturated(nnhal_from_bfloat16(x)), saturated_unsigned(nnhal_from_bfloat16(x)))

#define TARGETS(dtype)                                                                             \
    {[NNHAL_BOOL] = dtype##_to_bool,        [NNHAL_INT8] = dtype##_to_8,                           \
     [NNHAL_UINT8] = dtype##_to_8,          [NNHAL_INT16] = dtype##_to_16,                         \
     [NNHAL_UINT16] = dtype##_to_16,        [NNHAL_INT32] = dtype##_to_32,                         \
     [NNHAL_UINT32] = dtype##_to_32,        [NNHAL_INT64] = dtype##_to_int64,                      \
     [NNHAL_UINT64] = dtype##_to_uint64,    [NNHAL_FLOAT16] = dtype##_to_half,                     \
     [NNHAL_FLOAT32] = dtype##_to_float,    [NNHAL_FLOAT64] = dtype##_to_double,                   \
     [NNHAL_BFLOAT16] = dtype##_to_bfloat16}
#define ROW(dtype, type, unused) [dtype] = TARGETS(dtype),

Loops cast_loops[DTYPE_END] = {[NNHAL_BOOL] = TARGETS(NNHAL_UINT8),
                               [NNHAL_FLOAT16] = TARGETS(NNHAL_FLOAT16),
                               [NNHAL_BFLOAT16] = TARGETS(NNHAL_BFLOAT16),
                               EACH_NUMBER(ROW, )};
