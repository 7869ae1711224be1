/* Runs a piece on LiteRT's own tensors. Inputs that are resized past what it was compiled for get a
 * new model. A variable tensor is an input and an output, so LiteRT can still reset it. */
#include "delegate.h"

typedef struct Kernel {
    Requester requester;
    TfLiteContext *context;
    Subgraph *subgraph;
    TfLiteIntArray *nodes;
    const TfLiteNode *node; /* during a request */
    Piece *piece;           /* or NULL */
} Kernel;

static TfLiteStatus fail(TfLiteContext *context, const char *problem) {
    context->ReportError(context, "nnhal: %s", problem);
    return kTfLiteError;
}

static const char *take_offer(Requester *requester, const int32_t *nodes, uint32_t count,
                              const char *path, const char *source) {
    (void)nodes, (void)count, (void)source;
    Kernel *self = (Kernel *)requester;
    store_piece(path, self->context, self->subgraph, self->nodes, self->node->inputs);
    return piece_open(path, self->context, self->subgraph, self->nodes, &self->piece);
}

static void *create(TfLiteContext *context, const char *buffer, size_t length) {
    (void)length;
    const TfLiteIntArray *nodes = ((const TfLiteDelegateParams *)buffer)->nodes_to_replace;
    Kernel *self = calloc(1, sizeof *self);
    if (!self || !(self->nodes = int_array(nodes->data, nodes->size))) {
        free(self);
        return NULL;
    }
    self->context = context;
    self->piece = take_piece(nodes, &self->subgraph);
    self->requester.settings = self->subgraph->shared->settings;
    self->requester.offer = take_offer;
    return self;
}

static void release(TfLiteContext *context, void *user) {
    (void)context;
    Kernel *self = user;
    if (!self)
        return;
    piece_free(self->piece);
    subgraph_release(self->subgraph);
    free(self->nodes);
    free(self);
}

static TfLiteStatus replace_piece(Kernel *self, const TfLiteNode *node) {
    TfLiteContext *context = self->context;
    piece_free(self->piece);
    if ((self->piece = find_piece(context, self->subgraph, self->nodes, node->inputs)))
        return kTfLiteOk;
    Writer writer = {0};
    begin_request(&writer, context, self->subgraph);
    put(&writer, ",\"piece\":");
    put_numbers(&writer, self->nodes);
    put(&writer, ",\"outputs\":");
    put_numbers(&writer, node->outputs);
    put(&writer, "}");
    self->node = node;
    const bool compiled = ask_python(PYTHON_MODULE, "compile_again", &writer, &self->requester);
    free(writer.text);
    if (!compiled)
        return fail(context, self->requester.message);
    return piece_bind(self->piece, context, false) == NNHAL_OK
               ? kTfLiteOk
               : fail(context, nnhal_last_message());
}

static TfLiteStatus resize(TfLiteContext *context, TfLiteTensor *tensor, const int64_t *shape,
                           uint32_t rank) {
    TfLiteIntArray *sizes = int_array(NULL, (int)rank);
    bool fits = sizes;
    for (uint32_t axis = 0; fits && axis < rank; axis++)
        fits = (sizes->data[axis] = (int)shape[axis]) == shape[axis];
    if (fits)
        return context->ResizeTensor(context, tensor, sizes);
    free(sizes);
    return fail(context, "an output is too large");
}

static TfLiteStatus prepare(TfLiteContext *context, TfLiteNode *node) {
    Kernel *self = node->user_data;
    if (!self)
        return fail(context, "there is not enough memory");
    if (!(self->piece && piece_bind(self->piece, context, false) == NNHAL_OK) &&
        replace_piece(self, node) != kTfLiteOk)
        return kTfLiteError;
    const Piece *piece = self->piece;
    for (uint32_t i = 0; i < piece->output_count; i++) {
        TfLiteTensor *tensor = &context->tensors[piece->tensors[piece->input_count + i]];
        NNHAL_INIT(nnhal_port, port);
        int64_t shape[MOST_RANK];
        nnhal_model_get_output(piece->model, i, &port);
        if (nnhal_call_get_output_shape(piece->call, i, shape) != NNHAL_OK)
            return fail(context, nnhal_last_message());
        bool is_known = true;
        for (uint32_t axis = 0; axis < port.rank; axis++)
            is_known &= shape[axis] >= 0;
        /* LiteRT's own kernels may have computed it ahead, in memory that they keep. */
        if (!is_known && tensor->allocation_type == kTfLiteArenaRw) {
            tensor->allocation_type = kTfLiteDynamic;
            tensor->data = NULL;
        }
        if (is_known && !tensor->is_variable &&
            resize(context, tensor, shape, port.rank) != kTfLiteOk)
            return kTfLiteError;
    }
    return kTfLiteOk;
}

static bool takes_result_in_place(const TfLiteTensor *tensor) {
    return tensor->allocation_type != kTfLiteDynamic && !tensor->is_variable && tensor->bytes;
}

static TfLiteStatus invoke(TfLiteContext *context, TfLiteNode *node) {
    const Piece *piece = ((Kernel *)node->user_data)->piece;
    if (!piece)
        return fail(context, "the tensors have not been allocated");
    const int *outputs = piece->tensors + piece->input_count;
    nnhal_status status = piece_bind(piece, context, true);
    for (uint32_t i = 0; status == NNHAL_OK && i < piece->output_count; i++) {
        const TfLiteTensor *tensor = &context->tensors[outputs[i]];
        const bool in_place = takes_result_in_place(tensor);
        status = nnhal_call_set_output(piece->call, i, in_place ? tensor->data : NULL,
                                       in_place ? tensor->bytes : 0);
    }
    if (status != NNHAL_OK || nnhal_call_run(piece->call) != NNHAL_OK)
        return fail(context, nnhal_last_message());
    for (uint32_t i = 0; i < piece->output_count; i++) {
        TfLiteTensor *tensor = &context->tensors[outputs[i]];
        NNHAL_INIT(nnhal_array, result);
        nnhal_call_get_output(piece->call, i, &result);
        if (tensor->allocation_type == kTfLiteDynamic &&
            resize(context, tensor, result.shape, result.rank) != kTfLiteOk)
            return kTfLiteError;
        if (result.size != tensor->bytes)
            return fail(context, "a result has another size than its tensor");
        if (result.size && result.data != tensor->data)
            memcpy(tensor->data, result.data, result.size);
    }
    return kTfLiteOk;
}

const TfLiteRegistration kernel_registration = {.init = create,
                                                .free = release,
                                                .prepare = prepare,
                                                .invoke = invoke,
                                                .builtin_code = kTfLiteBuiltinDelegate,
                                                .custom_name = "NnhalDelegate",
                                                .version = 1};
