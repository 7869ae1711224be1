/* A 64-bit digest that tells honest data apart. It is no defence against forgery. */
#pragma once

#include <string.h>

#include "base/sizes.h"

static inline uint64_t digest_word(uint64_t digest, uint64_t word) {
    digest = (digest ^ word) * 0x9e3779b97f4a7c15u;
    return digest ^ digest >> 29;
}

static inline uint64_t digest_bytes(uint64_t digest, const void *data, uint64_t size) {
    const uint8_t *bytes = data;
    uint64_t word, tail = size;
    for (; size >= sizeof word; size -= sizeof word, bytes += sizeof word) {
        memcpy(&word, bytes, sizeof word);
        digest = digest_word(digest, word);
    }
    for (; size > 0; size--)
        tail = tail << 8 | *bytes++;
    return digest_word(digest, tail);
}

static inline uint64_t digest_text(uint64_t digest, const char *text) {
    return digest_bytes(digest, text, strlen(text));
}
