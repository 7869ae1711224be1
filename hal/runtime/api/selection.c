/* Opens the devices of a file's programs, and chooses the programs that the options allow. */
#include "api/api.h"

static void list_operators(const Program *program, uint32_t partition, bool custom_only,
                           int *listed) {
    enum { MOST_LISTED = 12 };
    const Program graph = graph_of(program, partition);
    for (uint32_t i = 0; i < count_of(&graph, TABLE_OPERATIONS); i++) {
        const OperationRecord *operation = &graph.operations[i];
        if (custom_only && operation->number != NNHAL_OP_CUSTOM)
            continue;
        if (++*listed > MOST_LISTED) {
            refuse_more("%s", *listed == MOST_LISTED + 1 ? "\n  and more" : "");
            return;
        }
        const OriginRecord *origin =
            operation->origins.count ? &graph.origins[operation->origins.first] : NULL;
        const char *source = origin ? graph.text + origin->source : "";
        refuse_more("\n  %.60s%s%.60s%s: %.60s", origin ? graph.text + origin->name : "",
                    *source ? " (" : "", source, *source ? ")" : "", graph.text + operation->name);
    }
}

nnhal_status check_runs_without_python(const Alternative *alternative) {
    const Program *program = &alternative->program;
    int listed = 0;
    bool refused = false;
    for (uint32_t i = 0; i < count_of(program, TABLE_PARTITIONS); i++) {
        const DeviceRecord *device = &program->devices[program->partitions[i].device];
        const bool kernels = program->partitions[i].flags & PARTITION_KERNELS;
        const bool in_python =
            device->flags & DEVICE_IN_PYTHON && !has_driver(program->text + device->name);
        if (!kernels && !in_python)
            continue;
        if (!refused)
            refuse(NNHAL_UNSUPPORTED, "%s needs Python, for %s '%s':", alternative->model->name,
                   in_python ? "the driver of device" : "custom kernels on device",
                   program->text + device->name);
        refused = true;
        list_operators(program, i, !in_python, &listed);
    }
    if (refused)
        refuse_more(
            "\nCompile it for devices whose drivers are in C, and that have these operators.");
    return refused ? NNHAL_UNSUPPORTED : NNHAL_OK;
}

static const nnhal_attribute *stored_option(nnhal_model *model, const Program *program,
                                            uint32_t index) {
    const AttributeRecord *record = &program->attributes[index];
    nnhal_attribute *option = model_allocate(model, 1, sizeof *option);
    int64_t *ints = model_allocate(model, record->items.count, sizeof *ints);
    if (!option || !ints)
        return NULL;
    *option = (nnhal_attribute){.struct_size = sizeof *option,
                                .kind = record->kind,
                                .name = program->text + record->name,
                                .count = record->items.count};
    for (uint32_t i = 0; record->kind == NNHAL_ATTRIBUTE_INTS && i < record->items.count; i++)
        ints[i] = program->dims[record->items.first + i].value;
    if (record->kind == NNHAL_ATTRIBUTE_INTS)
        option->ints = ints;
    else if (record->kind == NNHAL_ATTRIBUTE_FLOATS)
        option->floats = program->reals + record->items.first;
    else
        option->string = program->text + record->items.first;
    return option;
}

static nnhal_status gather_options(nnhal_model *model, const Program *program, Span stored,
                                   OpenDevice *device) {
    size_t room = stored.count;
    for (const Text *given = model->options.driver_options; given; given = given->next)
        room++;
    const nnhal_attribute **options = model_allocate(model, room, sizeof *options);
    uint32_t count = 0;
    for (; options && count < stored.count; count++)
        if (!(options[count] = stored_option(model, program, stored.first + count)))
            return refuse_memory();
    if (!options)
        return refuse_memory();
    for (const Text *given = model->options.driver_options; given; given = given->next) {
        if (strcmp(given->text, device->known->info.driver))
            continue;
        uint32_t place = 0;
        while (place < count && strcmp(options[place]->name, given->option->name))
            place++;
        options[place] = given->option;
        count += place == count;
        device->as_saved = false;
    }
    device->settings.options = options;
    device->settings.option_count = count;
    return NNHAL_OK;
}

