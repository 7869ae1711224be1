#include "device/buffers.h"

#include "device/fences.h"

nnhal_status ocl_check_buffer(const Hardware *hardware, const nnhal_buffer *buffer, uint64_t size,
                              nnhal_error *error) {
    const nnhal_memory *memory = memory_of(buffer);
    if (!memory)
        return nnhal_check_buffer(buffer, size, error);
    if (memory->hardware != hardware)
        return nnhal_fail(error, NNHAL_INVALID_ARGUMENT, -1, "a buffer belongs to another device");
    if (buffer->size == size && size <= memory->size)
        return NNHAL_OK;
    return nnhal_fail(error, NNHAL_INVALID_ARGUMENT, -1,
                      "a tensor of %llu bytes has a buffer of %llu, in a memory of %llu",
                      (unsigned long long)size, (unsigned long long)buffer->size,
                      (unsigned long long)memory->size);
}

/* Takes over the reference to `buffer`. */
static nnhal_status wrap(Hardware *hardware, cl_mem buffer, uint64_t size, nnhal_memory **memory,
                         nnhal_error *error) {
    if (!(*memory = malloc(sizeof **memory))) {
        ocl.ReleaseMemObject(buffer);
        return ocl_no_memory(error);
    }
    **memory = (nnhal_memory){hardware, buffer, size, NULL};
    return NNHAL_OK;
}

nnhal_status ocl_allocate(uint32_t device, uint64_t size, nnhal_memory **memory,
                          nnhal_error *error) {
    Hardware *hardware;
    cl_mem buffer;
    OCL_TRY(ocl_open_hardware(device, &hardware, error));
    OCL_TRY(ocl_create_buffer(hardware, size, NULL, &buffer, error));
    return wrap(hardware, buffer, size, memory, error);
}

void ocl_release_memory(nnhal_memory *memory) {
    ocl.ReleaseMemObject(memory->buffer);
    free(memory);
}

typedef struct Transfer {
    cl_command_queue queue;
    nnhal_buffer source, target;
} Transfer;

static nnhal_status perform_transfer(void *data, nnhal_error *error) {
    const Transfer *transfer = data;
    const cl_command_queue queue = transfer->queue;
    const nnhal_memory *from = memory_of(&transfer->source), *to = memory_of(&transfer->target);
    const size_t size = transfer->source.size;
    if (!size)
        return NNHAL_OK;
    cl_event event;
    cl_int code;
    if (from && to)
        code = ocl.EnqueueCopyBuffer(queue, from->buffer, to->buffer, 0, 0, size, 0, NULL, &event);
    else if (to)
        code = ocl.EnqueueWriteBuffer(queue, to->buffer, false, 0, size, transfer->source.data, 0,
                                      NULL, &event);
    else
        code = ocl.EnqueueReadBuffer(queue, from->buffer, false, 0, size, transfer->target.data, 0,
                                     NULL, &event);
    return ocl_check(code == CL_SUCCESS ? ocl_finish_event(event) : code, "copy a buffer", error);
}

nnhal_status ocl_copy(uint32_t device, const nnhal_buffer *source, const nnhal_buffer *target,
                      const nnhal_waits *waits, nnhal_fence **fence, nnhal_error *error) {
    Hardware *hardware;
    OCL_TRY(ocl_open_hardware(device, &hardware, error));
    OCL_TRY(ocl_check_buffer(hardware, source, source->size, error));
    OCL_TRY(ocl_check_buffer(hardware, target, source->size, error));
    if (!memory_of(source) && !memory_of(target))
        return nnhal_fail(error, NNHAL_INVALID_ARGUMENT, -1, "neither buffer is the device's");
    Queue *queue = &hardware->queues[memory_of(target) ? QUEUE_UPLOADS : QUEUE_DOWNLOADS];
    Transfer *transfer = malloc(sizeof *transfer);
    if (transfer)
        *transfer = (Transfer){queue->handle, *source, *target};
    const Work work = {queue, NNHAL_PRIORITY_MEDIUM, perform_transfer, transfer};
    return ocl_submit(work, waits, fence, error);
}

