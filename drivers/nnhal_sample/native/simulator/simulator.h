/* What the parts of the simulated chip share. The driver never sees it. */
#ifndef SAMPLE_SIMULATOR_H
#define SAMPLE_SIMULATOR_H

#include "../hardware.h"

struct hw_block {
    unsigned char *bytes;
    uint64_t size;
    hw_heap *heap; /* NULL for pages, which have the rest */
    uint64_t offset;
    int file; /* -1 until they are shared */
    bool imported;
};

/* The chip computes in float32. These convert `count` elements, from element `first` on. */
void load(const hw_operand *operand, const hw_block *block, int64_t first, int64_t count,
          float *values);
void store(const hw_operand *operand, hw_block *block, int64_t first, int64_t count,
           const float *values);

static inline int64_t element_count(const hw_operand *operand) {
    return operand->shape[0] * operand->shape[1] * operand->shape[2] * operand->shape[3];
}

#endif
