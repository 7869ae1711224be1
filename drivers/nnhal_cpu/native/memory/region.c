#include "memory/region.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK_BYTES = 32 << 10 };

typedef struct RegionBlock {
    struct RegionBlock *previous;
    max_align_t data[];
} RegionBlock;

void *region_take(Region *region, int64_t count, int64_t size) {
    int64_t bytes = round_up(greater(times(count, size), 1), alignof(max_align_t));
    if (bytes > region->left) {
        int64_t capacity = greater(bytes, BLOCK_BYTES);
        RegionBlock *block = calloc(1, sizeof *block + capacity);
        if (!block)
            return NULL;
        block->previous = region->blocks;
        *region = (Region){block, (char *)block->data, capacity, region->bytes + capacity};
    }
    void *items = region->next;
    region->next += bytes;
    region->left -= bytes;
    return items;
}

void *region_copy(Region *region, const void *items, int64_t count, int64_t size) {
    void *copy = region_take(region, count, size);
    return copy && count ? memcpy(copy, items, count * size) : copy;
}

void region_release(Region *region) {
    for (RegionBlock *block = region->blocks, *previous; block; block = previous) {
        previous = block->previous;
        free(block);
    }
    *region = (Region){0};
}
