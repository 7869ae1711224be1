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

/* The calling thread's. */
Lookahead *thread_lookahead(void);

/* Fetches one round. False if none is left. */
bool fetch_round(Lookahead *ahead);
