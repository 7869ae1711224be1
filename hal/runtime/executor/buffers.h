/* The memory of tensors. All of it is the host's: a device's own would be another kind of Buffer.
 */
#pragma once

#include <nnhal/driver.h>
#include <stdatomic.h>
#include <stdbool.h>

typedef struct Buffer {
    nnhal_memory_kind memory;
    void *data;
    atomic_int references;
    int size_class; /* it holds 2 to this power of bytes */
    struct Buffer *next;
} Buffer;

/* What one call has released, for the next that has the same sizes. Zeroed, it is empty. */
typedef struct BufferPool {
    Buffer *free[64];
    uint32_t counts[64], most; /* for each class */
    uint64_t filled, wanted;   /* a bit for each class */
    bool keeps;                /* all classes, whether the last call wanted them or not */
} BufferPool;

/* With one reference, or NULL if there is no memory. `pool` may be NULL here and below. */
Buffer *buffer_new(BufferPool *pool, uint64_t size);

/* These two take NULL for the buffer too. */
static inline Buffer *buffer_retain(Buffer *buffer) {
    if (buffer)
        atomic_fetch_add_explicit(&buffer->references, 1, memory_order_relaxed);
    return buffer;
}
void buffer_release(BufferPool *pool, Buffer *buffer);

/* Frees the classes that nothing has asked for since the last time. */
void pool_trim(BufferPool *pool);
