#include "memory/slab.h"

#include <stdlib.h>

#include "base/system.h"

enum { HUGE_PAGE = 2 << 20 };

/* ASan guards only the ends of what comes from malloc. */
#ifdef NNHAL_SANITIZED
#define LEAST_MAPPED INT64_MAX
#else
#define LEAST_MAPPED (HUGE_PAGE / 2)
#endif

static void map_huge_pages(Slab *slab) {
    slab->size = round_up(slab->size, HUGE_PAGE);
    slab->mapped = slab->size + HUGE_PAGE;
    slab->mapping = map_pages(slab->mapped);
    if (!slab->mapping)
        return;
    slab->data = (char *)slab->mapping + -(uintptr_t)slab->mapping % HUGE_PAGE;
    prefer_huge_pages(slab->data, slab->size);
}

Slab *slab_create(int64_t size) {
    Slab *slab = calloc(1, sizeof *slab);
    if (!slab)
        return NULL;
    slab->size = round_up(greater(size, 1), CACHE_LINE);
    if (size >= LEAST_MAPPED)
        map_huge_pages(slab);
    else
        slab->data = allocate_aligned(CACHE_LINE, slab->size);
    if (slab->data)
        return slab;
    free(slab);
    return NULL;
}

void slabs_release(Slab *slab) {
    for (Slab *next; slab; slab = next) {
        next = slab->next;
        if (slab->mapping)
            unmap_pages(slab->mapping, slab->mapped);
        else
            free_aligned(slab->data);
        free(slab);
    }
}
