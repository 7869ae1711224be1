/* Macros that turn an expression of `x` and `y`, whose type is `T`, into loops and their table. */
#pragma once

#include "loops/loops.h"

#define LOOP(function, type, Result, last, ...)                                                    \
    static void function(int64_t count, void *out, const void *const *in) {                        \
        typedef type T;                                                                            \
        const T *xs = in[0], *ys = in[last];                                                       \
        for (int64_t i = 0; i < count; i++) {                                                      \
            __attribute__((unused)) const T x = xs[i], y = ys[i];                                  \
            ((Result *)out)[i] = (Result)(__VA_ARGS__);                                            \
        }                                                                                          \
    }

#define UNARY(dtype, type, name, ...) LOOP(name##_##dtype, type, type, 0, __VA_ARGS__)
#define BINARY(dtype, type, name, ...) LOOP(name##_##dtype, type, type, 1, __VA_ARGS__)
#define PREDICATE(dtype, type, name, ...) LOOP(name##_##dtype, type, uint8_t, 1, __VA_ARGS__)

#define TABLE_ENTRY(dtype, type, name) [dtype] = name##_##dtype,
#define TABLE(each, name) Loops name##_loops = {each(TABLE_ENTRY, name)};

/* Loops and their table, where one expression serves all types. */
#define FAMILY(each, form, name, ...) each(form, name, __VA_ARGS__) TABLE(each, name)

#define IS_SIGNED(type) ((type) - 1 < (type)1)
/* Spelled so that it is plainly false, with no warning, for an unsigned type. */
#define IS_NEGATIVE(x) ((x) < 1 && (x) != 0)
