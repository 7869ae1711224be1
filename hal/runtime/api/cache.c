/* A folder of entries that many processes may share. It never fails for its own faults. */
#include <errno.h>
#include <inttypes.h>

#include "api/api.h"

enum { PATH_SIZE = 4096, ABANDONED_SECONDS = 3600 };

/* Python's entries have it too, and both count toward one limit. */
static const char suffix[] = ".nnhal-cache";

static const char magic[8] = {'n', 'n', 'h', 'a', 'l', 'e', 'n', 't'};

static bool path_of(char *path, const char *folder, Key key) {
    errno = ENAMETOOLONG;
    return snprintf(path, PATH_SIZE, "%s/runtime-%016" PRIx64 "%016" PRIx64 "%s", folder,
                    key.halves[0], key.halves[1], suffix) < PATH_SIZE;
}

static bool is_sound(const Snapshot *snapshot, Key key) {
    const EntryHeader *header = snapshot->data;
    return snapshot->size >= sizeof *header && !memcmp(header->magic, magic, sizeof magic) &&
           !memcmp(&header->key, &key, sizeof key) &&
           header->size == snapshot->size - sizeof *header &&
           xxh64(header + 1, header->size, 0) == header->checksum;
}

const void *cache_find(nnhal_model *model, const char *folder, Key key, uint64_t *size) {
    const Kept *kept = model->kept;
    while (kept && !(kept->snapshot && !memcmp(&kept->key, &key, sizeof key)))
        kept = kept->next;
    char path[PATH_SIZE];
    Snapshot *snapshot = kept                         ? kept->snapshot
                         : path_of(path, folder, key) ? os_snapshot(path)
                                                      : NULL;
    if (!snapshot)
        return NULL;
    if (!kept && !is_sound(snapshot, key)) {
        model_note(model, "the cache entry %s was damaged", path);
        os_snapshot_release(snapshot);
        return NULL;
    }
    if (!kept && !model_keep_snapshot(model, snapshot, key))
        return NULL;
    if (!kept)
        os_touch(path);
    const EntryHeader *header = snapshot->data;
    *size = header->size;
    return header + 1;
}

void *cache_entry_new(uint64_t size) {
    EntryHeader *header = size < SIZE_MAX / 2 ? calloc(1, sizeof *header + size) : NULL;
    return header ? header + 1 : NULL;
}

void cache_discard(void *entry) { free(entry ? (EntryHeader *)entry - 1 : NULL); }

typedef struct Usage {
    uint64_t bytes;
    int64_t oldest_seconds;
    char oldest[PATH_SIZE];
} Usage;

static void add_to_usage(const FolderEntry *entry, void *user) {
    Usage *usage = user;
    const char *end = strstr(entry->name, suffix);
    if (end && end[sizeof suffix - 1]) {
        /* The unfinished file of a process that died. */
        if (!strncmp(entry->name, "runtime-", 8) && entry->age_seconds > ABANDONED_SECONDS)
            os_remove_file(entry->path);
    } else if (end) {
        usage->bytes += entry->size;
        if (!usage->oldest[0] || entry->age_seconds > usage->oldest_seconds) {
            usage->oldest_seconds = entry->age_seconds;
            snprintf(usage->oldest, sizeof usage->oldest, "%s", entry->path);
        }
    }
}

/* Removes the least recently used entries. */
static void make_room(const char *folder, uint64_t room) {
    Usage usage;
    do
        usage = (Usage){0};
    while (os_list_folder(folder, add_to_usage, &usage) && usage.bytes > room &&
           os_remove_file(usage.oldest));
}

void cache_store(nnhal_model *model, const char *folder, Key key, void *entry, uint64_t size) {
    EntryHeader *header = (EntryHeader *)entry - 1;
    *header = (EntryHeader){.key = key, .size = size, .checksum = xxh64(entry, size, 0)};
    memcpy(header->magic, magic, sizeof magic);
    const char *given = getenv("NNHAL_CACHE_BYTES");
    const bool is_number = given && *given && !given[strspn(given, "0123456789")];
    const uint64_t limit = is_number ? strtoull(given, NULL, 10) : (uint64_t)4 << 30;
    char path[PATH_SIZE];
    if (sizeof *header + size > limit) {
        model_note(model, "a cache entry is larger than NNHAL_CACHE_BYTES allows");
    } else {
        make_room(folder, limit - sizeof *header - size);
        if (!(path_of(path, folder, key) && os_make_folder(folder) &&
              os_write_file(path, header, sizeof *header + size)))
            model_note(model, "cannot write to %s: %s", folder, strerror(errno));
    }
    free(header);
}
