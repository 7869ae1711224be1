/* A graph on a device: its plan, with buffers for its constants and tables, and built kernels. */
#include "driver/driver.h"
#include "lowerings/translation.h"

static bool is_uploaded(const Storage *storage) {
    return storage->kind != STORAGE_SCRATCH && storage->last_use && storage->bytes;
}

/* A runtime may accept any number of buffers, and fail badly once they are used. */
static nnhal_status require_room(const Hardware *hardware, const Plan *plan, nnhal_error *error) {
    uint64_t bytes = 0;
    for (const Storage *storage = plan->storages; storage; storage = storage->next)
        bytes += is_uploaded(storage) ? storage->bytes : 0;
    for (int i = 0; i < plan->slot_count; i++)
        bytes += plan->slots[i]->bytes;
    if (bytes <= hardware->memory_bytes)
        return NNHAL_OK;
    return nnhal_fail(error, NNHAL_OUT_OF_MEMORY, -1, "needs %llu bytes, but the device has %llu",
                      (unsigned long long)bytes, (unsigned long long)hardware->memory_bytes);
}

static nnhal_status build(nnhal_context *context, const nnhal_graph *graph, Plan *plan,
                          nnhal_error *error) {
    const int64_t deadline = NNHAL_HAS(nnhal_graph, graph, deadline_ns) ? graph->deadline_ns : 0;
    OCL_TRY(ocl_translate(plan, graph, error));
    OCL_TRY(require_room(context->hardware, plan, error));
    for (Storage *storage = plan->storages; storage; storage = storage->next) {
        if (!is_uploaded(storage))
            continue;
        OCL_TRY(ocl_check_deadline(deadline, error));
        OCL_TRY(storage->kind == STORAGE_CONSTANT
                    ? ocl_upload_weights(context, storage, error)
                    : ocl_create_buffer(context->hardware, storage->bytes, storage->table,
                                        &storage->buffer, error));
    }
    return ocl_choose_kernels(context, plan, deadline, error);
}

nnhal_status ocl_prepare(nnhal_context *context, const nnhal_graph *graph, nnhal_partition **result,
                         nnhal_error *error) {
    nnhal_partition *partition = malloc(sizeof *partition);
    if (!partition)
        return ocl_no_memory(error);
    *partition = (nnhal_partition){context, {.limits = &context->limits}};
    const nnhal_status status = build(context, graph, &partition->plan, error);
    if (status == NNHAL_OK)
        *result = partition;
    else
        ocl_release_partition(partition);
    return status;
}

void ocl_release_partition(nnhal_partition *partition) {
    nnhal_context *context = partition->context;
    pthread_mutex_lock(&context->arena_lock);
    ocl_shrink_arena(&context->arena, &partition->plan);
    pthread_mutex_unlock(&context->arena_lock);
    for (const Storage *storage = partition->plan.storages; storage; storage = storage->next)
        if (storage->kind == STORAGE_TABLE && storage->buffer)
            ocl.ReleaseMemObject(storage->buffer);
    region_release(&partition->plan.region);
    free(partition);
}

void ocl_describe_partition(const nnhal_partition *partition, nnhal_partition_traits *traits) {
    const Plan *plan = &partition->plan;
    nnhal_context *context = partition->context;
    for (uint32_t i = 0; i < traits->output_count && i < plan->output_count; i++)
        traits->in_place[i] = plan->in_place[i];
    traits->memory_bytes = sizeof *partition + plan->host_bytes;
    for (const Storage *storage = plan->storages; storage; storage = storage->next)
        traits->memory_bytes +=
            storage->kind == STORAGE_TABLE && storage->buffer ? storage->bytes : 0;
    pthread_mutex_lock(&context->arena_lock);
    traits->memory_bytes += ocl_arena_share(&context->arena, plan);
    pthread_mutex_unlock(&context->arena_lock);
}
