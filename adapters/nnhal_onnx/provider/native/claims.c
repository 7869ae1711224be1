/* Tells the host which nodes to fuse. They are compiled by then, so that a claim cannot fail. */
#include "api/hash.h"
#include "provider.h"

typedef struct Claiming {
    Requester requester;
    Provider *provider;
} Claiming;

void withdraw_offers(Provider *provider) {
    for (Piece *piece; (piece = provider->offered); piece_free(piece))
        provider->offered = piece->next;
}

/* Takes the model over. Gives NULL, or what is wrong. */
static const char *add_piece(Provider *provider, nnhal_model *model, const int32_t *nodes,
                             uint32_t count) {
    Variant *variant;
    const char *problem = variant_new(provider, model, &variant);
    if (problem)
        return problem;
    Piece *piece = calloc(1, sizeof *piece + count * sizeof *nodes);
    if (!piece) {
        variant_free(variant);
        return "there is not enough memory";
    }
    *piece = (Piece){.provider = provider,
                     .next = provider->offered,
                     .nodes = memcpy(piece + 1, nodes, count * sizeof *nodes),
                     .node_count = count,
                     .variant = variant};
    provider->offered = piece;
    return NULL;
}

static const char *take_offer(Requester *requester, const int32_t *nodes, uint32_t count,
                              const char *path, const char *source) {
    Provider *provider = ((Claiming *)requester)->provider;
    nnhal_model *model;
    if (!path) {
        withdraw_offers(provider);
        return NULL;
    }
    if (nnhal_model_open(path, &model) != NNHAL_OK)
        return nnhal_last_message();
    const char *problem = add_piece(provider, model, nodes, count);
    if (problem)
        return problem;
    /* Both files are about to be removed, and the source then takes room only on the disk. */
    provider->offered->source = source ? fopen(source, "rbe") : NULL;
    provider->offered->file = provider->writes_context ? os_snapshot(path) : NULL;
    return NULL;
}

static OrtStatus *note_default(Provider *provider, const OrtValueInfo *initializer) {
    bool is_constant;
    const char *name;
    const OrtValue *value;
    ONNXTensorElementDataType type;
    int64_t shape[MOST_RANK];
    size_t rank, size;
    const void *data;
    TRY(ort.ValueInfo_IsConstantInitializer(initializer, &is_constant));
    if (is_constant)
        return NULL;
    TRY(ort.GetValueInfoName(initializer, &name));
    TRY(ort.ValueInfo_GetInitializerValue(initializer, &value));
    TRY(read_tensor(value, &type, shape, &rank, &data, &size));
    Default *noted = malloc(sizeof *noted + strlen(name) + 1);
    if (!noted)
        return out_of_memory();
    *noted = (Default){provider->defaults, data, size, xxh64(data, size, 0), false};
    strcpy(noted->name, name);
    provider->defaults = noted;
    return NULL;
}

static OrtStatus *note_defaults(Provider *provider, const OrtGraph *graph) {
    LIST(OrtValueInfo, values, count, graph, Graph_GetNumInitializers, Graph_GetInitializers);
    for (size_t i = 0; !status && i < count; i++)
        status = note_default(provider, values[i]);
    free(values);
    return status;
}

static OrtStatus *offer_context(Provider *provider, const OrtNode *node, int32_t id) {
    nnhal_model *model;
    TRY(open_context(node, &model));
    const char *problem = model ? add_piece(provider, model, &id, 1) : NULL;
    return problem ? fail(ORT_FAIL, "%s", problem) : NULL;
}

static OrtStatus *offer_new_pieces(Provider *provider, const OrtGraph *graph) {
    if (!has_python(PYTHON_MODULE)) {
        static const char message[] =
            "nnhal: the model stays with the other providers, since compiling needs Python with "
            "nnhal. Make an EPContext model there, with the session option ep.context_enable=1.";
        const bool is_news = !provider->has_warned;
        provider->has_warned = true;
        return is_news ? ort.Logger_LogMessage(provider->logger, ORT_LOGGING_LEVEL_WARNING, message,
                                               "provider", 0, PROVIDER_NAME)
                       : NULL;
    }
    Writer writer = {0};
    Claiming claiming = {{.settings = provider->settings, .offer = take_offer}, provider};
    put(&writer, "{\"is_final\":%d,\"graph\":", provider->writes_context);
    OrtStatus *status = describe_graph(&writer, graph);
    put(&writer, "}");
    if (!status && !ask_python(PYTHON_MODULE, "claim_nodes", &writer, &claiming.requester))
        provider->failure = fail(ORT_FAIL, "%s", claiming.requester.message);
    free(writer.text);
    return status;
}

