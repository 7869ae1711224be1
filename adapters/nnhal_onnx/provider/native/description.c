/* The host's graph as JSON, which provider/graph.py reads. */
#include <inttypes.h>

#include "provider.h"

OrtStatus *read_tensor(const OrtValue *value, ONNXTensorElementDataType *type, int64_t *shape,
                       size_t *rank, const void **data, size_t *size) {
    OrtTensorTypeAndShapeInfo *info;
    TRY(ort.GetTensorTypeAndShape(value, &info));
    OrtStatus *status = ort.GetTensorElementType(info, type);
    if (!status && !(status = ort.GetDimensionsCount(info, rank)))
        status = *rank <= MOST_RANK ? ort.GetDimensions(info, shape, *rank)
                                    : fail(ORT_INVALID_ARGUMENT, "a tensor has %zu axes", *rank);
    ort.ReleaseTensorTypeAndShapeInfo(info);
    TRY(status);
    *size = 0;
    *data = NULL;
    if (*type == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING)
        return NULL;
    TRY(ort.GetTensorSizeInBytes(value, size));
    return ort.GetTensorData(value, data);
}

/* True if it is a failure. */
static bool ignore(OrtStatus *status) {
    if (status)
        ort.ReleaseStatus(status);
    return status;
}

char *read_attribute(const OrtOpAttr *attribute, OrtOpAttrType type, size_t *size) {
    /* This fails, but tells the size. */
    *size = 0;
    ignore(ort.ReadOpAttr(attribute, type, NULL, 0, size));
    char *data = malloc(*size + 1);
    if (data && ignore(ort.ReadOpAttr(attribute, type, data, *size + 1, size))) {
        free(data);
        return NULL;
    }
    return data;
}

/* An initializer outlasts the request, and is given by its address. */
static OrtStatus *describe_tensor(Writer *writer, const OrtValue *value, bool lasts) {
    ONNXTensorElementDataType type;
    int64_t shape[MOST_RANK];
    size_t rank, size;
    const void *data;
    TRY(read_tensor(value, &type, shape, &rank, &data, &size));
    put(writer, "{\"type\":%u,\"shape\":[", type);
    for (size_t axis = 0; axis < rank; axis++)
        put(writer, "%s%" PRId64, axis ? "," : "", shape[axis]);
    if (lasts) {
        put(writer, "],\"address\":%" PRIuPTR ",\"size\":%zu", (uintptr_t)data, size);
    } else {
        put(writer, "],\"bytes\":");
        put_bytes(writer, data, size);
    }
    put(writer, "}");
    return NULL;
}

/* Only a tensor has an element type, and only one whose rank is known has a shape. */
static OrtStatus *describe_type(Writer *writer, const OrtValueInfo *value) {
    const OrtTypeInfo *type = NULL;
    const OrtTensorTypeAndShapeInfo *info;
    ONNXType kind;
    ONNXTensorElementDataType element;
    size_t rank;
    if (ignore(ort.GetValueInfoTypeInfo(value, &type)) || !type)
        return NULL;
    TRY(ort.GetOnnxTypeFromTypeInfo(type, &kind));
    if (kind != ONNX_TYPE_TENSOR)
        return NULL;
    TRY(ort.CastTypeInfoToTensorInfo(type, &info));
    TRY(ort.GetTensorElementType(info, &element));
    TRY(ort.GetDimensionsCount(info, &rank));
    put(writer, ",\"type\":%u", element);
    if (!ort.TensorTypeAndShape_HasShape(info) || rank > MOST_RANK)
        return NULL;
    int64_t sizes[MOST_RANK];
    const char *names[MOST_RANK] = {0};
    TRY(ort.GetDimensions(info, sizes, rank));
    TRY(ort.GetSymbolicDimensions(info, names, rank));
    put(writer, ",\"shape\":[");
    for (size_t axis = 0; axis < rank; axis++) {
        put_comma(writer);
        if (sizes[axis] >= 0)
            put(writer, "%" PRId64, sizes[axis]);
        else
            put_text(writer, names[axis]);
    }
    put(writer, "]");
    return NULL;
}

/* `value` is NULL where a node leaves one out. */
static OrtStatus *describe_value(Writer *writer, const OrtValueInfo *value, bool with_content) {
    const char *name = "";
    const OrtValue *content = NULL;
    bool is_constant;
    if (value)
        TRY(ort.GetValueInfoName(value, &name));
    put_comma(writer);
    put(writer, "{\"name\":");
    put_text(writer, name);
    if (value)
        TRY(describe_type(writer, value));
    if (with_content && !ignore(ort.ValueInfo_GetInitializerValue(value, &content)) && content) {
        TRY(ort.ValueInfo_IsConstantInitializer(value, &is_constant));
        put(writer, ",\"is_constant\":%d,\"content\":", is_constant);
        TRY(describe_tensor(writer, content, true));
    }
    put(writer, "}");
    return NULL;
}

#define DESCRIBE_VALUES(function, type, counter, getter, with_content)                             \
    static OrtStatus *function(Writer *writer, const char *key, const type *owner) {               \
        LIST(OrtValueInfo, values, count, owner, counter, getter);                                 \
        put(writer, ",\"%s\":[", key);                                                             \
        for (size_t i = 0; !status && i < count; i++)                                              \
            status = describe_value(writer, values[i], with_content);                              \
        put(writer, "]");                                                                          \
        free(values);                                                                              \
        return status;                                                                             \
    }

