/* The card and its memory. */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "simulator.h"

struct hw_heap {
    _Atomic uint64_t free;
};

bool hw_present(void) {
    const char *unplugged = getenv("NNHAL_SAMPLE_UNPLUGGED");
    return !unplugged || !*unplugged || !strcmp(unplugged, "0");
}

hw_heap *hw_reserve(uint64_t capacity) {
    hw_heap *heap = malloc(sizeof *heap);
    if (heap)
        atomic_init(&heap->free, capacity);
    return heap;
}

void hw_release(hw_heap *heap) { free(heap); }

hw_block *hw_allocate(hw_heap *heap, uint64_t size) {
    uint64_t left = heap->free;
    do {
        if (size > left)
            return NULL;
    } while (!atomic_compare_exchange_weak(&heap->free, &left, left - size));
    hw_block *block = malloc(sizeof *block + size);
    if (!block) {
        heap->free += size;
        return NULL;
    }
    *block = (hw_block){.bytes = (unsigned char *)(block + 1), .size = size, .heap = heap};
    return block;
}

void hw_free(hw_block *block) {
    if (block)
        block->heap->free += block->size;
    free(block);
}

void hw_upload(hw_block *block, uint64_t offset, const void *data, uint64_t size) {
    if (size)
        memcpy(block->bytes + offset, data, size);
}

void hw_download(const hw_block *block, uint64_t offset, void *data, uint64_t size) {
    memcpy(data, block->bytes + offset, size);
}

void hw_copy(void *target, const void *source, uint64_t size) {
    if (!size)
        return;
    memcpy(target, source, size);
    (void)((const volatile char *)source)[(size - 1) | (HW_BURST - 1)];
}
