/* Models and their programs. */
#include "executor/internal.h"

const char no_memory_for_program[] = "there is not enough memory for it";

static uint32_t greater(uint32_t a, uint32_t b) { return a > b ? a : b; }

Model *model_new(const Host *host, ModelOptions options) {
    Model *model = calloc(1, sizeof *model);
    if (model)
        *model = (Model){.host = host, .options = options};
    return model;
}

const Program *model_signature(const Model *model) { return &model->signature->program; }

/* The child of a fork neither uses nor releases its parent's handles, and prepares again. */
static void forget_inherited(Executable *executable) {
    if (executable->generation == os_generation())
        return;
    executable->generation = os_generation();
    executable->users = 0;
    for (uint32_t i = 0; i < count_of(&executable->program, TABLE_DEVICES); i++) {
        executable->contexts[i].created = executable->contexts[i].busy = false;
        executable->contexts[i].prepared_bytes = 0;
    }
    for (uint32_t i = 0; i < count_of(&executable->program, TABLE_PARTITIONS); i++) {
        Partition *partition = &executable->partitions[i];
        partition->prepared = (List){0};
        partition->prepared_count = 0;
    }
}

/* For an executable that no call uses, or can come to. */
static void release_handles(Executable *executable) {
    forget_inherited(executable);
    for (uint32_t i = 0; i < count_of(&executable->program, TABLE_PARTITIONS); i++) {
        Partition *partition = &executable->partitions[i];
        for (Link *link; (link = partition->prepared.first);) {
            list_remove(&partition->prepared, link);
            prepared_free(partition, OWNER(link, Prepared, link));
        }
    }
    for (uint32_t i = 0; i < count_of(&executable->program, TABLE_DEVICES); i++) {
        Context *context = &executable->contexts[i];
        if (context->created)
            context->device.driver->release_context(context->handle);
        context->created = false;
    }
}

static void executable_free(Executable *executable) {
    const uint32_t count = count_of(&executable->program, TABLE_PARTITIONS);
    for (uint32_t i = 0; executable->partitions && i < count; i++) {
        Partition *partition = &executable->partitions[i];
        free(partition->flat);
        free(partition->stored);
        free(partition->last_symbols);
        free(partition->profile_ns);
    }
    for (uint32_t i = 0; executable->saved && i < executable->program.header->constant_count; i++)
        buffer_release(NULL, executable->saved[i]);
    free(executable->saved);
    free(executable->partitions);
    free(executable->contexts);
    free(executable);
}

static Executable *choose(const Model *model, uint64_t avoided_devices) {
    Executable *executable = model->executables;
    while (executable && executable->devices & (model->failed_devices | avoided_devices))
        executable = executable->next;
    return executable;
}

Executable *executable_acquire(Model *model, uint64_t avoided_devices) {
    Executable *executable = choose(model, avoided_devices);
    if (executable) {
        forget_inherited(executable);
        executable->users++;
    }
    return executable;
}

void executable_release(Model *model, Executable *executable) {
    runtime_lock();
    const bool retired = !--executable->users && executable->devices & model->failed_devices;
    runtime_unlock();
    if (retired)
        release_handles(executable);
}

/* The size of a constant or a state, whose shape has no symbols, or -1. */
static int64_t fixed_size(const Program *program, uint32_t tensor) {
    const TensorRecord *record = &program->tensors[tensor];
    int64_t shape[PROGRAM_MAX_RANK];
    for (uint32_t axis = 0; axis < record->shape.count; axis++) {
        const DimRecord *dim = &program->dims[record->shape.first + axis];
        shape[axis] = dim->terms.count ? -1 : dim->value;
    }
    return byte_size(program, record->dtype, record->shape.count, shape);
}

/* Where a constant was first met. */
typedef struct Use {
    const TensorRecord *tensor;
    const DimRecord *shape;
    const float *scales;
    const int32_t *zero_points;
} Use;

