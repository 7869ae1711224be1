/* Reads an input as a program, and runs what passes on the `cpu` driver. */
#include <sched.h>

#include "executor/executor.h"
#include "os/os.h"

enum { MOST_BYTES = 1 << 16, MOST_CONSTANTS = 256, DEADLINE_NS = 20000000 };

static atomic_bool disposed;

static void note_disposal(void *user) {
    (void)user;
    disposed = true;
}

/* Small numbers in any type, which are also valid booleans and indices. */
static void *filled(int64_t size) {
    uint8_t *data = calloc(size + 1, 1);
    for (int64_t i = 0; i < size; i++)
        data[i] = i % 8 == 0 && i % 24;
    return data;
}

/* Gives each constant the size of the first tensor that names it. */
static void make_constants(const Program *unit, const uint32_t *refs, Constant *constants) {
    for (uint32_t i = 0; i < count_of(unit, TABLE_TENSORS); i++) {
        const TensorRecord *tensor = &unit->tensors[i];
        if (!tensor->constant)
            continue;
        const uint32_t index = refs ? refs[tensor->constant - 1] : tensor->constant - 1;
        int64_t shape[PROGRAM_MAX_RANK];
        for (uint32_t axis = 0; axis < tensor->shape.count; axis++)
            shape[axis] = unit->dims[tensor->shape.first + axis].value;
        const int64_t size = byte_size(unit, tensor->dtype, tensor->shape.count, shape);
        if (!constants[index].data && size >= 0 && size <= MOST_BYTES)
            constants[index] = (Constant){filled(size), size, index + 1, 0};
    }
}

static bool make_inputs(const Program *program, int64_t size, Argument *inputs, void **owned) {
    const uint32_t count = count_of(program, TABLE_SYMBOLS);
    int64_t *symbols = calloc(count + (size_t)1, sizeof *symbols);
    for (uint32_t i = 0; i < count; i++)
        symbols[i] = program->symbols[i].min > size ? program->symbols[i].min : size;
    bool made = true;
    for (uint32_t i = 0; made && i < program->header->inputs.count; i++) {
        const uint32_t tensor = input_port(program, i)->tensor;
        inputs[i] = (Argument){.rank = program->tensors[tensor].shape.count};
        evaluate_shape(program, tensor, (Sizes){symbols, NULL}, inputs[i].shape);
        const int64_t bytes =
            byte_size(program, program->tensors[tensor].dtype, inputs[i].rank, inputs[i].shape);
        if ((made = bytes >= 0))
            owned[i] = inputs[i].data = filled(bytes);
    }
    free(symbols);
    return made;
}

/* Reads all of each result, so that a wrong size shows. */
static void read_results(Call *call, const Program *program) {
    for (uint32_t i = 0; i < program->header->outputs.count; i++) {
        uint64_t size;
        const void *data = call_result(call, i, &size);
        free(memcpy(malloc(size + 1), data, size));
    }
}

static void run(Instance *instance, const Program *program, int64_t size, bool own_outputs) {
    const uint32_t inputs = program->header->inputs.count, outputs = program->header->outputs.count;
    void **owned = calloc((size_t)inputs + outputs + 1, sizeof *owned);
    disposed = false;
    Call *call = call_new(instance, CALL_RUN, owned);
    if (make_inputs(program, size, call_inputs(call), owned) && call_bind(call) == NNHAL_OK) {
        for (uint32_t i = 0; own_outputs && i < outputs; i++) {
            Argument *output = &call_outputs(call)[i];
            const nnhal_dtype dtype = program->tensors[output_port(program, i)->tensor].dtype;
            const int64_t bytes = byte_size(program, dtype, output->rank, output->shape);
            if ((output->restricted = bytes >= 0))
                owned[inputs + i] = output->data = filled(bytes);
        }
        if (call_check_overlaps(call) == NNHAL_OK &&
            call_admit(call, (CallOptions){.deadline_ns = os_now() + DEADLINE_NS}) == NNHAL_OK) {
            call_start(call);
            if (call_wait(call, 0) && call_status(call) == NNHAL_OK)
                read_results(call, program);
        }
    }
    call_release(call);
    while (!disposed)
        sched_yield();
    for (size_t i = 0; i < (size_t)inputs + outputs; i++)
        free(owned[i]);
    free(owned);
}

static void load_and_run(const Program *program, size_t size, const Constant *constants) {
    static const Host host = {.disposed = note_disposal};
    static const nnhal_settings settings = {.struct_size = sizeof settings, .threads = 1};
    Device devices[MOST_DEVICES];
    for (uint32_t i = 0; i < MOST_DEVICES; i++)
        devices[i] = (Device){.driver = nnhal_get_driver(),
                              .settings = &settings,
                              .number = i,
                              .threads = 1,
                              .interruptible = true,
                              .guarded = size % 16 == 0};
    const uint32_t device_count = count_of(program, TABLE_DEVICES);
    Model *model = model_new(
        &host, (ModelOptions){.cores = 1, .profile = true, .prepared_bytes = PREPARED_BYTES});
    if (device_count <= MOST_DEVICES &&
        !model_add(model, program->header, size, constants, program->header->constant_count,
                   devices, device_count, true, NULL)) {
        Instance *instance = instance_new(model, NULL, 0);
        run(instance, program, 3, false);
        run(instance, program, 3, true);
        run(instance, program, 0, true);
        instance_free(instance);
    }
    model_free(model);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    Header *header = memcpy(malloc(size + !size), bytes, size);
    if (size >= sizeof *header && header->tensor_limit > MOST_BYTES)
        header->tensor_limit = MOST_BYTES;
    Program program;
    if (!program_read(&program, header, size) && header->constant_count <= MOST_CONSTANTS) {
        Constant constants[MOST_CONSTANTS] = {0};
        make_constants(&program, NULL, constants);
        for (uint32_t i = 0; i < count_of(&program, TABLE_PARTITIONS); i++) {
            const Program graph = graph_of(&program, i);
            make_constants(&graph, program.constant_refs + program.partitions[i].constants.first,
                           constants);
        }
        load_and_run(&program, size, constants);
        for (uint32_t i = 0; i < MOST_CONSTANTS; i++)
            free((void *)constants[i].data);
    }
    free(header);
    return 0;
}
