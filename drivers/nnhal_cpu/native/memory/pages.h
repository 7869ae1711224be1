/* Gives back the memory of source weights, once they are packed. */
#pragma once

#include "base/system.h"
#include "graph/graph.h"

/* The constant stays valid: reading it brings its pages back from the host's file. */
static inline void release_pages(const Tensor *tensor) {
    if (tensor->mapped)
        drop_pages(tensor->constant, tensor_bytes(tensor));
}

static inline void release_inputs(const Node *node) {
    for (uint32_t i = 0; i < node->input_count; i++)
        release_pages(node->inputs[i]);
}
