#include "api/xxh64.h"

#include <string.h>

static const uint64_t primes[] = {0x9e3779b185ebca87u, 0xc2b2ae3d27d4eb4fu, 0x165667b19e3779f9u,
                                  0x85ebca77c2b2ae63u, 0x27d4eb2f165667c5u};

static uint64_t rotate(uint64_t x, int bits) { return x << bits | x >> (64 - bits); }

static uint64_t load(const uint8_t *at, size_t size) {
    uint64_t lane = 0;
    memcpy(&lane, at, size);
    return lane;
}

static uint64_t mix(uint64_t sum, uint64_t lane) {
    return rotate(sum + lane * primes[1], 31) * primes[0];
}

static uint64_t hash_stripes(const uint8_t *at, uint64_t count, uint64_t seed) {
    uint64_t a = seed + primes[0] + primes[1], b = seed + primes[1], c = seed, d = seed - primes[0];
    for (; count; count--, at += 32) {
        a = mix(a, load(at, 8));
        b = mix(b, load(at + 8, 8));
        c = mix(c, load(at + 16, 8));
        d = mix(d, load(at + 24, 8));
    }
    const uint64_t sums[] = {a, b, c, d};
    uint64_t hash = rotate(a, 1) + rotate(b, 7) + rotate(c, 12) + rotate(d, 18);
    for (int i = 0; i < 4; i++)
        hash = (hash ^ mix(0, sums[i])) * primes[0] + primes[3];
    return hash;
}

uint64_t xxh64(const void *data, uint64_t size, uint64_t seed) {
    const uint8_t *bytes = data;
    uint64_t hash = (size >= 32 ? hash_stripes(bytes, size / 32, seed) : seed + primes[4]) + size;
    uint64_t at = size - size % 32;
    for (; size - at >= 8; at += 8)
        hash = rotate(hash ^ mix(0, load(bytes + at, 8)), 27) * primes[0] + primes[3];
    for (; size - at >= 4; at += 4)
        hash = rotate(hash ^ load(bytes + at, 4) * primes[0], 23) * primes[1] + primes[2];
    for (; at < size; at++)
        hash = rotate(hash ^ bytes[at] * primes[4], 11) * primes[0];
    hash = (hash ^ hash >> 33) * primes[1];
    hash = (hash ^ hash >> 29) * primes[2];
    return hash ^ hash >> 32;
}
