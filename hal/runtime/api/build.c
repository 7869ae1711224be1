/* Loads a model's programs into the executor. */
#include "api/api.h"

static bool allow_fallback(Call *call, uint32_t device, bool lasting, uint64_t avoided) {
    (void)device, (void)avoided;
    nnhal_model *model = call_model_user(call);
    const Failure *failure = call_failure(call);
    if (!model->options.no_fallback)
        model_note(model, "%s %s: %s", lasting ? "failed:" : "too large for", failure->where,
                   failure->message);
    return !model->options.no_fallback;
}

static const Host application = {.prepare = prepare_stored,
                                 .fall_back = allow_fallback,
                                 .completed = call_completed,
                                 .disposed = call_disposed};

static nnhal_status gather_constants(nnhal_model *model, Alternative *alternative) {
    const uint32_t count = alternative->program.header->constant_count;
    /* Exported partitions come last, and are checked if they are ever needed. */
    const uint32_t own = count - count_of(&alternative->program, TABLE_EXPORTS);
    if (alternative->constants)
        return NNHAL_OK;
    Constant *constants = model_allocate(model, count, sizeof *constants);
    if (!constants)
        return refuse_memory();
    for (uint32_t i = 0; i < own; i++) {
        const uint32_t entry = alternative->entries[1 + i];
        constants[i] = (Constant){verified_entry(model, entry), model->entries[entry].size,
                                  i + (uint64_t)1, model->mapped};
        if (!constants[i].data)
            return refuse_damaged(model, "its weights do not match their checksum");
    }
    alternative->constants = constants;
    return NNHAL_OK;
}

static Device describe(const OpenDevice *device) {
    return (Device){.driver = device->known->driver,
                    .index = device->known->index,
                    .settings = &device->settings,
                    .number = device->number,
                    .kind = device->known->info.kind,
                    .preference = device->settings.preference,
                    .threads = device->for_host ? 0 : device->settings.threads,
                    .interruptible = device->traits.abilities & NNHAL_ABILITY_INTERRUPTIBLE,
                    .memory_per_shape = device->traits.abilities & NNHAL_ABILITY_MEMORY_PER_SHAPE,
                    .layout = {device->traits.alignment, device->traits.padding},
                    .guarded = true};
}

static nnhal_status add_alternative(nnhal_model *model, Model *loaded, Alternative *alternative) {
    TRY(gather_constants(model, alternative));
    const Program *program = &alternative->program;
    const uint32_t count = count_of(program, TABLE_DEVICES);
    Device devices[MOST_DEVICES];
    for (uint32_t i = 0; i < count; i++)
        devices[i] = describe(alternative->devices[i]);
    const char *flaw =
        model_add(loaded, program->header, model->entries[alternative->entries[0]].size,
                  alternative->constants, program->header->constant_count, devices, count, false,
                  alternative);
    if (flaw && flaw != no_memory_for_program)
        return refuse_damaged(model, flaw);
    return flaw || !mark_exported_shapes(loaded, alternative) ? refuse_memory() : NNHAL_OK;
}

nnhal_status load_alternatives(nnhal_model *model, const Host *host, Alternative *const *listed,
                               uint32_t count, Model **loaded) {
    const Options *options = &model->options;
    *loaded = model_new(host, (ModelOptions){.priority = options->priority,
                                             .cores = model->cores,
                                             .profile = options->profile,
                                             .stores = true,
                                             .keeps_buffers = true,
                                             .arguments_expire = true,
                                             .device_timeout = options->device_timeout,
                                             .prepared_bytes = options->prepared_bytes,
                                             .user = model});
    nnhal_status status = *loaded ? NNHAL_OK : refuse_memory();
    for (uint32_t i = 0; status == NNHAL_OK && i < count; i++)
        status = add_alternative(model, *loaded, listed[i]);
    if (status != NNHAL_OK && *loaded) {
        model_free(*loaded);
        *loaded = NULL;
    }
    return status;
}

nnhal_status perform_call(Call *call, nnhal_status status, CallOptions options) {
    if (status == NNHAL_OK && (status = call_admit(call, options)) == NNHAL_OK) {
        call_start(call);
        call_wait(call, 0);
        status = call_status(call);
    }
    if (status != NNHAL_OK)
        refuse_call(call, status);
    return status;
}

nnhal_status perform_unbound(Instance *instance, CallMode mode) {
    Call *call = call_new(instance, mode, NULL);
    if (!call)
        return refuse_memory();
    const nnhal_status status = perform_call(call, NNHAL_OK, (CallOptions){.in_place = true});
    call_release(call);
    return status;
}

nnhal_status perform_sample(const nnhal_model *model, Call *call, void *const *inputs,
                            CallOptions options) {
    for (uint32_t i = 0; i < model->input_count; i++) {
        Argument *input = &call_inputs(call)[i];
        input->data = inputs ? inputs[i] : NULL;
        input->rank = model->ports[i].rank;
        memcpy(input->shape, model->ports[i].sample_shape, input->rank * sizeof(int64_t));
    }
    return perform_call(call, call_bind(call), options);
}

nnhal_status prepare_sample(const nnhal_model *model, Instance *instance) {
    Call *call = call_new(instance, CALL_PREPARE, NULL);
    if (!call)
        return refuse_memory();
    const nnhal_status status = perform_sample(model, call, NULL, (CallOptions){.in_place = true});
    call_release(call);
    return status;
}

static nnhal_status prepare_ahead(nnhal_model *model, Model *loaded) {
    Instance *instance = instance_new(loaded, NULL, 0);
    if (!instance)
        return refuse_memory();
    nnhal_status status = perform_unbound(instance, CALL_PREPARE);
    /* The sample is a guess, and a model need not take it. */
    if (status == NNHAL_OK && (status = prepare_sample(model, instance)) == NNHAL_INVALID_ARGUMENT)
        status = NNHAL_OK;
    instance_free(instance);
    return status == NNHAL_OK ? model_check_snapshots(model) : status;
}

nnhal_status nnhal_model_build(nnhal_model *model) {
    REQUIRE(model, "the model is NULL");
    REQUIRE(!model->built, "the model has been built already");
    model->cores = os_usable_cores();
    model->devices = NULL;
    model->notes[0] = '\0';
    model->imported = model->missed = 0;
    model->tuning = NNHAL_CACHE_OFF;
    Alternative **usable = model_allocate(model, model->alternative_count, sizeof *usable);
    if (!usable)
        return refuse_memory();
    uint32_t count;
    TRY(select_alternatives(model, usable, &count));
    TRY(hold_trials(model, usable, &count));
    if (model->options.tuning_mode != NNHAL_TUNING_OFF)
        TRY(tune_model(model, usable, count));
    Model *loaded;
    TRY(load_alternatives(model, &application, usable, model->options.no_fallback ? 1 : count,
                          &loaded));
    const nnhal_status status = prepare_ahead(model, loaded);
    if (status == NNHAL_OK)
        model->built = loaded;
    else
        model_free(loaded);
    return status;
}
