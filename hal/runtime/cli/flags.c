/* The command line. */
#include <errno.h>

#include "cli.h"

typedef enum Kind { VALUE, LIST, SWITCH } Kind;

#define FIELD(name) offsetof(Command, name)

static const struct Flag {
    const char *name, *value;
    Kind kind;
    size_t field;
    const char *help;
} flags[] = {
    {"input", "[NAME=]FILE", LIST, FIELD(inputs), "a .npy file, or NAME=JSON such as rate=16000"},
    {"size", "SYMBOL=N", LIST, FIELD(sizes), "a symbolic size of the inputs that are not given"},
    {"seed", "N", VALUE, FIELD(seed), "for those inputs, and the model's random numbers"},
    {"output", "FOLDER", VALUE, FIELD(output), "writes output i of the first run as FOLDER/i.npy"},
    {"runs", "N", VALUE, FIELD(runs), "how often to run; 1 by default"},
    {"json", "", SWITCH, FIELD(json), "prints the result as JSON"},
    {"profile", "", SWITCH, FIELD(profile), "times each partition and operation"},
    {"device", "NAME", LIST, FIELD(devices), "in order of preference; by default the file's"},
    {"fallback", "", SWITCH, FIELD(fallback), "skips absent devices, unless --no-fallback"},
    {"threads", "N", VALUE, FIELD(threads), "by default, as many as there are cores to use"},
    {"precision", "exact|relaxed", VALUE, FIELD(precision), "by default the file's"},
    {"priority", "low|medium|high", VALUE, FIELD(priority), "among this process's work"},
    {"preference", "NAME", VALUE, FIELD(preference), "latency, throughput or low_power"},
    {"tuning-mode", "NAME", VALUE, FIELD(tuning_mode), "off, auto or heterogeneous"},
    {"tuning-budget", "SECONDS", VALUE, FIELD(tuning_budget), "60 by default"},
    {"tuning-cache-dir", "FOLDER", VALUE, FIELD(tuning_cache_dir), "for tuning results"},
    {"cache-dir", "FOLDER", VALUE, FIELD(cache_dir), "for prepared partitions"},
    {"driver-option", "[DRIVER.]NAME=VALUE", LIST, FIELD(driver_options), "a driver's own option"},
    {"certificate", "FILE", LIST, FIELD(certificates), "its device runs only what it passed"},
    {"require-certificates", "", SWITCH, FIELD(require_certificates), "uses no device without one"},
    {"device-timeout", "SECONDS", VALUE, FIELD(device_timeout), "for a fence; 120 by default"},
    {"prepared-bytes", "N", VALUE, FIELD(prepared_bytes), "that a device keeps for past shapes"},
    {"isolation", "none", VALUE, FIELD(isolation), "a worker process needs `nnhal run`"},
};

static const char at_conversion[] = "give it to `nnhal convert`, which compiles the file";
static const char in_python[] = "it needs Python: use `nnhal run`";
static const char *const elsewhere[][2] = {
    {"op-device", at_conversion},  {"signature", at_conversion},     {"cut-input", at_conversion},
    {"cut-output", at_conversion}, {"isolation-timeout", in_python}, {"trace", in_python},
    {"target", at_conversion},     {"certifier", in_python}};

static _Noreturn void show_help(void) {
    puts("usage: nnhal-run FILE [FLAG]...\n\n"
         "Runs a file from `compiled.save` or `nnhal convert --device cpu`.\n"
         "A flag marked with * may be repeated. NNHAL_DRIVER_PATH names more drivers.\n");
    for (const struct Flag *flag = flags; flag < flags + COUNT(flags); flag++)
        printf("%c --%s %-*s %s\n", flag->kind == LIST ? '*' : ' ', flag->name,
               33 - (int)strlen(flag->name), flag->value, flag->help);
    exit(finish_printing());
}

static void *field_of(Command *command, const struct Flag *flag) {
    return (char *)command + flag->field;
}

static bool is_named(const char *text, const char *name) {
    return strcspn(text, "=") == strlen(name) && !strncmp(text, name, strlen(name));
}

static const struct Flag *find_flag(const char *argument, bool *negated) {
    const char *name = !strcmp(argument, "-o") ? "output" : argument[1] == '-' ? argument + 2 : "";
    *negated = !strncmp(name, "no-", 3);
    for (const struct Flag *flag = flags; flag < flags + COUNT(flags); flag++)
        if (is_named(name + 3 * (*negated && flag->kind == SWITCH), flag->name))
            return flag;
    for (size_t i = 0; i < COUNT(elsewhere); i++)
        if (is_named(name, elsewhere[i][0]))
            fail("--%s: %s", elsewhere[i][0], elsewhere[i][1]);
    fail("unknown flag %s; see --help", argument);
}

/* Tells whether it has taken `next` too, which may be NULL. */
static bool parse_flag(Command *command, const char *argument, const char *next) {
    if (!strcmp(argument, "--help") || !strcmp(argument, "-h"))
        show_help();
    if (!strcmp(argument, "--version")) {
        printf("nnhal-run %s\n", nnhal_version());
        exit(finish_printing());
    }
    bool negated;
    const struct Flag *flag = find_flag(argument, &negated);
    const char *equals = strchr(argument, '='), *value = equals ? equals + 1 : next;
    void *field = field_of(command, flag);
    if (flag->kind == SWITCH) {
        if (equals)
            fail("--%s takes no value", flag->name);
        *(bool *)field = !negated;
        return false;
    }
    if (!value || !*value || (!equals && !strncmp(value, "--", 2)))
        fail("--%s: expected %s", flag->name, flag->value);
    if (flag->kind == LIST)
        ((List *)field)->items[((List *)field)->count++] = value;
    else
        *(const char **)field = value;
    return !equals;
}

Command command_parse(int count, char **arguments) {
    Command command = {.fallback = true};
    for (const struct Flag *flag = flags; flag < flags + COUNT(flags); flag++)
        if (flag->kind == LIST)
            ((List *)field_of(&command, flag))->items = allocate((size_t)count, sizeof(char *));
    bool flags_ended = false;
    for (int i = 1; i < count; i++) {
        if (!flags_ended && !strcmp(arguments[i], "--"))
            flags_ended = true;
        else if (!flags_ended && arguments[i][0] == '-')
            i += parse_flag(&command, arguments[i], arguments[i + 1]);
        else if (command.file)
            fail("expected one file, got %s and %s", command.file, arguments[i]);
        else
            command.file = arguments[i];
    }
    if (!command.file)
        fail("expected a compiled .nnhal file; see --help");
    return command;
}

void command_release(Command *command) {
    for (const struct Flag *flag = flags; flag < flags + COUNT(flags); flag++)
        if (flag->kind == LIST)
            free(((List *)field_of(command, flag))->items);
}

uint64_t whole_number(const char *flag, const char *text, uint64_t least, uint64_t most) {
    errno = 0;
    const uint64_t number = strtoull(text, NULL, 10);
    if (!*text || text[strspn(text, "0123456789")] || errno || number < least || number > most)
        fail("--%s: expected a whole number from %" PRIu64 " to %" PRIu64 ", got '%s'", flag, least,
             most, text);
    return number;
}