static bool same_type(Use a, Use b) {
    const TensorRecord *x = a.tensor, *y = b.tensor;
    bool same = x->dtype == y->dtype && x->shape.count == y->shape.count &&
                x->quantized == y->quantized && x->quantized_axis == y->quantized_axis &&
                x->scales.count == y->scales.count;
    for (uint32_t axis = 0; same && axis < x->shape.count; axis++)
        same = a.shape[axis].value == b.shape[axis].value;
    return same && !memcmp(a.scales, b.scales, x->scales.count * sizeof(float)) &&
           !memcmp(a.zero_points, b.zero_points, x->scales.count * sizeof(int32_t));
}

/* A driver relies on a constant's id to name one type. */
static bool constants_fit(const Program *unit, const Constant *constants, const uint32_t *refs,
                          Use *uses) {
    for (uint32_t i = 0; i < count_of(unit, TABLE_TENSORS); i++) {
        const TensorRecord *tensor = &unit->tensors[i];
        if (!tensor->constant)
            continue;
        const uint32_t index = refs ? refs[tensor->constant - 1] : tensor->constant - 1;
        const Constant *constant = &constants[index];
        const int64_t size = fixed_size(unit, i);
        const Use use = {tensor, unit->dims + tensor->shape.first,
                         unit->scales + tensor->scales.first,
                         unit->zero_points + tensor->scales.first};
        if (size < 0 || constant->size != (uint64_t)size || !constant->data ||
            (uintptr_t)constant->data % nnhal_dtype_size(tensor->dtype) ||
            (uses[index].tensor && !same_type(uses[index], use)))
            return false;
        uses[index] = use;
    }
    return true;
}

static const char *check_constants(const Program *program, const Constant *constants,
                                   uint32_t count) {
    Use *uses = calloc(count + (size_t)1, sizeof *uses);
    if (!uses)
        return no_memory_for_program;
    bool fit =
        count == program->header->constant_count && constants_fit(program, constants, NULL, uses);
    for (uint32_t i = 0; fit && i < count_of(program, TABLE_PARTITIONS); i++) {
        const Program graph = graph_of(program, i);
        fit = constants_fit(&graph, constants,
                            program->constant_refs + program->partitions[i].constants.first, uses);
    }
    free(uses);
    return fit ? NULL : "a constant does not fit its type";
}

static const char *bind_devices(Executable *executable, const Device *devices) {
    const Program *program = &executable->program;
    for (uint32_t i = 0; i < count_of(program, TABLE_DEVICES); i++) {
        Context *context = &executable->contexts[i];
        *context =
            (Context){.device = devices[i], .name = program->text + program->devices[i].name};
        if (devices[i].number >= MOST_DEVICES)
            return "it uses too many devices";
        executable->devices |= (uint64_t)1 << devices[i].number;
        runtime_lock();
        context->scheduler = devices[i].threads ? scheduler_of(context->name) : NULL;
        runtime_unlock();
        const nnhal_driver *driver = devices[i].driver;
        context->enqueues = OFFERS(driver, enqueue) && driver->wait_fence && driver->release_fence;
        context->device.layout = layout_of(devices[i].layout.alignment, devices[i].layout.padding);
        if ((devices[i].threads && !context->scheduler) ||
            !memory_of(driver, devices[i].index, context->name, &context->memory))
            return no_memory_for_program;
    }
    return NULL;
}

static const char *add_partition(Executable *executable, uint32_t index, bool profile) {
    /* Slow on purpose: a guess that is too long costs only a change of threads. */
    enum { NS_PER_MULTIPLY_ADD = 10 };
    const Program *program = &executable->program;
    const PartitionRecord *record = &program->partitions[index];
    Partition *partition = &executable->partitions[index];
    *partition = (Partition){.record = record,
                             .graph = graph_of(program, index),
                             .context = &executable->contexts[record->device],
                             .last_run_ns = record->work < INT64_MAX / NS_PER_MULTIPLY_ADD
                                                ? (int64_t)record->work * NS_PER_MULTIPLY_ADD
                                                : INT64_MAX};
    const Program *graph = &partition->graph;
    const uint32_t operations = count_of(graph, TABLE_OPERATIONS), symbols = record->symbols.count;
    partition->last_symbols = calloc(symbols + (size_t)1, sizeof(int64_t));
    partition->profile_ns = profile ? calloc(operations + (size_t)1, sizeof(uint64_t)) : NULL;
    if (!partition->last_symbols || (profile && !partition->profile_ns))
        return no_memory_for_program;
    for (uint32_t i = 0; i < symbols; i++)
        partition->last_symbols[i] = graph->symbols[i].typical;
    executable->most_operands = greater(executable->most_operands,
                                        graph->header->inputs.count + graph->header->outputs.count);
    executable->most_operations = greater(executable->most_operations, operations);
    executable->most_symbols = greater(executable->most_symbols, symbols);
    if (!executable->first_scheduled && partition->context->scheduler)
        executable->first_scheduled = partition->context;
    return NULL;
}

