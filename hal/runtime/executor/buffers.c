#include "executor/buffers.h"

#include <stdlib.h>

/* Pages that nothing touches cost no memory, so classes may be as coarse as powers of two. */
enum {
    ALIGNMENT = 64,
    SMALLEST_CLASS = 6,
    LARGE_CLASS = 20,
    LARGEST_CLASS = 8 * sizeof(size_t) - 2
};

static void free_class(BufferPool *pool, int size_class) {
    for (Buffer *buffer; (buffer = pool->free[size_class]); free(buffer))
        pool->free[size_class] = buffer->next;
    pool->counts[size_class] = 0;
    pool->filled &= ~((uint64_t)1 << size_class);
}

Buffer *buffer_new(BufferPool *pool, uint64_t size) {
    const int size_class =
        size <= 1 << SMALLEST_CLASS ? SMALLEST_CLASS : 64 - __builtin_clzll(size - 1);
    if (size_class > LARGEST_CLASS)
        return NULL;
    Buffer *buffer = pool ? pool->free[size_class] : NULL;
    if (buffer) {
        pool->free[size_class] = buffer->next;
        pool->counts[size_class]--;
    } else {
        /* A tensor that grows in a loop must not leave one buffer of each size behind. */
        if (pool && !pool->keeps && size_class >= LARGE_CLASS)
            free_class(pool, size_class - 1);
        if (!(buffer = malloc(sizeof *buffer + ALIGNMENT + ((size_t)1 << size_class))))
            return NULL;
        char *start = (char *)(buffer + 1);
        buffer->memory = NNHAL_MEMORY_HOST;
        buffer->data = start + -(uintptr_t)start % ALIGNMENT;
        buffer->size_class = size_class;
    }
    if (pool)
        pool->wanted |= (uint64_t)1 << size_class;
    atomic_init(&buffer->references, 1);
    return buffer;
}

void buffer_release(BufferPool *pool, Buffer *buffer) {
    if (!buffer || atomic_fetch_sub_explicit(&buffer->references, 1, memory_order_acq_rel) > 1)
        return;
    const int size_class = buffer->size_class;
    if (!pool || pool->counts[size_class] >= pool->most) {
        free(buffer);
        return;
    }
    buffer->next = pool->free[size_class];
    pool->free[size_class] = buffer;
    pool->counts[size_class]++;
    pool->filled |= (uint64_t)1 << size_class;
}

void pool_trim(BufferPool *pool) {
    for (uint64_t idle; (idle = pool->filled & ~pool->wanted);)
        free_class(pool, __builtin_ctzll(idle));
    pool->wanted = 0;
}
