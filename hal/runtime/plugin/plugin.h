/* What the plugins for other runtimes share. They are applications of <nnhal/nnhal.h>.
 *
 * A plugin describes its host's graph as JSON. If the process has Python, nnhal.plugin then chooses
 * pieces of that graph, and offers each as a compiled file. Running a piece needs no Python. */
#pragma once

#include <nnhal/nnhal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PLUGIN_MESSAGE_SIZE = 2048 };

/* writer.c */

/* It starts as zeros. Once memory has run out, it is `failed` and takes no more. */
typedef struct Writer {
    char *text;
    size_t size, capacity;
    bool failed;
} Writer;

__attribute__((format(printf, 2, 3))) void put(Writer *writer, const char *format, ...);
/* As JSON strings with one character for each byte. `text` may be NULL. */
void put_bytes(Writer *writer, const void *data, size_t size);
void put_text(Writer *writer, const char *text);
/* Before each item of a list or an object. */
void put_comma(Writer *writer);

/* settings.c */

typedef struct Setting {
    struct Setting *next;
    const char *value;
    char name[];
} Setting;

bool settings_add(Setting **settings, const char *name, const char *value);
/* Or NULL. */
const char *settings_find(const Setting *settings, const char *name);
void settings_free(Setting *settings);
/* Takes the model over, and releases it if that fails. Gives NULL, or what is wrong.
 * `threads` is the host's own number, or 0. */
const char *build_piece(nnhal_model *model, const Setting *settings, int threads);

/* python.c */

/* Python calls these. A plugin puts it first in a struct of its own. */
typedef struct Requester {
    const Setting *settings;
    /* Gives NULL, or why the compiled file at `path` cannot stand for these nodes. `source` is
     * NULL, or a file to compile it from again. Without a `path`, it takes back all earlier offers.
     */
    const char *(*offer)(struct Requester *self, const int32_t *nodes, uint32_t count,
                         const char *path, const char *source);
    /* Optional. As JSON, the groups that the host would make of these nodes. */
    const char *(*preview)(struct Requester *self, const int32_t *nodes, uint32_t count);
    char message[PLUGIN_MESSAGE_SIZE]; /* why the request has failed */
} Requester;

/* Whether the process has an interpreter that can import the module. */
bool has_python(const char *module);
/* Calls one of its functions on `subject`, which is JSON. False if that fails. */
bool ask_python(const char *module, const char *function, const Writer *subject,
                Requester *requester);
