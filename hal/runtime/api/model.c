/* Opens a model, and keeps its memory. */
#include <errno.h>

#include "api/api.h"

static Kept *keep(nnhal_model *model, size_t size, Snapshot *snapshot, Key key) {
    Kept *kept = calloc(1, sizeof *kept + size);
    if (!kept)
        return NULL;
    os_lock();
    *kept = (Kept){model->kept, snapshot, key};
    model->kept = kept;
    os_unlock();
    return kept;
}

void *model_allocate(nnhal_model *model, size_t count, size_t size) {
    Kept *kept = count < SIZE_MAX / 2 / size ? keep(model, count * size, NULL, (Key){0}) : NULL;
    return kept ? kept->data : NULL;
}

char *model_copy_text(nnhal_model *model, const char *text) {
    char *copy = model_allocate(model, strlen(text) + 1, 1);
    return copy ? strcpy(copy, text) : NULL;
}

bool model_keep_snapshot(nnhal_model *model, Snapshot *snapshot, Key key) {
    if (keep(model, 0, snapshot, key))
        return true;
    os_snapshot_release(snapshot);
    return false;
}

nnhal_status model_check_snapshots(const nnhal_model *model) {
    if (os_snapshots_intact())
        return NNHAL_OK;
    for (const Kept *kept = model->kept; kept; kept = kept->next)
        if (kept->snapshot && !os_snapshot_intact(kept->snapshot))
            return refuse(NNHAL_INVALID_GRAPH,
                          "%s, or a cache entry of it, was overwritten; open it again",
                          model->name);
    return NNHAL_OK;
}

void model_note(nnhal_model *model, const char *format, ...) {
    char line[sizeof model->notes / 2];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    copy_printable(line, sizeof line, line);
    os_lock();
    const size_t length = strlen(model->notes);
    if (!strstr(model->notes, line) && length + strlen(line) + 2 <= sizeof model->notes)
        strcat(strcat(model->notes, line), "\n");
    os_unlock();
}

static nnhal_status read_model(nnhal_model *model, const void *data, uint64_t size) {
    TRY(read_directory(model, data, size));
    TRY(add_standard_drivers());
    const Program *program = &model->alternatives[0].program;
    for (uint32_t i = 1; i < model->alternative_count; i++)
        if (!same_signature(program, &model->alternatives[i].program))
            return refuse_damaged(model, "its programs differ in their inputs or outputs");
    TRY(describe_ports(model));
    /* The first program's refusal comes last, and is the one that stays. */
    nnhal_status status = NNHAL_UNSUPPORTED;
    for (uint32_t i = model->alternative_count; status == NNHAL_UNSUPPORTED && i-- > 0;)
        status = check_runs_without_python(&model->alternatives[i]);
    return status;
}

/* Takes `snapshot` over. Without one, it borrows `data`. */
static nnhal_status open_model(const char *name, Snapshot *snapshot, const void *data,
                               uint64_t size, nnhal_model **opened) {
    nnhal_model *model = calloc(1, sizeof *model);
    if (!model) {
        os_snapshot_release(snapshot);
        return refuse_memory();
    }
    model->references = 1;
    model->options.tuning_seconds = 60;
    model->options.device_timeout = DEVICE_TIMEOUT_SECONDS;
    model->options.prepared_bytes = PREPARED_BYTES;
    model->mapped = snapshot && snapshot->mapped;
    model->borrowed = !snapshot;
    const bool ready = (!snapshot || model_keep_snapshot(model, snapshot, (Key){0})) &&
                       (model->name = model_copy_text(model, name));
    const nnhal_status status = ready ? read_model(model, data, size) : refuse_memory();
    if (status == NNHAL_OK)
        *opened = model;
    else
        nnhal_model_release(model);
    return status;
}

nnhal_status nnhal_model_open(const char *path, nnhal_model **model) {
    REQUIRE(model, "the place for the model is NULL");
    *model = NULL;
    REQUIRE(path, "the path is NULL");
    Snapshot *snapshot = os_snapshot(path);
    if (!snapshot)
        return errno == ENOMEM ? refuse_memory()
                               : refuse(NNHAL_INVALID_GRAPH, "cannot read %s: %s", path,
                                        errno == ESPIPE ? "it is not a file" : strerror(errno));
    return open_model(path, snapshot, snapshot->data, snapshot->size, model);
}

nnhal_status nnhal_model_open_memory(const void *data, uint64_t size, nnhal_ownership ownership,
                                     nnhal_model **model) {
    REQUIRE(model, "the place for the model is NULL");
    *model = NULL;
    REQUIRE(data, "the data is NULL");
    REQUIRE(ownership == NNHAL_COPY || ownership == NNHAL_BORROW, "the ownership is unknown");
    REQUIRE(ownership == NNHAL_COPY || (uintptr_t)data % 64 == 0,
            "borrowed data must be aligned to 64 bytes");
    Snapshot *snapshot = ownership == NNHAL_COPY ? os_snapshot_of_memory(data, size) : NULL;
    if (ownership == NNHAL_COPY && !snapshot)
        return refuse_memory();
    return open_model("the given bytes", snapshot, snapshot ? snapshot->data : data, size, model);
}

void nnhal_model_release(nnhal_model *model) {
    if (!model || --model->references)
        return;
    if (model->built)
        model_free(model->built);
    for (Kept *kept; (kept = model->kept); free(kept)) {
        model->kept = kept->next;
        os_snapshot_release(kept->snapshot);
    }
    free(model);
}
