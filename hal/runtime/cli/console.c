/* Messages and exit statuses, and text that stays text in a terminal and in JSON. */
#include <errno.h>
#include <stdarg.h>

#include "cli.h"

enum { BAD_INPUT = 2, NOT_UTF8 = 0xfffd };

/* Moves past one character, or past one byte that is not UTF-8. */
static uint32_t next_character(const char **text) {
    static const uint32_t least[] = {0, 0x80, 0x800, 0x10000};
    const uint8_t *bytes = (const uint8_t *)(*text)++;
    if (*bytes < 0x80)
        return *bytes;
    if (*bytes < 0xc0 || *bytes >= 0xf8)
        return NOT_UTF8;
    const int more = 1 + (*bytes >= 0xe0) + (*bytes >= 0xf0);
    uint32_t code = *bytes & 0x3fu >> more;
    for (int i = 1; i <= more; i++) {
        if (bytes[i] >> 6 != 2)
            return NOT_UTF8;
        code = code << 6 | (bytes[i] & 0x3f);
    }
    if (code < least[more] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff))
        return NOT_UTF8;
    *text += more;
    return code;
}

/* Control characters, and those that reorder or break a line. */
static bool needs_escape(uint32_t code) {
    return code < 0x20 || (code >= 0x7f && code <= 0x9f) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069) || code == NOT_UTF8;
}

void print_text(FILE *stream, const char *text) {
    for (const char *start; *(start = text);) {
        const uint32_t code = next_character(&text);
        if (needs_escape(code) && code != '\n' && code != '\t')
            fprintf(stream, code < 0x100 ? "\\x%02x" : "\\u%04x", (unsigned)code);
        else
            fwrite(start, 1, (size_t)(text - start), stream);
    }
}

void print_json_string(const char *text) {
    putchar('"');
    for (const char *start; *(start = text);) {
        const uint32_t code = next_character(&text);
        if (needs_escape(code) || code == '"' || code == '\\')
            printf("\\u%04x", (unsigned)code);
        else
            fwrite(start, 1, (size_t)(text - start), stdout);
    }
    putchar('"');
}

void print_shape(FILE *stream, const int64_t *shape, uint32_t rank) {
    fputc('[', stream);
    for (uint32_t axis = 0; axis < rank; axis++)
        fprintf(stream, "%s%" PRId64, axis ? ", " : "", shape[axis]);
    fputc(']', stream);
}

_Noreturn void fail(const char *format, ...) {
    char message[8192];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fputs("nnhal-run: ", stderr);
    print_text(stderr, message);
    fputc('\n', stderr);
    exit(BAD_INPUT);
}

void check(nnhal_status status) {
    if (status != NNHAL_OK)
        fail("%s", nnhal_last_message());
}

void *allocate(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    if (!memory)
        fail("out of memory");
    return memory;
}

char *copy_text(const char *text, size_t length) {
    return memcpy(allocate(length + 1, 1), text, length);
}

int finish_printing(void) {
    /* A reader such as `head` may have had enough. */
    if ((fflush(stdout) || ferror(stdout)) && errno != EPIPE)
        fail("cannot write to the standard output: %s", strerror(errno));
    return EXIT_SUCCESS;
}
