/* What the driver asks of the operating system, beyond POSIX threads and clocks. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

/* Zeroed memory, or NULL. */
void *map_pages(size_t size);
void unmap_pages(void *pages, size_t size);
void prefer_huge_pages(void *pages, size_t size);
/* Gives back the whole pages of this part of a mapped file. Reading brings them in again. */
void drop_pages(const void *data, size_t size);

void *allocate_aligned(size_t alignment, size_t size);
void free_aligned(void *data);

/* Signals stay with the application's own threads. */
bool start_thread(pthread_t *thread, void *(*body)(void *), void *argument);
void run_in_forked_child(void (*handler)(void));

/* The library stays loaded for good. NULL, with the reason in `reason`, if it cannot be loaded. */
void *load_library(const char *path, char *reason, size_t capacity);
void *find_symbol(void *library, const char *name);
