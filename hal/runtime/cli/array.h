/* Arrays in memory, and the two forms in which a user gives them. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "nnhal/nnhal.h"

enum { ARRAY_MAX_RANK = 64 };

/* Dense, row-major and in this machine's byte order. Free `data`. */
typedef struct Array {
    nnhal_dtype dtype;
    uint32_t rank;
    int64_t shape[ARRAY_MAX_RANK];
    void *data;
    size_t size;
} Array;

typedef struct ElementType {
    const char *name;
    char kind; /* NumPy's: b, i, u or f */
    uint8_t size;
} ElementType;

/* By nnhal_dtype. */
extern const ElementType element_types[NNHAL_BFLOAT16 + 1];

/* The functions that return text give NULL, or else why they have failed. */

/* Sets `size` from the type and the shape. */
const char *array_measure(Array *array);
/* The same, and then `data`. */
const char *array_allocate(Array *array);

/* Floats are rounded, and integers are cut to their low bits. */
void store_float(Array *array, size_t index, double value);
void store_integer(Array *array, size_t index, uint64_t value);
double load_float(nnhal_dtype dtype, const void *data, size_t index);
/* A signed one comes with its sign extended. */
uint64_t load_integer(nnhal_dtype dtype, const void *data, size_t index);

const char *npy_parse(const void *content, size_t size, Array *array);
bool npy_write(FILE *file, const Array *array);

/* A JSON number, or nested lists of them, each of which must fit `dtype`. */
const char *literal_parse(const char *text, nnhal_dtype dtype, Array *array);
