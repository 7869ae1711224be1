/* The execution provider. ONNX Runtime fuses the nodes of each piece into one, which runs here. */
#pragma once

#include <stdatomic.h>

#include "ort.h"
#include "os/files.h"
#include "plugin/plugin.h"

#define PROVIDER_NAME "NnhalExecutionProvider"
#define PYTHON_MODULE "nnhal_onnx.provider.requests"

#define TRY(expression)                                                                            \
    do {                                                                                           \
        OrtStatus *tried = (expression);                                                           \
        if (tried)                                                                                 \
            return tried;                                                                          \
    } while (0)

/* Declares `items` and `count`, for one of the host's lists. The caller frees `items`. */
#define LIST(type, items, count, owner, counter, getter)                                           \
    size_t count = 0;                                                                              \
    TRY(ort.counter(owner, &count));                                                               \
    const type **items = calloc(count + 1, sizeof *items);                                         \
    OrtStatus *status = items ? ort.getter(owner, items, count) : out_of_memory()

enum { MOST_RANK = 32, SPARE_CALLS = 16 };

/* An initializer that a caller may override. A piece takes it for a constant as long as none does.
 */
typedef struct Default {
    struct Default *next;
    const void *data;
    uint64_t size, hash;
    atomic_bool lasts; /* the session has been seen to keep it at `data` */
    char name[];
} Default;

/* A piece as it was compiled for some inputs. */
typedef struct Variant {
    struct Variant *_Atomic next;
    nnhal_model *model;
    nnhal_instance *instance;
    nnhal_call *_Atomic calls[SPARE_CALLS];
    bool has_defaults; /* as constants */
    /* For each of the fused node's inputs and then its outputs: the model's port, or -1. */
    int32_t *ports;
} Variant;

typedef struct Piece {
    OrtNodeComputeInfo info;
    struct Provider *provider;
    struct Piece *next;
    int32_t *nodes;
    uint32_t node_count;
    Variant *variant;
    Snapshot *file; /* until its EPContext node is made */
    FILE *source;   /* or NULL */
    /* Of the fused node's inputs and then its outputs. */
    size_t input_count, output_count;
    char **names;
    Default **defaults;
} Piece;

typedef struct Provider {
    OrtEp ep;
    const OrtLogger *logger;
    Setting *settings;
    int threads;
    bool writes_context, has_warned;
    Piece *offered; /* claimed, and not yet compiled */
    Default *defaults;
    OrtStatus *failure; /* that `compile` will give */
} Provider;

/* factory.c */

OrtStatus *out_of_memory(void);
__attribute__((format(printf, 2, 3))) OrtStatus *fail(OrtErrorCode code, const char *format, ...);

/* description.c */

OrtStatus *describe_graph(Writer *writer, const OrtGraph *graph);
/* Gives `shape` up to MOST_RANK sizes. */
OrtStatus *read_tensor(const OrtValue *value, ONNXTensorElementDataType *type, int64_t *shape,
                       size_t *rank, const void **data, size_t *size);
/* For free. NULL if the attribute cannot be read so. */
char *read_attribute(const OrtOpAttr *attribute, OrtOpAttrType type, size_t *size);

/* claims.c */

OrtStatus *get_capability(OrtEp *ep, const OrtGraph *graph, OrtEpGraphSupportInfo *support);
OrtStatus *compile(OrtEp *ep, const OrtGraph **graphs, const OrtNode **fused, size_t count,
                   OrtNodeComputeInfo **infos, OrtNode **contexts);
void withdraw_offers(Provider *provider);

/* context.c */

/* Sets NULL unless the node is an EPContext of this provider's. */
OrtStatus *open_context(const OrtNode *node, nnhal_model **model);
OrtStatus *write_context(const Piece *piece, const OrtNode *fused, OrtNode **context);

/* pieces.c */

/* Takes the model over. Gives NULL, or what is wrong. */
const char *variant_new(const Provider *provider, nnhal_model *model, Variant **variant);
void variant_free(Variant *variant);
/* Matches its ports with the fused node's by name. */
OrtStatus *variant_connect(const Piece *piece, Variant *variant);
OrtStatus *piece_connect(Piece *piece, const OrtNode *fused);
void piece_free(Piece *piece);

/* compute.c */

OrtStatus *compute(OrtNodeComputeInfo *info, void *state, OrtKernelContext *context);
