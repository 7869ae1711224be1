/* What an operator's check is written with. */
#pragma once

#include <inttypes.h>

#include "operators/operator.h"

#define FAIL_UNLESS(condition, code, ...)                                                          \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fail(check->error, code, __VA_ARGS__);                                                 \
            return code;                                                                           \
        }                                                                                          \
    } while (0)
/* The graph is malformed otherwise. */
#define REQUIRE(condition, ...) FAIL_UNLESS(condition, NNHAL_INVALID_GRAPH, __VA_ARGS__)
/* The operation is well-formed, but refused, otherwise. */
#define SUPPORT_ONLY(condition, ...) FAIL_UNLESS(condition, NNHAL_UNSUPPORTED, __VA_ARGS__)

/* Attributes. One that the check leaves unread makes the operation unsupported. Lists are borrowed
 * from the host, and must not be kept. */
nnhal_status read_list(Check *check, const char *name, nnhal_attribute_kind kind,
                       const nnhal_attribute **attribute);
nnhal_status read_ints(Check *check, const char *name, int count, int64_t *values);
nnhal_status read_int(Check *check, const char *name, int64_t low, int64_t high, int64_t *value);
nnhal_status read_bool(Check *check, const char *name, bool *value);
nnhal_status read_float(Check *check, const char *name, double *value);
/* The "axis" of the first input. */
nnhal_status read_axis(Check *check, int *axis);
/* The index of a string among `choices`, which end with NULL. */
nnhal_status read_choice(Check *check, const char *name, const char *const *choices, int *choice);

/* Types. A quantized tensor counts as float32, so that the same checks serve it. */
static inline nnhal_dtype real_dtype(const Tensor *tensor) {
    return tensor->quantization ? NNHAL_FLOAT32 : tensor->dtype;
}

nnhal_status require_dtype(Check *check, const Tensor *tensor, uint32_t dtypes, const char *role);
/* Of the inputs from `first` on. */
nnhal_status require_same_dtype(Check *check, uint32_t first);
nnhal_status require_shape(Check *check, const Tensor *tensor, int rank, const int64_t *shape,
                           const char *role);
nnhal_status require_broadcasts_to(Check *check, const Tensor *tensor, int rank,
                                   const int64_t *shape, const char *role);
/* Widens `shape`, which starts with a rank of 0, to hold a shape of `count` `sizes`. */
nnhal_status broadcast_with(Check *check, int *rank, int64_t *shape, int count,
                            const int64_t *sizes);
nnhal_status require_output(Check *check, uint32_t index, nnhal_dtype dtype, int rank,
                            const int64_t *shape);
/* The output has the element type of the first input. */
nnhal_status require_result(Check *check, int rank, const int64_t *shape);
