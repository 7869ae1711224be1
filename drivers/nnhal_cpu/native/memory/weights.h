/* Packed weights, made once and shared by all partitions of a context. */
#pragma once

#include "memory/slab.h"

typedef struct WeightKey {
    uint64_t constant_id;
    uintptr_t format;   /* any address that is unique to the format, such as its packer's */
    int64_t variant[6]; /* all else that the packed form depends on */
    int64_t bytes;
} WeightKey;

typedef struct Weights {
    struct WeightEntry *entries;
    int64_t count, capacity;
    Slab *slabs;
    int64_t used; /* of the first slab */
    int64_t total;
} Weights;

/* The memory for `key`, aligned to a cache line, or NULL. The caller fills it if it is `fresh`. */
void *weights_reserve(Weights *weights, WeightKey key, bool *fresh);
void weights_release(Weights *weights);
