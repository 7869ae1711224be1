/* Maps a file itself, and copies it only if somebody is about to write it.
 *
 * Linux holds back whoever opens a leased file for writing, and signals the holder. A thread here
 * then puts a copy under the same addresses, and gives the lease up. The signal goes to that thread
 * alone, which waits for it: the application's handlers and masks stay as they are. */
#define _GNU_SOURCE
#include <signal.h>

#include "os/posix_snapshots.h"

#if defined(__linux__) && defined(SIGSTKFLT)
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "os/os.h"

/* Linux has no use for this one, so the thread takes none that was meant for the application. */
enum { LEASE_SIGNAL = SIGSTKFLT };
/* Linux waits for the holder for lease-break-time, a whole number of seconds: 45 by default. */
enum { RECHECK_NS = 500000000 };

typedef struct Lease {
    Snapshot snapshot;
    int file; /* -1 once a copy has taken its place */
    struct timespec changed;
    bool spoiled;
    struct Lease *next;
} Lease;

/* Not the runtime's lock, since it is held during a copy. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Lease *leases;
static pid_t watcher;
static sem_t started;
static atomic_int held, spoiled;
static _Atomic int64_t checked_ns;

static void spoil(Lease *lease) {
    spoiled += !lease->spoiled;
    lease->spoiled = true;
}

static void close_file(Lease *lease) {
    close(lease->file);
    lease->file = -1;
    held--;
}

/* In one step, so other threads may go on reading. */
static bool replace_with_copy(Lease *lease) {
    const size_t size = lease->snapshot.size;
    void *copy = map_private_copy(lease->file, size), *place = (void *)lease->snapshot.data;
    if (!copy)
        return false;
    if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, place) != place) {
        munmap(copy, size);
        return false;
    }
    /* The lease is gone already if the process was stopped for longer than Linux waits. */
    struct stat status;
    if (fcntl(lease->file, F_SETLEASE, F_UNLCK) &&
        (fstat(lease->file, &status) || status.st_ctim.tv_sec != lease->changed.tv_sec ||
         status.st_ctim.tv_nsec != lease->changed.tv_nsec))
        spoil(lease);
    close_file(lease);
    return true;
}

static void yield_to_writers(void) {
    pthread_mutex_lock(&lock);
    const int64_t start = os_now();
    /* With no room for a copy, the lease still holds the writer back for the runs under way. */
    for (Lease *lease = leases; lease; lease = lease->next)
        if (lease->file >= 0 && !lease->spoiled && fcntl(lease->file, F_GETLEASE) != F_RDLCK &&
            !replace_with_copy(lease))
            spoil(lease);
    checked_ns = start;
    pthread_mutex_unlock(&lock);
}

static void *watch(void *unused) {
    sigset_t awaited;
    sigemptyset(&awaited);
    sigaddset(&awaited, LEASE_SIGNAL);
    pthread_setname_np(pthread_self(), "nnhal-leases");
    watcher = (pid_t)syscall(SYS_gettid);
    sem_post(&started);
    for (;;)
        if (sigwaitinfo(&awaited, NULL) > 0)
            yield_to_writers();
    return unused;
}

/* The child would have the mappings, but not the thread. */
static void before_fork(void) {
    pthread_mutex_lock(&lock);
    for (Lease *lease = leases; lease; lease = lease->next)
        if (lease->file >= 0)
            replace_with_copy(lease);
}

static void in_parent(void) { pthread_mutex_unlock(&lock); }

static void in_child(void) {
    watcher = 0;
    for (Lease *lease = leases; lease; lease = lease->next)
        if (lease->file >= 0) {
            spoil(lease);
            close_file(lease);
        }
    pthread_mutex_unlock(&lock);
}

static bool follows_forks;

__attribute__((constructor)) static void follow_forks(void) {
    follows_forks = !pthread_atfork(before_fork, in_parent, in_child);
}

