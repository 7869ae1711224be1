/* Element types: their sizes and names, sets of them, and lists for code that is generic in them.
 */
#pragma once

#include <nnhal/driver.h>

enum { DTYPE_END = NNHAL_BFLOAT16 + 1 };

#define DTYPE_BIT(dtype) (1u << (dtype))

enum {
    BOOLS = DTYPE_BIT(NNHAL_BOOL),
    INDICES = DTYPE_BIT(NNHAL_INT32) | DTYPE_BIT(NNHAL_INT64),
    INTEGERS = INDICES | DTYPE_BIT(NNHAL_INT8) | DTYPE_BIT(NNHAL_INT16) | DTYPE_BIT(NNHAL_UINT8) |
        DTYPE_BIT(NNHAL_UINT16) | DTYPE_BIT(NNHAL_UINT32) | DTYPE_BIT(NNHAL_UINT64),
    HALVES = DTYPE_BIT(NNHAL_FLOAT16) | DTYPE_BIT(NNHAL_BFLOAT16),
    DOUBLES = DTYPE_BIT(NNHAL_FLOAT64),
    FLOATS = HALVES | DTYPE_BIT(NNHAL_FLOAT32) | DOUBLES,
    STORED_FLOATS = FLOATS & ~DOUBLES,
    NUMBERS = INTEGERS | FLOATS,
    ALL_DTYPES = BOOLS | NUMBERS
};

/* Each calls X(dtype, C type, ...). */
#define EACH_INTEGER(X, ...)                                                                       \
    X(NNHAL_INT8, int8_t, __VA_ARGS__)                                                             \
    X(NNHAL_INT16, int16_t, __VA_ARGS__)                                                           \
    X(NNHAL_INT32, int32_t, __VA_ARGS__)                                                           \
    X(NNHAL_INT64, int64_t, __VA_ARGS__)                                                           \
    X(NNHAL_UINT8, uint8_t, __VA_ARGS__)                                                           \
    X(NNHAL_UINT16, uint16_t, __VA_ARGS__)                                                         \
    X(NNHAL_UINT32, uint32_t, __VA_ARGS__)                                                         \
    X(NNHAL_UINT64, uint64_t, __VA_ARGS__)
#define EACH_BOOL(X, ...) X(NNHAL_BOOL, uint8_t, __VA_ARGS__)
#define EACH_SINGLE(X, ...) X(NNHAL_FLOAT32, float, __VA_ARGS__)
#define EACH_DOUBLE(X, ...) X(NNHAL_FLOAT64, double, __VA_ARGS__)
#define EACH_FLOAT(X, ...) EACH_SINGLE(X, __VA_ARGS__) EACH_DOUBLE(X, __VA_ARGS__)
#define EACH_NUMBER(X, ...) EACH_INTEGER(X, __VA_ARGS__) EACH_FLOAT(X, __VA_ARGS__)
#define EACH_DISCRETE(X, ...) EACH_BOOL(X, __VA_ARGS__) EACH_INTEGER(X, __VA_ARGS__)
#define EACH_ORDERED(X, ...) EACH_BOOL(X, __VA_ARGS__) EACH_NUMBER(X, __VA_ARGS__)

static inline int64_t dtype_size(nnhal_dtype dtype) {
    static const uint8_t sizes[DTYPE_END] = {0, 1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 4, 8, 2};
    return sizes[dtype];
}

/* For one of STORED_FLOATS, or 0 for float32. */
static inline int64_t stored_size(nnhal_dtype dtype) { return DTYPE_BIT(dtype) & HALVES ? 2 : 4; }

static inline const void *stored_at(const void *data, int64_t index, nnhal_dtype dtype) {
    return (const char *)data + index * stored_size(dtype);
}

static inline const char *dtype_name(nnhal_dtype dtype) {
    static const char *const names[DTYPE_END] = {
        "unknown", "bool",   "int8",   "int16",   "int32",   "int64",   "uint8",
        "uint16",  "uint32", "uint64", "float16", "float32", "float64", "bfloat16"};
    return names[dtype];
}
