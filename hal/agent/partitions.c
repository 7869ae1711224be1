/* The commands that take settings or a graph, and those that export. */
#include "agent.h"
#include "program/flat_graph.h"

static void read_option(Reader *arguments, nnhal_attribute *option) {
    *option = (nnhal_attribute){.struct_size = sizeof *option, .name = read_text(arguments)};
    option->kind = (nnhal_attribute_kind)read_word(arguments);
    if (option->kind == NNHAL_ATTRIBUTE_STRING) {
        option->count = 1;
        option->string = read_text(arguments);
        return;
    }
    const Bytes items = read_bytes(arguments);
    option->count = items.size / 8;
    if (option->kind == NNHAL_ATTRIBUTE_INTS)
        option->ints = (const int64_t *)items.data;
    else if (option->kind == NNHAL_ATTRIBUTE_FLOATS)
        option->floats = (const double *)items.data;
    else
        arguments->malformed = true;
}

static nnhal_settings read_settings(Command *command) {
    Reader *arguments = &command->arguments;
    nnhal_settings settings = {.struct_size = sizeof settings};
    settings.precision = (nnhal_precision)read_word(arguments);
    settings.threads = (uint32_t)read_word(arguments);
    settings.preference = (nnhal_preference)read_word(arguments);
    settings.tuning_seconds = (double)read_word(arguments) / 1e9;
    const Bytes tuning = read_bytes(arguments);
    settings.tuning = tuning.data;
    settings.tuning_size = tuning.size;
    const char *target = read_text(arguments);
    settings.target = *target ? target : NULL;
    const uint32_t count = read_count(arguments);
    nnhal_attribute *options = command_allocate(command, count, sizeof *options);
    const nnhal_attribute **listed = command_allocate(command, count, sizeof *listed);
    for (uint32_t i = 0; options && listed && i < count; i++) {
        read_option(arguments, &options[i]);
        listed[i] = &options[i];
    }
    settings.option_count = count;
    settings.options = listed;
    arguments->malformed |= !settings.threads;
    return settings;
}

/* A stored graph, the values of its symbols, and for each constant its block and its id. The caller
 * frees the result, which is NULL if the command cannot go on. */
static FlatGraph *read_graph(Command *command) {
    Reader *arguments = &command->arguments;
    const Bytes stored = read_bytes(arguments);
    const uint32_t symbol_count = read_count(arguments);
    int64_t *symbols = command_allocate(command, symbol_count, sizeof *symbols);
    for (uint32_t i = 0; symbols && i < symbol_count; i++)
        symbols[i] = (int64_t)read_word(arguments);
    const uint32_t constant_count = read_count(arguments);
    Constant *constants = command_allocate(command, constant_count, sizeof *constants);
    for (uint32_t i = 0; constants && i < constant_count; i++) {
        const Object *block = read_object(command, BLOCK);
        const uint64_t id = read_word(arguments);
        if (block)
            constants[i] = (Constant){block->data, block->size, id, 0};
    }
    Program program;
    arguments->malformed |= program_read(&program, stored.data, stored.size) ||
                            program.header->constant_count != constant_count ||
                            count_of(&program, TABLE_SYMBOLS) != symbol_count;
    if (command_check(command) != NNHAL_OK)
        return NULL;
    FlatGraph *flat = flat_graph_new(&program, constants, NULL);
    command->out_of_memory = !flat;
    if (flat && !flat_graph_resize(flat, symbols)) {
        arguments->malformed = true;
        free(flat);
        return NULL;
    }
    return flat;
}

/* The struct has no pointer, so it is the same on each machine. */
nnhal_status do_get_traits(Command *command) {
    const uint32_t device = read_device(command);
    const nnhal_settings settings = read_settings(command);
    TRY(command_check(command));
    nnhal_traits traits = {.struct_size = sizeof traits};
    TRY(driver->get_traits(device, &settings, &traits, &command->error));
    write_bytes(&command->results, &traits, sizeof traits);
    return NNHAL_OK;
}

/* For each operand whose sizes are only samples: its operation, its place there, and its bounds. */
static void read_bounds(Reader *arguments, const nnhal_graph *graph) {
    for (uint32_t count = read_count(arguments); count; count--) {
        const uint64_t index = read_word(arguments), place = read_word(arguments);
        const Bytes least = read_bytes(arguments), most = read_bytes(arguments);
        const nnhal_operation *operation =
            index < graph->operation_count ? graph->operations[index] : NULL;
        if ((arguments->malformed |=
             !operation || place >= (uint64_t)operation->input_count + operation->output_count))
            return;
        const uint32_t number = place < operation->input_count
                                    ? operation->inputs[place]
                                    : operation->outputs[place - operation->input_count];
        if ((arguments->malformed |= number >= graph->tensor_count))
            return;
        nnhal_tensor *tensor = (nnhal_tensor *)graph->tensors[number];
        arguments->malformed |= least.size != 8 * (uint64_t)tensor->rank || most.size != least.size;
        tensor->min_shape = (const int64_t *)least.data;
        tensor->max_shape = (const int64_t *)most.data;
    }
}

