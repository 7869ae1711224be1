/* What runs where, and how long it takes. The host's own partitions do not count. */
#include "api/api.h"

#define REQUIRE_BUILT(model)                                                                       \
    REQUIRE(model && model->built, "the model is NULL, or has not been built")

/* Counts them, and finds the program's index for the one that is `wanted`. */
static uint32_t count_partitions(const Program *program, uint32_t wanted, uint32_t *found) {
    uint32_t count = 0;
    for (uint32_t i = 0; i < count_of(program, TABLE_PARTITIONS); i++)
        if (!(program->devices[program->partitions[i].device].flags & DEVICE_FOR_HOST) &&
            count++ == wanted)
            *found = i;
    return count;
}

/* Of the whole partition for `slot` 0, then of each operation. */
static double mean_ms(const nnhal_model *model, Alternative *current, uint32_t partition,
                      uint32_t slot) {
    return model_mean_ns(model->built, current, partition, slot) / 1e6;
}

nnhal_status nnhal_model_get_report(const nnhal_model *model, nnhal_report *report) {
    REQUIRE_BUILT(model);
    const Alternative *current = model_current(model->built);
    const bool stores = model->options.cache_dir || count_of(&current->program, TABLE_EXPORTS);
    uint32_t unused;
    nnhal_report filled = {.partition_count = count_partitions(&current->program, 0, &unused),
                           .cache = !stores                             ? NNHAL_CACHE_OFF
                                    : model->imported && !model->missed ? NNHAL_CACHE_HIT
                                                                        : NNHAL_CACHE_MISS,
                           .tuning = model->tuning,
                           .transfers = model_transfers(model->built)};
    os_lock();
    memcpy(filled.notes, model->notes, sizeof filled.notes);
    os_unlock();
    return fill_struct(report, &filled, sizeof filled);
}

nnhal_status nnhal_model_get_partition(const nnhal_model *model, uint32_t partition,
                                       nnhal_partition_info *info) {
    REQUIRE_BUILT(model);
    Alternative *current = model_current(model->built);
    const Program *program = &current->program;
    uint32_t index = 0;
    REQUIRE(partition < count_partitions(program, partition, &index),
            "there is no partition with that index");
    const Program graph = graph_of(program, index);
    const nnhal_partition_info filled = {
        .operation_count = count_of(&graph, TABLE_OPERATIONS),
        .device = current->devices[program->partitions[index].device]->known->info.name,
        .milliseconds = mean_ms(model, current, index, 0),
        .certificate = certificate_path(current->devices[program->partitions[index].device])};
    return fill_struct(info, &filled, sizeof filled);
}

nnhal_status nnhal_model_get_operation(const nnhal_model *model, uint32_t partition,
                                       uint32_t operation, nnhal_operation_info *info) {
    REQUIRE_BUILT(model);
    Alternative *current = model_current(model->built);
    uint32_t index = 0;
    REQUIRE(partition < count_partitions(&current->program, partition, &index),
            "there is no partition with that index");
    const Program graph = graph_of(&current->program, index);
    REQUIRE(operation < count_of(&graph, TABLE_OPERATIONS),
            "there is no operation with that index");
    const OperationRecord *record = &graph.operations[operation];
    const OriginRecord *origin =
        record->origins.count ? &graph.origins[record->origins.first] : NULL;
    const nnhal_operation_info filled = {.fused_count = record->origins.count,
                                         .type = graph.text + record->name,
                                         .name = origin ? graph.text + origin->name : "",
                                         .source = origin ? graph.text + origin->source : "",
                                         .milliseconds =
                                             mean_ms(model, current, index, 1 + operation)};
    return fill_struct(info, &filled, sizeof filled);
}
