#include "os/files.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

const char os_path_separator = ':', os_library_suffix[] = ".so";

static bool join(char *path, const char *first, const char *between, const char *second) {
    if (snprintf(path, PATH_MAX, "%s%s%s", first, between, second) < PATH_MAX)
        return true;
    errno = ENAMETOOLONG;
    return false;
}

static bool write_all(int file, const char *data, uint64_t size) {
    while (size) {
        const ssize_t written = write(file, data, size < 1 << 30 ? size : 1 << 30);
        if (written < 0 && errno != EINTR)
            return false;
        data += written > 0 ? written : 0;
        size -= written > 0 ? written : 0;
    }
    return true;
}

bool os_write_file(const char *path, const void *data, uint64_t size) {
    char partial[PATH_MAX];
    const int file = join(partial, path, ".", "XXXXXX") ? mkstemp(partial) : -1;
    if (file < 0)
        return false;
    const bool written = write_all(file, data, size);
    if (!close(file) && written && !rename(partial, path))
        return true;
    const int reason = errno;
    unlink(partial);
    errno = reason;
    return false;
}

bool os_remove_file(const char *path) { return !unlink(path); }

bool os_is_folder(const char *path) {
    struct stat status;
    return !stat(path, &status) && S_ISDIR(status.st_mode);
}

bool os_make_folder(const char *path) {
    char part[PATH_MAX];
    if (!join(part, path, "/", ""))
        return false;
    for (char *slash = part; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        if (!os_is_folder(part) && mkdir(part, 0777) && errno != EEXIST)
            return false;
    }
    return true;
}

uint64_t os_file_stamp(const char *path) {
    struct stat status;
    if (stat(path, &status))
        return 0;
#ifdef __APPLE__
    const struct timespec written = status.st_mtimespec;
#else
    const struct timespec written = status.st_mtim;
#endif
    const uint64_t facts[] = {status.st_dev, status.st_ino, status.st_size, written.tv_sec,
                              written.tv_nsec};
    uint64_t stamp = 0;
    for (size_t i = 0; i < sizeof facts / sizeof *facts; i++)
        stamp = (stamp + facts[i]) * 0x9e3779b97f4a7c15;
    return stamp ? stamp : 1;
}

void os_touch(const char *path) { utimensat(AT_FDCWD, path, NULL, 0); }

bool os_list_folder(const char *folder, void (*visit)(const FolderEntry *entry, void *user),
                    void *user) {
    struct dirent **names;
    const int count = scandir(folder, &names, NULL, alphasort);
    if (count < 0)
        return false;
    const time_t now = time(NULL);
    for (int i = 0; i < count; i++) {
        char path[PATH_MAX];
        struct stat status;
        if (join(path, folder, "/", names[i]->d_name) && !stat(path, &status) &&
            S_ISREG(status.st_mode))
            visit(&(FolderEntry){names[i]->d_name, path, status.st_size, now - status.st_mtime},
                  user);
        free(names[i]);
    }
    free(names);
    return true;
}

void *os_load_symbol(const char *path, const char *symbol, char *message, size_t capacity) {
    /* A name with no slash would be looked for on the system's path. */
    char located[PATH_MAX] = "";
    join(located, strchr(path, '/') ? "" : "./", "", path);
    void *library = dlopen(located, RTLD_NOW | RTLD_LOCAL);
    void *found = library ? dlsym(library, symbol) : NULL;
    if (!found) {
        const char *reason = dlerror();
        snprintf(message, capacity, "%s", reason ? reason : "it cannot be loaded");
    }
    return found;
}
