/* Finds a custom operator's kernel in its library, and holds it to the operator's prototype. */
#pragma once

#include <nnhal/cpu_kernel.h>

/* NNHAL_INVALID_ARGUMENT for a library that does not fit. The host does not take that for a failure
 * of the device, which it would hide by falling back. */
nnhal_status find_custom_kernel(const nnhal_operation *operation, const nnhal_cpu_kernel **kernel,
                                nnhal_error *error);
