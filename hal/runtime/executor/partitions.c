/* Prepares a partition for each new set of sizes, and keeps the latest ones. */
#include "executor/internal.h"

enum {
    SHAPES_KEPT = 32,
    /* Whatever their size: a decoder takes turns with two. */
    LARGE_SHAPES_KEPT = 2,
    /* Each stored partition holds the weights, so a decoder's every length cannot be stored. */
    SHAPES_STORED = 2,
    POLL_NS = 20000000
};

static size_t key_size(const Partition *partition) {
    return partition->record->symbols.count * sizeof(int64_t);
}

static bool same_key(const Partition *partition, const int64_t *a, const int64_t *b) {
    for (uint32_t i = 0; i < partition->record->symbols.count; i++)
        if (a[i] != b[i])
            return false;
    return true;
}

bool gather_key(Call *call, const Partition *partition) {
    const Span symbols = partition->record->symbols;
    for (uint32_t i = 0; i < symbols.count; i++) {
        const uint32_t symbol = program_of(call)->symbol_refs[symbols.first + i];
        if (!call->workspace.sizes.known[symbol])
            return false;
        call->workspace.key[i] = call->workspace.sizes.values[symbol];
    }
    return true;
}

Prepared *prepared_find(Partition *partition, const int64_t *key) {
    for (Link *link = partition->prepared.first; link; link = link->next)
        if (same_key(partition, OWNER(link, Prepared, link)->symbols, key)) {
            list_remove(&partition->prepared, link);
            list_insert(&partition->prepared, NULL, link);
            return OWNER(link, Prepared, link);
        }
    return NULL;
}

static bool is_stored(const Partition *partition, const int64_t *key) {
    for (size_t i = 0; i < partition->stored_count; i++)
        if (same_key(partition, partition->stored + i * partition->record->symbols.count, key))
            return true;
    return false;
}

bool mark_stored(Partition *partition, const int64_t *key) {
    if (is_stored(partition, key))
        return true;
    const size_t size = key_size(partition), count = partition->stored_count;
    int64_t *stored = realloc(partition->stored, (count + 1) * size + 1);
    if (!stored)
        return false;
    memcpy((char *)stored + count * size, key, size);
    partition->stored = stored;
    partition->stored_count++;
    return true;
}

static bool is_for_host(const Call *call, const Partition *partition) {
    return program_of(call)->devices[partition->record->device].flags & DEVICE_FOR_HOST;
}

void prepared_free(Partition *partition, Prepared *prepared) {
    partition->context->device.driver->release_partition(prepared->handle);
    for (uint32_t i = 0; i < partition->graph.header->outputs.count; i++)
        buffer_release(NULL, prepared->results[i]);
    free(prepared);
}

/* Contexts */

static Condition *context_changed(void) {
    static Condition condition;
    static uint32_t generation;
    if (generation != os_generation())
        os_condition_init(&condition);
    generation = os_generation();
    return &condition;
}

/* With the lock. */
static nnhal_status occupy(Call *call, Context *context) {
    while (context->busy) {
        TRY(call_poll(call));
        runtime_wait(context_changed(), os_now() + POLL_NS);
    }
    context->busy = true;
    return NNHAL_OK;
}

static void vacate(Context *context) {
    runtime_lock();
    context->busy = false;
    os_wake_all(context_changed());
    runtime_unlock();
}

/* Preparing. These need the context. */

static nnhal_status check_tensors(Call *call, const Partition *partition) {
    const nnhal_graph *graph = &partition->flat->graph;
    for (uint32_t i = 0; i < graph->tensor_count; i++) {
        const nnhal_tensor *tensor = graph->tensors[i];
        if (byte_size(program_of(call), tensor->dtype, tensor->rank, tensor->shape) >= 0)
            continue;
        fail_size(call, program_of(call), tensor->rank, tensor->shape);
        for (uint32_t j = 0; j < graph->operation_count; j++)
            if (graph->operations[j]->output_count && graph->operations[j]->outputs[0] == i)
                return blame(call, &partition->graph, partition->graph.operations[j].origins);
        return NNHAL_INVALID_ARGUMENT;
    }
    return NNHAL_OK;
}

static nnhal_status resize(Call *call, Partition *partition, Preparation *preparation) {
    const Program *graph = &partition->graph;
    int64_t *key = call->workspace.key;
    TRY(check_constraints(call, graph, (Span){0, count_of(graph, TABLE_CONSTRAINTS)},
                          (Sizes){key, NULL}));
    const uint32_t *refs = program_of(call)->constant_refs + partition->record->constants.first;
    if (!partition->flat &&
        !(partition->flat = flat_graph_new(graph, call->executable->constants, refs)))
        return fail_memory(call, partition->record->graph.count * sizeof(uint64_t));
    if (!flat_graph_resize(partition->flat, key))
        return fail_malformed(call);
    *preparation = (Preparation){.sized = {partition->flat->graph,
                                           (uint32_t)(partition - call->executable->partitions),
                                           partition->record->symbols.count, key},
                                 .device = &partition->context->device};
    preparation->sized.graph.deadline_ns = call->options.deadline_ns;
    return check_tensors(call, partition);
}

