#include <string.h>

#include "loops/loops.h"

/* Shorter rows are not worth a call of memcpy. */
enum { LONG_ROW_BYTES = 32 };

#define COPY(T)                                                                                    \
    for (int64_t row = 0; row < rows; row++) {                                                     \
        T *target = (T *)to + row * to_row;                                                        \
        const T *source = (const T *)from + row * from_row, first = *source;                       \
        if (from_column == 0 && to_column == 1 && columns >= 8)                                    \
            for (int64_t i = 0; i < columns; i++)                                                  \
                target[i] = first;                                                                 \
        else                                                                                       \
            for (int64_t i = 0; i < columns; i++)                                                  \
                target[i * to_column] = source[i * from_column];                                   \
    }

void copy_2d(int64_t size, int64_t rows, int64_t columns, void *to, int64_t to_row,
             int64_t to_column, const void *from, int64_t from_row, int64_t from_column) {
    if (columns == 0)
        return;
    if (to_column == 1 && from_column == 1 && columns * size >= LONG_ROW_BYTES) {
        for (int64_t row = 0; row < rows; row++)
            memcpy((char *)to + row * to_row * size, (const char *)from + row * from_row * size,
                   columns * size);
    } else if (size == 4) {
        COPY(uint32_t)
    } else if (size == 1) {
        COPY(uint8_t)
    } else if (size == 8) {
        COPY(uint64_t)
    } else {
        COPY(uint16_t)
    }
}

#define PICK(bytes)                                                                                \
    for (int64_t i = 0; i < count; i++)                                                            \
    memcpy((char *)to + i * bytes, (const char *)from + indices[i] * bytes, bytes)

void copy_gathered(int64_t bytes, int64_t count, void *to, const void *from,
                   const int64_t *indices) {
    if (bytes == 4)
        PICK(4);
    else if (bytes == 8)
        PICK(8);
    else if (bytes == 1)
        PICK(1);
    else
        PICK(bytes);
}
