#include "memory/arenas.h"

void arenas_init(Arenas *arenas) {
    pthread_mutex_init(&arenas->lock, NULL);
    arenas->idle = NULL;
}

void arenas_release(Arenas *arenas) {
    slabs_release(arenas->idle);
    pthread_mutex_destroy(&arenas->lock);
}

Slab *arena_borrow(Arenas *arenas, int64_t size) {
    pthread_mutex_lock(&arenas->lock);
    Slab *arena = arenas->idle;
    if (arena) {
        arenas->idle = arena->next;
        arena->next = NULL;
    }
    pthread_mutex_unlock(&arenas->lock);
    if (!arena)
        return slab_create(size);
    if (arena->size >= size)
        return arena;
    /* Sizes that creep up, as in decoding, must not cost fresh pages on every call. */
    int64_t grown = greater(size, arena->size + arena->size / 2);
    slabs_release(arena);
    return slab_create(grown);
}

void arena_return(Arenas *arenas, Slab *arena) {
    pthread_mutex_lock(&arenas->lock);
    arena->next = arenas->idle;
    arenas->idle = arena;
    pthread_mutex_unlock(&arenas->lock);
}
