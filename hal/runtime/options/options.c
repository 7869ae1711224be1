#include "options/options.h"

#include <ctype.h>
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char no_memory[] = "there is not enough memory";

static const char *expected(const char *what, const char *value) {
    static _Thread_local char message[512];
    snprintf(message, sizeof message, "expected %s, got '%s'", what, value);
    return message;
}

static const char *problem_of(nnhal_status status) {
    return status == NNHAL_OK ? NULL : nnhal_last_message();
}

/* The position of `text`, in any letter case, among choices with "|" between them, or -1. */
static int32_t choice(const char *text, const char *choices) {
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
    return -1;
}

static char *copy_of(const char *text) {
    char *copy = malloc(strlen(text) + 1);
    return copy ? strcpy(copy, text) : NULL;
}

static const char *add_devices(nnhal_model *model, const char *value) {
    char *names = copy_of(value);
    const char *problem = names ? NULL : no_memory;
    for (char *name = names, *next; name && !problem; name = next) {
        if ((next = strchr(name, ',')))
            *next++ = '\0';
        problem = problem_of(nnhal_model_add_device(model, name));
    }
    free(names);
    return problem;
}

/* A number, a truth value, or a list of numbers in brackets, into the one of `ints` and `floats`
 * that is not NULL. Gives how many, or -1. */
static int64_t read_numbers(const char *text, int64_t *ints, double *floats) {
    const int32_t truth = choice(text, "false|true");
    if (truth >= 0 && ints)
        return *ints = truth, 1;
    const bool listed = *text == '[';
    int64_t count = 0;
    for (text += listed; *text != ']'; text++) {
        char *end;
        errno = 0;
        if (ints)
            ints[count++] = strtoll(text, &end, 10);
        else
            floats[count++] = strtod(text, &end);
        if (end == text || errno)
            return -1;
        if (*(text = end + strspn(end, " ")) != ',' || !listed)
            break;
    }
    return strcmp(text, listed ? "]" : "") ? -1 : count;
}

/* `key` is DRIVER.NAME. Quotes make a string of what would be a number. */
static const char *set_driver_option(nnhal_model *model, const char *key, const char *value) {
    const size_t length = strlen(value);
    char *driver = copy_of(key), *text = copy_of(value), *dot = driver ? strchr(driver, '.') : NULL;
    void *numbers = calloc(length + 1, sizeof(double));
    const char *problem = !(driver && text && numbers) ? no_memory
                          : dot                        ? NULL
                                                       : expected("DRIVER.NAME", key);
    if (!problem) {
        *dot = '\0';
        nnhal_attribute option = {sizeof option, NNHAL_ATTRIBUTE_INTS, dot + 1, 0, numbers, numbers,
                                  text};
        int64_t count = read_numbers(value, numbers, NULL);
        if (count < 0 && (count = read_numbers(value, NULL, numbers)) >= 0)
            option.kind = NNHAL_ATTRIBUTE_FLOATS;
        if (count < 0)
            option.kind = NNHAL_ATTRIBUTE_STRING;
        if (length > 1 && *value == '"' && strcspn(value + 1, "\"\\") == length - 2) {
            text[length - 1] = '\0';
            option.string++;
        }
        option.count = count < 0 ? 1 : (uint64_t)count;
        problem = problem_of(nnhal_model_set_driver_option(model, driver, &option));
    }
    free(driver);
    free(text);
    free(numbers);
    return problem;
}

static nnhal_status set_threads(nnhal_model *model, uint64_t threads) {
    return threads && threads <= UINT32_MAX ? nnhal_model_set_threads(model, (uint32_t)threads)
                                            : NNHAL_INVALID_ARGUMENT;
}

/* Each has one setter. */
static const struct Option {
    const char *name, *form;
    nnhal_status (*choose)(nnhal_model *, int32_t); /* among those of `form`, from `first` on */
    int32_t first;
    nnhal_status (*seconds)(nnhal_model *, double);
    nnhal_status (*count)(nnhal_model *, uint64_t);
    nnhal_status (*path)(nnhal_model *, const char *);
} options[] = {
    {"fallback", "false|true", .choose = nnhal_model_set_fallback},
    {"require_certificates", "false|true", .choose = nnhal_model_require_certificates},
    {"profile", "false|true", .choose = nnhal_model_set_profile},
    {"precision", "exact|relaxed", .choose = nnhal_model_set_precision},
    {"priority", "low|medium|high", .choose = nnhal_model_set_priority, NNHAL_PRIORITY_LOW},
    {"preference", "latency|throughput|low_power", .choose = nnhal_model_set_preference},
    {"tuning_mode", "off|auto|heterogeneous", .choose = nnhal_model_set_tuning_mode},
    {"tuning_budget", "seconds above 0", .seconds = nnhal_model_set_tuning_budget},
    {"device_timeout", "seconds above 0", .seconds = nnhal_model_set_device_timeout},
    {"threads", "a whole number from 1 to 4294967295", .count = set_threads},
    {"prepared_bytes", "a whole number", .count = nnhal_model_set_prepared_bytes},
    {"seed", "a whole number", .count = nnhal_model_set_seed},
    {"tuning_cache_dir", .path = nnhal_model_set_tuning_cache_dir},
    {"cache_dir", .path = nnhal_model_set_cache_dir},
    {"certificates", .path = nnhal_model_add_certificate},
};

static bool set(nnhal_model *model, const struct Option *option, const char *value) {
    char *end;
    errno = 0;
    if (option->choose) {
        const int32_t position = choice(value, option->form);
        return position >= 0 && !option->choose(model, option->first + position);
    }
    if (option->seconds) {
        const double seconds = strtod(value, &end);
        return !*end && !option->seconds(model, seconds);
    }
    const uint64_t count = strtoull(value, &end, 10);
    return isdigit((unsigned char)*value) && !*end && !errno && !option->count(model, count);
}

const char *set_text_option(nnhal_model *model, const char *name, const char *value) {
    static const char of_driver[] = "driver_options.";
    if (!strncmp(name, of_driver, sizeof of_driver - 1))
        return set_driver_option(model, name + sizeof of_driver - 1, value);
    if (!strcmp(name, "devices"))
        return add_devices(model, value);
    if (!strcmp(name, "isolation"))
        return choice(value, "none") ? "it needs Python: use `nnhal run` or nnhal.compile" : NULL;
    for (const struct Option *option = options; option < options + sizeof options / sizeof *options;
         option++) {
        if (strcmp(name, option->name))
            continue;
        if (option->path)
            return problem_of(option->path(model, value));
        return set(model, option, value) ? NULL : expected(option->form, value);
    }
    return "there is no such option";
}
