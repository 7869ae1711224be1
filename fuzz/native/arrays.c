/* libFuzzer's entry for what `nnhal-run` parses: a .npy file, or a literal of each type. What it
 * accepts must come back unchanged from the .npy file that it writes. */
#include <stdlib.h>
#include <string.h>

#include "cli/array.h"

static void write_and_read(Array *array) {
    char *content;
    size_t size;
    Array again;
    FILE *file = open_memstream(&content, &size);
    if (!npy_write(file, array) || fclose(file) || npy_parse(content, size, &again) ||
        again.dtype != array->dtype || again.rank != array->rank || again.size != array->size ||
        memcmp(again.shape, array->shape, array->rank * sizeof *array->shape) ||
        memcmp(again.data, array->data, array->size))
        abort();
    free(content);
    free(again.data);
    free(array->data);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Array array;
    if (!npy_parse(data, size, &array))
        write_and_read(&array);
    char *text = strndup((const char *)data, size);
    for (nnhal_dtype dtype = NNHAL_BOOL; dtype <= NNHAL_BFLOAT16; dtype++)
        if (!literal_parse(text, dtype, &array))
            write_and_read(&array);
    free(text);
    return 0;
}
