/* Gives a model the options that the flags stand for. */
#include "options/options.h"

#include "cli.h"

/* `flag` is the option's name too, but for its hyphens. */
static void set(nnhal_model *model, const char *flag, const char *value) {
    if (!value)
        return;
    char *name = copy_text(flag, strlen(flag));
    for (char *hyphen; (hyphen = strchr(name, '-'));)
        *hyphen = '_';
    const char *problem = set_text_option(model, name, value);
    if (problem)
        fail("--%s: %s", flag, problem);
    free(name);
}

/* The length of the name of the devices' driver if they have only one, and else 0. */
static size_t only_driver(const List *devices) {
    const size_t length = devices->count ? strcspn(devices->items[0], ":,") : 0;
    for (size_t i = 0; i < devices->count; i++)
        for (const char *at = devices->items[i]; at; at = strchr(at, ',')) {
            at += *at == ',';
            if (strcspn(at, ":,") != length || strncmp(at, devices->items[0], length))
                return 0;
        }
    return length;
}

static void set_driver_option(const char *text, const List *devices, nnhal_model *model) {
    const size_t length = strcspn(text, "=");
    if (!length || !text[length] || !text[length + 1])
        fail("--driver-option: expected NAME=VALUE, got '%s'", text);
    const bool has_driver = strcspn(text, ".") < length;
    const size_t driver = has_driver ? 0 : only_driver(devices);
    if (!has_driver && !driver)
        fail("--driver-option %s: say whose it is, as DRIVER.%s", text, text);
    char *name = allocate(driver + length + sizeof "driver_options..", 1);
    sprintf(name, "driver_options.%.*s%s%.*s", (int)driver, driver ? devices->items[0] : "",
            driver ? "." : "", (int)length, text);
    const char *problem = set_text_option(model, name, text + length + 1);
    if (problem)
        fail("--driver-option %s: %s", text, problem);
    free(name);
}

void set_options(const Command *command, nnhal_model *model) {
    for (size_t i = 0; i < command->devices.count; i++)
        set(model, "devices", command->devices.items[i]);
    for (size_t i = 0; i < command->driver_options.count; i++)
        set_driver_option(command->driver_options.items[i], &command->devices, model);
    for (size_t i = 0; i < command->certificates.count; i++)
        check(nnhal_model_add_certificate(model, command->certificates.items[i]));
    check(nnhal_model_require_certificates(model, command->require_certificates));
    check(nnhal_model_set_fallback(model, command->fallback));
    check(nnhal_model_set_profile(model, command->profile));
    set(model, "precision", command->precision);
    set(model, "priority", command->priority);
    set(model, "preference", command->preference);
    set(model, "threads", command->threads);
    set(model, "cache-dir", command->cache_dir);
    set(model, "device-timeout", command->device_timeout);
    set(model, "prepared-bytes", command->prepared_bytes);
    set(model, "seed", command->seed ? command->seed : "0");
    set(model, "isolation", command->isolation);
    set(model, "tuning-mode", command->tuning_mode);
    set(model, "tuning-budget", command->tuning_budget);
    set(model, "tuning-cache-dir", command->tuning_cache_dir);
}
