#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/files.h"

enum { ALIGNMENT = 64 };

static Snapshot *allocate(uint64_t size) {
    Snapshot *snapshot = size < SIZE_MAX / 2 ? malloc(sizeof *snapshot + ALIGNMENT + size) : NULL;
    if (!snapshot) {
        errno = ENOMEM;
        return NULL;
    }
    char *start = (char *)(snapshot + 1);
    *snapshot = (Snapshot){start + -(uintptr_t)start % ALIGNMENT, size, false};
    return snapshot;
}

Snapshot *os_snapshot_of_memory(const void *data, uint64_t size) {
    Snapshot *snapshot = allocate(size);
    if (snapshot)
        memcpy((void *)snapshot->data, data, size);
    return snapshot;
}

static Snapshot *read_all(int file) {
    struct stat status;
    if (fstat(file, &status))
        return NULL;
    if (!S_ISREG(status.st_mode)) {
        errno = S_ISDIR(status.st_mode) ? EISDIR : ESPIPE;
        return NULL;
    }
    Snapshot *snapshot = allocate(status.st_size);
    for (uint64_t done = 0; snapshot && done < snapshot->size;) {
        const uint64_t left = snapshot->size - done;
        const ssize_t count =
            read(file, (char *)snapshot->data + done, left < 1 << 30 ? left : 1 << 30);
        if (count > 0) {
            done += count;
        } else if (!count) {
            snapshot->size = done;
        } else if (errno != EINTR) {
            free(snapshot);
            return NULL;
        }
    }
    return snapshot;
}

Snapshot *os_snapshot(const char *path) {
    /* A pipe in a file's place must not make the reader wait. */
    const int file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (file < 0)
        return NULL;
    Snapshot *snapshot = read_all(file);
    const int reason = errno;
    close(file);
    errno = reason;
    return snapshot;
}

bool os_snapshot_intact(const Snapshot *snapshot) { return snapshot != NULL; }

bool os_snapshots_intact(void) { return true; }

void os_snapshot_release(Snapshot *snapshot) { free(snapshot); }