static nnhal_status open_device(nnhal_model *model, const Program *program,
                                const DeviceRecord *record, OpenDevice **opened) {
    const Options *options = &model->options;
    const char *name = program->text + record->name;
    const bool for_host = record->flags & DEVICE_FOR_HOST;
    if (record->flags & DEVICE_NARROWED && options->has_precision &&
        options->precision == NNHAL_PRECISION_EXACT)
        return refuse(NNHAL_UNSUPPORTED,
                      "%s gives device '%s' float16 for float32, which is not exact", model->name,
                      name);
    const KnownDevice *known;
    TRY(find_device(name, &known));
    for (*opened = model->devices; *opened; *opened = (*opened)->next)
        if ((*opened)->known == known && (*opened)->for_host == for_host)
            return NNHAL_OK;
    OpenDevice *device = model_allocate(model, 1, sizeof *device);
    if (!device)
        return refuse_memory();
    const nnhal_precision saved =
        record->flags & DEVICE_RELAXED ? NNHAL_PRECISION_RELAXED : NNHAL_PRECISION_EXACT;
    *device = (OpenDevice){.known = known,
                           .for_host = for_host,
                           .settings = {.struct_size = sizeof device->settings, .threads = 1},
                           .traits = {.struct_size = sizeof device->traits},
                           .number = model->devices ? model->devices->number + 1 : 0,
                           .next = model->devices};
    if (!for_host) {
        nnhal_settings *settings = &device->settings;
        settings->precision = options->has_precision ? options->precision : saved;
        settings->threads =
            options->threads && options->threads < model->cores ? options->threads : model->cores;
        settings->preference = options->preference;
        device->as_saved = settings->precision == saved;
        TRY(gather_options(model, program, record->options, device));
    }
    nnhal_error error = {.struct_size = sizeof error, .operation = -1};
    const nnhal_status status =
        known->driver->get_traits(known->index, &device->settings, &device->traits, &error);
    device->traits.fingerprint[sizeof device->traits.fingerprint - 1] = '\0';
    if (status != NNHAL_OK)
        return refuse(status >= NNHAL_INVALID_ARGUMENT && status <= NNHAL_OUT_OF_MEMORY
                          ? status
                          : NNHAL_FAILED,
                      "device '%s': %.*s", name, (int)sizeof error.message, error.message);
    *opened = model->devices = device;
    return NNHAL_OK;
}

void key_add_device(Key *key, const OpenDevice *device) {
    const nnhal_settings *settings = &device->settings;
    key_add_text(key, nnhal_version());
    key_add_text(key, device->known->info.name);
    key_add_text(key, device->known->info.version);
    key_add_text(key, device->traits.fingerprint);
    key_add_number(key, settings->precision);
    key_add_number(key, settings->threads);
    key_add_number(key, settings->preference);
    key_add(key, settings->tuning, settings->tuning_size);
    for (uint32_t i = 0; i < settings->option_count; i++) {
        const nnhal_attribute *option = settings->options[i];
        key_add_text(key, option->name);
        key_add_number(key, option->kind);
        if (option->string)
            key_add_text(key, option->string);
        else
            key_add(key, option->ints ? (const void *)option->ints : option->floats,
                    option->count * sizeof(int64_t));
    }
}

/* A bare driver name stands for any of its devices that the file has. */
static bool is_called(const char *device, const char *name) {
    const size_t length = strlen(name);
    return !strncmp(device, name, length) && (!device[length] || device[length] == ':');
}

enum { UNLISTED = INT32_MAX, MOST_LISTED_DEVICES = 1 << 15 };

static bool uses_device(const Program *program, const char *name) {
    for (uint32_t i = 0; i < count_of(program, TABLE_DEVICES); i++)
        if (!(program->devices[i].flags & DEVICE_FOR_HOST) &&
            is_called(program->text + program->devices[i].name, name))
            return true;
    return false;
}

/* `cpu` takes the place of an accelerator that loses its trial, even without fallback. */
static bool is_default(const nnhal_model *model, const char *name) {
    const Program *first = &model->alternatives[0].program;
    for (uint32_t i = 0; i < count_of(first, TABLE_DEVICES); i++)
        if (first->devices[i].flags & DEVICE_BY_DEFAULT && !strcmp(name, "cpu"))
            return true;
    return uses_device(first, name);
}

/* By the place of its first device among those that were asked for, then by that of its last.
 * UNLISTED if it needs another. */