nnhal_status preparation_build(Preparation *preparation, nnhal_error *error) {
    nnhal_partition *handle = NULL;
    TRY(preparation->device->driver->prepare(preparation->context, &preparation->sized.graph,
                                             &handle, error));
    preparation->handle = handle;
    preparation->is_built = true;
    return NNHAL_OK;
}

nnhal_status preparation_import(Preparation *preparation, const void *data, uint64_t size,
                                nnhal_error *error) {
    const nnhal_driver *driver = preparation->device->driver;
    if (!NNHAL_HAS(nnhal_driver, driver, import_partition) || !driver->import_partition)
        return NNHAL_UNFIT;
    nnhal_partition *handle = NULL;
    TRY(driver->import_partition(preparation->context, &preparation->sized.graph, data, size,
                                 &handle, error));
    preparation->handle = handle;
    preparation->is_built = true;
    return NNHAL_OK;
}

static nnhal_status build(Call *call, Partition *partition, Preparation *preparation) {
    Context *context = partition->context;
    const Device *device = &context->device;
    nnhal_error error = {.struct_size = sizeof error, .operation = -1};
    nnhal_status status = NNHAL_OK;
    if (!context->created)
        status = device->driver->create_context(device->index, device->settings, &context->handle,
                                                &error);
    if (status != NNHAL_OK)
        return fail_driver(call, partition, status, &error, FAULT_LASTING);
    context->created = true;
    preparation->context = context->handle;
    const Host *host = call->model->host;
    const bool asks = partition->record->flags & PARTITION_CUSTOM ||
                      (preparation->worth_storing && call->model->options.stores);
    status = asks && host->prepare
                 ? host->prepare(call, call->executable->user, preparation, &error)
                 : preparation_build(preparation, &error);
    if (status == NNHAL_OK && preparation->is_built)
        return NNHAL_OK;
    /* Other sizes may still suit the device. */
    const bool oversized = (status == NNHAL_OUT_OF_MEMORY || status == NNHAL_UNSUPPORTED) &&
                           partition->record->symbols.count;
    return fail_driver(call, partition, status, &error,
                       oversized ? FAULT_THIS_CALL : FAULT_LASTING);
}

static Prepared *prepared_new(const Partition *partition, const int64_t *key) {
    const nnhal_graph *graph = &partition->flat->graph;
    const size_t operands = (size_t)graph->input_count + graph->output_count;
    Prepared *prepared = calloc(1, sizeof *prepared + key_size(partition) +
                                       (operands + 2 * graph->output_count) * sizeof(uint64_t));
    if (!prepared)
        return NULL;
    prepared->symbols = memcpy(prepared + 1, key, key_size(partition));
    prepared->sizes = (uint64_t *)prepared->symbols + partition->record->symbols.count;
    prepared->results = (Buffer **)(prepared->sizes + operands);
    prepared->in_place = (int32_t *)(prepared->sizes + operands + graph->output_count);
    for (size_t i = 0; i < operands; i++)
        prepared->sizes[i] = nnhal_byte_size(
            graph->tensors[i < graph->input_count ? graph->inputs[i]
                                                  : graph->outputs[i - graph->input_count]]);
    prepared->users = 1;
    return prepared;
}

static void describe(const Partition *partition, Prepared *prepared) {
    const nnhal_graph *graph = &partition->flat->graph;
    const Device *device = &partition->context->device;
    const uint64_t *outputs = prepared->sizes + graph->input_count;
    nnhal_partition_traits traits = {sizeof traits, graph->output_count, prepared->in_place, 0};
    memset(prepared->in_place, -1, graph->output_count * sizeof(int32_t));
    if (OFFERS(device->driver, describe_partition))
        device->driver->describe_partition(prepared->handle, &traits);
    /* The sum over a context's shapes must not overflow, whatever a driver says. */
    prepared->bytes =
        traits.memory_bytes < (uint64_t)1 << 48 ? traits.memory_bytes : (uint64_t)1 << 48;
    for (uint32_t i = 0;
         !traits.memory_bytes && device->memory_per_shape && i < graph->tensor_count; i++)
        prepared->bytes += nnhal_byte_size(graph->tensors[i]);
    for (uint32_t i = 0; i < graph->output_count; i++) {
        const uint32_t input = (uint32_t)prepared->in_place[i];
        bool sound = input < graph->input_count && prepared->sizes[input] == outputs[i];
        for (uint32_t j = 0; sound && j < i; j++)
            sound = prepared->in_place[j] != prepared->in_place[i];
        if (!sound || keeps_results(partition))
            prepared->in_place[i] = -1;
        prepared->bytes += keeps_results(partition) ? outputs[i] : 0;
    }
}

