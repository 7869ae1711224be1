/* Opens an input as a compiled file through the C API, builds it and runs it.
 *
 * Checksums are mended first. C reads only the start of a file's JSON, so the rest of that chooses
 * the options, and holds edits for the cache entries that a first build has written. */
#include <unistd.h>

#include "api/api.h"

enum { MOST_BYTES = 1 << 16, CHOICES = 40, EDITS = 48, EDIT_COUNT = 10, JSON_END = 128 };
enum { CACHES = 1, TUNES = 2, RACES = 4, OWN_OUTPUTS = 8, UNSEALED = 16 };

typedef struct Edit {
    uint32_t place, word;
} Edit;

static char folder[] = "/tmp/nnhal-fuzz-XXXXXX";

static void seal(uint8_t *file, size_t size) {
    DirectoryTrailer trailer;
    uint64_t room = size - JSON_END - sizeof trailer;
    uint8_t *tensors = file + JSON_END;
    memcpy(&trailer, tensors + room, sizeof trailer);
    const uint64_t listed = trailer.entry_count * (uint64_t)sizeof(DirectoryEntry) +
                            (trailer.reference_count + (uint64_t)1) / 2 * 8;
    if (listed > room || (room -= listed) % 8)
        return;
    DirectoryEntry *entries = (DirectoryEntry *)(tensors + room);
    /* Entries may overlap, so no checksum is taken before the last change. */
    for (int pass = 0; pass < 2; pass++)
        for (DirectoryEntry *entry = entries; entry < entries + trailer.entry_count; entry++) {
            if (entry->size > room || entry->offset > room - entry->size)
                continue;
            uint8_t *data = tensors + entry->offset;
            if (pass)
                entry->checksum = xxh64(data, entry->size, 0);
            else if (entry->size >= sizeof(Header) && entry->offset % 8 == 0 &&
                     !memcmp(data, "nnhalprg", 8))
                ((Header *)data)->tensor_limit = MOST_BYTES;
        }
    trailer.checksum = xxh64(entries, listed, 0);
    memcpy(tensors + room + listed, &trailer, sizeof trailer);
}

static void edit_entry(const FolderEntry *entry, void *file) {
    const Edit *edits = (const Edit *)((uint8_t *)file + EDITS);
    FILE *stream = fopen(entry->path, "rb");
    uint32_t *words = calloc(entry->size + sizeof *words, 1);
    const size_t size = fread(words, 1, entry->size, stream);
    fclose(stream);
    for (int i = 0; i < EDIT_COUNT; i++)
        if (edits[i].place)
            words[edits[i].place % (size / sizeof *words)] = edits[i].word;
    EntryHeader *header = (EntryHeader *)words;
    const size_t kept = header->size < size - sizeof *header ? header->size : size - sizeof *header;
    if (!(((uint8_t *)file)[CHOICES] & UNSEALED))
        header->checksum = xxh64(header + 1, kept, 0);
    os_write_file(entry->path, words, sizeof *header + kept);
    free(words);
}

static void remove_entry(const FolderEntry *entry, void *unused) {
    (void)unused;
    remove(entry->path);
}

/* All text is read to its end, and all data too, so that a wrong size shows. */
static void touch(const void *data, uint64_t size) { xxh64(data, size, 0); }

static void touch_text(const char *text) { touch(text, strlen(text)); }

static void *set_input(const nnhal_model *model, nnhal_call *call, uint32_t index) {
    NNHAL_INIT(nnhal_port, port);
    nnhal_model_get_input(model, index, &port);
    touch_text(port.name);
    touch_text(port.type);
    if (port.quantization)
        touch(port.quantization->zero_points, port.quantization->count * sizeof(int32_t));
    const int64_t size =
        byte_size(&model->alternatives[0].program, port.dtype, port.rank, port.sample_shape);
    uint8_t *data = size >= 0 ? calloc(size + 1, 1) : NULL;
    for (int64_t i = 0; i < size; i++)
        data[i] = i % 8 == 0 && i % 24;
    nnhal_call_set_input(call, index, port.dtype, port.sample_shape, port.rank, data, size);
    return data;
}