nnhal_status ocl_map_memory(nnhal_memory *memory, void **data, nnhal_error *error) {
    cl_int code;
    *data = memory->mapped =
        ocl.EnqueueMapBuffer(memory->hardware->queues[QUEUE_DOWNLOADS].handle, memory->buffer, true,
                             CL_MAP_READ | CL_MAP_WRITE, 0, memory->size, 0, NULL, NULL, &code);
    return ocl_check(code, "map a buffer", error);
}

nnhal_status ocl_unmap_memory(nnhal_memory *memory, nnhal_error *error) {
    cl_event event;
    const cl_int code = ocl.EnqueueUnmapMemObject(memory->hardware->queues[QUEUE_DOWNLOADS].handle,
                                                  memory->buffer, memory->mapped, 0, NULL, &event);
    return ocl_check(code == CL_SUCCESS ? ocl_finish_event(event) : code, "unmap a buffer", error);
}

static nnhal_status require_native(const nnhal_handle *handle, nnhal_error *error) {
    if (handle->kind == NNHAL_HANDLE_NATIVE)
        return NNHAL_OK;
    return nnhal_fail(error, NNHAL_UNSUPPORTED, -1,
                      "opencl shares its memory only by native handles, which are of cl_mem");
}

#define ASK(buffer, query, answer)                                                                 \
    (ocl.GetMemObjectInfo(buffer, query, sizeof answer, &answer, NULL) == CL_SUCCESS)

/* A sub-buffer cannot have sub-buffers, so this one is cut from the outermost. */
static cl_mem part_of(cl_mem buffer, const nnhal_handle *handle, cl_int *code) {
    cl_mem whole = NULL;
    size_t start = 0;
    if (ASK(buffer, CL_MEM_ASSOCIATED_MEMOBJECT, whole) && whole &&
        ASK(buffer, CL_MEM_OFFSET, start))
        buffer = whole;
    const size_t region[] = {start + handle->offset, handle->size};
    return ocl.CreateSubBuffer(buffer, 0, CL_BUFFER_CREATE_TYPE_REGION, region, code);
}

nnhal_status ocl_import_memory(uint32_t device, const nnhal_handle *handle, nnhal_memory **memory,
                               nnhal_error *error) {
    Hardware *hardware;
    OCL_TRY(require_native(handle, error));
    OCL_TRY(ocl_open_hardware(device, &hardware, error));
    cl_mem buffer = (cl_mem)(intptr_t)handle->value;
    cl_context context;
    cl_uint type;
    cl_ulong flags;
    size_t size;
    if (!(buffer && ASK(buffer, CL_MEM_CONTEXT, context) && context == hardware->context &&
          ASK(buffer, CL_MEM_TYPE, type) && type == CL_MEM_OBJECT_BUFFER &&
          ASK(buffer, CL_MEM_FLAGS, flags) && !(flags & (CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY)) &&
          ASK(buffer, CL_MEM_SIZE, size)))
        return nnhal_fail(error, NNHAL_INVALID_ARGUMENT, -1,
                          "the handle must be a buffer for reading and writing in the driver's "
                          "cl_context, which is the CL_MEM_CONTEXT of any memory that it exports");
    if (!handle->size || handle->size > size || handle->offset > size - handle->size)
        return nnhal_fail(error, NNHAL_INVALID_ARGUMENT, -1,
                          "the handle's bytes are none, or lie outside its buffer of %zu", size);
    cl_int code;
    if (handle->offset)
        buffer = part_of(buffer, handle, &code);
    else
        code = ocl.RetainMemObject(buffer);
    if (code == CL_MISALIGNED_SUB_BUFFER_OFFSET)
        return nnhal_fail(error, NNHAL_INVALID_ARGUMENT, -1,
                          "the offset must be a multiple of CL_DEVICE_MEM_BASE_ADDR_ALIGN");
    OCL_TRY(ocl_check(code, "share a buffer", error));
    return wrap(hardware, buffer, handle->size, memory, error);
}

nnhal_status ocl_export_memory(nnhal_memory *memory, nnhal_handle *handle, nnhal_error *error) {
    OCL_TRY(require_native(handle, error));
    handle->value = (intptr_t)memory->buffer;
    handle->offset = 0;
    handle->size = memory->size;
    return NNHAL_OK;
}