DESCRIBE_VALUES(node_inputs, OrtNode, Node_GetNumInputs, Node_GetInputs, false)
DESCRIBE_VALUES(node_outputs, OrtNode, Node_GetNumOutputs, Node_GetOutputs, false)
DESCRIBE_VALUES(graph_inputs, OrtGraph, Graph_GetNumInputs, Graph_GetInputs, false)
DESCRIBE_VALUES(graph_outputs, OrtGraph, Graph_GetNumOutputs, Graph_GetOutputs, false)
DESCRIBE_VALUES(initializers, OrtGraph, Graph_GetNumInitializers, Graph_GetInitializers, true)

/* One that cannot be read has no value. */
static OrtStatus *describe_attribute(Writer *writer, const OrtOpAttr *attribute) {
    const char *name;
    OrtOpAttrType type = 0;
    TRY(ort.OpAttr_GetName(attribute, &name));
    ignore(ort.OpAttr_GetType(attribute, &type));
    if (type == ORT_OP_ATTR_GRAPH)
        return NULL;
    put_comma(writer);
    put(writer, "{\"type\":%u,\"name\":", type);
    put_text(writer, name);
    OrtValue *tensor = NULL;
    OrtStatus *status = NULL;
    size_t size;
    char *data =
        type && type <= ORT_OP_ATTR_STRINGS ? read_attribute(attribute, type, &size) : NULL;
    if (data) {
        put(writer, ",\"bytes\":");
        put_bytes(writer, data, size);
        free(data);
    } else if (type == ORT_OP_ATTR_TENSOR &&
               !ignore(ort.OpAttr_GetTensorAttributeAsOrtValue(attribute, &tensor)) && tensor) {
        put(writer, ",\"content\":");
        status = describe_tensor(writer, tensor, false);
        ort.ReleaseValue(tensor);
    }
    put(writer, "}");
    return status;
}

static OrtStatus *describe_attributes(Writer *writer, const OrtNode *node) {
    LIST(OrtOpAttr, attributes, count, node, Node_GetNumAttributes, Node_GetAttributes);
    put(writer, ",\"attributes\":[");
    for (size_t i = 0; !status && i < count; i++)
        status = describe_attribute(writer, attributes[i]);
    put(writer, "]");
    free(attributes);
    return status;
}

static OrtStatus *describe_subgraphs(Writer *writer, const OrtNode *node) {
    size_t count;
    TRY(ort.Node_GetNumSubgraphs(node, &count));
    const OrtGraph **graphs = calloc(count + 1, sizeof *graphs);
    const char **names = calloc(count + 1, sizeof *names);
    OrtStatus *status = !(graphs && names) ? out_of_memory()
                        : count            ? ort.Node_GetSubgraphs(node, graphs, count, names)
                                           : NULL;
    put(writer, ",\"subgraphs\":{");
    for (size_t i = 0; !status && i < count; i++) {
        put_comma(writer);
        put_text(writer, names[i]);
        put(writer, ":");
        status = describe_graph(writer, graphs[i]);
    }
    put(writer, "}");
    free(graphs);
    free(names);
    return status;
}

static OrtStatus *describe_node(Writer *writer, const OrtNode *node) {
    const struct {
        const char *key;
        OrtStatus *(*get)(const OrtNode *, const char **);
    } texts[] = {{"name", ort.Node_GetName},
                 {"type", ort.Node_GetOperatorType},
                 {"domain", ort.Node_GetDomain},
                 {"provider", ort.Node_GetEpName}};
    size_t id;
    TRY(ort.Node_GetId(node, &id));
    put_comma(writer);
    put(writer, "{\"id\":%zu", id);
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++) {
        const char *text = NULL;
        TRY(texts[i].get(node, &text));
        put(writer, ",\"%s\":", texts[i].key);
        put_text(writer, text);
    }
    TRY(node_inputs(writer, "inputs", node));
    TRY(node_outputs(writer, "outputs", node));
    TRY(describe_attributes(writer, node));
    TRY(describe_subgraphs(writer, node));
    put(writer, "}");
    return NULL;
}

static OrtStatus *describe_opsets(Writer *writer, const OrtGraph *graph) {
    size_t count;
    TRY(ort.Graph_GetNumOperatorSets(graph, &count));
    const char **domains = calloc(count + 1, sizeof *domains);
    int64_t *versions = calloc(count + 1, sizeof *versions);
    OrtStatus *status = domains && versions
                            ? ort.Graph_GetOperatorSets(graph, domains, versions, count)
                            : out_of_memory();
    put(writer, "\"opsets\":{");
    for (size_t i = 0; !status && i < count; i++) {
        put_comma(writer);
        put_text(writer, domains[i]);
        put(writer, ":%" PRId64, versions[i]);
    }
    put(writer, "}");
    free(domains);
    free(versions);
    return status;
}

OrtStatus *describe_graph(Writer *writer, const OrtGraph *graph) {
    put(writer, "{");
    TRY(describe_opsets(writer, graph));
    TRY(graph_inputs(writer, "inputs", graph));
    TRY(graph_outputs(writer, "outputs", graph));
    TRY(initializers(writer, "initializers", graph));
    LIST(OrtNode, nodes, count, graph, Graph_GetNumNodes, Graph_GetNodes);
    put(writer, ",\"nodes\":[");
    for (size_t i = 0; !status && i < count; i++)
        status = describe_node(writer, nodes[i]);
    put(writer, "]}");
    free(nodes);
    return status;
}
