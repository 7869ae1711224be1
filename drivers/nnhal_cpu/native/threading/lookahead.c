#include "threading/lookahead.h"

static _Thread_local Lookahead own;

Lookahead *thread_lookahead(void) { return &own; }

bool fetch_round(Lookahead *ahead) {
    if (ahead->rounds <= 0)
        return false;
    ahead->rounds--;
    for (int i = 0; i < ahead->count; i++) {
        for (int64_t at = 0; at < ahead->streams[i].step; at += CACHE_LINE)
            __builtin_prefetch((const void *)(ahead->streams[i].next + at));
        ahead->streams[i].next += ahead->streams[i].step;
    }
    return true;
}
