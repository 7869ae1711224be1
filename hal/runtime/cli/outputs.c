/* Keeps the outputs of a run, and writes them as files. */
#include <errno.h>

#include "cli.h"

static char *path_of(const char *folder, uint32_t index, bool temporary) {
    char *path = allocate(strlen(folder) + 64, 1);
    const int length = sprintf(path, "%s/%" PRIu32 ".npy", folder, index);
    if (temporary)
        sprintf(path + length, ".%ld.partial", system_process_id());
    return path;
}

static uint32_t count_outputs(const nnhal_model *model) {
    uint32_t inputs, outputs;
    check(nnhal_model_port_counts(model, &inputs, &outputs));
    return outputs;
}

static void protect(const char *path, const char *source) {
    if (source && system_same_file(path, source))
        fail("cannot write %s: it is the input %s; name another folder", path, source);
}

void outputs_check_folder(const Command *command, const nnhal_model *model, const Inputs *inputs) {
    for (uint32_t index = 0, count = count_outputs(model); index < count; index++) {
        char *path = path_of(command->output, index, false);
        protect(path, command->file);
        for (uint32_t i = 0; i < inputs->count; i++)
            protect(path, inputs->items[i].path);
        free(path);
    }
}

Outputs outputs_copy(const nnhal_model *model, const nnhal_call *call) {
    Outputs outputs = {.count = count_outputs(model)};
    outputs.items = allocate(outputs.count, sizeof *outputs.items);
    for (uint32_t i = 0; i < outputs.count; i++) {
        NNHAL_INIT(nnhal_port, port);
        NNHAL_INIT(nnhal_array, result);
        check(nnhal_model_get_output(model, i, &port));
        check(nnhal_call_get_output(call, i, &result));
        outputs.items[i].name = port.name;
        Array *array = &outputs.items[i].array;
        *array = (Array){.dtype = result.dtype, .rank = result.rank, .size = (size_t)result.size};
        memcpy(array->shape, result.shape, result.rank * sizeof *result.shape);
        array->data = allocate(array->size, 1);
        if (array->size)
            memcpy(array->data, result.data, array->size);
    }
    return outputs;
}

/* A parent that cannot be made shows when the folder itself is. */
static bool make_folders(const char *folder) {
    for (const char *slash = folder; (slash = strpbrk(slash + 1, system_separators));) {
        char *parent = copy_text(folder, (size_t)(slash - folder));
        system_make_folder(parent);
        free(parent);
    }
    return system_make_folder(folder);
}

/* A failure leaves the old file. */
static void write_whole(const Array *array, const char *path, const char *temporary) {
    FILE *file = system_open(temporary, "wb");
    const bool written = file && npy_write(file, array);
    if (file && !fclose(file) && written && system_replace(temporary, path))
        return;
    const int reason = errno;
    system_remove(temporary);
    fail("cannot write %s: %s", path, strerror(reason));
}

void outputs_write(const Outputs *outputs, const char *folder) {
    if (!make_folders(folder))
        fail("cannot make the folder %s: %s", folder, strerror(errno));
    for (uint32_t i = 0; i < outputs->count; i++) {
        char *path = path_of(folder, i, false), *temporary = path_of(folder, i, true);
        write_whole(&outputs->items[i].array, path, temporary);
        free(path);
        free(temporary);
    }
}

void outputs_release(Outputs *outputs) {
    for (uint32_t i = 0; i < outputs->count; i++)
        free(outputs->items[i].array.data);
    free(outputs->items);
}
