/* The one interface of all operators. Each is checked, then planned, then run any number of times.
 */
#pragma once

#include "base/error.h"
#include "graph/graph.h"
#include "kernels/kernels.h"
#include "memory/arenas.h"
#include "memory/weights.h"
#include "threading/thread_pool.h"
#include "tuning/choices.h"

typedef struct nnhal_context {
    int threads;
    nnhal_preference preference;
    Isa isa;
    const Kernels *kernels;
    const Bf16Kernels *bf16; /* set if products may be in bfloat16 */
    const struct QuantizedKernels *quantized;
    Weights weights;
    Arenas arenas;
    Choices choices;
    Choices imported_choices; /* those of the partition that is being imported */
    Region *region;           /* that of the partition that is being planned */
} Context;

/* One node being checked. See operators/checks.h. */
typedef struct Check {
    Node *node;
    const nnhal_operation *operation;
    uint64_t read; /* a bit for each attribute */
    nnhal_error *error;
} Check;

/* One node being run. Scratch is aligned to a cache line and holds rubbish. */
typedef struct Call {
    const Node *node;
    const Context *context;
    const Kernels *kernels;
    int threads;
    uintptr_t bases[SLOT_BUFFERS];
    const uintptr_t *buffers;
    char *scratch, *worker_scratch;
    nnhal_error *error;
} Call;

enum { MANY = UINT32_MAX };

enum {
    /* Applies the node's activation to a float32 result. */
    FUSES_ACTIVATION = 1,
    /* Adds the node's residual before that. */
    FUSES_RESIDUAL = 2,
    /* Runs even if its outputs are empty, as its inputs may still be wrong. */
    RUNS_WHEN_EMPTY = 4,
    /* Follows the strides of its output, whose last axis is contiguous. */
    WRITES_STRIDED = 8,
    /* Its plan calls decide. Its inputs are dense, and may be all zeros. */
    TUNED = 16,
    /* Its output may be the very buffer of its first input, of which it then writes only a part. */
    WRITES_IN_PLACE = 32,
    /* Its state starts with a Window. Without a residual, its output may have LAYOUT_PITCHED. */
    WRITES_PITCHED = 64
};

typedef struct Operator {
    nnhal_operator number;
    uint32_t least_inputs, most_inputs, outputs;
    uint32_t dtypes;  /* what the first input may be in a well-formed graph */
    uint32_t refused; /* those of them that have no kernel */
    uint32_t flags;
    size_t state_size;
    const void *detail; /* tells apart the operators that share the functions below */

    /* Validates types and attributes, and keeps in the node's state what the others need: fusion
     * may give the node another output of the same element count. */
    nnhal_status (*check)(Check *check);
    /* Optional. Packs weights and asks for scratch. Skipped for a node that will not run. */
    nnhal_status (*plan)(Node *node, Context *context, nnhal_error *error);
    nnhal_status (*run)(const Call *call);

    /* Optional. The layout that an input must have; LAYOUT_DENSE otherwise. */
    Layout (*required_layout)(const Node *node, uint32_t input);
    /* Optional. Describes the output as a view of the first input, if it is one. */
    bool (*view)(const Node *node, int64_t *strides, int64_t *start);
} Operator;

/* NULL if there is none. */
const Operator *find_operator(const Node *node);

/* Finds the node's operator and checks it: NNHAL_INVALID_GRAPH if it is malformed, and
 * NNHAL_UNSUPPORTED if it is refused. */
nnhal_status check_node(Graph *graph, Node *node, const nnhal_operation *operation,
                        nnhal_error *error);

static inline void *address(const Call *call, const Tensor *tensor) {
    const uint32_t slot = tensor->slot;
    const uintptr_t base =
        slot < SLOT_BUFFERS ? call->bases[slot] : call->buffers[slot - SLOT_BUFFERS];
    return (void *)(base + tensor->offset);
}

/* NULL for an optional input that is left out. */
static inline const void *input(const Call *call, uint32_t index) {
    return index < call->node->input_count ? address(call, call->node->inputs[index]) : NULL;
}

static inline void *output(const Call *call, uint32_t index) {
    return address(call, call->node->outputs[index]);
}

static inline const float *residual(const Call *call) {
    const Node *node = call->node;
    return node->has_residual ? address(call, node->inputs[node->input_count]) : NULL;
}

/* The decisions that tuning may reverse. Each is timed given the outcome of those before it. */
enum {
    DECIDE_WINOGRAD = 1,
    DECIDE_LARGE_TILES = 2,
    DECIDE_SLIDING = 4,
    DECIDE_SHARED_ROWS = 8,
    DECIDE_SHORT_BLOCKS = 16
};

static inline bool decide(Node *node, uint32_t decision, bool usual) {
    node->decisions |= decision;
    return node->reversed & decision ? !usual : usual;
}

/* Adds to the node's shared scratch, and gives the offset of the new part. */
static inline int64_t reserve_scratch(Node *node, int64_t bytes) {
    int64_t offset = node->scratch;
    node->scratch += round_up(bytes, CACHE_LINE);
    return offset;
}

static inline void *worker_scratch(const Call *call, int worker) {
    return call->worker_scratch + worker * call->node->worker_scratch;
}

/* Keeps a missing operand missing. */
static inline const float *offset_optional(const float *optional, int64_t offset) {
    return optional ? optional + offset : NULL;
}
