/* Writes JSON. */
#include <stdarg.h>

#include "plugin/plugin.h"

static bool reserve(Writer *writer, size_t more) {
    if (!writer->failed && writer->size + more >= writer->capacity) {
        const size_t capacity = 2 * (writer->size + more) + 64;
        char *text = more < SIZE_MAX / 8 ? realloc(writer->text, capacity) : NULL;
        if (!(writer->failed = !text)) {
            writer->text = text;
            writer->capacity = capacity;
        }
    }
    return !writer->failed;
}

void put(Writer *writer, const char *format, ...) {
    va_list arguments, again;
    va_start(arguments, format);
    va_copy(again, arguments);
    const int length = vsnprintf(NULL, 0, format, arguments);
    if (reserve(writer, (size_t)length))
        writer->size += (size_t)vsprintf(writer->text + writer->size, format, again);
    va_end(again);
    va_end(arguments);
}

void put_bytes(Writer *writer, const void *data, size_t size) {
    static const char digits[] = "0123456789abcdef";
    if (!reserve(writer, 6 * size + 2))
        return;
    char *at = writer->text + writer->size;
    *at++ = '"';
    for (const uint8_t *byte = data; size--; byte++) {
        if (*byte >= ' ' && *byte < 0x7f && *byte != '"' && *byte != '\\') {
            *at++ = (char)*byte;
            continue;
        }
        memcpy(at, (char[]){'\\', 'u', '0', '0', digits[*byte >> 4], digits[*byte & 15]}, 6);
        at += 6;
    }
    memcpy(at, "\"", 2);
    writer->size = (size_t)(at + 1 - writer->text);
}

void put_text(Writer *writer, const char *text) {
    put_bytes(writer, text, text ? strlen(text) : 0);
}

void put_comma(Writer *writer) {
    if (writer->size && !strchr("[{", writer->text[writer->size - 1]))
        put(writer, ",");
}
