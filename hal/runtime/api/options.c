/* The setters of a model's options. */
#include "api/api.h"

#define REQUIRE_UNBUILT(model)                                                                     \
    REQUIRE(model, "the model is NULL");                                                           \
    REQUIRE(!model->built, "the model has been built; set its options before nnhal_model_build")

static nnhal_status append(nnhal_model *model, Text **list, const char *text,
                           const nnhal_attribute *option) {
    Text *entry = model_allocate(model, 1, sizeof *entry);
    if (!entry || !(entry->text = model_copy_text(model, text)))
        return refuse_memory();
    entry->option = option;
    while (*list)
        list = &(*list)->next;
    *list = entry;
    return NNHAL_OK;
}

static nnhal_status set_folder(nnhal_model *model, const char **folder, const char *path) {
    const char *copy = model_copy_text(model, path);
    if (!copy)
        return refuse_memory();
    *folder = copy;
    return NNHAL_OK;
}

nnhal_status nnhal_model_add_device(nnhal_model *model, const char *name) {
    REQUIRE_UNBUILT(model);
    REQUIRE(name && *name, "the name is NULL or empty");
    return append(model, &model->options.devices, name, NULL);
}

nnhal_status nnhal_model_set_fallback(nnhal_model *model, int32_t allowed) {
    REQUIRE_UNBUILT(model);
    model->options.no_fallback = !allowed;
    return NNHAL_OK;
}

nnhal_status nnhal_model_set_precision(nnhal_model *model, nnhal_precision precision) {
    REQUIRE_UNBUILT(model);
    REQUIRE(precision == NNHAL_PRECISION_EXACT || precision == NNHAL_PRECISION_RELAXED,
            "the precision is unknown");
    model->options.precision = precision;
    model->options.has_precision = true;
    return NNHAL_OK;
}

nnhal_status nnhal_model_set_tuning_mode(nnhal_model *model, nnhal_tuning_mode mode) {
    REQUIRE_UNBUILT(model);
    REQUIRE(mode >= NNHAL_TUNING_OFF && mode <= NNHAL_TUNING_HETEROGENEOUS, "the mode is unknown");
    model->options.tuning_mode = mode;
    return NNHAL_OK;
}

nnhal_status nnhal_model_set_tuning_budget(nnhal_model *model, double seconds) {
    REQUIRE_UNBUILT(model);
    REQUIRE(seconds > 0 && seconds < NEVER_SECONDS, "the budget must be positive and finite");
    model->options.tuning_seconds = seconds;
    return NNHAL_OK;
}

nnhal_status nnhal_model_set_tuning_cache_dir(nnhal_model *model, const char *path) {
    REQUIRE_UNBUILT(model);
    REQUIRE(path && *path, "the path is NULL or empty");
    return set_folder(model, &model->options.tuning_cache_dir, path);
}

nnhal_status nnhal_model_set_cache_dir(nnhal_model *model, const char *path) {
    REQUIRE_UNBUILT(model);
    REQUIRE(path && *path, "the path is NULL or empty");
    return set_folder(model, &model->options.cache_dir, path);
}

nnhal_status nnhal_model_set_priority(nnhal_model *model, nnhal_priority priority) {
    REQUIRE_UNBUILT(model);
    REQUIRE(priority >= NNHAL_PRIORITY_LOW && priority <= NNHAL_PRIORITY_HIGH,
            "the priority is unknown");
    model->options.priority = priority;
    return NNHAL_OK;
}

nnhal_status nnhal_model_set_preference(nnhal_model *model, nnhal_preference preference) {
    REQUIRE_UNBUILT(model);
    REQUIRE(preference >= NNHAL_PREFERENCE_LATENCY && preference <= NNHAL_PREFERENCE_LOW_POWER,
            "the preference is unknown");
    model->options.preference = preference;
    return NNHAL_OK;
}

nnhal_status nnhal_model_set_threads(nnhal_model *model, uint32_t threads) {
    REQUIRE_UNBUILT(model);
    model->options.threads = threads;
    return NNHAL_OK;
}

nnhal_status nnhal_model_add_certificate(nnhal_model *model, const char *path) {
    REQUIRE_UNBUILT(model);
    REQUIRE(path && *path, "the path is NULL or empty");
    return add_certificate(model, path);
}

nnhal_status nnhal_model_set_driver_option(nnhal_model *model, const char *driver,
                                           const nnhal_attribute *option) {
    REQUIRE_UNBUILT(model);
    REQUIRE(driver && option && NNHAL_HAS(nnhal_attribute, option, string) && option->name,
            "an argument is NULL, or the option has no struct_size or no name");
    const bool is_text = option->kind == NNHAL_ATTRIBUTE_STRING;
    const void *items =
        option->kind == NNHAL_ATTRIBUTE_INTS ? (const void *)option->ints : option->floats;
    REQUIRE(is_text || option->kind == NNHAL_ATTRIBUTE_INTS ||
                option->kind == NNHAL_ATTRIBUTE_FLOATS,
            "the option's kind is unknown");
    REQUIRE(is_text ? option->string != NULL
                    : (items || !option->count) && option->count <= UINT32_MAX,
            "the option's value is NULL, or too long");
    nnhal_attribute *copy = model_allocate(model, 1, sizeof *copy);
    const char *name = model_copy_text(model, option->name);
    void *value = is_text ? model_copy_text(model, option->string)
                          : model_allocate(model, option->count, sizeof(int64_t));
    if (!copy || !name || !value)
        return refuse_memory();
    if (!is_text && option->count)
        memcpy(value, items, option->count * sizeof(int64_t));
    *copy = (nnhal_attribute){sizeof *copy,
                              option->kind,
                              name,
                              is_text ? 1 : option->count,
                              option->kind == NNHAL_ATTRIBUTE_INTS ? value : NULL,
                              option->kind == NNHAL_ATTRIBUTE_FLOATS ? value : NULL,
                              is_text ? value : NULL};
    return append(model, &model->options.driver_options, driver, copy);
}

nnhal_status nnhal_model_set_device_timeout(nnhal_model *model, double seconds) {
    REQUIRE_UNBUILT(model);
    REQUIRE(seconds > 0, "the timeout must be positive");
    model->options.device_timeout = seconds;
    return NNHAL_OK;
}

nnhal_status nnhal_model_set_prepared_bytes(nnhal_model *model, uint64_t bytes) {
    REQUIRE_UNBUILT(model);
    model->options.prepared_bytes = bytes;
    return NNHAL_OK;
}

nnhal_status nnhal_model_set_seed(nnhal_model *model, uint64_t seed) {
    REQUIRE_UNBUILT(model);
    model->options.seed = seed;
    model->options.has_seed = true;
    return NNHAL_OK;
}

nnhal_status nnhal_model_require_certificates(nnhal_model *model, int32_t on) {
    REQUIRE_UNBUILT(model);
    model->options.require_certificates = on;
    return NNHAL_OK;
}

nnhal_status nnhal_model_set_profile(nnhal_model *model, int32_t on) {
    REQUIRE_UNBUILT(model);
    model->options.profile = on;
    return NNHAL_OK;
}
