/* An operation as its lowering sees it. Its operands have the types of its row in `table.c`, and
 * the lowering checks all the rest. */
#pragma once

#include "plan/plan.h"

typedef struct Operand {
    nnhal_dtype dtype;
    int rank;
    const int64_t *shape;
    int64_t count;
    const nnhal_tensor *tensor; /* whose type is narrower, if this is its widened form */
    Storage *storage;
    /* How often operations read it, and once more for an output of the graph. */
    int readers;
    /* The step that computes it, if nothing else can see it and its epilogue may grow. */
    Step *producer;
    /* A float of 16 bits as float32. While it is `unrounded`, it has no other form. */
    struct Operand *wide;
    bool unrounded;
    /* As BlockLinear rounds it, for all the layers that read it. */
    Storage *rounded;
} Operand;

typedef struct Node {
    Plan *plan;
    const nnhal_operation *operation;
    nnhal_operator number;
    const char *name; /* as in the enum, such as HARD_SWISH */
    int input_count;
    Operand **inputs, **outputs;
    uint64_t attributes_read;
} Node;

#define FAIL_UNLESS(node, condition, status, ...)                                                  \
    do {                                                                                           \
        if (!(condition))                                                                          \
            ocl_fail((node)->plan, status, __VA_ARGS__);                                           \
        if (has_failed((node)->plan))                                                              \
            return;                                                                                \
    } while (0)
/* Both also return after any earlier failure. */
#define REQUIRE(node, condition, ...) FAIL_UNLESS(node, condition, NNHAL_INVALID_GRAPH, __VA_ARGS__)
#define ONLY_IF(node, condition, ...) FAIL_UNLESS(node, condition, NNHAL_UNSUPPORTED, __VA_ARGS__)
#define REQUIRE_SHAPE(node, operand, rank, shape)                                                  \
    REQUIRE(node, has_shape(operand, rank, shape), "an operand's shape does not fit the others")

static inline bool is_real(nnhal_dtype dtype) {
    return dtype >= NNHAL_FLOAT16 && dtype <= NNHAL_BFLOAT16;
}
static inline bool is_half(nnhal_dtype dtype) {
    return dtype == NNHAL_FLOAT16 || dtype == NNHAL_BFLOAT16;
}
/* One build serves all element types of a width. */
static inline nnhal_dtype bits_of(nnhal_dtype dtype) {
    const uint64_t size = nnhal_dtype_size(dtype);
    return size == 1   ? NNHAL_UINT8
           : size == 2 ? NNHAL_UINT16
           : size == 4 ? NNHAL_UINT32
                       : NNHAL_UINT64;
}

static inline bool has_shape(const Operand *x, int rank, const int64_t *shape) {
    return nnhal_has_shape(x->tensor, rank, shape);
}
static inline Operand *optional_input(const Node *node, int index) {
    return index < node->input_count ? node->inputs[index] : NULL;
}

/* Sizes or strides, with room for one more axis than a tensor has. */
typedef struct Axes {
    int64_t at[MAX_RANK + 1];
} Axes;

Axes ocl_shape_of(const Operand *x);
Axes ocl_dense(int rank, const int64_t *shape);
/* The strides of `x` as it broadcasts to `shape`. The plan fails if it does not. */
Axes ocl_broadcast(Plan *plan, const Operand *x, int rank, const int64_t *shape);
/* Whether the leading axes of `result`, all but `kept`, are what those of the inputs broadcast to.
 */
bool ocl_is_broadcast(const Operand *result, Operand *const *inputs, int count, int kept);

Storage *ocl_storage(Plan *plan, Operand *x);
/* The argument for an operand, which may be NULL. */
Argument ocl_data(Plan *plan, Operand *x);

/* Attributes. One that is missing or malformed fails the plan, and gives 0 or an empty list. */
const nnhal_attribute *ocl_attribute(Node *node, const char *name, nnhal_attribute_kind kind);
int64_t ocl_int(Node *node, const char *name);
double ocl_float(Node *node, const char *name);
Axes ocl_ints(Node *node, const char *name, int count);
int ocl_axis(Node *node, const Operand *x);
/* The place of a string among `choices`, which end with NULL. */
int ocl_choice(Node *node, const char *name, const char *const *choices);
/* The attribute `combine`, as the function of that name in `prelude.cl` takes it. */
nnhal_operator ocl_combination(Node *node);
/* An attribute that becomes an element of the output, rounded to that one's own type. */
double ocl_element(Node *node, const char *name);
