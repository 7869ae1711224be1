/* The memory that the host allocates on a device, and copies to and from it. */
#pragma once

#include "device/hardware.h"

struct nnhal_memory {
    Hardware *hardware;
    cl_mem buffer;
    uint64_t size;
    void *mapped;
};

/* NULL for a buffer of the host. */
static inline nnhal_memory *memory_of(const nnhal_buffer *buffer) {
    return buffer->memory == NNHAL_MEMORY_DEVICE ? buffer->data : NULL;
}

/* Whether the buffer has `size` bytes, on the host or on this device. */
nnhal_status ocl_check_buffer(const Hardware *hardware, const nnhal_buffer *buffer, uint64_t size,
                              nnhal_error *error);

nnhal_status ocl_allocate(uint32_t device, uint64_t size, nnhal_memory **memory,
                          nnhal_error *error);
void ocl_release_memory(nnhal_memory *memory);
nnhal_status ocl_copy(uint32_t device, const nnhal_buffer *source, const nnhal_buffer *target,
                      const nnhal_waits *waits, nnhal_fence **fence, nnhal_error *error);
nnhal_status ocl_map_memory(nnhal_memory *memory, void **data, nnhal_error *error);
nnhal_status ocl_unmap_memory(nnhal_memory *memory, nnhal_error *error);
nnhal_status ocl_import_memory(uint32_t device, const nnhal_handle *handle, nnhal_memory **memory,
                               nnhal_error *error);
nnhal_status ocl_export_memory(nnhal_memory *memory, nnhal_handle *handle, nnhal_error *error);
