/* What the host and the agent say to each other. nnhal/driver/remote/wire.py is the other end.
 *
 * A frame is a header and a body of fields. A field is a little-endian word of 64 bits, or a word
 * that counts the bytes which follow, padded to 8. Text is bytes that end with a NUL.
 *
 * A request lists commands: each a name, and its arguments as bytes. The reply has the same tag,
 * and for each command its status, the operation at fault, a message, and its results as bytes.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FRAME_MAGIC "\x89nnhal\x1a\xfe"

enum { PROTOCOL_VERSION = 1 };

/* The greeting has the version and each value of a byte. The obituary has how the process that held
 * the driver ended, and the last that it printed. Requests have the other tags, and one with no
 * command asks for a sign of life. */
enum { TAG_GREETING, TAG_OBITUARY };

typedef struct FrameHeader {
    char magic[8];
    uint64_t tag, size;
    uint64_t check;    /* the complement of tag ^ size, so that nobody waits for a damaged size */
    uint64_t checksum; /* XXH64 of the body, with the tag for its seed */
} FrameHeader;

typedef struct Bytes {
    const char *data;
    uint64_t size;
} Bytes;

/* Past the end it gives zeros and empty fields, and is `malformed`. */
typedef struct Reader {
    Bytes rest;
    bool malformed;
} Reader;

uint64_t read_word(Reader *reader);
Bytes read_bytes(Reader *reader);
const char *read_text(Reader *reader);
/* Of items that take a word or more each. */
uint32_t read_count(Reader *reader);

/* It starts as zeros. The caller frees `data`. */
typedef struct Writer {
    char *data;
    size_t size, capacity;
    bool out_of_memory;
} Writer;

void write_word(Writer *writer, uint64_t word);
void write_bytes(Writer *writer, const void *data, uint64_t size);
/* Takes NULL for no text. */
void write_text(Writer *writer, const char *text);
