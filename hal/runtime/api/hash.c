#include "api/hash.h"

#include <string.h>

void key_add(Key *key, const void *data, uint64_t size) {
    for (int i = 0; i < 2; i++)
        key->halves[i] = xxh64(data, size, key->halves[i] + i);
}

void key_add_text(Key *key, const char *text) { key_add(key, text, strlen(text)); }

void key_add_number(Key *key, uint64_t number) { key_add(key, &number, sizeof number); }
