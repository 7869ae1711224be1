/* Many small allocations that are released together. */
#pragma once

#include "base/sizes.h"

typedef struct Region {
    struct RegionBlock *blocks;
    char *next;
    int64_t left, bytes;
} Region;

/* Zeroed memory for `count` items, or NULL. */
void *region_take(Region *region, int64_t count, int64_t size);
void *region_copy(Region *region, const void *items, int64_t count, int64_t size);
void region_release(Region *region);
