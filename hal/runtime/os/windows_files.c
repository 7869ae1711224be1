/* Paths are UTF-8, whatever the process's code page. Snapshots are copies in memory. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

#include "os/files.h"

enum { PATH_SIZE = 4096, ALIGNMENT = 64, LARGEST_TRANSFER = 1 << 30, TICKS_PER_SECOND = 10000000 };

const char os_path_separator = ';', os_library_suffix[] = ".dll";

/* Sets errno from the last error of Windows if `succeeded` is false. */
static bool check(bool succeeded) {
    static const struct {
        DWORD code;
        int number;
    } reasons[] = {
        {ERROR_FILE_NOT_FOUND, ENOENT},   {ERROR_PATH_NOT_FOUND, ENOENT},
        {ERROR_INVALID_NAME, ENOENT},     {ERROR_ACCESS_DENIED, EACCES},
        {ERROR_SHARING_VIOLATION, EBUSY}, {ERROR_NOT_ENOUGH_MEMORY, ENOMEM},
        {ERROR_DISK_FULL, ENOSPC},        {ERROR_NO_UNICODE_TRANSLATION, EILSEQ},
        {ERROR_ALREADY_EXISTS, EEXIST},   {ERROR_INSUFFICIENT_BUFFER, ENAMETOOLONG},
        {ERROR_DIRECTORY, ENOTDIR},       {ERROR_FILENAME_EXCED_RANGE, ENAMETOOLONG},
    };
    if (succeeded)
        return true;
    errno = EIO;
    for (size_t i = 0; i < sizeof reasons / sizeof *reasons; i++)
        if (reasons[i].code == GetLastError())
            errno = reasons[i].number;
    return false;
}

static bool join(char *path, const char *first, const char *between, const char *second) {
    if (snprintf(path, PATH_SIZE, "%s%s%s", first, between, second) < PATH_SIZE)
        return true;
    errno = ENAMETOOLONG;
    return false;
}

static bool widen(wchar_t *wide, const char *path) {
    return check(MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, wide, PATH_SIZE));
}

/* NULL on failure. */
static HANDLE open_file(const char *path, DWORD access, DWORD disposition) {
    wchar_t wide[PATH_SIZE];
    if (!widen(wide, path))
        return NULL;
    HANDLE file = CreateFileW(wide, access, FILE_SHARE_READ | FILE_SHARE_DELETE, NULL, disposition,
                              FILE_ATTRIBUTE_NORMAL, NULL);
    return check(file != INVALID_HANDLE_VALUE) ? file : NULL;
}

static DWORD transfer_size(uint64_t left) {
    return left < LARGEST_TRANSFER ? left : LARGEST_TRANSFER;
}

static Snapshot *new_snapshot(uint64_t size) {
    char *block = size < SIZE_MAX / 2 ? _aligned_malloc(ALIGNMENT + size, ALIGNMENT) : NULL;
    if (block)
        *(Snapshot *)block = (Snapshot){.data = block + ALIGNMENT, .size = size};
    else
        errno = ENOMEM;
    return (Snapshot *)block;
}

Snapshot *os_snapshot_of_memory(const void *data, uint64_t size) {
    Snapshot *copy = new_snapshot(size);
    if (copy)
        memcpy((void *)copy->data, data, size);
    return copy;
}

static bool read_all(HANDLE file, char *data, uint64_t size) {
    for (DWORD count; size; data += count, size -= count) {
        SetLastError(ERROR_HANDLE_EOF);
        if (!check(ReadFile(file, data, transfer_size(size), &count, NULL) && count))
            return false;
    }
    return true;
}

Snapshot *os_snapshot(const char *path) {
    HANDLE file = open_file(path, GENERIC_READ, OPEN_EXISTING);
    if (!file) {
        errno = errno == EACCES && os_is_folder(path) ? EISDIR : errno;
        return NULL;
    }
    LARGE_INTEGER size;
    Snapshot *snapshot = check(GetFileSizeEx(file, &size)) ? new_snapshot(size.QuadPart) : NULL;
    if (snapshot && !read_all(file, (char *)snapshot->data, snapshot->size)) {
        os_snapshot_release(snapshot);
        snapshot = NULL;
    }
    CloseHandle(file);
    return snapshot;
}

bool os_snapshot_intact(const Snapshot *snapshot) { return snapshot != NULL; }

bool os_snapshots_intact(void) { return true; }

void os_snapshot_release(Snapshot *snapshot) { _aligned_free(snapshot); }

static bool write_all(HANDLE file, const char *data, uint64_t size) {
    for (DWORD count; size; data += count, size -= count)
        if (!check(WriteFile(file, data, transfer_size(size), &count, NULL)))
            return false;
    return true;
}

bool os_write_file(const char *path, const void *data, uint64_t size) {
    char thread[16], partial[PATH_SIZE];
    wchar_t from[PATH_SIZE], to[PATH_SIZE];
    snprintf(thread, sizeof thread, "%lx", GetCurrentThreadId());
    if (!join(partial, path, ".", thread) || !widen(from, partial) || !widen(to, path))
        return false;
    HANDLE file = open_file(partial, GENERIC_WRITE, CREATE_ALWAYS);
    if (!file)
        return false;
    const bool written = write_all(file, data, size);
    if (check(CloseHandle(file)) && written &&
        check(MoveFileExW(from, to, MOVEFILE_REPLACE_EXISTING)))
        return true;
    DeleteFileW(from);
    return false;
}

