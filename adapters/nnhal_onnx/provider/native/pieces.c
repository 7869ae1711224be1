/* A piece's models, and how their ports are those of its fused node. */
#include "provider.h"

const char *variant_new(const Provider *provider, nnhal_model *model, Variant **created) {
    const char *problem = build_piece(model, provider->settings, provider->threads);
    if (problem)
        return problem;
    Variant *variant = *created = calloc(1, sizeof *variant);
    if (variant && nnhal_instance_create(model, &variant->instance) == NNHAL_OK) {
        variant->model = model;
        return NULL;
    }
    free(variant);
    nnhal_model_release(model);
    return "there is not enough memory";
}

void variant_free(Variant *variant) {
    for (Variant *next; variant; variant = next) {
        next = variant->next;
        for (size_t i = 0; i < SPARE_CALLS; i++)
            nnhal_call_release(variant->calls[i]);
        nnhal_instance_release(variant->instance);
        nnhal_model_release(variant->model);
        free(variant->ports);
        free(variant);
    }
}

OrtStatus *variant_connect(const Piece *piece, Variant *variant) {
    const size_t total = piece->input_count + piece->output_count;
    if (!(variant->ports = calloc(total + 1, sizeof *variant->ports)))
        return out_of_memory();
    for (size_t i = 0; i < total; i++) {
        const bool is_input = i < piece->input_count;
        uint32_t port;
        const nnhal_status status = (is_input ? nnhal_model_find_input : nnhal_model_find_output)(
            variant->model, piece->names[i], &port);
        if (status != NNHAL_OK && !is_input)
            return fail(ORT_INVALID_GRAPH, "%s", nnhal_last_message());
        variant->ports[i] = status == NNHAL_OK ? (int32_t)port : -1;
        variant->has_defaults |= is_input && status != NNHAL_OK && piece->defaults[i];
    }
    return NULL;
}

static OrtStatus *note_name(Piece *piece, size_t index, const OrtValueInfo *value) {
    const char *name = "";
    if (value)
        TRY(ort.GetValueInfoName(value, &name));
    if (!(piece->names[index] = malloc(strlen(name) + 1)))
        return out_of_memory();
    strcpy(piece->names[index], name);
    Default *found = piece->provider->defaults;
    while (found && strcmp(found->name, name))
        found = found->next;
    piece->defaults[index] = found;
    return NULL;
}

static OrtStatus *create_state(OrtNodeComputeInfo *info, OrtNodeComputeContext *context,
                               void **state) {
    (void)context;
    *state = info;
    return NULL;
}

static void release_state(OrtNodeComputeInfo *info, void *state) { (void)info, (void)state; }

OrtStatus *piece_connect(Piece *piece, const OrtNode *fused) {
    piece->info = (OrtNodeComputeInfo){API_VERSION, create_state, compute, release_state};
    TRY(ort.Node_GetNumInputs(fused, &piece->input_count));
    TRY(ort.Node_GetNumOutputs(fused, &piece->output_count));
    const size_t inputs = piece->input_count, total = inputs + piece->output_count;
    const OrtValueInfo **values = calloc(total + 1, sizeof *values);
    piece->names = calloc(total + 1, sizeof *piece->names);
    piece->defaults = calloc(total + 1, sizeof *piece->defaults);
    OrtStatus *status = values && piece->names && piece->defaults
                            ? ort.Node_GetInputs(fused, values, inputs)
                            : out_of_memory();
    if (!status)
        status = ort.Node_GetOutputs(fused, values + inputs, piece->output_count);
    for (size_t i = 0; !status && i < total; i++)
        status = note_name(piece, i, values[i]);
    free(values);
    return status ? status : variant_connect(piece, piece->variant);
}

void piece_free(Piece *piece) {
    if (!piece)
        return;
    variant_free(piece->variant);
    os_snapshot_release(piece->file);
    if (piece->source)
        fclose(piece->source);
    for (char **name = piece->names; name && *name; name++)
        free(*name);
    free(piece->names);
    free(piece->defaults);
    free(piece);
}
