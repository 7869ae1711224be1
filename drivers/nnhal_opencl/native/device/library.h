/* The system's OpenCL library, which is opened at run time.
 *
 * Names that other files see start with `ocl_`, as libnnhal links this driver beside `cpu`. */
#pragma once

#include <nnhal/aids.h>

#include "base/sizes.h"
#include "device/opencl.h"

#define OCL_TRY(call)                                                                              \
    do {                                                                                           \
        const nnhal_status status_ = (call);                                                       \
        if (status_ != NNHAL_OK)                                                                   \
            return status_;                                                                        \
    } while (0)

extern OpenCL ocl;

/* Fills `ocl`. It is called once. */
nnhal_status ocl_open_library(nnhal_error *error);

/* The status for what OpenCL answered when the driver tried to `action`. */
nnhal_status ocl_check(cl_int code, const char *action, nnhal_error *error);
nnhal_status ocl_no_memory(nnhal_error *error);

/* Waits for the command, and releases its event. */
cl_int ocl_finish_event(cl_event event);

/* On the clock of deadlines. */
int64_t ocl_now(void);
