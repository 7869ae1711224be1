/* Memory that a thread will read in its next loop, and fetches while it waits for that loop.
 * Between the short loops of a decoder, the memory bus would otherwise stand still. */
#pragma once

#include "base/sizes.h"

enum { MOST_STREAMS = 16 };

typedef struct Stream {
    uintptr_t next;
    int64_t step;
} Stream;

/* Prefetching cannot fault, so these may outlive what they point to. */
typedef struct Lookahead {
    const void *source; /* whoever filled it in */
    int64_t rounds;     /* each takes a step of each stream */
    int count;
    Stream streams[MOST_STREAMS];
} Lookahead;

/* Takes lines over from other cores all at once, where stores would take them one by one. */
static inline void prefetch_for_writing(const void *start, int64_t bytes) {
    const uintptr_t end = (uintptr_t)start + bytes;
    for (uintptr_t at = (uintptr_t)start / CACHE_LINE * CACHE_LINE; at < end; at += CACHE_LINE) {
#ifdef __x86_64__
        __asm__("prefetchw (%0)" ::"r"(at));
#else
        __builtin_prefetch((const void *)at, 1);
#endif
    }
}

/* The calling thread's. */
Lookahead *thread_lookahead(void);

/* Fetches one round. False if none is left. */
bool fetch_round(Lookahead *ahead);
