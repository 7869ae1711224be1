#include "executor/internal.h"

const char *array_claim(Buffer *array, bool writes) {
    if (buffer_is_inherited(array))
        return "the device array belongs to the parent of this process; make it again here";
    if (array->writers)
        return "the device array is mapped, or a call that writes it is under way; wait for that";
    if (writes && array->readers)
        return "a call that reads the device array is under way; wait for that, or use another";
    ++*(writes ? &array->writers : &array->readers);
    return NULL;
}

void array_give_back(Buffer *array, bool writes) {
    --*(writes ? &array->writers : &array->readers);
}

static nnhal_status claim(Buffer *array, bool writes, nnhal_error *error) {
    runtime_lock();
    const char *obstacle = array_claim(array, writes);
    runtime_unlock();
    return obstacle ? nnhal_fail(error, NNHAL_INVALID_ARGUMENT, -1, "%s", obstacle) : NNHAL_OK;
}

static nnhal_status give_back(Buffer *array, bool writes, nnhal_status status) {
    runtime_lock();
    array_give_back(array, writes);
    runtime_unlock();
    return status;
}

static nnhal_status no_memory(nnhal_error *error) {
    return nnhal_fail(error, NNHAL_OUT_OF_MEMORY, -1, "the host is out of memory");
}

static nnhal_status lacks(const char *ability, nnhal_error *error) {
    return nnhal_fail(error, NNHAL_UNSUPPORTED, -1,
                      "it cannot %s memory; copy the data to or from the host instead", ability);
}

/* By way of a buffer of the runtime's own, which suits any driver and can outlast a late copy.
 * `data` is NULL to write zeros. */
static nnhal_status exchange(Buffer *array, void *data, uint64_t size, bool writes,
                             nnhal_error *error) {
    Slot host = {.data = array->data, .size = size}, remote = {.size = size, .remote = array};
    const bool copies = array->memory && size;
    if (!size)
        return NNHAL_OK;
    if (copies &&
        !(host.owner = buffer_new_for(NULL, size, layout_of(UINT32_MAX, UINT32_MAX), &host.data)))
        return no_memory(error);
    if (writes)
        data ? memmove(host.data, data, size) : memset(host.data, 0, size);
    const nnhal_status status = copies ? copy_and_wait(NULL, operand_of(writes ? host : remote),
                                                       operand_of(writes ? remote : host), error)
                                       : NNHAL_OK;
    if (!writes && status == NNHAL_OK)
        memmove(data, host.data, size);
    buffer_release(NULL, host.owner);
    return status;
}

nnhal_status array_read(Buffer *array, void *data, uint64_t size, nnhal_error *error) {
    TRY(claim(array, false, error));
    return give_back(array, false, exchange(array, data, size, false, error));
}

nnhal_status array_write(Buffer *array, const void *data, uint64_t size, nnhal_error *error) {
    TRY(claim(array, true, error));
    return give_back(array, true, exchange(array, (void *)data, size, true, error));
}

nnhal_status array_new(const Memory *memory, const void *data, uint64_t size, Buffer **array,
                       nnhal_error *error) {
    if (memory)
        TRY(buffer_new_on(NULL, memory, size, array, error));
    else if (!(*array = buffer_new(NULL, size)))
        return no_memory(error);
    (*array)->is_array = true;
    const nnhal_status status = array_write(*array, data, size, error);
    if (status != NNHAL_OK)
        buffer_release(NULL, *array);
    return status;
}

nnhal_status array_import(const Memory *memory, const nnhal_handle *handle, Buffer **array,
                          nnhal_error *error) {
    if (!memory || !OFFERS(memory->driver, import_memory))
        return lacks("import", error);
    nnhal_memory *imported = NULL;
    TRY(memory->driver->import_memory(memory->index, handle, &imported, error));
    if (!(*array = buffer_adopt(memory, imported, handle->size)))
        return no_memory(error);
    (*array)->is_array = true;
    return NNHAL_OK;
}

nnhal_status array_export(Buffer *array, nnhal_handle *handle, nnhal_error *error) {
    if (!array->memory || !OFFERS(array->memory->driver, export_memory))
        return lacks("export", error);
    TRY(claim(array, false, error));
    return give_back(array, false,
                     array->memory->driver->export_memory(array->data, handle, error));
}

nnhal_status array_map(Buffer *array, void **data, nnhal_error *error) {
    const nnhal_driver *driver = array->memory ? array->memory->driver : NULL;
    if (driver && !(OFFERS(driver, unmap_memory) && driver->map_memory))
        return lacks("map", error);
    TRY(claim(array, true, error));
    *data = array->data;
    const nnhal_status status = driver ? driver->map_memory(array->data, data, error) : NNHAL_OK;
    return status == NNHAL_OK ? status : give_back(array, true, status);
}

nnhal_status array_unmap(Buffer *array, nnhal_error *error) {
    const bool reachable = array->memory && !buffer_is_inherited(array);
    return give_back(array, true,
                     reachable ? array->memory->driver->unmap_memory(array->data, error)
                               : NNHAL_OK);
}
