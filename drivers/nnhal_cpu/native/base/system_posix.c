#include <dlfcn.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/system.h"

/* As with glibc. The default of musl is 128 KB, and that of macOS 512 KB. */
enum { STACK_SIZE = 8 << 20 };

void *map_pages(size_t size) {
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return pages == MAP_FAILED ? NULL : pages;
}

void unmap_pages(void *pages, size_t size) { munmap(pages, size); }

void prefer_huge_pages(void *pages, size_t size) {
#ifdef MADV_HUGEPAGE
    madvise(pages, size, MADV_HUGEPAGE);
#endif
    (void)pages, (void)size;
}

void drop_pages(const void *data, size_t size) {
    const uintptr_t page = sysconf(_SC_PAGESIZE), start = (uintptr_t)data;
    const uintptr_t begin = start + -start % page, end = (start + size) / page * page;
    if (begin < end)
        madvise((void *)begin, end - begin, MADV_DONTNEED);
}

void *allocate_aligned(size_t alignment, size_t size) { return aligned_alloc(alignment, size); }

void free_aligned(void *data) { free(data); }

bool start_thread(pthread_t *thread, void *(*body)(void *), void *argument) {
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes))
        return false;
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    const bool started = !pthread_create(thread, &attributes, body, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pthread_attr_destroy(&attributes);
    return started;
}

void run_in_forked_child(void (*handler)(void)) { pthread_atfork(NULL, NULL, handler); }

void *load_library(const char *path, char *reason, size_t capacity) {
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        snprintf(reason, capacity, "%s", dlerror());
    return library;
}

void *find_symbol(void *library, const char *name) { return dlsym(library, name); }
