/* Visits the elements of several strided operands of one shape, in two-dimensional tiles. */
#pragma once

#include "operators/operator.h"

enum { MAX_OPERANDS = 4 };

/* The last two axes are the tiles' rows and columns. */
typedef struct Iterator {
    int rank, operands;
    int64_t shape[MAX_RANK], strides[MAX_OPERANDS][MAX_RANK];
    int64_t tile_columns;
} Iterator;

/* `offsets` has each operand's first element in the tile. */
typedef void Visitor(const void *argument, const Iterator *iterator, const int64_t *offsets,
                     int64_t rows, int64_t columns);

/* Takes an iterator whose operands and strides are set, and merges axes wherever all of them allow.
 */
void coalesce_axes(Iterator *iterator, int rank, const int64_t *shape);
/* `cost` is in cycles for 16 elements. */
void for_each_tile(const Iterator *iterator, int threads, int64_t cost, Visitor *visitor,
                   const void *argument);

static inline int64_t row_stride(const Iterator *iterator, int operand) {
    return iterator->strides[operand][iterator->rank - 2];
}

static inline int64_t column_stride(const Iterator *iterator, int operand) {
    return iterator->strides[operand][iterator->rank - 1];
}

/* Up to so many bytes, a dense copy takes less time than planning its tiles. */
enum { SHORT_COPY = 4096 };

/* Copies elements of `size` bytes. NULL strides are dense. */
void copy_strided(const Call *call, int64_t size, int rank, const int64_t *shape, void *to,
                  const int64_t *to_strides, const void *from, const int64_t *from_strides);
