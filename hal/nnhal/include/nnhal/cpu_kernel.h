/* Kernels of custom operators for the cpu driver.
 *
 * They live in a shared library that exports one symbol, nnhal_get_cpu_kernels. The driver loads it
 * from the operator's package, never unloads it, and runs a kernel as one step of a partition.
 * The version rules are those of driver.h, with NNHAL_CPU_KERNEL_VERSION for the ABI's version.
 *
 * The host has checked every call against the operator's prototype, so shapes are as `infer` says.
 * All that a kernel is passed is borrowed for that call. Calls may overlap, so keep no state.
 */
#ifndef NNHAL_CPU_KERNEL_H
#define NNHAL_CPU_KERNEL_H

#include "driver.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { NNHAL_CPU_KERNEL_VERSION = 1 };

typedef struct nnhal_cpu_tensor {
    uint32_t struct_size;
    nnhal_dtype dtype;
    uint32_t rank; /* at most 16 */
    uint32_t reserved;
    int64_t count; /* of elements; may be 0 */
    const int64_t *shape;
    /* In elements. Row-major, but for an input that is declared `rows` or `strided`: its strides
     * may be 0 or negative. NULL in `check`. */
    const int64_t *strides;
    /* The element at index 0, aligned to its size. An input's is read-only. An output holds
     * rubbish and overlaps nothing. In `check`, NULL for all but constants. */
    void *data;
} nnhal_cpu_tensor;

typedef struct nnhal_cpu_call nnhal_cpu_call;

/* Works on the items from `begin` to before `end`. `scratch` is this thread's own. */
typedef void nnhal_cpu_task(const nnhal_cpu_call *call, const void *argument, int64_t begin,
                            int64_t end, void *scratch);

struct nnhal_cpu_call {
    uint32_t struct_size;
    uint32_t input_count; /* optional inputs come last, and are left out */
    uint32_t output_count;
    uint32_t attribute_count;
    const nnhal_cpu_tensor *const *inputs;
    const nnhal_cpu_tensor *const *outputs;
    const nnhal_attribute *const *attributes; /* in the order of the prototype */

    /* The rest is for `run` alone. Scratch is aligned to 64 bytes and holds rubbish. */
    void *scratch;
    /* Shares `count` items of about `cost` cycles each among the driver's threads, and returns when
     * they are done. Results must not depend on the division, and a task must not call it again.
     * A run can be stopped only between items, so keep each under a millisecond. It then returns
     * with items undone: never use what a loop computed as an address outside another loop. */
    void (*parallel_for)(const nnhal_cpu_call *call, int64_t count, int64_t cost,
                         nnhal_cpu_task *task, const void *argument);
};

/* In bytes. Allocated and zeroed by the driver. */
typedef struct nnhal_cpu_needs {
    uint32_t struct_size;
    uint32_t reserved;
    uint64_t scratch;
    uint64_t thread_scratch;
} nnhal_cpu_needs;

/* The driver compares all that describes the operator with the prototype, and reports a difference
 * instead of running the kernel. */
typedef struct nnhal_cpu_kernel {
    uint32_t struct_size;
    uint32_t abi_version; /* NNHAL_CPU_KERNEL_VERSION */
    const char *name;     /* such as "acme.Scale" */
    uint32_t version;
    uint32_t dtypes; /* bit 1 << dtype for each type of the first input that it computes */
    uint32_t least_inputs;
    uint32_t most_inputs;
    uint32_t output_count;
    uint32_t reserved;
    /* Each attribute's name, in order, with how it crosses: "axis:ints,alpha:floats,mode:string".
     * Flags and element types are ints, and a single number is a list of one. */
    const char *attributes;

    /* Optional. Called for each new set of shapes, to ask for scratch. NNHAL_UNSUPPORTED refuses
     * the operation, which the host then decomposes or gives to another device. */
    nnhal_status (*check)(const nnhal_cpu_call *call, nnhal_cpu_needs *needs, nnhal_error *error);
    /* Writes every element of every output. NNHAL_INVALID_ARGUMENT reports bad data, such as an
     * index out of range. It is not called if all outputs are empty. */
    nnhal_status (*run)(const nnhal_cpu_call *call, nnhal_error *error);
} nnhal_cpu_kernel;

/* A list that ends with NULL, and stays valid. */
NNHAL_EXPORT const nnhal_cpu_kernel *const *nnhal_get_cpu_kernels(void);

#ifdef __cplusplus
}
#endif

#endif
