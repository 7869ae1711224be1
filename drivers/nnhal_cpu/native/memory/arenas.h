/* The working memory of a context's executions: one arena for each that runs at the same time. */
#pragma once

#include <pthread.h>

#include "memory/slab.h"

typedef struct Arenas {
    pthread_mutex_t lock;
    Slab *idle;
} Arenas;

void arenas_init(Arenas *arenas);
void arenas_release(Arenas *arenas);

/* An arena of at least `size` bytes, or NULL. */
Slab *arena_borrow(Arenas *arenas, int64_t size);
void arena_return(Arenas *arenas, Slab *arena);
