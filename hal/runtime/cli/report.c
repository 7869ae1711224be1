/* Prints the outputs, what runs where, and the times, as text or as JSON. */
#include <math.h>

#include "cli.h"

enum { SHOWN_ELEMENTS = 6 };

static const char *const cache_states[] = {"off", "miss", "hit"};

/* With the digits that its type needs, or for JSON with all that a double does. */
static void print_float(nnhal_dtype dtype, double value, bool json) {
    if (!isfinite(value)) {
        printf(json ? "\"%s\"" : "%s", isnan(value) ? "nan" : value < 0 ? "-inf" : "inf");
        return;
    }
    char text[32];
    double place;
    Array parsed = {.dtype = dtype, .data = &place};
    const bool whole = fabs(value) < 1e16 && value == (double)(int64_t)value;
    for (int digits = json || whole ? 17 : 1; digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        store_float(&parsed, 0, strtod(text, NULL));
        if (load_float(dtype, &place, 0) == value)
            break;
    }
    printf("%s%s", text, strpbrk(text, ".e") ? "" : ".0");
}

static void print_element(const Array *array, size_t index, bool json) {
    static const char *const truths[2][2] = {{"False", "True"}, {"false", "true"}};
    const char kind = element_types[array->dtype].kind;
    if (kind == 'f') {
        print_float(array->dtype, load_float(array->dtype, array->data, index), json);
        return;
    }
    const uint64_t bits = load_integer(array->dtype, array->data, index);
    const bool negative = kind == 'i' && bits >> 63;
    if (kind == 'b')
        fputs(truths[json][bits != 0], stdout);
    else
        printf("%s%" PRIu64, negative ? "-" : "", negative ? 0 - bits : bits);
}

static void print_lists(const Array *array, uint32_t axis, size_t *index) {
    if (axis == array->rank) {
        print_element(array, (*index)++, true);
        return;
    }
    putchar('[');
    for (int64_t i = 0; i < array->shape[axis]; i++) {
        fputs(i ? ", " : "", stdout);
        print_lists(array, axis + 1, index);
    }
    putchar(']');
}

static void print_output(const struct Output *output, const Command *command) {
    const Array *array = &output->array;
    const ElementType *type = &element_types[array->dtype];
    if (command->json) {
        print_json_string(output->name);
        printf(": {\"dtype\": \"%s\", \"shape\": ", type->name);
        print_shape(stdout, array->shape, array->rank);
        if (!command->output) {
            fputs(", \"values\": ", stdout);
            print_lists(array, 0, &(size_t){0});
        }
        putchar('}');
        return;
    }
    print_text(stdout, output->name);
    printf(": %s", type->name);
    print_shape(stdout, array->shape, array->rank);
    for (size_t i = 0; i < array->size / type->size && i < SHOWN_ELEMENTS; i++) {
        putchar(' ');
        print_element(array, i, false);
    }
    puts(array->size / type->size > SHOWN_ELEMENTS ? " ..." : "");
}

static void print_field(const char *before, const char *key, const char *text) {
    printf("%s\"%s\": ", before, key);
    print_json_string(text);
}

static void print_operation(const nnhal_operation_info *operation, const Command *command) {
    if (command->json) {
        print_field("{", "type", operation->type);
        print_field(", ", "name", operation->name);
        print_field(", ", "source", operation->source);
        if (command->profile)
            printf(", \"ms\": %.6f", operation->milliseconds);
        putchar('}');
    } else if (command->profile) {
        printf("  %10.4f ms  ", operation->milliseconds);
        print_text(stdout, operation->type);
        fputs("  ", stdout);
        print_text(stdout, operation->name);
        fputs(*operation->source ? "  " : "", stdout);
        print_text(stdout, operation->source);
        putchar('\n');
    }
}

static void print_partition(const nnhal_model *model, uint32_t index, const Command *command) {
    NNHAL_INIT(nnhal_partition_info, partition);
    check(nnhal_model_get_partition(model, index, &partition));
    if (command->json)
        print_field(index ? ",\n      {" : "\n      {", "device", partition.device);
    else {
        printf("partition %" PRIu32 ": %" PRIu32 " operations on ", index,
               partition.operation_count);
        print_text(stdout, partition.device);
    }
    if (*partition.certificate && command->json) {
        print_field(", ", "certificate", partition.certificate);
    } else if (*partition.certificate) {
        fputs(", held to ", stdout);
        print_text(stdout, partition.certificate);
    }
    if (command->profile)
        printf(command->json ? ", \"ms\": %.6f" : ", %.4f ms", partition.milliseconds);
    fputs(command->json ? ", \"operations\": [" : "\n", stdout);
    for (uint32_t i = 0; i < partition.operation_count; i++) {
        NNHAL_INIT(nnhal_operation_info, operation);
        check(nnhal_model_get_operation(model, index, i, &operation));
        fputs(!command->json ? "" : i ? ",\n        " : "\n        ", stdout);
        print_operation(&operation, command);
    }
    fputs(command->json ? "]}" : "", stdout);
}

void show_result(const Command *command, const nnhal_model *model, const Outputs *outputs,
                 Times times) {
    const bool json = command->json;
    NNHAL_INIT(nnhal_report, report);
    check(nnhal_model_get_report(model, &report));
    fputs(json ? "{\n  \"outputs\": {" : "", stdout);
    for (uint32_t i = 0; i < outputs->count; i++) {
        fputs(!json ? "" : i ? ",\n    " : "\n    ", stdout);
        print_output(&outputs->items[i], command);
    }
    fputs(json ? "},\n  \"report\": {\n    \"partitions\": [" : "\n", stdout);
    for (uint32_t i = 0; i < report.partition_count; i++)
        print_partition(model, i, command);
    const char *cache = cache_states[report.cache], *tuning = cache_states[report.tuning];
    if (json) {
        print_field("],\n    ", "cache", cache);
        print_field(", ", "tuning", tuning);
        print_field(", ", "notes", report.notes);
        printf(", \"transfers\": %" PRIu64, report.transfers);
    } else {
        if (report.transfers)
            printf("copied between memories: %" PRIu64 " bytes\n", report.transfers);
        print_text(stdout, report.notes);
        printf("prepared partitions: %s; tuning results: %s\n", cache, tuning);
    }
    printf(json ? "},\n  \"ready_ms\": %.6f, \"first_run_ms\": %.6f, \"run_ms\": %.6f, "
                  "\"runs\": %" PRIu64 "\n}\n"
                : "\nready: %.3f ms, first run: %.3f ms, run: %.3f ms, runs: %" PRIu64 "\n",
           times.ready_ms, times.first_run_ms, times.run_ms, times.runs);
}
