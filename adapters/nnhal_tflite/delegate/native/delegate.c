/* The library's entry points, and the choice of the nodes that it replaces. */
#include "delegate.h"

typedef struct Claiming {
    Requester requester;
    TfLiteContext *context;
    Subgraph *subgraph;
    Piece *pieces;
    Writer preview;
} Claiming;

/* LiteRT makes the kernels while it replaces the nodes, and passes them nothing of the caller's. */
static _Thread_local Claiming *replacing;

TfLiteIntArray *int_array(const int *numbers, int count) {
    TfLiteIntArray *array = calloc((size_t)count + 1, sizeof(int));
    if (array)
        array->size = count;
    if (array && numbers)
        memcpy(array->data, numbers, count * sizeof(int));
    return array;
}

static void shared_release(Shared *shared) {
    if (--shared->references)
        return;
    settings_free(shared->settings);
    free(shared);
}

void subgraph_release(Subgraph *subgraph) {
    if (--subgraph->references)
        return;
    shared_release(subgraph->shared);
    free(subgraph->nodes.text);
    free(subgraph->tensors.text);
    free(subgraph);
}

static Piece **place_of(Claiming *claiming, const TfLiteIntArray *nodes) {
    Piece **place = &claiming->pieces;
    while (*place && ((*place)->nodes->size != nodes->size ||
                      memcmp((*place)->nodes->data, nodes->data, nodes->size * sizeof(int))))
        place = &(*place)->next;
    return place;
}

Piece *take_piece(const TfLiteIntArray *nodes, Subgraph **subgraph) {
    (*subgraph = replacing->subgraph)->references++;
    Piece **place = place_of(replacing, nodes), *piece = *place;
    if (piece)
        *place = piece->next;
    return piece;
}

static void withdraw_offers(Claiming *claiming) {
    for (Piece *piece; (piece = claiming->pieces); piece_free(piece))
        claiming->pieces = piece->next;
}

static void add_piece(Claiming *claiming, Piece *piece) {
    piece->next = claiming->pieces;
    claiming->pieces = piece;
}

static const char *take_offer(Requester *requester, const int32_t *numbers, uint32_t count,
                              const char *path, const char *source) {
    (void)source;
    Claiming *self = (Claiming *)requester;
    if (!path) {
        withdraw_offers(self);
        return NULL;
    }
    Piece *piece = NULL;
    TfLiteIntArray *nodes = int_array(numbers, (int)count);
    const char *problem = nodes ? piece_open(path, self->context, self->subgraph, nodes, &piece)
                                : "there is not enough memory";
    if (piece) {
        add_piece(self, piece);
        store_piece(path, self->context, self->subgraph, nodes, NULL);
    }
    free(nodes);
    return problem;
}

static const char *preview(Requester *requester, const int32_t *numbers, uint32_t count) {
    Claiming *self = (Claiming *)requester;
    TfLiteIntArray *nodes = int_array(numbers, (int)count);
    TfLiteDelegateParams *groups;
    int group_count;
    const bool grouped = nodes && self->context->PreviewDelegatePartitioning(
                                      self->context, nodes, &groups, &group_count) == kTfLiteOk;
    free(nodes);
    Writer *writer = &self->preview;
    writer->size = 0;
    put(writer, "[");
    for (int i = 0; grouped && i < group_count; i++) {
        put(writer, "%s{\"nodes\":", i ? "," : "");
        put_numbers(writer, groups[i].nodes_to_replace);
        put(writer, ",\"outputs\":");
        put_numbers(writer, groups[i].output_tensors);
        put(writer, "}");
    }
    put(writer, "]");
    return grouped && !writer->failed ? writer->text : NULL;
}

/* Of all pieces. For free, or NULL. */
static TfLiteIntArray *claimed_nodes(const Piece *pieces) {
    int count = 0;
    for (const Piece *piece = pieces; piece; piece = piece->next)
        count += piece->nodes->size;
    TfLiteIntArray *nodes = int_array(NULL, count);
    for (const Piece *piece = pieces; nodes && piece; piece = piece->next)
        memcpy(nodes->data + (count -= piece->nodes->size), piece->nodes->data,
               piece->nodes->size * sizeof(int));
    return nodes;
}

static bool compile_pieces(Claiming *self) {
    Writer writer = {0};
    begin_request(&writer, self->context, self->subgraph);
    put(&writer, "}");
    const bool compiled = ask_python(PYTHON_MODULE, "claim_nodes", &writer, &self->requester);
    free(writer.text);
    return compiled;
}

