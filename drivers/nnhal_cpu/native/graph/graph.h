/* The driver's own copy of a graph, which rewriting and planning annotate. */
#pragma once

#include "base/dtypes.h"
#include "kernels/activation.h"
#include "memory/region.h"

/* What a reader can cope with, from the least demanding to the most. */
typedef enum Layout {
    LAYOUT_ANY,     /* any strides */
    LAYOUT_RUNS,    /* the last axis is contiguous or repeats one element */
    LAYOUT_ROWS,    /* the last axis is contiguous */
    LAYOUT_PITCHED, /* so it is, and all rows are equally far apart */
    LAYOUT_DENSE
} Layout;

/* What a tensor's offset counts from. The tensors inside a chain take turns at two slots from
 * SLOT_BANDS. The graph's inputs, then its outputs, start at SLOT_BUFFERS. */
enum { SLOT_ABSOLUTE, SLOT_ARENA, SLOT_BANDS, SLOT_BUFFERS = SLOT_BANDS + 2 };

typedef struct Tensor {
    nnhal_dtype dtype; /* 0 for one that this driver does not know */
    int rank;
    const int64_t *shape;
    int64_t count;
    const nnhal_quantization *quantization;
    uint64_t constant_id;
    const void *constant;
    bool mapped; /* whether the constant lies in a file */

    struct Node *producer;
    uint32_t readers; /* being an output of the graph counts as one */
    Layout layout;    /* what its readers require */

    struct Tensor *owner;   /* itself, or the tensor whose memory it is a view of */
    int64_t start;          /* in bytes, within the owner */
    const int64_t *strides; /* in elements; NULL if dense */

    uint32_t slot, last_use;
    uintptr_t offset;
} Tensor;

typedef struct Node {
    const struct Operator *op;
    nnhal_operator number;
    uint32_t index; /* among the host's operations */
    uint32_t step;  /* among the steps, until their gaps are closed */
    uint32_t input_count, output_count;
    Tensor **inputs, **outputs;
    void *state; /* the operator's own */

    /* The fused epilogue. The residual is added first; it follows the operator's own inputs. */
    bool has_residual;
    Activation activation;

    uint32_t overwrites; /* a bit for each input whose memory the first output may take over */
    int64_t scratch, worker_scratch; /* in bytes: for the node, and for each of its threads */
    const struct Bands *bands;       /* set by a plan that lets the node join a chain */
    uint32_t decisions, reversed;    /* those that its plan met, and those that tuning reverses */
} Node;

typedef struct Graph {
    Region region; /* holds all below */
    uint32_t tensor_count, node_count, step_count, input_count, output_count;
    Tensor *tensors;
    Node *nodes;
    Node **steps; /* the nodes that run, in order; NULL where a rewrite has just removed one */
    Tensor **inputs, **outputs;
} Graph;

static inline int64_t tensor_bytes(const Tensor *tensor) {
    return tensor->count * dtype_size(tensor->dtype);
}

static inline int64_t last_size(const Tensor *tensor) { return tensor->shape[tensor->rank - 1]; }

/* The elements from one row to the next, with LAYOUT_PITCHED or more. */
static inline int64_t pitch_of(const Tensor *tensor, int64_t if_dense) {
    for (int axis = tensor->rank - 2; tensor->strides && axis >= 0; axis--)
        if (tensor->shape[axis] > 1)
            return tensor->strides[axis];
    return if_dense;
}

static inline uint32_t read_count(const Node *node) {
    return node->input_count + node->has_residual;
}

/* A tensor as [outer, length, inner] around one axis. */
typedef struct AxisSplit {
    int64_t outer, length, inner;
} AxisSplit;

static inline AxisSplit split_at_axis(const Tensor *tensor, int axis) {
    return (AxisSplit){product(tensor->shape, axis), tensor->shape[axis],
                       product(tensor->shape + axis + 1, tensor->rank - axis - 1)};
}

/* The strides with which `tensor` is read when it is broadcast to `rank` axes: 0 for a size of 1.
 */
static inline void broadcast_strides(const Tensor *tensor, int rank, int64_t *strides) {
    int64_t dense = 1;
    for (int axis = tensor->rank - 1; rank > 0; axis--) {
        int64_t size = axis < 0 ? 1 : tensor->shape[axis];
        strides[--rank] = size == 1 ? 0 : tensor->strides ? tensor->strides[axis] : dense;
        dense *= size;
    }
}

/* Copies `source` and checks its structure, but not its operators. The caller releases the
 * graph's region, whatever the result. */
nnhal_status graph_import(Graph *graph, const nnhal_graph *source, nnhal_error *error);

/* Of a graph whose nodes have all passed their checks. They cover all but the constants' values. */
uint64_t operation_digest(const nnhal_graph *graph, uint32_t index);
uint64_t graph_digest(const nnhal_graph *graph);
