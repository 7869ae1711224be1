/* Buffers that an application holds between calls. What fails here fills in `error`.
 *
 * An array may have several readers or one writer. Whoever would break that is refused. */
#pragma once

#include "executor/buffers.h"

/* On the host if `memory` is NULL. `data` has its first bytes, or is NULL for zeros. */
nnhal_status array_new(const Memory *memory, const void *data, uint64_t size, Buffer **array,
                       nnhal_error *error);
nnhal_status array_import(const Memory *memory, const nnhal_handle *handle, Buffer **array,
                          nnhal_error *error);
nnhal_status array_export(Buffer *array, nnhal_handle *handle, nnhal_error *error);

/* Its first `size` bytes. */
nnhal_status array_read(Buffer *array, void *data, uint64_t size, nnhal_error *error);
nnhal_status array_write(Buffer *array, const void *data, uint64_t size, nnhal_error *error);

/* While it is mapped, the host is its writer. */
nnhal_status array_map(Buffer *array, void **data, nnhal_error *error);
nnhal_status array_unmap(Buffer *array, nnhal_error *error);

/* With the lock. Gives NULL, or why the array cannot be had now. */
const char *array_claim(Buffer *array, bool writes);
void array_give_back(Buffer *array, bool writes);
