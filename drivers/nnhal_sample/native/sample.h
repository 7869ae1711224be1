/* The `sample` driver. Read it in this order:
 *
 *   hardware.h    the accelerator
 *   table.c       what the host sees
 *   lowering.c    one operation to one instruction, or the reason why not
 *   compiler.c    a graph to a program; needs no device
 *   context.c     options, and weights in the device's memory
 *   partition.c   preparing, exporting and importing
 *   execute.c     a run, with its deadline and signal
 *   queue.c       work in the background, and its fences
 *   memory.c      buffers that stay on the device: copying, mapping and sharing them
 */
#ifndef SAMPLE_SAMPLE_H
#define SAMPLE_SAMPLE_H

#include <nnhal/aids.h>

#include "hardware.h"

/* Fills all of `in` but the offsets of variables. Gives NULL, or the reason for a refusal. */
const char *lower(const nnhal_graph *graph, const nnhal_operation *operation, hw_instruction *in);

/* Where an input or an output of the graph lies in a run's scratch block. */
typedef struct transfer {
    uint64_t offset, size;
} transfer;

/* One piece of memory with no pointers, which is also the exported form. It holds no weights: the
 * host keeps those, and shows them again on import. */
typedef struct program {
    uint64_t checksum; /* of all that follows */
    uint64_t size, revision, graph_digest, scratch_size;
    uint64_t instruction_count, input_count, output_count;
    hw_instruction instructions[]; /* one for each operation; then the transfers, inputs first */
} program;

static inline transfer *transfers_of(const program *p) {
    return (transfer *)(p->instructions + p->instruction_count);
}

/* The caller frees `*result`. */
nnhal_status compile(const nnhal_graph *graph, uint64_t revision, program **result,
                     nnhal_error *error);
/* Whether `data` is a whole program, compiled from `graph` for this revision of the device. */
bool program_fits(const void *data, uint64_t size, const nnhal_graph *graph, uint64_t revision);

typedef struct options {
    int64_t memory_mb, latency_us;
    bool has_target;
    int revision; /* of the target, or else of this machine's card */
} options;

struct nnhal_context {
    options options;
    hw_heap *heap; /* NULL on a machine without the device, and for a target */
    struct weight *weights;
};

/* Where an instruction's operand is: in a constant's block, in the run's buffer number `buffer`,
 * inputs first, or, with NULL and -1, in the scratch block. */
typedef struct binding {
    const hw_block *weight;
    int64_t buffer;
} binding;

struct nnhal_partition {
    const nnhal_context *context;
    program *program;
    struct {
        binding inputs[HW_MAX_INPUTS], output;
    } bindings[]; /* for each instruction */
};

/* A nnhal_memory is a block of pages. */
static inline hw_block *block_of(const nnhal_buffer *buffer) {
    return buffer->memory == NNHAL_MEMORY_DEVICE ? buffer->data : NULL;
}

/* That a buffer has `size` bytes, and for host memory an address that is a multiple of this. */
nnhal_status check_buffer(const nnhal_buffer *buffer, uint64_t size, uintptr_t alignment,
                          nnhal_error *error);

int64_t now_ns(void);
/* Calls `perform(work, error)` in the background once `waits` have fired. It takes over `work`,
 * which is from malloc, or NULL if that failed. */
nnhal_status submit(nnhal_status (*perform)(void *work, nnhal_error *error), void *work,
                    const nnhal_waits *waits, nnhal_fence **fence, nnhal_error *error);

nnhal_status read_options(const nnhal_settings *settings, options *result, nnhal_error *error);
/* The block of a constant, which is uploaded once for each context. NULL if the heap is full. */
const hw_block *weight_of(nnhal_context *context, const nnhal_tensor *constant);
nnhal_status out_of_memory(const nnhal_context *context, nnhal_error *error);

/* The table's entries. */
nnhal_status create_context(uint32_t device, const nnhal_settings *settings,
                            nnhal_context **context, nnhal_error *error);
void release_context(nnhal_context *context);
nnhal_status prepare(nnhal_context *context, const nnhal_graph *graph, nnhal_partition **partition,
                     nnhal_error *error);
void release_partition(nnhal_partition *partition);
nnhal_status export_partition(const nnhal_partition *partition, void *data, uint64_t capacity,
                              uint64_t *size, nnhal_error *error);
nnhal_status import_partition(nnhal_context *context, const nnhal_graph *graph, const void *data,
                              uint64_t size, nnhal_partition **partition, nnhal_error *error);
nnhal_status execute(const nnhal_partition *partition, const nnhal_execution *execution,
                     nnhal_error *error);
void describe_partition(const nnhal_partition *partition, nnhal_partition_traits *traits);
nnhal_status wait_fence(nnhal_fence *fence, int64_t deadline_ns, nnhal_error *error);
void release_fence(nnhal_fence *fence);
nnhal_status enqueue(const nnhal_partition *partition, const nnhal_execution *execution,
                     const nnhal_waits *waits, nnhal_fence **fence, nnhal_error *error);
nnhal_status allocate(uint32_t device, uint64_t size, nnhal_memory **memory, nnhal_error *error);
void release_memory(nnhal_memory *memory);
nnhal_status copy(uint32_t device, const nnhal_buffer *source, const nnhal_buffer *target,
                  const nnhal_waits *waits, nnhal_fence **fence, nnhal_error *error);
nnhal_status map_memory(nnhal_memory *memory, void **data, nnhal_error *error);
nnhal_status unmap_memory(nnhal_memory *memory, nnhal_error *error);
nnhal_status import_memory(uint32_t device, const nnhal_handle *handle, nnhal_memory **memory,
                           nnhal_error *error);
nnhal_status export_memory(nnhal_memory *memory, nnhal_handle *handle, nnhal_error *error);

#endif
