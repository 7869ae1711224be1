#include <malloc.h>
#include <stdio.h>
#include <windows.h>

#include "base/system.h"

enum { PATH_SIZE = 4096 };

void *map_pages(size_t size) {
    return VirtualAlloc(NULL, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void unmap_pages(void *pages, size_t size) {
    (void)size;
    VirtualFree(pages, 0, MEM_RELEASE);
}

/* Large pages take a privilege that applications do not have. */
void prefer_huge_pages(void *pages, size_t size) { (void)pages, (void)size; }

/* Unlocking pages that are not locked takes them out of the working set. */
void drop_pages(const void *data, size_t size) { VirtualUnlock((void *)data, size); }

void *allocate_aligned(size_t alignment, size_t size) { return _aligned_malloc(size, alignment); }

void free_aligned(void *data) { _aligned_free(data); }

bool start_thread(pthread_t *thread, void *(*body)(void *), void *argument) {
    return !pthread_create(thread, NULL, body, argument);
}

/* Windows has no fork. */
void run_in_forked_child(void (*handler)(void)) { (void)handler; }

void *load_library(const char *path, char *reason, size_t capacity) {
    wchar_t wide[PATH_SIZE];
    HMODULE library = MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, wide, PATH_SIZE)
                          ? LoadLibraryW(wide)
                          : NULL;
    if (!library)
        snprintf(reason, capacity, "%s: Windows error %lu", path, GetLastError());
    return library;
}

void *find_symbol(void *library, const char *name) { return (void *)GetProcAddress(library, name); }