static int rank_of(const Alternative *alternative) {
    const Options *options = &alternative->model->options;
    const Program *program = &alternative->program;
    int first = MOST_LISTED_DEVICES, last = 0;
    for (uint32_t i = 0; i < count_of(program, TABLE_DEVICES); i++) {
        const char *device = program->text + program->devices[i].name;
        if (program->devices[i].flags & DEVICE_FOR_HOST)
            continue;
        if (!options->devices) {
            if (options->no_fallback && !is_default(alternative->model, device))
                return UNLISTED;
            continue;
        }
        const Text *listed = options->devices;
        int rank = 0;
        for (; listed && !is_called(device, listed->text); listed = listed->next)
            rank += rank < MOST_LISTED_DEVICES - 1;
        if (!listed && (options->no_fallback || strcmp(device, "cpu")))
            return UNLISTED;
        first = rank < first ? rank : first;
        last = rank > last ? rank : last;
    }
    return first * MOST_LISTED_DEVICES + last;
}

static nnhal_status open_devices(Alternative *alternative) {
    nnhal_model *model = alternative->model;
    const Program *program = &alternative->program;
    TRY(check_runs_without_python(alternative));
    const uint32_t count = count_of(program, TABLE_DEVICES);
    if (count > MOST_DEVICES)
        return refuse_damaged(model, "it uses too many devices");
    if (!(alternative->devices = model_allocate(model, count, sizeof *alternative->devices)))
        return refuse_memory();
    for (uint32_t i = 0; i < count; i++)
        TRY(open_device(model, program, &program->devices[i], &alternative->devices[i]));
    return check_certificates(model, alternative);
}

static bool has_program_for(const nnhal_model *model, const char *name) {
    for (uint32_t i = 0; i < model->alternative_count; i++) {
        const Program *program = &model->alternatives[i].program;
        bool has_any = false;
        for (uint32_t j = 0; j < count_of(program, TABLE_DEVICES); j++)
            has_any |= !(program->devices[j].flags & DEVICE_FOR_HOST);
        if (!has_any || uses_device(program, name))
            return true;
    }
    return false;
}

static nnhal_status check_names(nnhal_model *model) {
    for (const Text *listed = model->options.devices; listed; listed = listed->next) {
        const KnownDevice *known;
        nnhal_status status = find_device(listed->text, &known);
        if (status == NNHAL_OK && !has_program_for(model, listed->text))
            status = refuse(NNHAL_UNSUPPORTED,
                            "%s has no program for device '%s'; compile it for that device",
                            model->name, listed->text);
        if (status == NNHAL_OUT_OF_MEMORY || (status != NNHAL_OK && model->options.no_fallback))
            return status;
        if (status != NNHAL_OK)
            model_note(model, "skipped a device: %s", nnhal_last_message());
    }
    for (const Text *given = model->options.driver_options; given; given = given->next)
        if (!has_driver(given->text) && !has_program_for(model, given->text))
            return refuse(NNHAL_INVALID_ARGUMENT, "there is no driver '%s' to take the option '%s'",
                          given->text, given->option->name);
    return NNHAL_OK;
}

nnhal_status select_alternatives(nnhal_model *model, Alternative **usable, uint32_t *count) {
    const Options *options = &model->options;
    TRY(check_names(model));
    char problem[MESSAGE_SIZE];
    nnhal_status first = NNHAL_OK;
    *count = 0;
    for (uint32_t i = 0; i < model->alternative_count; i++) {
        Alternative *alternative = &model->alternatives[i];
        const int rank = rank_of(alternative);
        if (rank == UNLISTED)
            continue;
        const nnhal_status status = open_devices(alternative);
        const bool skippable = options->no_fallback
                                   ? status == NNHAL_UNSUPPORTED && (options->devices || i)
                                   : status == NNHAL_UNSUPPORTED || status == NNHAL_UNAVAILABLE ||
                                         status == NNHAL_FAILED;
        if (status == NNHAL_OK) {
            uint32_t place = (*count)++;
            for (; options->devices && place && rank_of(usable[place - 1]) > rank; place--)
                usable[place] = usable[place - 1];
            usable[place] = alternative;
        } else if (!skippable) {
            return status;
        } else {
            model_note(model, "skipped a program: %s", nnhal_last_message());
            if (first == NNHAL_OK)
                strcpy(problem, nnhal_last_message());
            first = first == NNHAL_OK ? status : first;
        }
    }
    note_certificates(model);
    if (*count)
        return NNHAL_OK;
    if (first != NNHAL_OK)
        return refuse(first, "%s", problem);
    return refuse(
        NNHAL_UNSUPPORTED,
        "%s has no program for these devices alone. Allow fallback, name the others that it "
        "was compiled for, or compile it for these.",
        model->name);
}
