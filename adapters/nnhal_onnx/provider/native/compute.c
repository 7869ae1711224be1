/* Runs a piece on the host's own buffers.
 *
 * The host enforces few of the shapes that a file declares, and lets a caller override some
 * initializers. Inputs that fit no variant of a piece get a new one, if there is Python. */
#include <inttypes.h>

#include "api/hash.h"
#include "provider.h"

enum { MOST_VARIANTS = 16 };

typedef struct Input {
    ONNXTensorElementDataType type;
    int64_t shape[MOST_RANK];
    size_t rank, size;
    const void *data;
} Input;

static OrtStatus *refuse(nnhal_status status) {
    return fail(status == NNHAL_INVALID_ARGUMENT ? ORT_INVALID_ARGUMENT : ORT_FAIL, "%s",
                nnhal_last_message());
}

static OrtStatus *read_input(OrtKernelContext *context, size_t index, Input *input) {
    const OrtValue *value;
    TRY(ort.KernelContext_GetInput(context, index, &value));
    return read_tensor(value, &input->type, input->shape, &input->rank, &input->data, &input->size);
}

/* By the numbers of TensorProto.DataType. */
static nnhal_dtype dtype_of(ONNXTensorElementDataType type) {
    static const nnhal_dtype dtypes[] = {
        [1] = NNHAL_FLOAT32,  [2] = NNHAL_UINT8,    [3] = NNHAL_INT8,    [4] = NNHAL_UINT16,
        [5] = NNHAL_INT16,    [6] = NNHAL_INT32,    [7] = NNHAL_INT64,   [9] = NNHAL_BOOL,
        [10] = NNHAL_FLOAT16, [11] = NNHAL_FLOAT64, [12] = NNHAL_UINT32, [13] = NNHAL_UINT64,
        [16] = NNHAL_BFLOAT16};
    return type < sizeof dtypes / sizeof *dtypes ? dtypes[type] : 0;
}

static OrtStatus *find_override(const Piece *piece, OrtKernelContext *context, bool *found) {
    for (size_t i = 0; i < piece->input_count && !*found; i++) {
        Default *expected = piece->defaults[i];
        const OrtValue *value;
        const void *data;
        size_t size;
        if (!expected || piece->variant->ports[i] >= 0)
            continue;
        TRY(ort.KernelContext_GetInput(context, i, &value));
        TRY(ort.GetTensorData(value, &data));
        if (data == expected->data && expected->lasts)
            continue;
        TRY(ort.GetTensorSizeInBytes(value, &size));
        *found = size != expected->size || xxh64(data, size, 0) != expected->hash;
        if (!*found && data == expected->data)
            expected->lasts = true;
    }
    return NULL;
}

/* A failure of the host's is the result, and one of nnhal's is `status`. */
static OrtStatus *bind_inputs(const Piece *piece, const Variant *variant, nnhal_call *call,
                              OrtKernelContext *context, nnhal_status *status) {
    for (size_t i = 0; i < piece->input_count && *status == NNHAL_OK; i++) {
        Input input;
        if (variant->ports[i] < 0)
            continue;
        TRY(read_input(context, i, &input));
        *status = nnhal_call_set_input(call, (uint32_t)variant->ports[i], dtype_of(input.type),
                                       input.shape, (uint32_t)input.rank, input.data, input.size);
    }
    int64_t shape[MOST_RANK];
    if (*status == NNHAL_OK)
        *status = nnhal_call_get_output_shape(call, 0, shape);
    return NULL;
}

/* Checks that the host's buffer has the size of the result, which a forged model could deny. */
static OrtStatus *host_buffer(OrtKernelContext *context, size_t index, const int64_t *shape,
                              size_t rank, void **data, size_t *size) {
    OrtValue *value;
    TRY(ort.KernelContext_GetOutput(context, index, shape, rank, &value));
    TRY(ort.GetTensorSizeInBytes(value, size));
    return ort.GetTensorMutableData(value, data);
}

/* An output whose shape the run decides has no buffer yet. */
static OrtStatus *bind_output(const Variant *variant, nnhal_call *call, OrtKernelContext *context,
                              size_t index, uint32_t number) {
    NNHAL_INIT(nnhal_port, port);
    int64_t shape[MOST_RANK];
    nnhal_status status = nnhal_model_get_output(variant->model, number, &port);
    bool is_fixed = true, is_known = true;
    for (uint32_t axis = 0; axis < port.rank; axis++)
        is_fixed &= (shape[axis] = port.shape[axis]) >= 0;
    if (status == NNHAL_OK && !is_fixed)
        status = nnhal_call_get_output_shape(call, number, shape);
    for (uint32_t axis = 0; axis < port.rank; axis++)
        is_known &= shape[axis] >= 0;
    void *data = NULL;
    size_t size = 0;
    if (status == NNHAL_OK && is_known)
        TRY(host_buffer(context, index, shape, port.rank, &data, &size));
    if (status == NNHAL_OK)
        status = nnhal_call_set_output(call, number, size ? data : NULL, size);
    return status == NNHAL_OK ? NULL : refuse(status);
}

