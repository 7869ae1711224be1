/* Gives an input to nnhal-agent as one request. Its driver reads and writes all that it is given.
 */
#include "agent.h"

enum { MOST_BYTES = 1 << 20 };

static volatile uint64_t sink;

static void see(const void *data, uint64_t size) { sink += size ? xxh64(data, size, 0) : 0; }

static void see_attributes(const nnhal_attribute *const *attributes, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        const nnhal_attribute *attribute = attributes[i];
        sink += strlen(attribute->name) + (attribute->string ? strlen(attribute->string) : 0);
        if (!attribute->string)
            see(attribute->ints ? (const void *)attribute->ints : attribute->floats,
                8 * attribute->count);
    }
}

static void see_settings(const nnhal_settings *settings) {
    see(settings->tuning, settings->tuning_size);
    see_attributes(settings->options, settings->option_count);
    sink += settings->target ? strlen(settings->target) : 0;
}

static void see_graph(const nnhal_graph *graph) {
    for (uint32_t i = 0; i < graph->tensor_count; i++) {
        const nnhal_tensor *tensor = graph->tensors[i];
        see(tensor->shape, 8 * tensor->rank);
        see(tensor->min_shape, tensor->min_shape ? 8 * tensor->rank : 0);
        see(tensor->max_shape, tensor->max_shape ? 8 * tensor->rank : 0);
        see(tensor->data, tensor->data_size);
    }
    for (uint32_t i = 0; i < graph->operation_count; i++)
        see_attributes(graph->operations[i]->attributes, graph->operations[i]->attribute_count);
}

static void fill(const nnhal_buffer *buffer) { memset(buffer->data, 1, buffer->size); }

/* Every handle is a block of the heap, so that ASan sees a use after its release. */
static nnhal_status make(void *handle, uint64_t size) {
    void *made = size <= MOST_BYTES ? calloc(size + 1, 1) : NULL;
    memcpy(handle, &made, sizeof made);
    return made ? NNHAL_OK : NNHAL_OUT_OF_MEMORY;
}

static nnhal_status start(const nnhal_waits *waits, nnhal_fence **fence) {
    for (uint32_t i = 0; i < waits->count; i++)
        see(waits->fences[i], 1);
    return make(fence, 0);
}

#pragma clang diagnostic ignored "-Wunused-parameter"

static nnhal_status get_devices(const nnhal_device *const **devices, uint32_t *count,
                                nnhal_error *error) {
    static const nnhal_device device = {sizeof device, NNHAL_KIND_TOOL, "", ""}, *list = &device;
    *devices = &list;
    *count = 1;
    return NNHAL_OK;
}

static nnhal_status get_traits(uint32_t device, const nnhal_settings *settings,
                               nnhal_traits *traits, nnhal_error *error) {
    see_settings(settings);
    return NNHAL_OK;
}

static nnhal_status get_support(uint32_t device, const nnhal_settings *settings,
                                const nnhal_graph *graph, nnhal_support *const *answers,
                                nnhal_error *error) {
    see_settings(settings);
    see_graph(graph);
    for (uint32_t i = 0; i < graph->operation_count; i++)
        memset(answers[i]->reason, 'x', sizeof answers[i]->reason);
    return NNHAL_OK;
}

static nnhal_status create_context(uint32_t device, const nnhal_settings *settings,
                                   nnhal_context **context, nnhal_error *error) {
    see_settings(settings);
    return make(context, 0);
}

static nnhal_status prepare(nnhal_context *context, const nnhal_graph *graph,
                            nnhal_partition **partition, nnhal_error *error) {
    see(context, 1);
    see_graph(graph);
    return make(partition, 0);
}

static nnhal_status import_partition(nnhal_context *context, const nnhal_graph *graph,
                                     const void *data, uint64_t size, nnhal_partition **partition,
                                     nnhal_error *error) {
    see(data, size);
    return prepare(context, graph, partition, error);
}

static nnhal_status export_partition(const nnhal_partition *partition, void *data,
                                     uint64_t capacity, uint64_t *size, nnhal_error *error) {
    see(partition, 1);
    if (data)
        memset(data, 1, capacity);
    *size = 5;
    return NNHAL_OK;
}

static nnhal_status execute(const nnhal_partition *partition, const nnhal_execution *execution,
                            nnhal_error *error) {
    see(partition, 1);
    for (uint32_t i = 0; i < execution->input_count; i++)
        see(execution->inputs[i]->data, execution->inputs[i]->size);
    for (uint32_t i = 0; i < execution->output_count; i++)
        fill(execution->outputs[i]);
    return execution->signal && *execution->signal ? NNHAL_CANCELLED : NNHAL_OK;
}

static nnhal_status enqueue(const nnhal_partition *partition, const nnhal_execution *execution,
                            const nnhal_waits *waits, nnhal_fence **fence, nnhal_error *error) {
    TRY(execute(partition, execution, error));
    return start(waits, fence);
}

static nnhal_status copy(uint32_t device, const nnhal_buffer *source, const nnhal_buffer *target,
                         const nnhal_waits *waits, nnhal_fence **fence, nnhal_error *error) {
    see(source->data, source->size);
    fill(target);
    return start(waits, fence);
}

static nnhal_status wait_fence(nnhal_fence *fence, int64_t deadline_ns, nnhal_error *error) {
    see(fence, 1);
    return NNHAL_OK;
}

static nnhal_status allocate(uint32_t device, uint64_t size, nnhal_memory **memory,
                             nnhal_error *error) {
    return make(memory, size);
}

static nnhal_status import_memory(uint32_t device, const nnhal_handle *handle,
                                  nnhal_memory **memory, nnhal_error *error) {
    return make(memory, handle->size);
}

static nnhal_status map_memory(nnhal_memory *memory, void **data, nnhal_error *error) {
    *data = memory;
    return NNHAL_OK;
}

static nnhal_status unmap_memory(nnhal_memory *memory, nnhal_error *error) { return NNHAL_OK; }

static void release_context(nnhal_context *context) { free(context); }
static void release_partition(nnhal_partition *partition) { free(partition); }
static void release_memory(nnhal_memory *memory) { free(memory); }
static void release_fence(nnhal_fence *fence) { free(fence); }

#define ENTRY(name) .name = name

static const nnhal_driver *get_driver(void) {
    static const nnhal_driver table = {sizeof table,
                                       NNHAL_ABI_VERSION,
                                       NNHAL_FEATURE_LEVEL,
                                       "fuzz",
                                       "1",
                                       ENTRY(get_devices),
                                       ENTRY(get_traits),
                                       ENTRY(get_support),
                                       ENTRY(create_context),
                                       ENTRY(release_context),
                                       ENTRY(prepare),
                                       ENTRY(release_partition),
                                       ENTRY(execute),
                                       ENTRY(export_partition),
                                       ENTRY(import_partition),
                                       ENTRY(wait_fence),
                                       ENTRY(release_fence),
                                       ENTRY(enqueue),
                                       ENTRY(allocate),
                                       ENTRY(release_memory),
                                       ENTRY(copy),
                                       ENTRY(map_memory),
                                       ENTRY(unmap_memory),
                                       ENTRY(import_memory)};
    return &table;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    linked_driver = get_driver;
    driver = NULL;
    char *request = malloc(size + 1);
    Writer reply = {0};
    answer((Bytes){memcpy(request, data, size), size}, &reply);
    release_everything();
    free(reply.data);
    free(request);
    return 0;
}
