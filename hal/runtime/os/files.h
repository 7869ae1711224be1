/* Files, folders and libraries. A function that fails leaves the reason in errno. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A file's bytes, aligned to 64. They stay as they were, whatever happens to the file. */
typedef struct Snapshot {
    const void *data;
    uint64_t size;
    bool mapped; /* as in nnhal_tensor */
} Snapshot;

Snapshot *os_snapshot(const char *path);
Snapshot *os_snapshot_of_memory(const void *data, uint64_t size);
/* False if, against all precautions, the bytes have changed. */
bool os_snapshot_intact(const Snapshot *snapshot);
/* The same for all of the process's, at the cost of one load from memory. */
bool os_snapshots_intact(void);
/* Takes NULL too. */
void os_snapshot_release(Snapshot *snapshot);

/* Replaces the file whole or not at all. */
bool os_write_file(const char *path, const void *data, uint64_t size);
bool os_remove_file(const char *path);
/* With its parents. It may exist. */
bool os_make_folder(const char *path);
bool os_is_folder(const char *path);
/* A number that changes when the file is written or replaced, or 0 if there is no such file. */
uint64_t os_file_stamp(const char *path);
/* Sets the time of the file's last change to now. */
void os_touch(const char *path);

typedef struct FolderEntry {
    const char *name, *path;
    uint64_t size;
    int64_t age_seconds;
} FolderEntry;

/* Visits the files in it, in the order of their names. */
bool os_list_folder(const char *path, void (*visit)(const FolderEntry *entry, void *user),
                    void *user);

/* Between the entries of a list of paths, and at the end of a shared library's name. */
extern const char os_path_separator, os_library_suffix[];

/* A symbol of a library, which stays loaded for good. NULL, with the reason in `message`, if none.
 */
void *os_load_symbol(const char *path, const char *symbol, char *message, size_t capacity);

/* The size of the affinity mask, capped by the CPU quotas of the process's cgroups. */
uint32_t os_usable_cores(void);
