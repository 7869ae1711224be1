/* SHA-256, by FIPS 180-4. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { SHA256_HEX_SIZE = 65 };

/* It starts as zeros. */
typedef struct Sha256 {
    uint32_t state[8];
    uint8_t block[64];
    uint64_t length;
} Sha256;

void sha256_add(Sha256 *hash, const void *data, size_t size);
void sha256_add_text(Sha256 *hash, const char *text);
/* In lower case, with a NUL. */
void sha256_finish(Sha256 *hash, char hex[SHA256_HEX_SIZE]);

/* Of a driver's library with these bytes, as `code_digest` in nnhal/driver/identity.py gives it. */
void sha256_of_library(const void *data, size_t size, char hex[SHA256_HEX_SIZE]);