bool os_remove_file(const char *path) {
    wchar_t wide[PATH_SIZE];
    return widen(wide, path) && check(DeleteFileW(wide));
}

bool os_is_folder(const char *path) {
    wchar_t wide[PATH_SIZE];
    const DWORD attributes = widen(wide, path) ? GetFileAttributesW(wide) : INVALID_FILE_ATTRIBUTES;
    return attributes != INVALID_FILE_ATTRIBUTES && attributes & FILE_ATTRIBUTE_DIRECTORY;
}

bool os_make_folder(const char *path) {
    wchar_t wide[PATH_SIZE];
    if (!widen(wide, path))
        return false;
    /* A drive or a server cannot be made, so only the last step's failure counts. */
    for (wchar_t *end = wide; (end = wcspbrk(end, L"/\\")); *end++ = L'\\') {
        *end = L'\0';
        CreateDirectoryW(wide, NULL);
    }
    return check(CreateDirectoryW(wide, NULL)) || os_is_folder(path);
}

void os_touch(const char *path) {
    FILETIME now;
    GetSystemTimeAsFileTime(&now);
    HANDLE file = open_file(path, FILE_WRITE_ATTRIBUTES, OPEN_EXISTING);
    if (file) {
        SetFileTime(file, NULL, NULL, &now);
        CloseHandle(file);
    }
}

static int64_t seconds_of(FILETIME time) {
    return ((uint64_t)time.dwHighDateTime << 32 | time.dwLowDateTime) / TICKS_PER_SECOND;
}

uint64_t os_file_stamp(const char *path) {
    wchar_t wide[PATH_SIZE];
    WIN32_FILE_ATTRIBUTE_DATA file;
    if (!widen(wide, path) || !check(GetFileAttributesExW(wide, GetFileExInfoStandard, &file)))
        return 0;
    const DWORD parts[] = {file.ftLastWriteTime.dwHighDateTime, file.ftLastWriteTime.dwLowDateTime,
                           file.ftCreationTime.dwLowDateTime, file.nFileSizeLow};
    uint64_t stamp = 0;
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        stamp = (stamp ^ parts[i]) * 0x9e3779b97f4a7c15;
    return stamp | 1;
}

static int by_name(const void *a, const void *b) {
    const WIN32_FIND_DATAW *first = a, *second = b;
    return wcscmp(first->cFileName, second->cFileName);
}

/* The caller frees `found`, even after a failure. */
static bool find_all(const wchar_t *pattern, WIN32_FIND_DATAW **found, size_t *count) {
    WIN32_FIND_DATAW next;
    HANDLE search = FindFirstFileW(pattern, &next);
    if (!check(search != INVALID_HANDLE_VALUE))
        return false;
    WIN32_FIND_DATAW *longer;
    while ((longer = realloc(*found, (*count + 1) * sizeof next))) {
        (*found = longer)[(*count)++] = next;
        if (!FindNextFileW(search, &next))
            break;
    }
    FindClose(search);
    return longer != NULL;
}

bool os_list_folder(const char *folder, void (*visit)(const FolderEntry *entry, void *user),
                    void *user) {
    char name[PATH_SIZE], path[PATH_SIZE];
    wchar_t pattern[PATH_SIZE];
    WIN32_FIND_DATAW *found = NULL;
    size_t count = 0;
    const bool listed =
        join(path, folder, "\\", "*") && widen(pattern, path) && find_all(pattern, &found, &count);
    if (listed)
        qsort(found, count, sizeof *found, by_name);
    FILETIME now;
    GetSystemTimeAsFileTime(&now);
    for (const WIN32_FIND_DATAW *file = found; listed && file < found + count; file++) {
        const uint64_t size = (uint64_t)file->nFileSizeHigh << 32 | file->nFileSizeLow;
        const int64_t age = seconds_of(now) - seconds_of(file->ftLastWriteTime);
        if (!(file->dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) &&
            WideCharToMultiByte(CP_UTF8, 0, file->cFileName, -1, name, PATH_SIZE, NULL, NULL) &&
            join(path, folder, "\\", name))
            visit(&(FolderEntry){name, path, size, age}, user);
    }
    free(found);
    return listed;
}

void *os_load_symbol(const char *path, const char *symbol, char *message, size_t capacity) {
    /* A relative name would be looked for on the system's path. */
    wchar_t wide[PATH_SIZE], absolute[PATH_SIZE];
    HMODULE library = widen(wide, path) && _wfullpath(absolute, wide, PATH_SIZE)
                          ? LoadLibraryExW(absolute, NULL, LOAD_WITH_ALTERED_SEARCH_PATH)
                          : NULL;
    void *found = library ? (void *)GetProcAddress(library, symbol) : NULL;
    if (!library)
        snprintf(message, capacity, "Windows cannot load it or a library that it needs (error %lu)",
                 GetLastError());
    else if (!found)
        snprintf(message, capacity, "it does not export %s", symbol);
    return found;
}
