/* A piece's model, and how its ports are LiteRT's tensors. */
#include "delegate.h"

static bool has_type(const TfLiteTensor *tensor, nnhal_dtype dtype) {
    /* By the numbers of the file's schema. */
    static const nnhal_dtype dtypes[] = {
        NNHAL_FLOAT32,        NNHAL_FLOAT16,       NNHAL_INT32,         NNHAL_UINT8,
        NNHAL_INT64,          [6] = NNHAL_BOOL,    NNHAL_INT16,         [9] = NNHAL_INT8,
        NNHAL_FLOAT64,        [12] = NNHAL_UINT64, [15] = NNHAL_UINT32, NNHAL_UINT16,
        [18] = NNHAL_BFLOAT16};
    const size_t type = (size_t)schema_type(tensor->type);
    return type < sizeof dtypes / sizeof *dtypes && dtypes[type] == dtype;
}

static bool connect(Piece *piece, const TfLiteContext *context) {
    for (uint32_t i = 0; i < piece->input_count + piece->output_count; i++) {
        NNHAL_INIT(nnhal_port, port);
        const bool is_input = i < piece->input_count;
        if (is_input)
            nnhal_model_get_input(piece->model, i, &port);
        else
            nnhal_model_get_output(piece->model, i - piece->input_count, &port);
        const unsigned long number = strtoul(port.name, NULL, 10);
        if (number >= context->tensors_size || !has_type(&context->tensors[number], port.dtype) ||
            (!is_input && context->tensors[number].allocation_type == kTfLiteMmapRo))
            return false;
        piece->tensors[i] = (int)number;
    }
    return piece->output_count;
}

const char *piece_open(const char *path, TfLiteContext *context, const Subgraph *subgraph,
                       const TfLiteIntArray *nodes, Piece **opened) {
    nnhal_model *model;
    uint32_t inputs, outputs;
    *opened = NULL;
    if (nnhal_model_open(path, &model) != NNHAL_OK)
        return nnhal_last_message();
    const char *problem =
        build_piece(model, subgraph->shared->settings, context->recommended_num_threads);
    if (problem)
        return problem;
    nnhal_model_port_counts(model, &inputs, &outputs);
    Piece *piece = calloc(1, sizeof *piece + ((size_t)inputs + outputs) * sizeof(int));
    if (!piece) {
        nnhal_model_release(model);
        return "there is not enough memory";
    }
    *piece = (Piece){.nodes = int_array(nodes->data, nodes->size),
                     .model = model,
                     .input_count = inputs,
                     .output_count = outputs};
    if (!piece->nodes || nnhal_instance_create(model, &piece->instance) != NNHAL_OK ||
        nnhal_call_create(piece->instance, &piece->call) != NNHAL_OK)
        problem = "there is not enough memory";
    else if (!connect(piece, context))
        problem = "its ports are not this model's tensors";
    if (problem)
        piece_free(piece);
    else
        *opened = piece;
    return problem;
}

void piece_free(Piece *piece) {
    if (!piece)
        return;
    nnhal_call_release(piece->call);
    nnhal_instance_release(piece->instance);
    nnhal_model_release(piece->model);
    free(piece->nodes);
    free(piece);
}

nnhal_status piece_bind(const Piece *piece, const TfLiteContext *context, bool has_data) {
    static const int64_t unread;
    int64_t shape[MOST_RANK];
    for (uint32_t i = 0; i < piece->input_count; i++) {
        const TfLiteTensor *tensor = &context->tensors[piece->tensors[i]];
        const int rank = tensor->dims && tensor->dims->size < MOST_RANK ? tensor->dims->size : 0;
        for (int axis = 0; axis < rank; axis++)
            shape[axis] = tensor->dims->data[axis];
        NNHAL_INIT(nnhal_port, port);
        nnhal_model_get_input(piece->model, i, &port);
        const nnhal_status status =
            nnhal_call_set_input(piece->call, i, port.dtype, shape, (uint32_t)rank,
                                 has_data ? tensor->data : &unread, tensor->bytes);
        if (status != NNHAL_OK)
            return status;
    }
    return has_data ? NNHAL_OK : nnhal_call_get_output_shape(piece->call, 0, shape);
}
