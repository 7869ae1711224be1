/* The delegate. LiteRT replaces the nodes of each piece with one, whose kernel runs here. */
#pragma once

#include <stdatomic.h>

#include "api/hash.h"
#include "plugin/plugin.h"
#include "tflite.h"

#define PYTHON_MODULE "nnhal_tflite.delegate.requests"

enum { MOST_RANK = 32 };

/* What a delegate's kernels share, which may outlast it. */
typedef struct Shared {
    atomic_int references;
    Setting *settings;
    bool has_python;
    atomic_bool has_warned;
} Shared;

/* One subgraph of one interpreter. */
typedef struct Subgraph {
    atomic_int references;
    Shared *shared;
    /* From before any node was replaced: all that does not change with the inputs' shapes. */
    Writer nodes, tensors;
    size_t tensor_count;
    Key key; /* with a cache folder */
} Subgraph;

/* A model for some nodes. Its ports are named by their tensors' numbers. */
typedef struct Piece {
    struct Piece *next;
    TfLiteIntArray *nodes;
    nnhal_model *model;
    nnhal_instance *instance;
    nnhal_call *call;
    uint32_t input_count, output_count;
    int tensors[]; /* of the inputs, then the outputs */
} Piece;

/* delegate.c */

void subgraph_release(Subgraph *subgraph);
/* For free, or NULL. `numbers` may be NULL. */
TfLiteIntArray *int_array(const int *numbers, int count);
/* While LiteRT replaces nodes on this thread: a reference to their subgraph, and their piece or
 * NULL. */
Piece *take_piece(const TfLiteIntArray *nodes, Subgraph **subgraph);

/* description.c */

void put_numbers(Writer *writer, const TfLiteIntArray *numbers);
bool describe_subgraph(TfLiteContext *context, Subgraph *subgraph);
/* Begins the JSON of a request, with the tensors' present shapes and data. */
void begin_request(Writer *writer, const TfLiteContext *context, const Subgraph *subgraph);
/* By the numbers of the file's schema. */
int schema_type(unsigned type);

/* pieces.c */

/* Gives NULL, or what is wrong. */
const char *piece_open(const char *path, TfLiteContext *context, const Subgraph *subgraph,
                       const TfLiteIntArray *nodes, Piece **piece);
void piece_free(Piece *piece);
/* Sets its inputs. Unless they have `data` yet, only to learn whether their shapes fit. */
nnhal_status piece_bind(const Piece *piece, const TfLiteContext *context, bool has_data);

/* cache.c. Without a cache folder, these find and store nothing. */

/* For the nodes to claim, or NULL. */
TfLiteIntArray *find_claims(const Subgraph *subgraph, const TfLiteIntArray *plan);
void store_claims(const Subgraph *subgraph, const TfLiteIntArray *nodes);
/* One that fits the present shapes of the `inputs`, or NULL. */
Piece *find_piece(TfLiteContext *context, const Subgraph *subgraph, const TfLiteIntArray *nodes,
                  const TfLiteIntArray *inputs);
/* With `inputs`, for their present shapes alone. */
void store_piece(const char *path, const TfLiteContext *context, const Subgraph *subgraph,
                 const TfLiteIntArray *nodes, const TfLiteIntArray *inputs);

/* kernel.c */

extern const TfLiteRegistration kernel_registration;
