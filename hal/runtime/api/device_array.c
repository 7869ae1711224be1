#include "api/api.h"

#define NEW_ERROR(name) nnhal_error name = {.struct_size = sizeof name, .operation = -1}

static nnhal_status explain(const char *device, nnhal_status status, const nnhal_error *error) {
    if (status == NNHAL_OK)
        return status;
    const bool known = status > NNHAL_INVALID_GRAPH && status < NNHAL_UNFIT;
    return refuse(known ? status : NNHAL_FAILED, "device '%s': %.*s", device,
                  (int)sizeof error->message, error->message);
}

/* With a `handle`, it imports. */
static nnhal_status create(const char *name, const void *data, uint64_t size,
                           const nnhal_handle *handle, nnhal_device_array **created) {
    const KnownDevice *device;
    const Memory *memory;
    TRY(add_standard_drivers());
    TRY(find_device(name, &device));
    nnhal_device_array *array = calloc(1, sizeof *array);
    if (!array || !memory_of(device->driver, device->index, device->info.name, &memory)) {
        free(array);
        return refuse_memory();
    }
    array->size = size;
    array->device = device->info.name;
    NEW_ERROR(error);
    const nnhal_status status = handle ? array_import(memory, handle, &array->buffer, &error)
                                       : array_new(memory, data, size, &array->buffer, &error);
    if (status == NNHAL_OK)
        *created = array;
    else
        free(array);
    return explain(device->info.name, status, &error);
}

nnhal_status nnhal_device_array_create(const char *device, const void *data, uint64_t size,
                                       nnhal_device_array **array) {
    REQUIRE(array, "the place for the array is NULL");
    *array = NULL;
    REQUIRE(device, "the device is NULL");
    REQUIRE(size <= PTRDIFF_MAX / 2, "the size is more than there is memory");
    return create(device, data, size, NULL, array);
}

#define REQUIRE_HANDLE(handle)                                                                     \
    REQUIRE(handle &&NNHAL_HAS(nnhal_handle, handle, size),                                        \
            "the handle is NULL or has no struct_size; declare it with NNHAL_INIT")

nnhal_status nnhal_device_array_import(const char *device, const nnhal_handle *handle,
                                       nnhal_device_array **array) {
    REQUIRE(array, "the place for the array is NULL");
    *array = NULL;
    REQUIRE(device, "the device is NULL");
    REQUIRE_HANDLE(handle);
    REQUIRE(handle->size, "the handle has no bytes");
    return create(device, NULL, handle->size, handle, array);
}

nnhal_status nnhal_device_array_export(nnhal_device_array *array, nnhal_handle *handle) {
    REQUIRE(array, "the array is NULL");
    REQUIRE_HANDLE(handle);
    NEW_ERROR(error);
    return explain(array->device, array_export(array->buffer, handle, &error), &error);
}

#define REQUIRE_RANGE(array, data, size)                                                           \
    REQUIRE(array && (data || !size), "the array or the data is NULL");                            \
    REQUIRE(size <= array->size, "the array has fewer bytes than that")

nnhal_status nnhal_device_array_read(nnhal_device_array *array, void *data, uint64_t size) {
    REQUIRE_RANGE(array, data, size);
    NEW_ERROR(error);
    return explain(array->device, array_read(array->buffer, data, size, &error), &error);
}

nnhal_status nnhal_device_array_write(nnhal_device_array *array, const void *data, uint64_t size) {
    REQUIRE_RANGE(array, data, size);
    NEW_ERROR(error);
    return explain(array->device, array_write(array->buffer, data, size, &error), &error);
}

nnhal_status nnhal_device_array_map(nnhal_device_array *array, void **data) {
    REQUIRE(array && data, "an argument is NULL");
    NEW_ERROR(error);
    TRY(explain(array->device, array_map(array->buffer, data, &error), &error));
    array->mapped = true;
    return NNHAL_OK;
}

nnhal_status nnhal_device_array_unmap(nnhal_device_array *array) {
    REQUIRE(array, "the array is NULL");
    REQUIRE(atomic_exchange(&array->mapped, false), "the array is not mapped");
    NEW_ERROR(error);
    return explain(array->device, array_unmap(array->buffer, &error), &error);
}

void nnhal_device_array_release(nnhal_device_array *array) {
    if (!array)
        return;
    NEW_ERROR(error);
    if (array->mapped)
        array_unmap(array->buffer, &error);
    buffer_release(NULL, array->buffer);
    free(array);
}