const char *model_add(Model *model, const void *data, uint64_t size, const Constant *constants,
                      uint32_t constant_count, const Device *devices, uint32_t device_count,
                      bool preferred, void *user) {
    Program program;
    const char *flaw = program_read(&program, data, size);
    if (flaw || (flaw = check_constants(&program, constants, constant_count)))
        return flaw;
    if (device_count != count_of(&program, TABLE_DEVICES))
        return "it needs other devices";
    if (model->signature && !same_signature(&program, model_signature(model)))
        return "it has other inputs, outputs or states than the model";
    Executable *executable = calloc(1, sizeof *executable);
    if (!executable)
        return no_memory_for_program;
    const uint32_t partitions = count_of(&program, TABLE_PARTITIONS);
    *executable =
        (Executable){.program = program,
                     .constants = constants,
                     .saved = calloc(constant_count + (size_t)1, sizeof *executable->saved),
                     .contexts = calloc(device_count + (size_t)1, sizeof(Context)),
                     .partitions = calloc(partitions + (size_t)1, sizeof(Partition)),
                     .user = user,
                     .generation = os_generation()};
    flaw = executable->saved && executable->contexts && executable->partitions
               ? bind_devices(executable, devices)
               : no_memory_for_program;
    for (uint32_t i = 0; !flaw && i < partitions; i++)
        flaw = add_partition(executable, i, model->options.profile);
    if (flaw) {
        executable_free(executable);
        return flaw;
    }
    find_overlaps(executable);
    runtime_lock();
    Executable **place = &model->executables;
    while (*place && !preferred)
        place = &(*place)->next;
    executable->next = *place;
    *place = executable;
    if (!model->signature)
        model->signature = executable;
    runtime_unlock();
    return NULL;
}

void model_free(Model *model) {
    for (Call *call; (call = model->spare_calls); free(call)) {
        model->spare_calls = call->workspace.next_spare;
        workspace_free(&call->workspace);
    }
    for (Executable *executable; (executable = model->executables); executable_free(executable)) {
        model->executables = executable->next;
        release_handles(executable);
    }
    free(model);
}

void *model_current(Model *model) {
    runtime_lock();
    const Executable *executable = choose(model, 0);
    runtime_unlock();
    return executable ? executable->user : NULL;
}

nnhal_context *model_context(const Model *model, uint32_t device) {
    const Context *context = &model->signature->contexts[device];
    return context->created ? context->handle : NULL;
}

static Executable *executable_of(Model *model, void *user) {
    Executable *executable = model->executables;
    while (executable->user != user)
        executable = executable->next;
    return executable;
}

bool model_mark_stored(Model *model, void *program, uint32_t partition, const int64_t *symbols) {
    runtime_lock();
    const bool marked = mark_stored(&executable_of(model, program)->partitions[partition], symbols);
    runtime_unlock();
    return marked;
}

double model_mean_ns(Model *model, void *program, uint32_t index, uint32_t slot) {
    runtime_lock();
    const Executable *executable = executable_of(model, program);
    const uint64_t *totals_ns = executable->partitions[index].profile_ns;
    const double mean =
        totals_ns && executable->runs ? (double)totals_ns[slot] / executable->runs : 0;
    runtime_unlock();
    return mean;
}

uint64_t model_transfers(const Model *model) { return model->transfers; }

const Context *context_with(const Executable *executable, const Memory *memory) {
    for (uint32_t i = 0; i < count_of(&executable->program, TABLE_DEVICES); i++)
        if (executable->contexts[i].memory == memory)
            return &executable->contexts[i];
    return NULL;
}
