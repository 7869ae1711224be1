/* Gives a model the options that the flags stand for. */
#include <ctype.h>

#include "cli.h"

/* The position of `text`, in any letter case, among choices with "|" between them. */
static int32_t choice(const char *flag, const char *text, const char *choices) {
    const char *at = choices;
    for (int32_t position = 0; *at; position++, at += *at == '|') {
        const size_t length = strcspn(at, "|");
        size_t same = 0;
        while (same < length && tolower((unsigned char)text[same]) == at[same])
            same++;
        if (same == length && !text[same])
            return position;
        at += length;
    }
    fail("--%s: expected %s, got '%s'", flag, choices, text);
}

/* Returns the name of the devices' driver if they have only one, and else NULL. */
static char *add_devices(const List *devices, nnhal_model *model) {
    char *driver = NULL;
    bool several = false;
    for (size_t i = 0; i < devices->count; i++)
        for (const char *at = devices->items[i];; at++) {
            char *name = copy_text(at, strcspn(at, ","));
            at += strlen(name);
            check(nnhal_model_add_device(model, name));
            name[strcspn(name, ":")] = '\0';
            several |= driver && strcmp(driver, name);
            free(driver);
            driver = name;
            if (!*at)
                break;
        }
    if (several)
        free(driver);
    return several ? NULL : driver;
}

static void set_driver_option(const char *text, const char *only_driver, nnhal_model *model) {
    char *key = copy_text(text, strlen(text)), *value = strchr(key, '=');
    if (!value || value == key || !value[1])
        fail("--driver-option: expected NAME=VALUE, got '%s'", text);
    *value++ = '\0';
    char *dot = strchr(key, '.');
    if (dot)
        *dot = '\0';
    else if (!only_driver)
        fail("--driver-option %s: say whose it is, as DRIVER.%s", text, text);
    NNHAL_INIT(nnhal_attribute, option);
    option.name = dot ? dot + 1 : key;
    Array numbers = {0};
    const size_t length = strlen(value);
    if (length > 1 && *value == '"' && strcspn(value + 1, "\"\\") == length - 2) {
        value[length - 1] = '\0';
        option.string = value + 1;
    } else if (!strchr(value, '.') && !literal_parse(value, NNHAL_INT64, &numbers))
        option.ints = numbers.data;
    else if (!literal_parse(value, NNHAL_FLOAT64, &numbers))
        option.floats = numbers.data;
    else
        option.string = value;
    option.kind = option.string ? NNHAL_ATTRIBUTE_STRING
                  : option.ints ? NNHAL_ATTRIBUTE_INTS
                                : NNHAL_ATTRIBUTE_FLOATS;
    option.count = option.string ? 1 : numbers.size / sizeof(int64_t);
    check(nnhal_model_set_driver_option(model, dot ? key : only_driver, &option));
    free(numbers.data);
    free(key);
}

static void set_seconds(const char *flag, const char *text,
                        nnhal_status (*set)(nnhal_model *, double), nnhal_model *model) {
    char *end;
    const double seconds = text ? strtod(text, &end) : 0;
    if (text && (*end || set(model, seconds) != NNHAL_OK))
        fail("--%s: expected seconds above 0, got '%s'", flag, text);
}

static void set_tuning(const Command *command, nnhal_model *model) {
    if (command->tuning_mode)
        check(nnhal_model_set_tuning_mode(
            model, choice("tuning-mode", command->tuning_mode, "off|auto|heterogeneous")));
    set_seconds("tuning-budget", command->tuning_budget, nnhal_model_set_tuning_budget, model);
    if (command->tuning_cache_dir)
        check(nnhal_model_set_tuning_cache_dir(model, command->tuning_cache_dir));
}

void set_options(const Command *command, nnhal_model *model) {
    char *only_driver = add_devices(&command->devices, model);
    for (size_t i = 0; i < command->driver_options.count; i++)
        set_driver_option(command->driver_options.items[i], only_driver, model);
    free(only_driver);
    for (size_t i = 0; i < command->certificates.count; i++)
        check(nnhal_model_add_certificate(model, command->certificates.items[i]));
    check(nnhal_model_require_certificates(model, command->require_certificates));
    check(nnhal_model_set_fallback(model, command->fallback));
    check(nnhal_model_set_profile(model, command->profile));
    if (command->precision)
        check(nnhal_model_set_precision(model,
                                        choice("precision", command->precision, "exact|relaxed")));
    if (command->priority)
        check(nnhal_model_set_priority(
            model, NNHAL_PRIORITY_LOW + choice("priority", command->priority, "low|medium|high")));
    if (command->preference)
        check(nnhal_model_set_preference(
            model, choice("preference", command->preference, "latency|throughput|low_power")));
    if (command->threads)
        check(nnhal_model_set_threads(
            model, (uint32_t)whole_number("threads", command->threads, 1, UINT32_MAX)));
    if (command->cache_dir)
        check(nnhal_model_set_cache_dir(model, command->cache_dir));
    set_seconds("device-timeout", command->device_timeout, nnhal_model_set_device_timeout, model);
    if (command->prepared_bytes)
        check(nnhal_model_set_prepared_bytes(
            model, whole_number("prepared-bytes", command->prepared_bytes, 0, INT64_MAX)));
    if (command->isolation && choice("isolation", command->isolation, "none|process"))
        fail("--isolation process: it needs Python: use `nnhal run`");
    set_tuning(command, model);
}
