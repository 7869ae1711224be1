#include "memory/weights.h"

#include <stdlib.h>
#include <string.h>

enum { LEAST_SLAB = 128 << 10, GREATEST_SLAB = 128 << 20 };

typedef struct WeightEntry {
    WeightKey key;
    void *data;
} WeightEntry;

static WeightEntry *probe(WeightEntry *entries, int64_t capacity, const WeightKey *key) {
    for (uint64_t i = key->constant_id * 0x9e3779b97f4a7c15u >> 32;; i++) {
        WeightEntry *entry = &entries[i & (capacity - 1)];
        if (!entry->data || memcmp(&entry->key, key, sizeof *key) == 0)
            return entry;
    }
}

static bool grow_table(Weights *weights) {
    int64_t capacity = greater(64, 2 * weights->capacity);
    WeightEntry *entries = calloc(capacity, sizeof *entries);
    if (!entries)
        return false;
    for (int64_t i = 0; i < weights->capacity; i++)
        if (weights->entries[i].data)
            *probe(entries, capacity, &weights->entries[i].key) = weights->entries[i];
    free(weights->entries);
    weights->entries = entries;
    weights->capacity = capacity;
    return true;
}

/* Slabs grow with the model, so a small one stays small and a large one gets huge pages. */
static void *allocate(Weights *weights, int64_t bytes) {
    bytes = round_up(bytes, CACHE_LINE);
    if (!weights->slabs || weights->slabs->size - weights->used < bytes) {
        int64_t usual = clamped(4 * weights->total, LEAST_SLAB, GREATEST_SLAB);
        Slab *slab = slab_create(greater(bytes, usual));
        if (!slab)
            return NULL;
        slab->next = weights->slabs;
        weights->slabs = slab;
        weights->used = 0;
    }
    void *data = weights->slabs->data + weights->used;
    weights->used += bytes;
    weights->total += bytes;
    return data;
}

void *weights_reserve(Weights *weights, WeightKey key, bool *fresh) {
    if (2 * weights->count >= weights->capacity && !grow_table(weights))
        return NULL;
    WeightEntry *entry = probe(weights->entries, weights->capacity, &key);
    *fresh = !entry->data;
    if (*fresh) {
        *entry = (WeightEntry){key, allocate(weights, key.bytes)};
        weights->count += entry->data != NULL;
    }
    return entry->data;
}

void weights_release(Weights *weights) {
    free(weights->entries);
    slabs_release(weights->slabs);
    *weights = (Weights){0};
}
