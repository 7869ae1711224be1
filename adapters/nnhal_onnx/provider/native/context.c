/* EPContext nodes, each of which holds the compiled file of one piece. */
#include <limits.h>

#include "provider.h"

static const char operator[] = "EPContext", domain[] = "com.microsoft";

/* For free, or NULL. */
static char *read_string(const OrtNode *node, const char *name, size_t *size) {
    const OrtOpAttr *attribute = NULL;
    OrtStatus *status = ort.Node_GetAttributeByName(node, name, &attribute);
    if (status)
        ort.ReleaseStatus(status);
    return attribute ? read_attribute(attribute, ORT_OP_ATTR_STRING, size) : NULL;
}

OrtStatus *open_context(const OrtNode *node, nnhal_model **model) {
    const char *type, *name;
    size_t size;
    *model = NULL;
    TRY(ort.Node_GetOperatorType(node, &type));
    TRY(ort.Node_GetName(node, &name));
    char *source = strcmp(type, operator) ? NULL : read_string(node, "source", &size);
    const bool ours =
        source && size == strlen(PROVIDER_NAME) && !memcmp(source, PROVIDER_NAME, size);
    free(source);
    if (!ours)
        return NULL;
    char *file = read_string(node, "ep_cache_context", &size);
    const nnhal_status status =
        nnhal_model_open_memory(file ? file : "", file ? size : 0, NNHAL_COPY, model);
    free(file);
    return status == NNHAL_OK
               ? NULL
               : fail(ORT_INVALID_GRAPH, "the node '%s': %s", name, nnhal_last_message());
}

OrtStatus *write_context(const Piece *piece, const OrtNode *fused, OrtNode **context) {
    static const int64_t yes = 1;
    const char *name;
    TRY(ort.Node_GetName(fused, &name));
    if (!piece->file)
        return fail(ORT_INVALID_ARGUMENT, "the model is an EPContext model already");
    if (piece->file->size > INT_MAX || !ort.CreateNode)
        return fail(ORT_FAIL,
                    "this ONNX Runtime cannot hold the piece in a node: it has over 2 GB, "
                    "or the host is a minimal build");
    const struct {
        const char *name;
        const void *data;
        size_t size;
        OrtOpAttrType type;
    } fields[] = {{"ep_cache_context", piece->file->data, piece->file->size, ORT_OP_ATTR_STRING},
                  {"embed_mode", &yes, 1, ORT_OP_ATTR_INT},
                  {"main_context", &yes, 1, ORT_OP_ATTR_INT},
                  {"source", PROVIDER_NAME, strlen(PROVIDER_NAME), ORT_OP_ATTR_STRING},
                  {"ep_sdk_version", nnhal_version(), strlen(nnhal_version()), ORT_OP_ATTR_STRING},
                  {"partition_name", name, strlen(name), ORT_OP_ATTR_STRING}};
    enum { COUNT = sizeof fields / sizeof *fields };
    OrtOpAttr *attributes[COUNT] = {0};
    OrtStatus *status = NULL;
    for (size_t i = 0; !status && i < COUNT; i++)
        status = ort.CreateOpAttr(fields[i].name, fields[i].data, (int)fields[i].size,
                                  fields[i].type, &attributes[i]);
    const char *const *names = (const char *const *)piece->names;
    if (!status)
        status = ort.CreateNode(operator, domain, name, names, piece->input_count,
                                names + piece->input_count, piece->output_count, attributes, COUNT,
                                context);
    /* The node sets those that it takes over to NULL. */
    for (size_t i = 0; i < COUNT; i++)
        ort.ReleaseOpAttr(attributes[i]);
    return status;
}