/* With the lock: unlinks the least recently used shape that no call uses, if there are too many. */
static Prepared *evict(Partition *partition, uint32_t least, uint64_t most_bytes) {
    Context *context = partition->context;
    if (partition->prepared_count <= least ||
        (partition->prepared_count <= SHAPES_KEPT && context->prepared_bytes < most_bytes))
        return NULL;
    for (Link *link = partition->prepared.last; link; link = link->previous) {
        Prepared *prepared = OWNER(link, Prepared, link);
        if (prepared->users)
            continue;
        list_remove(&partition->prepared, link);
        partition->prepared_count--;
        context->prepared_bytes -= prepared->bytes;
        return prepared;
    }
    return NULL;
}

/* False if it has freed none. */
static bool trim(Partition *partition, uint32_t least, uint64_t most_bytes) {
    for (bool freed = false;; freed = true) {
        runtime_lock();
        Prepared *old = evict(partition, least, most_bytes);
        runtime_unlock();
        if (!old)
            return freed;
        prepared_free(partition, old);
    }
}

static nnhal_status prepare(Call *call, Partition *partition, Prepared **result) {
    const int64_t *key = call->workspace.key, start_ns = os_now();
    Preparation preparation;
    TRY(resize(call, partition, &preparation));
    Prepared *prepared = prepared_new(partition, key);
    if (!prepared)
        return fail_memory(call, sizeof *prepared);
    runtime_lock();
    preparation.worth_storing =
        !is_for_host(call, partition) &&
        (call->mode == CALL_PREPARE || partition->stored_count < SHAPES_STORED ||
         is_stored(partition, key));
    runtime_unlock();
    nnhal_status status = build(call, partition, &preparation);
    if (status == NNHAL_OUT_OF_MEMORY && !preparation.is_built && trim(partition, 0, 0))
        status = build(call, partition, &preparation);
    if (status != NNHAL_OK) {
        if (preparation.is_built)
            partition->context->device.driver->release_partition(preparation.handle);
        free(prepared);
        return status;
    }
    prepared->handle = preparation.handle;
    describe(partition, prepared);
    runtime_lock();
    /* Without memory for the mark, the shape is merely not stored. */
    if (preparation.worth_storing)
        mark_stored(partition, key);
    list_insert(&partition->prepared, NULL, &prepared->link);
    partition->prepared_count++;
    partition->context->prepared_bytes += prepared->bytes;
    partition->last_prepare_ns = os_now() - start_ns;
    runtime_unlock();
    trim(partition, LARGE_SHAPES_KEPT, call->model->options.prepared_bytes);
    *result = prepared;
    return NNHAL_OK;
}

nnhal_status prepared_acquire(Call *call, Partition *partition, Prepared **result) {
    runtime_lock();
    nnhal_status status = occupy(call, partition->context);
    Prepared *found = status == NNHAL_OK ? prepared_find(partition, call->workspace.key) : NULL;
    if (found)
        found->users++;
    runtime_unlock();
    TRY(status);
    if (found)
        *result = found;
    else
        status = prepare(call, partition, result);
    vacate(partition->context);
    return status;
}

nnhal_status prepare_partitions(Call *call) {
    for (uint32_t i = 0; i < count_of(program_of(call), TABLE_PARTITIONS); i++) {
        Partition *partition = &call->executable->partitions[i];
        if (!gather_key(call, partition))
            continue;
        Prepared *prepared;
        const nnhal_status status = prepared_acquire(call, partition, &prepared);
        /* A run with these sizes may never take that branch. */
        if (status == NNHAL_INVALID_ARGUMENT && partition->record->flags & PARTITION_NESTED)
            continue;
        TRY(status);
        runtime_lock();
        prepared->users--;
        if (!is_for_host(call, partition))
            mark_stored(partition, call->workspace.key);
        runtime_unlock();
    }
    return NNHAL_OK;
}

static nnhal_status export_shape(Call *call, Partition *partition) {
    Prepared *prepared;
    TRY(prepared_acquire(call, partition, &prepared));
    Context *context = partition->context;
    runtime_lock();
    nnhal_status status = occupy(call, context);
    runtime_unlock();
    if (status == NNHAL_OK) {
        Preparation preparation = {
            .sized = {.partition = (uint32_t)(partition - call->executable->partitions),
                      .symbol_count = partition->record->symbols.count,
                      .symbols = call->workspace.key},
            .device = &context->device,
            .handle = prepared->handle,
            .is_built = true};
        nnhal_error error = {.struct_size = sizeof error, .operation = -1};
        status = call->model->host->export(call, call->executable->user, &preparation, &error);
        if (status != NNHAL_OK)
            status = fail_driver(call, partition, status, &error, FAULT_NONE);
        vacate(context);
    }
    runtime_lock();
    prepared->users--;
    runtime_unlock();
    return status;
}

nnhal_status export_partitions(Call *call) {
    for (uint32_t i = 0; i < count_of(program_of(call), TABLE_PARTITIONS); i++) {
        Partition *partition = &call->executable->partitions[i];
        for (size_t shape = 0;; shape++) {
            runtime_lock();
            const bool more = shape < partition->stored_count;
            if (more)
                memcpy(call->workspace.key,
                       partition->stored + shape * partition->record->symbols.count,
                       key_size(partition));
            runtime_unlock();
            if (!more)
                break;
            TRY(export_shape(call, partition));
        }
    }
    return NNHAL_OK;
}
