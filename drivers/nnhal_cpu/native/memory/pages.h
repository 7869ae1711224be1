/* Gives back the memory of source weights, once they are packed. */
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include "graph/graph.h"

/* The constant stays valid: reading it brings its pages back from the host's file. */
static inline void release_pages(const Tensor *tensor) {
    if (!tensor->mapped)
        return;
    const uintptr_t page = sysconf(_SC_PAGESIZE), data = (uintptr_t)tensor->constant;
    const uintptr_t begin = data + -data % page, end = (data + tensor_bytes(tensor)) / page * page;
    if (begin < end)
        madvise((void *)begin, end - begin, MADV_DONTNEED);
}

static inline void release_inputs(const Node *node) {
    for (uint32_t i = 0; i < node->input_count; i++)
        release_pages(node->inputs[i]);
}