static OrtStatus *deliver(nnhal_call *call, OrtKernelContext *context, size_t index,
                          uint32_t number) {
    NNHAL_INIT(nnhal_array, result);
    void *data;
    size_t size;
    const nnhal_status status = nnhal_call_get_output(call, number, &result);
    if (status != NNHAL_OK)
        return refuse(status);
    TRY(host_buffer(context, index, result.shape, result.rank, &data, &size));
    if (size != result.size)
        return fail(ORT_INVALID_GRAPH, "output %zu has another type than the model declares",
                    index);
    if (size && data != result.data)
        memcpy(data, result.data, size);
    return NULL;
}

static OrtStatus *run(const Piece *piece, const Variant *variant, nnhal_call *call,
                      OrtKernelContext *context) {
    const int32_t *ports = variant->ports + piece->input_count;
    for (size_t i = 0; i < piece->output_count; i++)
        TRY(bind_output(variant, call, context, i, (uint32_t)ports[i]));
    const nnhal_status status = nnhal_call_run(call);
    if (status != NNHAL_OK)
        return refuse(status);
    for (size_t i = 0; i < piece->output_count; i++)
        TRY(deliver(call, context, i, (uint32_t)ports[i]));
    return NULL;
}

/* Sets `status` if the inputs do not fit. Several threads may run one session. */
static OrtStatus *try_variant(const Piece *piece, Variant *variant, OrtKernelContext *context,
                              nnhal_status *status) {
    nnhal_call *call = NULL;
    for (size_t i = 0; !call && i < SPARE_CALLS; i++)
        call = atomic_exchange(&variant->calls[i], NULL);
    if ((*status = call ? NNHAL_OK : nnhal_call_create(variant->instance, &call)) != NNHAL_OK)
        return refuse(*status);
    OrtStatus *failure = bind_inputs(piece, variant, call, context, status);
    if (!failure && *status == NNHAL_OK)
        failure = run(piece, variant, call, context);
    for (size_t i = 0; call && i < SPARE_CALLS; i++)
        call = atomic_exchange(&variant->calls[i], call);
    nnhal_call_release(call);
    return failure;
}

typedef struct Recompiling {
    Requester requester;
    const Piece *piece;
    Variant *variant;
} Recompiling;

static const char *take_variant(Requester *requester, const int32_t *nodes, uint32_t count,
                                const char *path, const char *source) {
    (void)nodes, (void)count, (void)source;
    Recompiling *self = (Recompiling *)requester;
    nnhal_model *model;
    if (nnhal_model_open(path, &model) != NNHAL_OK)
        return nnhal_last_message();
    return variant_new(self->piece->provider, model, &self->variant);
}

static OrtStatus *describe_inputs(Writer *writer, const Piece *piece, OrtKernelContext *context,
                                  bool overridden) {
    put(writer, "{\"source\":%d,\"overridden\":%d,\"shapes\":{", fileno(piece->source), overridden);
    for (size_t i = 0; i < piece->input_count; i++) {
        Input input;
        TRY(read_input(context, i, &input));
        put_comma(writer);
        put_text(writer, piece->names[i]);
        put(writer, ":[");
        for (size_t axis = 0; axis < input.rank; axis++)
            put(writer, "%s%" PRId64, axis ? "," : "", input.shape[axis]);
        put(writer, "]");
    }
    put(writer, "}}");
    return NULL;
}

static OrtStatus *add_variant(const Piece *piece, OrtKernelContext *context, bool overridden,
                              Variant **added) {
    Writer writer = {0};
    Recompiling self = {
        {.settings = piece->provider->settings, .offer = take_variant}, piece, NULL};
    OrtStatus *status = describe_inputs(&writer, piece, context, overridden);
    if (!status && !ask_python(PYTHON_MODULE, "compile_again", &writer, &self.requester))
        status = fail(ORT_INVALID_ARGUMENT, "%s", self.requester.message);
    free(writer.text);
    if (status || (status = variant_connect(piece, self.variant))) {
        variant_free(self.variant);
        return status;
    }
    Variant *last = piece->variant;
    for (Variant *next = NULL; !atomic_compare_exchange_strong(&last->next, &next, self.variant);
         next = NULL)
        last = next;
    *added = self.variant;
    return NULL;
}

OrtStatus *compute(OrtNodeComputeInfo *info, void *state, OrtKernelContext *context) {
    (void)state;
    const Piece *piece = (Piece *)info;
    bool overridden = false;
    if (piece->variant->has_defaults)
        TRY(find_override(piece, context, &overridden));
    nnhal_status status = NNHAL_OK;
    uint32_t count = 0;
    for (Variant *variant = piece->variant; variant; variant = variant->next, count++) {
        if (overridden && variant->has_defaults)
            continue;
        TRY(try_variant(piece, variant, context, &status));
        if (status == NNHAL_OK)
            return NULL;
    }
    Variant *added;
    if (piece->source && count < MOST_VARIANTS) {
        TRY(add_variant(piece, context, overridden, &added));
        TRY(try_variant(piece, added, context, &status));
    } else if (status == NNHAL_OK) {
        return fail(ORT_INVALID_ARGUMENT, "the call overrides an initializer, which this model "
                                          "holds compiled; use the model that it was made from");
    }
    return status == NNHAL_OK ? NULL : refuse(status);
}
