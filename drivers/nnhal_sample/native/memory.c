/* Memory that stays on the device between runs, and belongs to no context. */
#include <errno.h>

#include "sample.h"

nnhal_status check_buffer(const nnhal_buffer *buffer, uint64_t size, uintptr_t alignment,
                          nnhal_error *error) {
    const hw_block *block = block_of(buffer);
    if (block && (buffer->size != size || size > hw_size(block)))
        return nnhal_fail(error, NNHAL_INVALID_ARGUMENT, -1,
                          "%llu bytes are needed, and a buffer has %llu, in a memory of %llu",
                          (unsigned long long)size, (unsigned long long)buffer->size,
                          (unsigned long long)hw_size(block));
    if (!block && size && (uintptr_t)buffer->data % alignment)
        return nnhal_fail(error, NNHAL_INVALID_ARGUMENT, -1,
                          "a buffer of the host is not aligned as the traits ask");
    return block ? NNHAL_OK : nnhal_check_buffer(buffer, size, error);
}

/* `block` is what the hardware gave for a request. */
static nnhal_status give(hw_block *block, nnhal_memory **memory, nnhal_error *error) {
    *memory = (nnhal_memory *)block;
    if (block)
        return NNHAL_OK;
    if (errno == ENOMEM || errno == EMFILE)
        return nnhal_fail(error, NNHAL_OUT_OF_MEMORY, -1, "the device's memory is full");
    if (errno == ENXIO)
        return nnhal_fail(error, NNHAL_UNAVAILABLE, -1, "the card is unplugged");
    return nnhal_fail(error, NNHAL_INVALID_ARGUMENT, -1,
                      "the descriptor must be open for reading and writing, its file must hold the "
                      "bytes, and their offset must be a multiple of %d",
                      HW_BURST);
}

nnhal_status allocate(uint32_t device, uint64_t size, nnhal_memory **memory, nnhal_error *error) {
    (void)device;
    return give(hw_allocate_pages(size), memory, error);
}

void release_memory(nnhal_memory *memory) { hw_free_pages((hw_block *)memory); }

typedef struct queued_copy {
    void *target;
    const void *source;
    uint64_t size;
} queued_copy;

static nnhal_status perform_copy(void *work, nnhal_error *error) {
    (void)error;
    const queued_copy *queued = work;
    hw_copy(queued->target, queued->source, queued->size);
    return NNHAL_OK;
}

static void *address_of(const nnhal_buffer *buffer) {
    return block_of(buffer) ? hw_address(block_of(buffer)) : buffer->data;
}

nnhal_status copy(uint32_t device, const nnhal_buffer *source, const nnhal_buffer *target,
                  const nnhal_waits *waits, nnhal_fence **fence, nnhal_error *error) {
    (void)device;
    if (check_buffer(source, source->size, HW_BURST, error) ||
        check_buffer(target, source->size, HW_BURST, error))
        return error->code;
    queued_copy *queued = malloc(sizeof *queued);
    if (queued)
        *queued = (queued_copy){address_of(target), address_of(source), source->size};
    return submit(perform_copy, queued, waits, fence, error);
}

/* Hardware whose caches the host does not see would clean them in these two. */
nnhal_status map_memory(nnhal_memory *memory, void **data, nnhal_error *error) {
    (void)error;
    *data = hw_address((hw_block *)memory);
    return NNHAL_OK;
}

nnhal_status unmap_memory(nnhal_memory *memory, nnhal_error *error) {
    (void)memory, (void)error;
    return NNHAL_OK;
}

static const char only_files[] = "sample shares its memory only by file descriptors";

nnhal_status import_memory(uint32_t device, const nnhal_handle *handle, nnhal_memory **memory,
                           nnhal_error *error) {
    (void)device;
    if (handle->kind != NNHAL_HANDLE_FILE)
        return nnhal_fail(error, NNHAL_UNSUPPORTED, -1, only_files);
    const int file = handle->value == (int)handle->value ? (int)handle->value : -1;
    return give(hw_import_pages(file, handle->offset, handle->size), memory, error);
}

nnhal_status export_memory(nnhal_memory *memory, nnhal_handle *handle, nnhal_error *error) {
    if (handle->kind != NNHAL_HANDLE_FILE)
        return nnhal_fail(error, NNHAL_UNSUPPORTED, -1, only_files);
    handle->size = hw_size((hw_block *)memory);
    handle->value = hw_export_pages((hw_block *)memory, &handle->offset);
    if (handle->value < 0)
        return nnhal_fail(error, NNHAL_OUT_OF_MEMORY, -1, "no memory or descriptor for sharing");
    return NNHAL_OK;
}
