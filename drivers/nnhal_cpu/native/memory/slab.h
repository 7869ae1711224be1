/* Large blocks of memory, on huge pages where the system grants them. */
#pragma once

#include "base/sizes.h"

typedef struct Slab {
    struct Slab *next;
    char *data; /* aligned to a cache line */
    int64_t size;
    void *mapping; /* NULL if `data` is from the heap */
    int64_t mapped;
} Slab;

Slab *slab_create(int64_t size);
/* Releases `slab` and those after it. */
void slabs_release(Slab *slab);