static bool start_watcher(void) {
    sigset_t all, own;
    sigfillset(&all);
    sem_init(&started, 0, 0);
    pthread_sigmask(SIG_SETMASK, &all, &own);
    const bool running = os_start_thread(watch);
    while (running && sem_wait(&started))
        continue;
    pthread_sigmask(SIG_SETMASK, &own, NULL);
    return running;
}

/* A lease does not hold back a writer on another machine, or behind FUSE. */
static bool is_local(int file) {
    static const uint32_t kinds[] = {0xef53 /* ext4 */,         0x58465342 /* XFS */,
                                     0x9123683e /* Btrfs */,    0xf2f52010 /* F2FS */,
                                     0x2fc12fc1 /* ZFS */,      0x01021994 /* tmpfs */,
                                     0x794c7630 /* overlay */,  0x73717368 /* SquashFS */,
                                     0xe0f5e1e2 /* EROFS */,    0x24051905 /* UBIFS */,
                                     0x4d44 /* FAT */,          0x2011bab0 /* exFAT */,
                                     0xca451a4e /* bcachefs */, 0x858458f6 /* ramfs */};
    struct statfs status;
    if (fstatfs(file, &status))
        return false;
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
        if ((uint32_t)status.f_type == kinds[i])
            return true;
    return false;
}

static bool map_leased(Lease *lease, int file) {
    struct stat status;
    if (!(watcher || start_watcher()) || fcntl(file, F_SETSIG, LEASE_SIGNAL) ||
        fcntl(file, F_SETOWN_EX, &(struct f_owner_ex){F_OWNER_TID, watcher}) ||
        fcntl(file, F_SETLEASE, F_RDLCK))
        return false;
    const void *data = fstat(file, &status) || (uint64_t)status.st_size > SIZE_MAX
                           ? MAP_FAILED
                           : mmap(NULL, status.st_size, PROT_READ, MAP_SHARED, file, 0);
    if (data == MAP_FAILED) {
        fcntl(file, F_SETLEASE, F_UNLCK);
        return false;
    }
    *lease = (Lease){{data, status.st_size, true}, file, status.st_ctim, false, leases};
    leases = lease;
    held++;
    return true;
}

Snapshot *lease_take(int file) {
    Lease *lease = follows_forks && is_local(file) ? malloc(sizeof *lease) : NULL;
    if (!lease)
        return NULL;
    pthread_mutex_lock(&lock);
    const bool taken = map_leased(lease, file);
    pthread_mutex_unlock(&lock);
    if (!taken)
        free(lease);
    return taken ? &lease->snapshot : NULL;
}

static Lease **link_to(const Snapshot *snapshot) {
    Lease **link = &leases;
    while (*link && &(*link)->snapshot != snapshot)
        link = &(*link)->next;
    return link;
}

bool lease_release(Snapshot *snapshot) {
    pthread_mutex_lock(&lock);
    Lease **link = link_to(snapshot), *lease = *link;
    const bool found = lease != NULL;
    if (found) {
        *link = lease->next;
        spoiled -= lease->spoiled;
        munmap((void *)snapshot->data, snapshot->size);
        if (lease->file >= 0) {
            fcntl(lease->file, F_SETLEASE, F_UNLCK);
            close_file(lease);
        }
        free(lease);
    }
    pthread_mutex_unlock(&lock);
    return found;
}

bool os_snapshots_intact(void) {
    /* When a stopped process goes on, the caller may be quicker than the thread. */
    if (held && os_now() - checked_ns > RECHECK_NS)
        yield_to_writers();
    return !spoiled;
}

bool os_snapshot_intact(const Snapshot *snapshot) {
    if (os_snapshots_intact())
        return true;
    pthread_mutex_lock(&lock);
    const Lease *lease = *link_to(snapshot);
    const bool intact = !lease || !lease->spoiled;
    pthread_mutex_unlock(&lock);
    return intact;
}
#else
Snapshot *lease_take(int file) {
    (void)file;
    return NULL;
}

bool lease_release(Snapshot *snapshot) {
    (void)snapshot;
    return false;
}

bool os_snapshots_intact(void) { return true; }

bool os_snapshot_intact(const Snapshot *snapshot) { return snapshot != NULL; }
#endif