static void run(nnhal_model *model, bool own_outputs) {
    enum { CAPACITY = 512 };
    nnhal_instance *instance;
    nnhal_call *call;
    uint32_t inputs, outputs;
    nnhal_model_port_counts(model, &inputs, &outputs);
    nnhal_instance_create(model, &instance);
    nnhal_call_create(instance, &call);
    void **owned = calloc((size_t)inputs + outputs + 1, sizeof *owned);
    for (uint32_t i = 0; i < inputs; i++)
        owned[i] = set_input(model, call, i);
    for (uint32_t i = 0; own_outputs && i < outputs; i++)
        nnhal_call_set_output(call, i, owned[inputs + i] = malloc(CAPACITY), CAPACITY);
    nnhal_call_set_deadline(call, 0.02);
    for (int turn = 0; turn < 2 && nnhal_call_run(call) == NNHAL_OK; turn++)
        for (uint32_t i = 0; i < outputs; i++) {
            NNHAL_INIT(nnhal_array, array);
            nnhal_call_get_output(call, i, &array);
            touch(array.data, array.size);
        }
    nnhal_call_release(call);
    nnhal_instance_release(instance);
    for (size_t i = 0; i < (size_t)inputs + outputs; i++)
        free(owned[i]);
    free(owned);
}

static void read_report(const nnhal_model *model) {
    NNHAL_INIT(nnhal_partition_info, partition);
    NNHAL_INIT(nnhal_operation_info, operation);
    for (uint32_t i = 0; nnhal_model_get_partition(model, i, &partition) == NNHAL_OK; i++)
        for (uint32_t j = 0; nnhal_model_get_operation(model, i, j, &operation) == NNHAL_OK; j++) {
            touch_text(operation.type);
            touch_text(operation.name);
            touch_text(operation.source);
        }
}

/* Borrowed, so that nothing is left running after the release. */
static void use(const uint8_t *file, size_t size, int choices, bool runs) {
    nnhal_model *model;
    if (nnhal_model_open_memory(file, size, NNHAL_BORROW, &model) != NNHAL_OK)
        return;
    nnhal_model_set_threads(model, 1);
    nnhal_model_set_profile(model, true);
    if (choices & CACHES)
        nnhal_model_set_cache_dir(model, folder);
    if (choices & TUNES) {
        nnhal_model_set_tuning_mode(model, choices & RACES ? NNHAL_TUNING_HETEROGENEOUS
                                                           : NNHAL_TUNING_AUTO);
        nnhal_model_set_tuning_budget(model, 0.001);
        nnhal_model_set_tuning_cache_dir(model, folder);
    }
    if (nnhal_model_build(model) == NNHAL_OK && runs) {
        run(model, choices & OWN_OUTPUTS);
        read_report(model);
    }
    nnhal_model_release(model);
}

static void remove_folder(void) { rmdir(folder); }

/* `cpu` under another name, so that a file's programs for `sample` are usable too. */
int LLVMFuzzerInitialize(int *count, char ***arguments) {
    (void)count, (void)arguments;
    static nnhal_driver other;
    other = *nnhal_get_driver();
    other.name = "sample";
    if (nnhal_register_driver(&other) != NNHAL_OK || !mkdtemp(folder))
        abort();
    return atexit(remove_folder);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    uint8_t *file;
    if (posix_memalign((void **)&file, 64, size + !size))
        abort();
    memcpy(file, bytes, size);
    const bool whole = size >= JSON_END + sizeof(DirectoryTrailer);
    const int choices = whole ? file[CHOICES] : 0;
    if (whole)
        seal(file, size);
    if (choices & (CACHES | TUNES)) {
        use(file, size, choices, false);
        os_list_folder(folder, edit_entry, file);
    }
    use(file, size, choices, true);
    os_list_folder(folder, remove_entry, NULL);
    free(file);
    return 0;
}
