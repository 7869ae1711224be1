/* The `sample` driver. Read it in this order:
 *
 *   hardware.h    the accelerator
 *   table.c       what the host sees
 *   lowering.c    one operation to one instruction, or the reason why not
 *   compiler.c    a graph to a program; needs no device
 *   context.c     options, and weights in the device's memory
 *   partition.c   preparing, exporting and importing
 *   execute.c     a run, with its deadline and signal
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
nnhal_status compile(const nnhal_graph *graph, program **result, nnhal_error *error);
/* Whether `data` is a whole program, compiled from `graph` for this revision of the device. */
bool program_fits(const void *data, uint64_t size, const nnhal_graph *graph);

typedef struct options {
    int64_t memory_mb, latency_us;
} options;

struct nnhal_context {
    options options;
    hw_heap *heap; /* NULL on a machine without the device */
    struct weight *weights;
};

struct nnhal_partition {
    const nnhal_context *context;
    program *program;
    /* For each input of each instruction, its constant's block, or NULL for the scratch block. */
    const hw_block *weights[][HW_MAX_INPUTS];
};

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

#endif
