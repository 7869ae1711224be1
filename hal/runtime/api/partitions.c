/* Finds prepared partitions in a model's file or in the cache, and puts new ones in the cache. */
#include "api/api.h"

static bool exports_partitions(const nnhal_driver *driver) {
    return NNHAL_HAS(nnhal_driver, driver, import_partition) && driver->export_partition &&
           driver->import_partition;
}

bool mark_exported_shapes(Model *loaded, Alternative *alternative) {
    const Program *program = &alternative->program;
    for (uint32_t i = 0; i < count_of(program, TABLE_EXPORTS); i++)
        if (!model_mark_stored(loaded, alternative, program->exports[i].partition,
                               program->export_sizes + program->exports[i].sizes.first))
            return false;
    return true;
}

static bool try_import(nnhal_model *model, const OpenDevice *device, Preparation *preparation,
                       const void *data, uint64_t size) {
    nnhal_error error = {.struct_size = sizeof error, .operation = -1};
    const nnhal_status status =
        (uintptr_t)data % 64 ? NNHAL_UNFIT : preparation_import(preparation, data, size, &error);
    if (status == NNHAL_OK)
        model->imported++;
    else
        model_note(model, "'%s' prepared a stored partition again: %.*s", device->known->info.name,
                   (int)sizeof error.message,
                   status == NNHAL_UNFIT ? "it is unfit" : error.message);
    return status == NNHAL_OK;
}

static bool import_shipped(Alternative *alternative, const OpenDevice *device,
                           Preparation *preparation) {
    const Program *program = &alternative->program;
    const SizedGraph *sized = &preparation->sized;
    nnhal_model *model = alternative->model;
    const bool suits = device->as_saved && !device->settings.tuning_size;
    for (uint32_t i = 0; suits && i < count_of(program, TABLE_EXPORTS); i++) {
        const ExportRecord *export = &program->exports[i];
        if (export->partition != sized->partition ||
            memcmp(program->export_sizes + export->sizes.first, sized->symbols,
                   sized->symbol_count * sizeof(int64_t)))
            continue;
        const uint32_t entry = alternative->entries[1 + export->constant];
        const void *data = verified_entry(model, entry);
        if (!data)
            model_note(model, "a partition in the model's file is damaged");
        return data && try_import(model, device, preparation, data, model->entries[entry].size);
    }
    return false;
}

static Key key_of(const Alternative *alternative, const OpenDevice *device,
                  const SizedGraph *sized) {
    const Program *program = &alternative->program;
    const PartitionRecord *partition = &program->partitions[sized->partition];
    Key key = {0};
    key_add(&key, program->graphs + partition->graph.first,
            partition->graph.count * sizeof(uint64_t));
    for (uint32_t i = 0; i < partition->constants.count; i++) {
        const uint32_t constant = program->constant_refs[partition->constants.first + i];
        key_add_number(&key,
                       alternative->model->entries[alternative->entries[1 + constant]].checksum);
    }
    key_add(&key, sized->symbols, sized->symbol_count * sizeof(int64_t));
    key_add_device(&key, device);
    return key;
}

static void store(nnhal_model *model, const OpenDevice *device, const Preparation *preparation,
                  Key key) {
    const nnhal_driver *driver = device->known->driver;
    nnhal_error error = {.struct_size = sizeof error, .operation = -1, .message = "out of memory"};
    uint64_t room = 0, size = 0;
    void *entry = driver->export_partition(preparation->handle, NULL, 0, &room, &error) == NNHAL_OK
                      ? cache_entry_new(room)
                      : NULL;
    if (entry &&
        driver->export_partition(preparation->handle, entry, room, &size, &error) == NNHAL_OK &&
        size <= room) {
        cache_store(model, model->options.cache_dir, key, entry, size);
        return;
    }
    cache_discard(entry);
    model_note(model, "'%s' could not export a partition: %.*s", device->known->info.name,
               (int)sizeof error.message, error.message);
}

nnhal_status prepare_stored(Call *call, void *user, Preparation *preparation, nnhal_error *error) {
    (void)call;
    Alternative *alternative = user;
    nnhal_model *model = alternative->model;
    const char *folder = model->options.cache_dir;
    const OpenDevice *device =
        alternative->devices[alternative->program.partitions[preparation->sized.partition].device];
    if (!preparation->worth_storing || !exports_partitions(device->known->driver))
        return preparation_build(preparation, error);
    if (import_shipped(alternative, device, preparation))
        return NNHAL_OK;
    const Key key = folder ? key_of(alternative, device, &preparation->sized) : (Key){0};
    uint64_t size;
    const void *cached = folder ? cache_find(model, folder, key, &size) : NULL;
    if (cached && try_import(model, device, preparation, cached, size))
        return NNHAL_OK;
    TRY(preparation_build(preparation, error));
    model->missed++;
    if (folder)
        store(model, device, preparation, key);
    return NNHAL_OK;
}
