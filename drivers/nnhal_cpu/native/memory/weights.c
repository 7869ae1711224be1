#include "memory/weights.h"

#include <stdlib.h>
#include <string.h>

enum { LEAST_SLAB = 128 << 10, GREATEST_SLAB = 128 << 20, PREFETCH_REACH = 256 << 10, PAGE = 4096 };

static WeightEntry *probe(WeightEntry *entries, int64_t capacity, const WeightKey *key) {
    for (uint64_t i = key->constant_id * 0x9e3779b97f4a7c15u >> 32;; i++) {
        WeightEntry *entry = &entries[i & (capacity - 1)];
        if (!entry->data || memcmp(&entry->key, key, sizeof *key) == 0)
            return entry;
    }
}

static bool make_room(Weights *weights, int64_t more) {
    int64_t capacity = greater(64, weights->capacity);
    while (capacity < 2 * (weights->count + more))
        capacity *= 2;
    if (capacity == weights->capacity)
        return true;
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

/* Slabs grow with the model, so a small one stays small and a large one gets huge pages.
 *
 * Kernels prefetch past the end of their weights, where the next operator's lie. On a page that is
 * not in memory, every such prefetch walks the page tables, so the pages there are touched too. */
static void *allocate(Weights *weights, int64_t bytes) {
    bytes = round_up(bytes, CACHE_LINE);
    const int64_t room = bytes + lesser(2 * bytes, PREFETCH_REACH);
    if (!weights->slabs || weights->slabs->size - weights->used < room) {
        int64_t usual = clamped(4 * weights->total, LEAST_SLAB, GREATEST_SLAB);
        Slab *slab = slab_create(greater(room, usual));
        if (!slab)
            return NULL;
        slab->next = weights->slabs;
        weights->slabs = slab;
        weights->used = 0;
    }
    char *data = weights->slabs->data + weights->used;
    for (int64_t at = room - 1; at >= bytes; at -= PAGE)
        data[at] = 0;
    weights->used += bytes;
    weights->total += bytes;
    return data;
}

static void *find_or_allocate(Weights *weights, const WeightKey *key, bool *fresh) {
    if (!make_room(weights, 1))
        return NULL;
    WeightEntry *entry = probe(weights->entries, weights->capacity, key);
    *fresh = !entry->data;
    if (*fresh) {
        *entry = (WeightEntry){*key, allocate(weights, key->bytes)};
        weights->count += entry->data != NULL;
    }
    return entry->data;
}

static void *next_imported(Weights *weights, const WeightKey *key, bool *fresh) {
    const WeightEntry *entry = &weights->imported[weights->log_count];
    *fresh = false;
    return entry->key.format == key->format && entry->key.bytes == key->bytes ? entry->data : NULL;
}

void *weights_reserve(Weights *weights, WeightKey key, bool *fresh) {
    if (weights->log_count == weights->log_capacity) {
        const int64_t capacity = greater(64, 2 * weights->log_capacity);
        WeightEntry *log = realloc(weights->log, capacity * sizeof *log);
        if (!log)
            return NULL;
        weights->log = log;
        weights->log_capacity = capacity;
    }
    void *data = (weights->imported ? next_imported : find_or_allocate)(weights, &key, fresh);
    weights->log[weights->log_count] = (WeightEntry){key, data};
    weights->log_count += data != NULL;
    return data;
}

bool weights_adopt(Weights *weights, const WeightEntry *entries, int64_t count) {
    if (!make_room(weights, count))
        return false;
    for (int64_t i = 0; i < count; i++) {
        WeightEntry *entry = probe(weights->entries, weights->capacity, &entries[i].key);
        weights->count += !entry->data;
        *entry = entries[i];
    }
    return true;
}

void weights_release(Weights *weights) {
    free(weights->log);
    free(weights->entries);
    slabs_release(weights->slabs);
    *weights = (Weights){0};
}
