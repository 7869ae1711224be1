/* The keys of cache entries. */
#pragma once

#include "api/xxh64.h"

/* Of all that a cache entry depends on. */
typedef struct Key {
    uint64_t halves[2];
} Key;
void key_add(Key *key, const void *data, uint64_t size);
void key_add_text(Key *key, const char *text);
void key_add_number(Key *key, uint64_t number);
