#include "api/sha256.h"

#include <stdio.h>
#include <string.h>

/* The fractions of the square roots, and of the cube roots, of the first primes. */
static const uint32_t initial[8] = {0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a,
                                    0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19};
static const uint32_t rounds[64] = {
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2};

static uint32_t rotate(uint32_t x, int bits) { return x >> bits | x << (32 - bits); }

static void compress(uint32_t *state, const uint8_t *block) {
    uint32_t w[64];
    for (int i = 0; i < 16; i++, block += 4)
        w[i] = (uint32_t)block[0] << 24 | block[1] << 16 | block[2] << 8 | block[3];
    for (int i = 16; i < 64; i++) {
        const uint32_t x = w[i - 15], y = w[i - 2];
        w[i] = w[i - 16] + (rotate(x, 7) ^ rotate(x, 18) ^ x >> 3) + w[i - 7] +
               (rotate(y, 17) ^ rotate(y, 19) ^ y >> 10);
    }
    uint32_t a = state[0], b = state[1], c = state[2], d = state[3];
    uint32_t e = state[4], f = state[5], g = state[6], h = state[7];
    for (int i = 0; i < 64; i++) {
        const uint32_t first = h + (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) +
                               ((e & f) ^ (~e & g)) + rounds[i] + w[i];
        const uint32_t second =
            (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
        h = g, g = f, f = e, e = d + first;
        d = c, c = b, b = a, a = first + second;
    }
    state[0] += a, state[1] += b, state[2] += c, state[3] += d;
    state[4] += e, state[5] += f, state[6] += g, state[7] += h;
}

void sha256_add(Sha256 *hash, const void *data, size_t size) {
    if (!hash->length)
        memcpy(hash->state, initial, sizeof initial);
    for (size_t done = 0, count; done < size; done += count) {
        const size_t used = hash->length % sizeof hash->block, room = sizeof hash->block - used;
        count = size - done < room ? size - done : room;
        memcpy(hash->block + used, (const char *)data + done, count);
        hash->length += count;
        if (count == room)
            compress(hash->state, hash->block);
    }
}

void sha256_add_text(Sha256 *hash, const char *text) { sha256_add(hash, text, strlen(text)); }

void sha256_finish(Sha256 *hash, char hex[SHA256_HEX_SIZE]) {
    const uint64_t bits = hash->length * 8;
    sha256_add(hash, "\x80", 1);
    while (hash->length % sizeof hash->block != sizeof hash->block - sizeof bits)
        sha256_add(hash, "", 1);
    for (int shift = 56; shift >= 0; shift -= 8)
        sha256_add(hash, &(uint8_t){(uint8_t)(bits >> shift)}, 1);
    for (int i = 0; i < SHA256_HEX_SIZE - 1; i++)
        hex[i] = "0123456789abcdef"[hash->state[i / 8] >> (28 - i % 8 * 4) & 15];
    hex[SHA256_HEX_SIZE - 1] = '\0';
}

void sha256_of_library(const void *data, size_t size, char hex[SHA256_HEX_SIZE]) {
    Sha256 inner = {0}, outer = {0};
    snprintf(hex, SHA256_HEX_SIZE, ". %llu\n", (unsigned long long)size);
    sha256_add_text(&inner, hex);
    sha256_add(&inner, data, size);
    sha256_finish(&inner, hex);
    sha256_add_text(&outer, hex);
    sha256_finish(&outer, hex);
}