/* False if any is missing. LiteRT may group the nodes of the others anew then, so this repeats. */
static bool find_pieces(Claiming *self) {
    TfLiteContext *context = self->context;
    TfLiteIntArray *plan, *nodes = context->GetExecutionPlan(context, &plan) == kTfLiteOk
                                       ? find_claims(self->subgraph, plan)
                                       : NULL;
    bool has_all = nodes, is_settled = false;
    while (nodes && !is_settled) {
        TfLiteDelegateParams *groups;
        int count = 0;
        withdraw_offers(self);
        if (nodes->size)
            context->PreviewDelegatePartitioning(context, nodes, &groups, &count);
        is_settled = true;
        for (int i = 0; i < count; i++) {
            Piece *piece = find_piece(context, self->subgraph, groups[i].nodes_to_replace,
                                      groups[i].input_tensors);
            if (piece)
                add_piece(self, piece);
            else
                has_all = is_settled = false;
        }
        free(nodes);
        nodes = claimed_nodes(self->pieces);
    }
    free(nodes);
    return has_all;
}

static TfLiteStatus claim(Claiming *self, TfLiteDelegate *delegate) {
    TfLiteContext *context = self->context;
    Shared *shared = self->subgraph->shared;
    strcpy(self->requester.message, "there is not enough memory");
    const bool described = describe_subgraph(context, self->subgraph);
    if (described && !shared->has_python && !find_pieces(self) &&
        !atomic_exchange(&shared->has_warned, true))
        context->ReportError(
            context, "nnhal: nodes stay with LiteRT, since compiling needs Python with nnhal. Run "
                     "the model there once, at these shapes and with the same option cache_dir.");
    TfLiteIntArray *nodes = described && (!shared->has_python || compile_pieces(self))
                                ? claimed_nodes(self->pieces)
                                : NULL;
    if (!nodes) {
        context->ReportError(context, "nnhal: %s", self->requester.message);
        return kTfLiteError;
    }
    if (shared->has_python)
        store_claims(self->subgraph, nodes);
    replacing = self;
    const TfLiteStatus status = context->ReplaceNodeSubsetsWithDelegateKernels(
        context, kernel_registration, nodes, delegate);
    free(nodes);
    return status;
}

static TfLiteStatus prepare(TfLiteContext *context, TfLiteDelegate *delegate) {
    Shared *shared = delegate->data_;
    Claiming claiming = {.requester = {shared->settings, take_offer, preview, ""},
                         .context = context,
                         .subgraph = calloc(1, sizeof(Subgraph))};
    if (!claiming.subgraph)
        return kTfLiteError;
    claiming.subgraph->references = 1;
    (claiming.subgraph->shared = shared)->references++;
    const TfLiteStatus status = claim(&claiming, delegate);
    withdraw_offers(&claiming);
    subgraph_release(claiming.subgraph);
    free(claiming.preview.text);
    return status;
}

NNHAL_EXPORT void tflite_plugin_destroy_delegate(TfLiteDelegate *delegate) {
    if (delegate)
        shared_release(delegate->data_);
    free(delegate);
}

NNHAL_EXPORT TfLiteDelegate *tflite_plugin_create_delegate(const char *const *names,
                                                           const char *const *values, size_t count,
                                                           void (*report)(const char *)) {
    Shared *shared = calloc(1, sizeof *shared);
    TfLiteDelegate *delegate = shared ? calloc(1, sizeof *delegate) : NULL;
    Requester checking = {.message = "there is not enough memory"};
    bool created = delegate;
    /* LiteRT's Python passes the count as an int. */
    for (unsigned i = 0; created && i < (unsigned)count; i++)
        created = settings_add(&shared->settings, names[i], values[i]);
    if (created && (shared->has_python = has_python(PYTHON_MODULE))) {
        checking.settings = shared->settings;
        created = ask_python(PYTHON_MODULE, "check_options", &(Writer){.text = "{}"}, &checking);
    }
    if (!created) {
        if (report)
            report(checking.message);
        settings_free(shared ? shared->settings : NULL);
        free(shared);
        free(delegate);
        return NULL;
    }
    shared->references = 1;
    /* Without this flag, LiteRT asks anew after a resize, so that a missing piece can stay with it.
     */
    *delegate =
        (TfLiteDelegate){.data_ = shared,
                         .Prepare = prepare,
                         .flags = shared->has_python ? kTfLiteDelegateFlagsAllowDynamicTensors : 0};
    return delegate;
}
