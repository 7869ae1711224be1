/* The options that a host passes on as text. */
#include "options/options.h"
#include "os/files.h"
#include "plugin/plugin.h"

bool settings_add(Setting **settings, const char *name, const char *value) {
    Setting *setting = malloc(sizeof *setting + strlen(name) + strlen(value) + 2);
    if (!setting)
        return false;
    setting->next = *settings;
    setting->value = strcpy(strcpy(setting->name, name) + strlen(name) + 1, value);
    *settings = setting;
    return true;
}

const char *settings_find(const Setting *settings, const char *name) {
    while (settings && strcmp(settings->name, name))
        settings = settings->next;
    return settings ? settings->value : NULL;
}

void settings_free(Setting *settings) {
    for (Setting *next; settings; settings = next) {
        next = settings->next;
        free(settings);
    }
}

/* Those that matter only to the choice of pieces, and to compiling them. */
static bool is_for_python(const char *name) {
    return !strcmp(name, "report") || !strcmp(name, "min_operations") ||
           !strncmp(name, "op_devices.", strlen("op_devices."));
}

/* Several paths have the system's separator between them. */
static const char *apply(nnhal_model *model, const Setting *setting) {
    if (strcmp(setting->name, "certificates"))
        return set_text_option(model, setting->name, setting->value);
    const char *problem = NULL, separator[] = {os_path_separator, '\0'};
    for (const char *at = setting->value; *at && !problem; at += *at == *separator) {
        char path[4096];
        snprintf(path, sizeof path, "%.*s", (int)strcspn(at, separator), at);
        problem = set_text_option(model, setting->name, path);
        at += strcspn(at, separator);
    }
    return problem;
}

const char *build_piece(nnhal_model *model, const Setting *settings, int threads) {
    static _Thread_local char message[PLUGIN_MESSAGE_SIZE];
    /* Whoever made the file may have asked for less. */
    nnhal_model_set_precision(model, NNHAL_PRECISION_EXACT);
    nnhal_model_set_threads(model, threads > 0 ? (uint32_t)threads : 0);
    *message = '\0';
    for (const Setting *setting = settings; setting && !*message; setting = setting->next) {
        const char *problem = is_for_python(setting->name) ? NULL : apply(model, setting);
        if (problem)
            snprintf(message, sizeof message, "the option '%s': %s", setting->name, problem);
    }
    if (!*message && nnhal_model_build(model) != NNHAL_OK)
        snprintf(message, sizeof message, "%s", nnhal_last_message());
    if (*message)
        nnhal_model_release(model);
    return *message ? message : NULL;
}
