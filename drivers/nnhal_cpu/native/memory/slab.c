#include "memory/slab.h"

#include <stdlib.h>
#include <sys/mman.h>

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
    void *mapping =
        mmap(NULL, slab->mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        return;
    slab->mapping = mapping;
    slab->data = (char *)mapping + -(uintptr_t)mapping % HUGE_PAGE;
#ifdef MADV_HUGEPAGE
    madvise(slab->data, slab->size, MADV_HUGEPAGE);
#endif
}

Slab *slab_create(int64_t size) {
    Slab *slab = calloc(1, sizeof *slab);
    if (!slab)
        return NULL;
    slab->size = round_up(greater(size, 1), CACHE_LINE);
    if (size >= LEAST_MAPPED)
        map_huge_pages(slab);
    else
        slab->data = aligned_alloc(CACHE_LINE, slab->size);
    if (slab->data)
        return slab;
    free(slab);
    return NULL;
}

void slabs_release(Slab *slab) {
    for (Slab *next; slab; slab = next) {
        next = slab->next;
        if (slab->mapping)
            munmap(slab->mapping, slab->mapped);
        else
            free(slab->data);
        free(slab);
    }
}
