/* The bytes of an exported partition: a checksum, and then fields, each after its length. The first
 * has the tuned choices, and each two after it a program's key and its binary. */
#include "base/digest.h"
#include "driver/driver.h"

/* It also differs for another device, runtime or set of kernels. */
static uint64_t seal(const Hardware *hardware, const char *body, uint64_t size) {
    const uint64_t origin = digest_text(ocl_sources_digest(), hardware->fingerprint);
    return digest_bytes(digest_word(origin, size), body, size);
}

static void put_field(ByteSink *sink, const void *data, uint64_t size) {
    put_bytes(sink, &size, sizeof size);
    put_bytes(sink, data, size);
}

static bool is_first_of_program(const Step *step) {
    const Step *earlier = step->previous;
    while (earlier && earlier->kernel->program != step->kernel->program)
        earlier = earlier->previous;
    return !earlier;
}

static void write_body(const nnhal_partition *partition, ByteSink *sink) {
    ByteSink choices = {0};
    ocl_write_choices(partition->context, &partition->plan, &choices);
    put_bytes(sink, &choices.size, sizeof choices.size);
    ocl_write_choices(partition->context, &partition->plan, sink);
    for (const Step *step = partition->plan.first; step; step = step->next) {
        const DeviceProgram *program = step->kernel->program;
        /* A runtime need not have binaries. */
        if (program->binary_size && is_first_of_program(step)) {
            put_field(sink, program->key, strlen(program->key) + 1);
            put_field(sink, program->binary, program->binary_size);
        }
    }
}

nnhal_status ocl_export_partition(const nnhal_partition *partition, void *data, uint64_t capacity,
                                  uint64_t *size, nnhal_error *error) {
    Hardware *hardware = partition->context->hardware;
    for (const Step *step = partition->plan.first; step; step = step->next)
        OCL_TRY(ocl_fetch_binary(hardware, step->kernel->program, error));
    ByteSink body = {0};
    write_body(partition, &body);
    if ((*size = sizeof(uint64_t) + body.size) > capacity || !data)
        return NNHAL_OK;
    body = (ByteSink){(char *)data + sizeof(uint64_t), 0};
    write_body(partition, &body);
    const uint64_t checksum = seal(hardware, body.data, body.size);
    memcpy(data, &checksum, sizeof checksum);
    return NNHAL_OK;
}

typedef struct Bytes {
    const char *data;
    uint64_t size;
} Bytes;

static bool take_number(Bytes *rest, uint64_t *number) {
    if (rest->size < sizeof *number)
        return false;
    memcpy(number, rest->data, sizeof *number);
    *rest = (Bytes){rest->data + sizeof *number, rest->size - sizeof *number};
    return true;
}

static bool take_field(Bytes *rest, Bytes *field) {
    if (!take_number(rest, &field->size) || field->size > rest->size)
        return false;
    field->data = rest->data;
    *rest = (Bytes){rest->data + field->size, rest->size - field->size};
    return true;
}

static bool load_programs(Hardware *hardware, Bytes rest) {
    for (Bytes key, binary; rest.size;)
        if (!take_field(&rest, &key) || !take_field(&rest, &binary) || !key.size ||
            key.size > KEY_SIZE || key.data[key.size - 1] ||
            !ocl_load_binary(hardware, key.data, binary.data, binary.size))
            return false;
    return true;
}

nnhal_status ocl_import_partition(nnhal_context *context, const nnhal_graph *graph,
                                  const void *data, uint64_t size, nnhal_partition **partition,
                                  nnhal_error *error) {
    Bytes rest = {data, size}, choices;
    uint64_t checksum;
    if (!take_number(&rest, &checksum) ||
        checksum != seal(context->hardware, rest.data, rest.size) || !take_field(&rest, &choices) ||
        !load_programs(context->hardware, rest))
        return nnhal_fail(error, NNHAL_UNFIT, -1,
                          "the data is damaged, or from another device, runtime or driver");
    if (!ocl_read_choices(context, choices.data, choices.size))
        return ocl_no_memory(error);
    return ocl_prepare(context, graph, partition, error);
}
