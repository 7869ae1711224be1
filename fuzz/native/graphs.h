/* A fuzzer's input as the structs of the driver ABI. `fuzz/seeds/flat.py` writes this encoding.
 *
 * The input is a list of 64-bit words, and reads as zeros past its end. Each struct and array gets
 * an allocation of its exact size, so ASan sees a driver that reads past one. */
#pragma once

#include <stdbool.h>

#include "nnhal/driver.h"

/* Larger tensors are described to the driver, but get no memory. */
enum { MOST_BYTES = 1 << 20, MOST_AXES = 40 };

typedef struct Input {
    const uint8_t *data;
    size_t size;
    struct Allocation *allocations;
} Input;

int64_t next_word(Input *input);
/* Zeroed, and alive until `release_input`. */
void *allocate(Input *input, size_t size);
void release_input(Input *input);

nnhal_graph *read_graph(Input *input);
/* -1 for a tensor that is malformed, or larger than MOST_BYTES. */
int64_t size_in_bytes(const nnhal_tensor *tensor);
/* Elements for `tensor` that follow from `seed`: small numbers, or any bits if it is odd. */
void *made_up_data(Input *input, const nnhal_tensor *tensor, uint64_t seed);
