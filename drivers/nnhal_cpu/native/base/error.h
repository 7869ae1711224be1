#pragma once

#include <nnhal/driver.h>

/* Returns from the calling function unless `call` succeeds. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        nnhal_status tried = (call);                                                               \
        if (tried != NNHAL_OK)                                                                     \
            return tried;                                                                          \
    } while (0)

/* Fills `error`, which then names no operation, and returns `code`. */
__attribute__((cold, format(printf, 3, 4))) nnhal_status fail(nnhal_error *error, nnhal_status code,
                                                              const char *format, ...);

/* Passes `status` on, and names the operation in `error` if it is a failure. */
static inline nnhal_status tag_error(nnhal_error *error, uint32_t operation, nnhal_status status) {
    if (status != NNHAL_OK)
        error->operation = (int32_t)operation;
    return status;
}

static inline nnhal_status out_of_memory(nnhal_error *error, const char *what) {
    fail(error, NNHAL_OUT_OF_MEMORY, "out of memory for %s", what);
    return NNHAL_OUT_OF_MEMORY;
}
