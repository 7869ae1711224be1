#include "executor/buffers.h"

#include <nnhal/aids.h>
#include <stdlib.h>
#include <string.h>

#include "os/os.h"

/* Pages that nothing touches cost no memory, so classes may be as coarse as powers of two. */
enum {
    ALIGNMENT = 64,
    SMALLEST_CLASS = 6,
    LARGE_CLASS = 20,
    LARGEST_CLASS = 8 * sizeof(size_t) - 2,
    LARGEST_LAYOUT = 4096
};

bool memory_of(const nnhal_driver *driver, uint32_t index, const char *name,
               const Memory **memory) {
    static Memory *known;
    *memory = NULL;
    if (!(OFFERS(driver, copy) && driver->allocate && driver->release_memory &&
          driver->wait_fence && driver->release_fence))
        return true;
    os_lock();
    Memory *found = known;
    while (found && (found->driver != driver || found->index != index || strcmp(found->name, name)))
        found = found->next;
    if (!found && (found = malloc(sizeof *found + strlen(name) + 1))) {
        *found = (Memory){driver, index, known};
        strcpy(found->name, name);
        known = found;
    }
    os_unlock();
    return (*memory = found);
}

Layout layout_of(uint32_t alignment, uint32_t padding) {
    Layout layout = {1, padding < LARGEST_LAYOUT ? padding : LARGEST_LAYOUT};
    while (layout.alignment < alignment && layout.alignment < LARGEST_LAYOUT)
        layout.alignment *= 2;
    return layout;
}

bool buffer_is_inherited(const Buffer *buffer) {
    return buffer->memory && buffer->generation != os_generation();
}

static void buffer_free(Buffer *buffer) {
    if (buffer->memory && !buffer_is_inherited(buffer))
        buffer->memory->driver->release_memory(buffer->data);
    else if (!buffer->memory && !buffer->size_class)
        os_free_pages(buffer->data, buffer->capacity);
    free(buffer);
}

/* Gives how many there were. */
static uint32_t free_list(Buffer **list) {
    uint32_t count = 0;
    for (Buffer *buffer; (buffer = *list); count++) {
        *list = buffer->next;
        buffer_free(buffer);
    }
    return count;
}

static void free_class(BufferPool *pool, int size_class) {
    free_list(&pool->free[size_class]);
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
        const size_t capacity = (size_t)1 << size_class;
        if (!(buffer = malloc(sizeof *buffer + ALIGNMENT + capacity)))
            return NULL;
        char *start = (char *)(buffer + 1);
        *buffer = (Buffer){.data = start + -(uintptr_t)start % ALIGNMENT,
                           .capacity = capacity,
                           .size_class = size_class};
    }
    if (pool)
        pool->wanted |= (uint64_t)1 << size_class;
    atomic_init(&buffer->references, 1);
    return buffer;
}

Buffer *buffer_new_for(BufferPool *pool, uint64_t size, Layout layout, void **data) {
    const uint32_t slack = layout.alignment > ALIGNMENT ? layout.alignment - ALIGNMENT : 0;
    Buffer *buffer = buffer_new(pool, size + slack + layout.padding);
    if (buffer)
        *data = (char *)buffer->data + (slack ? -(uintptr_t)buffer->data % layout.alignment : 0);
    return buffer;
}

Buffer *buffer_new_zeroed(uint64_t size) {
    const uint64_t capacity = size + LARGEST_LAYOUT;
    Buffer *buffer = capacity <= SIZE_MAX ? malloc(sizeof *buffer) : NULL;
    void *pages = buffer ? os_zeroed_pages(capacity) : NULL;
    if (!pages) {
        free(buffer);
        return NULL;
    }
    *buffer = (Buffer){.data = pages, .capacity = capacity, .references = 1};
    return buffer;
}

Buffer *buffer_adopt(const Memory *memory, nnhal_memory *handle, uint64_t size) {
    Buffer *buffer = malloc(sizeof *buffer);
    if (!buffer) {
        memory->driver->release_memory(handle);
        return NULL;
    }
    *buffer = (Buffer){.memory = memory,
                       .data = handle,
                       .capacity = size,
                       .references = 1,
                       .generation = os_generation()};
    return buffer;
}

/* A device's memory is all spent, touched or not: its sizes are at most an eighth apart. */
static uint64_t remote_capacity(uint64_t size) {
    if (size <= 8 * ALIGNMENT)
        return 8 * ALIGNMENT;
    const uint64_t step = (uint64_t)1 << (60 - __builtin_clzll(size));
    return (size + step - 1) & -step;
}

static Buffer *take_remote(Buffer **list, const Memory *memory, uint64_t capacity) {
    while (*list && ((*list)->memory != memory || (*list)->capacity != capacity ||
                     buffer_is_inherited(*list)))
        list = &(*list)->next;
    Buffer *found = *list;
    if (found)
        *list = found->next;
    return found;
}

static bool free_remote(BufferPool *pool) {
    pool->remote_count = 0;
    return free_list(&pool->recent) + free_list(&pool->idle);
}

nnhal_status buffer_new_on(BufferPool *pool, const Memory *memory, uint64_t size, Buffer **buffer,
                           nnhal_error *error) {
    const uint64_t capacity = pool ? remote_capacity(size) : size + !size;
    if (pool && ((*buffer = take_remote(&pool->recent, memory, capacity)) ||
                 (*buffer = take_remote(&pool->idle, memory, capacity)))) {
        pool->remote_count--;
        atomic_init(&(*buffer)->references, 1);
        return NNHAL_OK;
    }
    /* For a tensor that grows in a loop. */
    if (pool && pool->remote_count >= pool->most)
        free_remote(pool);
    nnhal_memory *handle = NULL;
    nnhal_status status = memory->driver->allocate(memory->index, capacity, &handle, error);
    if (status == NNHAL_OUT_OF_MEMORY && pool && free_remote(pool))
        status = memory->driver->allocate(memory->index, capacity, &handle, error);
    if (status == NNHAL_OK && !(*buffer = buffer_adopt(memory, handle, capacity)))
        return nnhal_fail(error, NNHAL_OUT_OF_MEMORY, -1, "the host is out of memory");
    return status;
}

void buffer_release(BufferPool *pool, Buffer *buffer) {
    if (!buffer || atomic_fetch_sub_explicit(&buffer->references, 1, memory_order_acq_rel) > 1)
        return;
    if (buffer->saved)
        buffer_release(NULL, atomic_exchange(&buffer->saved, NULL));
    const int size_class = buffer->size_class;
    const bool reusable = pool && !buffer->is_array;
    if (reusable && buffer->memory) {
        buffer->next = pool->recent;
        pool->recent = buffer;
        pool->remote_count++;
    } else if (reusable && size_class && pool->counts[size_class] < pool->most) {
        buffer->next = pool->free[size_class];
        pool->free[size_class] = buffer;
        pool->counts[size_class]++;
        pool->filled |= (uint64_t)1 << size_class;
    } else {
        buffer_free(buffer);
    }
}

void pool_trim(BufferPool *pool) {
    for (uint64_t idle; (idle = pool->filled & ~pool->wanted);)
        free_class(pool, __builtin_ctzll(idle));
    pool->wanted = 0;
    pool->remote_count -= free_list(&pool->idle);
    pool->idle = pool->recent;
    pool->recent = NULL;
}

void pool_empty(BufferPool *pool) {
    free_remote(pool);
    pool->wanted = 0;
    pool_trim(pool);
}
