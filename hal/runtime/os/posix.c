#include "os/os.h"

#include <sys/mman.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

enum { NS_PER_SECOND = 1000000000 };
/* As with glibc. The default of musl is 128 KB, and that of macOS 512 KB. */
enum { STACK_SIZE = 8 << 20 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint32_t generation = 1;

void os_lock(void) { pthread_mutex_lock(&lock); }

void os_unlock(void) { pthread_mutex_unlock(&lock); }

void os_condition_init(Condition *condition) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
#ifndef __APPLE__
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
#endif
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

void os_condition_destroy(Condition *condition) { pthread_cond_destroy(condition); }

static struct timespec timespec_of(int64_t ns) {
    return (struct timespec){ns / NS_PER_SECOND, ns % NS_PER_SECOND};
}

void os_wait(Condition *condition, int64_t until_ns) {
    if (!until_ns) {
        pthread_cond_wait(condition, &lock);
        return;
    }
#ifdef __APPLE__
    const int64_t now = os_now();
    const struct timespec left = timespec_of(until_ns > now ? until_ns - now : 0);
    pthread_cond_timedwait_relative_np(condition, &lock, &left);
#else
    const struct timespec until = timespec_of(until_ns);
    pthread_cond_timedwait(condition, &lock, &until);
#endif
}

void os_wake_one(Condition *condition) { pthread_cond_signal(condition); }

void os_wake_all(Condition *condition) { pthread_cond_broadcast(condition); }

int64_t os_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * NS_PER_SECOND + now.tv_nsec;
}

uint64_t os_entropy(void) {
    uint64_t bits;
    return getentropy(&bits, sizeof bits) ? (uint64_t)os_now() : bits;
}

void *os_zeroed_pages(size_t size) {
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return NULL;
#ifdef MADV_NOHUGEPAGE
    madvise(pages, size, MADV_NOHUGEPAGE);
#endif
    return pages;
}

void os_free_pages(void *pages, size_t size) { munmap(pages, size); }

bool os_start_thread(void *(*body)(void *)) {
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes))
        return false;
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_t thread;
    const bool started = !pthread_create(&thread, &attributes, body, NULL);
    pthread_attr_destroy(&attributes);
    return started;
}

uint32_t os_generation(void) { return generation; }

static void enter_child(void) {
    generation++;
    os_unlock();
}

__attribute__((constructor)) static void follow_forks(void) {
    pthread_atfork(os_lock, os_unlock, enter_child);
}
