/* Copies of files, in memory or in a temporary file. */
#define _GNU_SOURCE
#include "os/posix_snapshots.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#endif

enum { ALIGNMENT = 64, SMALL_BYTES = 4 << 20, MOST_AT_ONCE = 1 << 30 };

static size_t next_part(size_t left) { return left < MOST_AT_ONCE ? left : MOST_AT_ONCE; }

static void close_quietly(int file) {
    const int reason = errno;
    close(file);
    errno = reason;
}

/* How many bytes there were, or -1. */
static int64_t read_into(char *data, int file, size_t size) {
    size_t done = 0;
    for (ssize_t count = 1; count && done < size; done += count > 0 ? count : 0)
        if ((count = pread(file, data + done, next_part(size - done), done)) < 0 && errno != EINTR)
            return -1;
    return done;
}

#ifdef __linux__
static bool copy_file(int copy, int file, size_t size) {
    /* FICLONE, whose header a toolchain for musl need not have. */
    const bool cloned = !ioctl(copy, _IOW(0x94, 9, int), file);
    off_t done = 0;
    for (ssize_t count = !cloned; count && (size_t)done < size;)
        if ((count = sendfile(copy, file, &done, next_part(size - done))) < 0 && errno != EINTR)
            return false;
    return !ftruncate(copy, size);
}

static void *map_temporary_copy(int file, size_t size) {
    /* /tmp is often in memory. */
    const char *folder = getenv("TMPDIR");
    char path[4096];
    snprintf(path, sizeof path, "%s/nnhal-XXXXXX", folder && *folder ? folder : "/var/tmp");
    const int copy = mkostemp(path, O_CLOEXEC);
    if (copy < 0)
        return NULL;
    void *data = !unlink(path) && copy_file(copy, file, size)
                     ? mmap(NULL, size, PROT_READ, MAP_SHARED, copy, 0)
                     : MAP_FAILED;
    close(copy);
    return data == MAP_FAILED ? NULL : data;
}

void *map_private_copy(int file, size_t size) {
    void *data = map_temporary_copy(file, size);
    if (data)
        return data;
    /* Shared, since MADV_DONTNEED would turn private pages into zeros. */
    data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED)
        return NULL;
    if (read_into(data, file, size) >= 0 && !mprotect(data, size, PROT_READ))
        return data;
    munmap(data, size);
    return NULL;
}

static Snapshot *copy_to_file(int file, size_t size) {
    Snapshot *snapshot = malloc(sizeof *snapshot);
    const void *data = snapshot ? map_temporary_copy(file, size) : NULL;
    if (!data) {
        free(snapshot);
        return NULL;
    }
    *snapshot = (Snapshot){data, size, true};
    return snapshot;
}

void os_snapshot_drop_pages(const Snapshot *snapshot, const void *data, uint64_t size) {
    const uintptr_t offset = (uintptr_t)data - (uintptr_t)snapshot->data;
    const uintptr_t before = offset % sysconf(_SC_PAGESIZE);
    /* Locked memory cannot be released, and is none the worse for it. */
    if (snapshot->mapped && offset <= snapshot->size && size <= snapshot->size - offset)
        madvise((char *)data - before, before + size, MADV_DONTNEED);
}
#else
static Snapshot *copy_to_file(int file, size_t size) {
    (void)file, (void)size;
    return NULL;
}

void os_snapshot_drop_pages(const Snapshot *snapshot, const void *data, uint64_t size) {
    (void)snapshot, (void)data, (void)size;
}
#endif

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

static Snapshot *copy_to_memory(int file, size_t size) {
    Snapshot *snapshot = allocate(size);
    const int64_t count = snapshot ? read_into((char *)snapshot->data, file, size) : -1;
    if (count < 0) {
        free(snapshot);
        return NULL;
    }
    snapshot->size = count;
    return snapshot;
}

static bool measure(int file, size_t *size) {
    struct stat status;
    if (fstat(file, &status))
        return false;
    *size = status.st_size;
    errno = S_ISDIR(status.st_mode) ? EISDIR : S_ISREG(status.st_mode) ? ENOMEM : ESPIPE;
    return S_ISREG(status.st_mode) && (uint64_t)status.st_size < SIZE_MAX / 2;
}

/* A pipe in a file's place must not make the reader wait. */
static int open_file(const char *path) { return open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC); }

Snapshot *os_snapshot(const char *path) {
    const int file = open_file(path);
    if (file < 0)
        return NULL;
    size_t size;
    const bool measured = measure(file, &size);
    Snapshot *snapshot = measured && size > SMALL_BYTES ? lease_take(file) : NULL;
    if (snapshot)
        return snapshot;
    snapshot = measured ? copy_to_memory(file, size) : NULL;
    close_quietly(file);
    return snapshot;
}

/* A lease belongs to an open file, which the caller's descriptor may share with other processes. */
static Snapshot *lease_anew(int shared) {
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", shared);
    const int file = open_file(path);
    Snapshot *snapshot = file >= 0 ? lease_take(file) : NULL;
    if (file >= 0 && !snapshot)
        close(file);
    return snapshot;
}

Snapshot *os_snapshot_of_descriptor(int file, bool may_lease) {
    size_t size;
    if (!measure(file, &size))
        return NULL;
    Snapshot *snapshot = size > SMALL_BYTES && may_lease ? lease_anew(file) : NULL;
    if (size > SMALL_BYTES && !snapshot)
        snapshot = copy_to_file(file, size);
    return snapshot ? snapshot : copy_to_memory(file, size);
}

void os_snapshot_release(Snapshot *snapshot) {
    if (snapshot && snapshot->mapped) {
        if (lease_release(snapshot))
            return;
        munmap((void *)snapshot->data, snapshot->size);
    }
    free(snapshot);
}
