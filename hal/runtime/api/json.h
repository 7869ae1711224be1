/* JSON, read into a tree. Nothing here allocates, or depends on the locale. */
#pragma once

#include <stdbool.h>

#include "api/sha256.h"

enum { JSON_MOST_BYTES = 4 << 20, JSON_MOST_DEPTH = 32, JSON_MOST_MEMBERS = 1024 };

typedef enum JsonKind {
    JSON_LITERAL, /* true, false or null */
    JSON_INTEGER,
    JSON_REAL,
    JSON_STRING,
    JSON_ARRAY,
    JSON_OBJECT
} JsonKind;

/* UTF-8 with a NUL at its end, and perhaps others within. */
typedef struct JsonText {
    const char *bytes;
    size_t length;
} JsonText;

typedef struct Json {
    JsonKind kind;
    uint32_t count;            /* of its items or members */
    struct Json *first, *next; /* members are in the order of their keys */
    JsonText key;
    JsonText text; /* a string's content; a number or a literal as Python prints it in JSON */
    double number; /* 1 and 0 for true and false */
} Json;

/* How many bytes the tree may take, for `size` up to JSON_MOST_BYTES. */
size_t json_room(const void *data, size_t size);
/* Reads UTF-8 or UTF-16, with or without a byte order mark, into `room`, which is zeroed. NULL if
 * it is malformed, exceeds a limit, or has a key twice in one object. */
Json *json_read(const void *data, size_t size, void *room);

bool json_equals(JsonText text, const char *other);
/* NULL if `object` is NULL or no object, or has no such member. */
Json *json_member(const Json *object, const char *key);
/* The same, and takes it out of the object. */
Json *json_remove(Json *object, const char *key);

/* Adds the text that Python's `json.dumps(value, sort_keys=True)` gives. */
void json_hash(const Json *value, Sha256 *hash);
