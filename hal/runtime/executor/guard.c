/* A partition's first run, which shows a driver that gives an output of the wrong shape.
 *
 * A C driver never states a shape: it writes too much, or too little. So this run gets buffers
 * whose ends are marked, with room behind them. Later runs are trusted, and cost nothing more. */
#include <inttypes.h>

#include "executor/internal.h"

enum {
    /* The bytes before a buffer's end that must change, and after it that must not. Random ones are
     * a true result too rarely to matter. */
    TAIL = 4,
    GUARD = 64,
    /* Pages that nothing touches cost no memory. */
    LEAST_ROOM = 1 << 16,
    LARGEST = 1 << 26
};

static const char *flaw_of(const uint8_t *data, uint64_t size, const uint8_t *marks) {
    if (memcmp(data + size, marks + TAIL, GUARD))
        return "it wrote past the end";
    const bool unwritten = size >= TAIL && !memcmp(data + size - TAIL, marks, TAIL);
    return unwritten ? "it left the end unwritten" : NULL;
}

static nnhal_status report(const Partition *partition, const Prepared *prepared, uint32_t output,
                           const char *fault, nnhal_error *error) {
    const Program *graph = &partition->graph;
    const PortRecord *port = output_port(graph, output);
    const char *type = graph->text + port->type;
    int64_t shape[PROGRAM_MAX_RANK];
    evaluate_shape(graph, port->tensor, (Sizes){prepared->symbols, NULL}, shape);
    char sizes[64] = "";
    for (uint32_t axis = 0; axis < graph->tensors[port->tensor].shape.count; axis++)
        snprintf(sizes + strlen(sizes), sizeof sizes - strlen(sizes), "%s%" PRId64,
                 axis ? ", " : "", shape[axis]);
    const char *device = partition->context->name;
    return nnhal_fail(error, NNHAL_FAILED, -1,
                      "device '%s' gave output %u a wrong shape, not %.*s[%s]: %s. "
                      "`nnhal conform --device %s` finds the operator.",
                      device, output, (int)strcspn(type, "["), type, sizes, fault, device);
}

static bool is_input(const nnhal_execution *execution, const nnhal_buffer *output) {
    for (uint32_t i = 0; i < execution->input_count; i++)
        if (execution->inputs[i]->data == output->data)
            return true;
    return false;
}

nnhal_status execute_guarded(const Partition *partition, const Prepared *prepared,
                             const nnhal_execution *execution, Operand *outputs,
                             nnhal_error *error) {
    const uint32_t count = execution->output_count;
    const Layout layout = partition->context->device.layout;
    struct {
        void *data;
        Buffer *marked;
    } *given = calloc(count + 1, sizeof *given);
    if (!given)
        return nnhal_fail(error, NNHAL_OUT_OF_MEMORY, -1, "out of memory for its first run");
    uint8_t marks[TAIL + GUARD];
    uint64_t random = (uint64_t)os_now();
    for (size_t i = 0; i < sizeof marks; i++)
        marks[i] = (uint8_t)((random = random * 6364136223846793005u + 1442695040888963407u) >> 56);
    for (uint32_t i = 0; i < count; i++) {
        nnhal_buffer *buffer = &outputs[i].buffer;
        void *marked;
        if (is_input(execution, buffer) || buffer->size > LARGEST ||
            !(given[i].marked =
                  buffer_new_for(NULL, 4 * buffer->size + LEAST_ROOM, layout, &marked)))
            continue;
        const size_t tail = buffer->size >= TAIL ? TAIL : 0;
        memcpy((char *)marked + buffer->size - tail, marks + TAIL - tail, tail + GUARD);
        given[i].data = buffer->data;
        buffer->data = marked;
    }
    const nnhal_driver *driver = partition->context->device.driver;
    nnhal_status status = driver->execute(prepared->handle, execution, error);
    for (uint32_t i = 0; i < count; i++) {
        nnhal_buffer *buffer = &outputs[i].buffer;
        if (!given[i].marked)
            continue;
        const char *fault = status == NNHAL_OK ? flaw_of(buffer->data, buffer->size, marks) : NULL;
        if (fault)
            status = report(partition, prepared, i, fault, error);
        if (status == NNHAL_OK)
            memcpy(given[i].data, buffer->data, buffer->size);
        buffer_release(NULL, given[i].marked);
        buffer->data = given[i].data;
    }
    free(given);
    return status;
}
