/* Mutations of whole words, which keep the rest of an encoded graph in place. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);

static int64_t other_than(int64_t word, unsigned *seed) {
    const int roll = rand_r(seed);
    switch (rand_r(seed) % 8) {
    case 0:
        return (int64_t)((UINT64_C(1) << roll % 64) - roll / 64 % 2);
    case 1:
        return (int64_t)(0 - (UINT64_C(1) << roll % 64));
    case 2:
        return roll % 300;
    case 3:
    case 4:
        return (int64_t)((uint64_t)word + roll % 5 - 2);
    default:
        return roll % 14 - 1;
    }
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
    const size_t count = size / sizeof(int64_t);
    if (!count || rand_r(&seed) % 4 == 0)
        return LLVMFuzzerMutate(data, size, most);
    int64_t old = 0;
    size_t chosen = 0;
    /* Most zeros say that a struct has no flaw, and the checks of those are soon covered. */
    for (int tries = 0; tries < 3 && !old; tries++)
        memcpy(&old, data + (chosen = rand_r(&seed) % count) * sizeof old, sizeof old);
    const int64_t new = other_than(old, &seed);
    /* A size stays plausible only if it changes in all the tensors that share it. */
    const int everywhere = old > 1 && rand_r(&seed) % 3 == 0;
    for (size_t i = 0; i < count; i++)
        if (i == chosen || (everywhere && !memcmp(data + i * sizeof old, &old, sizeof old)))
            memcpy(data + i * sizeof new, &new, sizeof new);
    return size;
}