static nnhal_status ask_support(Command *command, uint32_t device, const nnhal_settings *settings,
                                const nnhal_graph *graph) {
    read_bounds(&command->arguments, graph);
    const uint32_t count = graph->operation_count;
    nnhal_support *answers = command_allocate(command, count, sizeof *answers);
    nnhal_support **listed = command_allocate(command, count, sizeof *listed);
    TRY(command_check(command));
    for (uint32_t i = 0; i < count; i++) {
        answers[i].struct_size = sizeof *answers;
        listed[i] = &answers[i];
    }
    TRY(driver->get_support(device, settings, graph, listed, &command->error));
    for (uint32_t i = 0; i < count; i++) {
        answers[i].reason[sizeof answers[i].reason - 1] = '\0';
        write_word(&command->results, answers[i].supported != 0);
        write_text(&command->results, answers[i].reason);
    }
    return NNHAL_OK;
}

nnhal_status do_get_support(Command *command) {
    const uint32_t device = read_device(command);
    const nnhal_settings settings = read_settings(command);
    FlatGraph *flat = read_graph(command);
    const nnhal_status status =
        flat ? ask_support(command, device, &settings, &flat->graph) : command_check(command);
    free(flat);
    return status;
}

nnhal_status do_create_context(Command *command) {
    const uint64_t number = read_word(&command->arguments);
    const uint32_t device = read_device(command);
    const nnhal_settings settings = read_settings(command);
    Object *context = object_new(command, CONTEXT);
    TRY(command_check(command));
    nnhal_context *handle = NULL;
    TRY(driver->create_context(device, &settings, &handle, &command->error));
    context->handle = handle;
    context->made = true;
    return object_publish(command, context, number);
}

/* With the context's lock held. */
static nnhal_status make_partition(Command *command, Object *partition, const nnhal_graph *graph,
                                   const Object *data) {
    Object *context = partition->context;
    command->out_of_memory |= !link_object(&partition->needed, context);
    for (const Link *link = command->held; link; link = link->next)
        if (link->object->kind == BLOCK)
            command->out_of_memory |= !link_object(&context->needed, link->object);
    TRY(command_check(command));
    nnhal_partition *handle = NULL;
    TRY(data ? driver->import_partition(context->handle, graph, data->data, data->size, &handle,
                                        &command->error)
             : driver->prepare(context->handle, graph, &handle, &command->error));
    partition->handle = handle;
    partition->made = true;
    partition->operation_count = graph->operation_count;
    partition->output_count = graph->output_count;
    return NNHAL_OK;
}

static nnhal_status prepare_from(Command *command, const Object *data) {
    const uint64_t number = read_word(&command->arguments);
    Object *context = read_object(command, CONTEXT), *partition = object_new(command, PARTITION);
    FlatGraph *flat = read_graph(command);
    if (!flat)
        return command_check(command);
    partition->context = context;
    pthread_mutex_lock(&context->lock);
    const nnhal_status status = make_partition(command, partition, &flat->graph, data);
    pthread_mutex_unlock(&context->lock);
    free(flat);
    return status == NNHAL_OK ? object_publish(command, partition, number) : status;
}

nnhal_status do_prepare(Command *command) { return prepare_from(command, NULL); }

nnhal_status do_import_partition(Command *command) {
    return prepare_from(command, read_object(command, BLOCK));
}

static nnhal_status export_into(Command *command, const Object *object, void *data,
                                uint64_t *size) {
    return object->kind == PARTITION
               ? driver->export_partition(object->handle, data, *size, size, &command->error)
               : driver->export_tuning(object->handle, data, *size, size, &command->error);
}

static nnhal_status export_whole(Command *command, const Object *object) {
    uint64_t size = 0;
    TRY(export_into(command, object, NULL, &size));
    const uint64_t capacity = size;
    void *data = command_allocate(command, size < SIZE_MAX ? (size_t)size : SIZE_MAX, 1);
    TRY(command_check(command));
    TRY(export_into(command, object, data, &size));
    write_bytes(&command->results, data, size < capacity ? size : capacity);
    return NNHAL_OK;
}

static nnhal_status export_kind(Command *command, Kind kind) {
    Object *object = read_object(command, kind);
    TRY(command_check(command));
    Object *context = kind == CONTEXT ? object : object->context;
    pthread_mutex_lock(&context->lock);
    const nnhal_status status = export_whole(command, object);
    pthread_mutex_unlock(&context->lock);
    return status;
}

nnhal_status do_export_partition(Command *command) { return export_kind(command, PARTITION); }

nnhal_status do_export_tuning(Command *command) { return export_kind(command, CONTEXT); }

nnhal_status do_describe_partition(Command *command) {
    const Object *partition = read_object(command, PARTITION);
    const uint32_t count = partition ? partition->output_count : 0;
    int32_t *in_place = command_allocate(command, count, sizeof *in_place);
    TRY(command_check(command));
    for (uint32_t i = 0; i < count; i++)
        in_place[i] = -1;
    nnhal_partition_traits traits = {sizeof traits, count, in_place, 0};
    driver->describe_partition(partition->handle, &traits);
    write_word(&command->results, traits.memory_bytes);
    write_bytes(&command->results, in_place, count * sizeof *in_place);
    return NNHAL_OK;
}
