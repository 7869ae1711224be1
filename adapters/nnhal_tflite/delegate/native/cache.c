/* What a process without Python finds: which nodes were claimed, and the file of each piece.
 *
 * An entry is named by a key of the subgraph's operators and weights. */
#include <inttypes.h>

#include "delegate.h"
#include "os/files.h"

/* For free, or NULL. With `make`, its folder exists. */
static char *path_of(const Subgraph *subgraph, Key key, const char *suffix, bool make) {
    const char *folder = settings_find(subgraph->shared->settings, "cache_dir");
    Writer path = {.failed = !folder};
    put(&path, "%s/litert", folder ? folder : "");
    path.failed |= !path.failed && make && !os_make_folder(path.text);
    put(&path, "/%016" PRIx64 "%016" PRIx64 ".%s", key.halves[0], key.halves[1], suffix);
    if (path.failed)
        free(path.text);
    return path.failed ? NULL : path.text;
}

/* A full disk must not fail the application. */
static void store(const Subgraph *subgraph, Key key, const char *suffix, const void *data,
                  uint64_t size) {
    char *path = path_of(subgraph, key, suffix, true);
    if (path)
        os_write_file(path, data, size);
    free(path);
}

void store_claims(const Subgraph *subgraph, const TfLiteIntArray *nodes) {
    store(subgraph, subgraph->key, "nodes", nodes->data, nodes->size * sizeof(int));
}

TfLiteIntArray *find_claims(const Subgraph *subgraph, const TfLiteIntArray *plan) {
    char *path = path_of(subgraph, subgraph->key, "nodes", false);
    Snapshot *file = path ? os_snapshot(path) : NULL;
    TfLiteIntArray *nodes = file ? int_array(NULL, plan->size) : NULL;
    /* Only nodes of the plan are taken, each once, whatever the file holds. */
    int count = 0;
    for (int i = 0; nodes && i < plan->size; i++)
        for (size_t at = 0; at < file->size / sizeof(int); at++)
            if (((const int *)file->data)[at] == plan->data[i]) {
                nodes->data[count++] = plan->data[i];
                break;
            }
    if (nodes)
        nodes->size = count;
    os_snapshot_release(file);
    free(path);
    return nodes;
}

static Key key_of(const TfLiteContext *context, const Subgraph *subgraph,
                  const TfLiteIntArray *nodes, const TfLiteIntArray *inputs) {
    Key key = subgraph->key;
    key_add(&key, nodes->data, nodes->size * sizeof(int));
    for (int i = 0; inputs && i < inputs->size; i++) {
        const TfLiteIntArray *shape =
            inputs->data[i] < 0 ? NULL : context->tensors[inputs->data[i]].dims;
        if (shape)
            key_add(&key, shape, (shape->size + 1) * sizeof(int));
    }
    return key;
}

void store_piece(const char *path, const TfLiteContext *context, const Subgraph *subgraph,
                 const TfLiteIntArray *nodes, const TfLiteIntArray *inputs) {
    Snapshot *file =
        settings_find(subgraph->shared->settings, "cache_dir") ? os_snapshot(path) : NULL;
    if (file)
        store(subgraph, key_of(context, subgraph, nodes, inputs), "nnhal", file->data, file->size);
    os_snapshot_release(file);
}

Piece *find_piece(TfLiteContext *context, const Subgraph *subgraph, const TfLiteIntArray *nodes,
                  const TfLiteIntArray *inputs) {
    for (int exact = 1; exact >= 0; exact--) {
        char *path = path_of(subgraph, key_of(context, subgraph, nodes, exact ? inputs : NULL),
                             "nnhal", false);
        Piece *piece = NULL;
        if (path)
            piece_open(path, context, subgraph, nodes, &piece);
        free(path);
        if (piece && piece_bind(piece, context, false) == NNHAL_OK)
            return piece;
        piece_free(piece);
    }
    return NULL;
}
