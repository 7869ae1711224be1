/* The entries of the driver's table. nnhal/driver.h describes them. */
#pragma once

#include "operators/operator.h"

/* An execution's arena holds the addresses of its buffers, the tensors, then the two kinds of
 * scratch. */
typedef struct nnhal_partition {
    Context *context;
    Graph graph;
    int64_t scratch_offset, arena_size;
    uint64_t digest;            /* of the graph as the host gave it */
    const WeightEntry *weights; /* in the order in which planning asked for them */
    int64_t weight_count;
    Choices choices; /* those that reversed a decision */
} Partition;

/* Checks the device and the settings, and chooses the instruction set. */
nnhal_status read_settings(uint32_t device, const nnhal_settings *settings, Isa *isa,
                           nnhal_error *error);

nnhal_status get_traits(uint32_t device, const nnhal_settings *settings, nnhal_traits *traits,
                        nnhal_error *error);
nnhal_status create_context(uint32_t device, const nnhal_settings *settings, Context **context,
                            nnhal_error *error);
void release_context(Context *context);

nnhal_status get_support(uint32_t device, const nnhal_settings *settings, const nnhal_graph *source,
                         nnhal_support *const *answers, nnhal_error *error);
nnhal_status prepare(Context *context, const nnhal_graph *source, Partition **partition,
                     nnhal_error *error);
void describe_partition(const Partition *partition, nnhal_partition_traits *traits);
void release_partition(Partition *partition);

nnhal_status execute(const Partition *partition, const nnhal_execution *execution,
                     nnhal_error *error);

nnhal_status export_partition(const Partition *partition, void *data, uint64_t capacity,
                              uint64_t *size, nnhal_error *error);
nnhal_status import_partition(Context *context, const nnhal_graph *source, const void *data,
                              uint64_t size, Partition **partition, nnhal_error *error);
nnhal_status export_tuning(const Context *context, void *data, uint64_t capacity, uint64_t *size,
                           nnhal_error *error);
/* Ignores choices that are damaged, or were timed under other conditions. */
void import_tuning(Context *context, const void *data, uint64_t size);