/* `by_id` has `id_count` places. */
static OrtStatus *claim(const Piece *piece, const OrtNode *const *by_id, size_t id_count,
                        OrtEpGraphSupportInfo *support) {
    static const OrtNodeFusionOptions options = {API_VERSION, .drop_constant_initializers = true};
    const OrtNode **nodes = calloc(piece->node_count, sizeof *nodes);
    if (!nodes)
        return out_of_memory();
    for (uint32_t i = 0; i < piece->node_count; i++)
        nodes[i] = (size_t)piece->nodes[i] < id_count ? by_id[piece->nodes[i]] : NULL;
    OrtStatus *status =
        ort.EpGraphSupportInfo_AddNodesToFuse(support, nodes, piece->node_count, &options);
    free(nodes);
    return status;
}

static OrtStatus *claim_nodes(Provider *provider, const OrtGraph *graph, const OrtNode **nodes,
                              size_t count, OrtEpGraphSupportInfo *support) {
    size_t id, id_count = 0;
    const OrtNode *free_node = NULL;
    bool has_ours = false;
    for (size_t i = 0; i < count; i++) {
        const char *owner = NULL;
        TRY(ort.Node_GetId(nodes[i], &id));
        TRY(ort.Node_GetEpName(nodes[i], &owner));
        if (!(owner && *owner) && !provider->failure)
            provider->failure = offer_context(provider, free_node = nodes[i], (int32_t)id);
        has_ours |= owner && !strcmp(owner, PROVIDER_NAME);
        id_count = id < id_count ? id_count : id + 1;
    }
    /* What an EPContext model has beside those nodes was left to the host when it was made. The
     * host asks again after it has inlined what no provider took. */
    if (free_node && !provider->failure && !provider->offered &&
        (!has_ours || has_python(PYTHON_MODULE)))
        TRY(offer_new_pieces(provider, graph));
    /* The host only logs a failure here, and goes on without us. One in `compile` is the caller's.
     */
    if (provider->failure && free_node)
        return ort.EpGraphSupportInfo_AddNodesToFuse(support, &free_node, 1, NULL);
    if (!provider->offered)
        return NULL;
    TRY(note_defaults(provider, graph));
    const OrtNode **by_id = calloc(id_count, sizeof *by_id);
    OrtStatus *status = by_id ? NULL : out_of_memory();
    for (size_t i = 0; !status && i < count; i++)
        if (!(status = ort.Node_GetId(nodes[i], &id)))
            by_id[id] = nodes[i];
    for (const Piece *piece = provider->offered; !status && piece; piece = piece->next)
        status = claim(piece, by_id, id_count, support);
    free(by_id);
    return status;
}

OrtStatus *get_capability(OrtEp *ep, const OrtGraph *graph, OrtEpGraphSupportInfo *support) {
    const OrtNode *parent = NULL;
    TRY(ort.Graph_GetParentNode(graph, &parent));
    /* A branch or a loop is claimed whole, or not at all. */
    if (parent)
        return NULL;
    Provider *provider = (Provider *)ep;
    withdraw_offers(provider);
    ort.ReleaseStatus(provider->failure);
    provider->failure = NULL;
    LIST(OrtNode, nodes, count, graph, Graph_GetNumNodes, Graph_GetNodes);
    if (!status)
        status = claim_nodes(provider, graph, nodes, count, support);
    free(nodes);
    return status;
}

static bool has_node(const Piece *piece, size_t id) {
    for (uint32_t i = 0; i < piece->node_count; i++)
        if ((size_t)piece->nodes[i] == id)
            return true;
    return false;
}

/* Takes the piece with the graph's nodes off the list. */
static OrtStatus *find_piece(Provider *provider, const OrtGraph *graph, Piece **found) {
    size_t id;
    LIST(OrtNode, nodes, count, graph, Graph_GetNumNodes, Graph_GetNodes);
    if (!status)
        status = ort.Node_GetId(nodes[0], &id);
    free(nodes);
    TRY(status);
    Piece **place = &provider->offered;
    while (*place && !((*place)->node_count == count && has_node(*place, id)))
        place = &(*place)->next;
    if (!(*found = *place))
        return fail(ORT_FAIL, "the host has fused other nodes than were claimed");
    *place = (*place)->next;
    return NULL;
}

OrtStatus *compile(OrtEp *ep, const OrtGraph **graphs, const OrtNode **fused, size_t count,
                   OrtNodeComputeInfo **infos, OrtNode **contexts) {
    Provider *provider = (Provider *)ep;
    OrtStatus *failure = provider->failure;
    provider->failure = NULL;
    TRY(failure);
    for (size_t i = 0; i < count; i++) {
        Piece *piece = NULL;
        OrtStatus *status = find_piece(provider, graphs[i], &piece);
        if (!status && !(status = piece_connect(piece, fused[i])) && provider->writes_context)
            status = write_context(piece, fused[i], &contexts[i]);
        infos[i] = (OrtNodeComputeInfo *)piece;
        if (status) {
            for (size_t made = 0; made <= i; infos[made++] = NULL)
                piece_free((Piece *)infos[made]);
            return status;
        }
        os_snapshot_release(piece->file);
        piece->file = NULL;
    }
    return NULL;
}
