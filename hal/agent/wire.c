#include "wire.h"

#include <stdlib.h>
#include <string.h>

static const char *take(Reader *reader, uint64_t size) {
    const uint64_t padded = size + -size % 8;
    reader->malformed |= size > reader->rest.size || padded > reader->rest.size;
    if (reader->malformed)
        return NULL;
    const char *start = reader->rest.data;
    reader->rest = (Bytes){start + padded, reader->rest.size - padded};
    return start;
}

uint64_t read_word(Reader *reader) {
    uint64_t word = 0;
    const char *start = take(reader, sizeof word);
    if (start)
        memcpy(&word, start, sizeof word);
    return word;
}

Bytes read_bytes(Reader *reader) {
    const uint64_t size = read_word(reader);
    const char *start = take(reader, size);
    return start ? (Bytes){start, size} : (Bytes){"", 0};
}

const char *read_text(Reader *reader) {
    const Bytes text = read_bytes(reader);
    reader->malformed |= !text.size || text.data[text.size - 1];
    return reader->malformed ? "" : text.data;
}

uint32_t read_count(Reader *reader) {
    const uint64_t count = read_word(reader);
    reader->malformed |= count > reader->rest.size / 8 || count > UINT32_MAX;
    return reader->malformed ? 0 : (uint32_t)count;
}

static void append(Writer *writer, const void *data, uint64_t size) {
    writer->out_of_memory |= size > SIZE_MAX / 4 || writer->size > SIZE_MAX / 4;
    if (writer->out_of_memory || !size)
        return;
    const size_t end = writer->size + size + -size % 8;
    if (end > writer->capacity) {
        const size_t capacity = end + end / 4 + 256;
        char *grown = realloc(writer->data, capacity);
        if ((writer->out_of_memory = !grown))
            return;
        writer->data = grown;
        writer->capacity = capacity;
    }
    memset(writer->data + end - 8, 0, 8);
    memcpy(writer->data + writer->size, data, size);
    writer->size = end;
}

void write_word(Writer *writer, uint64_t word) { append(writer, &word, sizeof word); }

void write_bytes(Writer *writer, const void *data, uint64_t size) {
    write_word(writer, size);
    append(writer, data, size);
}

void write_text(Writer *writer, const char *text) {
    write_bytes(writer, text ? text : "", text ? strlen(text) + 1 : 1);
}
