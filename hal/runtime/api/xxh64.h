/* XXH64, as its specification has it. */
#pragma once

#include <stdint.h>

uint64_t xxh64(const void *data, uint64_t size, uint64_t seed);
