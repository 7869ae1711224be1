/* The memory of tensors, on the host or on a device.
 *
 * Releasing a buffer may call its driver, so the last reference never goes with the lock held. */
#pragma once

#include <nnhal/driver.h>
#include <stdatomic.h>
#include <stdbool.h>

#define OFFERS(driver, function) (NNHAL_HAS(nnhal_driver, driver, function) && (driver)->function)

/* What a driver needs of the host buffers that it gets. */
typedef struct Layout {
    uint32_t alignment, padding;
} Layout;

/* The memory of one device. There is one for each, which lasts as long as the process. */
typedef struct Memory {
    const nnhal_driver *driver;
    uint32_t index;
    struct Memory *next;
    char name[];
} Memory;

typedef struct Buffer {
    const Memory *memory; /* NULL for the host's */
    void *data;           /* on a device, its nnhal_memory */
    uint64_t capacity;
    atomic_int references;
    int size_class; /* of one from the host's heap, which holds 2 to this power of bytes, or 0 */
    uint32_t generation;
    /* An application holds it, and may have it written again. So nothing else keeps it. */
    bool is_array;
    int readers, writers;         /* of an array. These need the lock. */
    struct Buffer *_Atomic saved; /* on a device: a copy of a buffer that never changes */
    struct Buffer *next;
} Buffer;

/* What one call has released, for the next that has the same sizes. Zeroed, it is empty. */
typedef struct BufferPool {
    Buffer *free[64];
    uint32_t counts[64], most; /* for each class */
    uint64_t filled, wanted;   /* a bit for each class */
    bool keeps;                /* all classes, whether the last call wanted them or not */
    /* Those on devices: released since the last trim, and before it. */
    Buffer *recent, *idle;
    uint32_t remote_count;
} BufferPool;

/* Sets NULL for a device that works in the host's memory. False if there is no room to note it. */
bool memory_of(const nnhal_driver *driver, uint32_t index, const char *name, const Memory **memory);
/* Within the ABI's limits, whatever a driver has said. */
Layout layout_of(uint32_t alignment, uint32_t padding);

/* With one reference, or NULL if there is no memory. `pool` may be NULL here and below. */
Buffer *buffer_new(BufferPool *pool, uint64_t size);
/* Also sets where in it the bytes must lie. */
Buffer *buffer_new_for(BufferPool *pool, uint64_t size, Layout layout, void **data);
/* Of zeros, which cost no memory until they are written. */
Buffer *buffer_new_zeroed(uint64_t size);
nnhal_status buffer_new_on(BufferPool *pool, const Memory *memory, uint64_t size, Buffer **buffer,
                           nnhal_error *error);
/* Takes `handle` over, even if it gives NULL. */
Buffer *buffer_adopt(const Memory *memory, nnhal_memory *handle, uint64_t size);

/* These two take NULL for the buffer too. */
static inline Buffer *buffer_retain(Buffer *buffer) {
    if (buffer)
        atomic_fetch_add_explicit(&buffer->references, 1, memory_order_relaxed);
    return buffer;
}
void buffer_release(BufferPool *pool, Buffer *buffer);

/* Whether it lies on a device that only the parent of this process can reach. */
bool buffer_is_inherited(const Buffer *buffer);

/* Frees what nothing has asked for since the last time. */
void pool_trim(BufferPool *pool);
void pool_empty(BufferPool *pool);
