/* Packed weights, made once and shared by all partitions of a context. */
#pragma once

#include "memory/slab.h"

typedef struct WeightKey {
    uint64_t constant_id;
    uintptr_t format;   /* any address that is unique to the format, such as its packer's */
    int64_t variant[6]; /* all else that the packed form depends on */
    int64_t bytes;
} WeightKey;

typedef struct WeightEntry {
    WeightKey key;
    void *data;
} WeightEntry;

typedef struct Weights {
    WeightEntry *entries;
    int64_t count, capacity;
    /* What has been reserved since `log_count` was last set to 0, in order. */
    WeightEntry *log;
    int64_t log_count, log_capacity;
    /* While this is set, reservations get its entries in turn, up to a zeroed one. Each must be of
     * the same format and size, or the reservation fails. */
    const WeightEntry *imported;
    Slab *slabs;
    int64_t used; /* of the first slab */
    int64_t total;
} Weights;

/* The memory for `key`, aligned to a cache line, or NULL. The caller fills it if it is `fresh`. */
void *weights_reserve(Weights *weights, WeightKey key, bool *fresh);
/* Keeps entries whose memory belongs to someone else. Either all are kept, or none. */
bool weights_adopt(Weights *weights, const WeightEntry *entries, int64_t count);
void weights_release(Weights *weights);
