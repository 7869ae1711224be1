/* The operators that no driver runs. Most have results that decide sizes, and a partition's shapes
 * are fixed. */
#pragma once

#include "program/reader.h"

enum { KERNEL_MAX_INPUTS = 5, KERNEL_MAX_OUTPUTS = 4, KERNEL_SCRATCH = KERNEL_MAX_OUTPUTS };

typedef struct KernelInput {
    nnhal_dtype dtype;
    uint32_t rank;
    int64_t count, shape[PROGRAM_MAX_RANK];
    const void *data;
} KernelInput;

typedef struct KernelCall {
    KernelInput inputs[KERNEL_MAX_INPUTS];
    int64_t attribute;
    int64_t rows; /* the kernel sets it */
    /* Memory for an output, or for KERNEL_SCRATCH, once each. NULL if there is none. */
    void *(*allocate)(struct KernelCall *call, int output, int64_t count, size_t size);
    /* NNHAL_OK unless the kernel must stop. */
    nnhal_status (*poll)(struct KernelCall *call);
} KernelCall;

/* `run` gives NNHAL_INVALID_GRAPH for inputs that its operator does not take. */
typedef struct Kernel {
    nnhal_status (*run)(KernelCall *call);
    uint32_t input_count, output_count;
    bool quadratic; /* in its first input */
} Kernel;

extern const Kernel iota_kernel, non_zero_kernel, non_max_suppression_kernel, unique_kernel,
    bit_cast_kernel;

/* How many elements a kernel goes through between two polls. */
enum { POLL_INTERVAL = 1 << 14 };

static inline bool is_float(nnhal_dtype dtype) { return dtype >= NNHAL_FLOAT16; }

/* Exact for floats. An integer may be rounded, but not to 0. */
double real_at(const KernelInput *input, int64_t index);
/* A uint64 saturates. */
int64_t integer_at(const KernelInput *input, int64_t index);

/* A stable sort of indices, with room for as many in `spare`. */
nnhal_status sort_indices(KernelCall *call, int64_t *indices, int64_t *spare, int64_t count,
                          bool (*before)(const KernelCall *call, int64_t a, int64_t b));
