/* LiteRT's subgraph as JSON, which delegate/graph.py reads. A float goes as its bits. */
#include <inttypes.h>

#include "builtin_options.h"
#include "delegate.h"

int schema_type(unsigned type) {
    return type == kTfLiteFloat32   ? 0
           : type == kTfLiteFloat16 ? 1
                                    : (int)type - (type > kTfLiteFloat16 || !type);
}

void put_numbers(Writer *writer, const TfLiteIntArray *numbers) {
    put(writer, "[");
    for (int i = 0; numbers && i < numbers->size; i++)
        put(writer, "%s%d", i ? "," : "", numbers->data[i]);
    put(writer, "]");
}

#define AS_ROW(name, number, fields) [number] = fields,
static const char *const layouts[] = {BUILTIN_OPTIONS(AS_ROW)};

/* Gives the size of the field. */
static size_t describe_field(Writer *writer, char form, const void *field) {
    enum { VECTOR = 8 };
    const int *ints = field;
    if (form == '?') {
        put(writer, *(const bool *)field ? "true" : "false");
        return sizeof(bool);
    }
    if (form != 'v') {
        put(writer, form == 'f' ? "{\"bits\":%d}" : "%d",
            form == 't' ? schema_type((unsigned)*ints) : *ints - (form == 'e'));
        return sizeof(int);
    }
    put(writer, "[");
    for (int i = 0; i < ints[VECTOR] && i < VECTOR; i++)
        put(writer, "%s%d", i ? "," : "", ints[i]);
    put(writer, "]");
    return (VECTOR + 1) * sizeof(int);
}

static void describe_options(Writer *writer, int32_t code, const char *data) {
    const char *field = (size_t)code < sizeof layouts / sizeof *layouts ? layouts[code] : NULL;
    if (!field || (*field && !data))
        return;
    put(writer, ",\"options\":{");
    for (size_t offset = 0; *field; field = strchr(field, ' ') + 1) {
        const int length = (int)strcspn(field, ":");
        const char form = field[length + 1];
        offset += form == '?' ? 0 : -offset % sizeof(int);
        put_comma(writer);
        put(writer, "\"%.*s\":", length, field);
        offset += describe_field(writer, form, data + offset);
    }
    put(writer, "}");
}

static void describe_node(Writer *writer, int number, const TfLiteNode *node,
                          const TfLiteRegistration *registration) {
    put_comma(writer);
    put(writer, "{\"number\":%d,\"code\":%d,\"inputs\":", number, registration->builtin_code);
    put_numbers(writer, node->inputs);
    put(writer, ",\"outputs\":");
    put_numbers(writer, node->outputs);
    put(writer, ",\"intermediates\":");
    put_numbers(writer, node->intermediates);
    put(writer, ",\"custom_name\":");
    put_text(writer, registration->custom_name);
    put(writer, ",\"custom_options\":");
    put_bytes(writer, node->custom_initial_data,
              node->custom_initial_data ? (size_t)node->custom_initial_data_size : 0);
    describe_options(writer, registration->builtin_code, node->builtin_data);
    put(writer, "}");
}

static bool is_stored(const TfLiteTensor *tensor) {
    return tensor->allocation_type == kTfLiteMmapRo;
}

static void describe_tensor(Writer *writer, const TfLiteTensor *tensor, int number) {
    const TfLiteAffineQuantization *quantization =
        tensor->quantization.type == kTfLiteAffineQuantization ? tensor->quantization.params : NULL;
    put_comma(writer);
    put(writer, "\"%d\":{\"type\":%d,\"is_variable\":%d,\"is_plain\":%d,\"name\":", number,
        schema_type(tensor->type), tensor->is_variable,
        !tensor->sparsity && tensor->quantization.type <= kTfLiteAffineQuantization);
    put_text(writer, tensor->name);
    if (is_stored(tensor)) {
        put(writer, ",\"stored_shape\":");
        put_numbers(writer, tensor->dims);
    }
    if (quantization && quantization->scale) {
        put(writer, ",\"axis\":%d,\"scales\":", quantization->quantized_dimension);
        put_bytes(writer, quantization->scale->data, quantization->scale->size * sizeof(float));
        put(writer, ",\"zero_points\":");
        put_numbers(writer, quantization->zero_point);
    }
    put(writer, "}");
}

static void mark(const TfLiteIntArray *tensors, bool *used) {
    for (int i = 0; tensors && i < tensors->size; i++)
        if (tensors->data[i] >= 0)
            used[tensors->data[i]] = true;
}

/* It leaves out the tensors that kernels add for themselves. */
bool describe_subgraph(TfLiteContext *context, Subgraph *subgraph) {
    TfLiteIntArray *plan;
    bool *used = calloc(context->tensors_size + 1, sizeof *used);
    bool described = used && context->GetExecutionPlan(context, &plan) == kTfLiteOk;
    put(&subgraph->nodes, "[");
    for (int i = 0; described && i < plan->size; i++) {
        TfLiteNode *node;
        TfLiteRegistration *registration;
        if (!(described = context->GetNodeAndRegistration(context, plan->data[i], &node,
                                                          &registration) == kTfLiteOk))
            break;
        describe_node(&subgraph->nodes, plan->data[i], node, registration);
        mark(node->inputs, used);
        mark(node->outputs, used);
        mark(node->intermediates, used);
    }
    put(&subgraph->nodes, "]");
    put(&subgraph->tensors, "{");
    const bool hashes = settings_find(subgraph->shared->settings, "cache_dir");
    for (size_t i = 0; described && i < context->tensors_size; i++) {
        const TfLiteTensor *tensor = &context->tensors[i];
        if (!used[i])
            continue;
        describe_tensor(&subgraph->tensors, tensor, (int)i);
        subgraph->tensor_count = i + 1;
        if (hashes && is_stored(tensor) && tensor->data)
            key_add(&subgraph->key, tensor->data, tensor->bytes);
    }
    put(&subgraph->tensors, "}");
    free(used);
    if (!described || subgraph->nodes.failed || subgraph->tensors.failed)
        return false;
    key_add_text(&subgraph->key, subgraph->nodes.text);
    key_add_text(&subgraph->key, subgraph->tensors.text);
    key_add_text(&subgraph->key, nnhal_version());
    return true;
}

void begin_request(Writer *writer, const TfLiteContext *context, const Subgraph *subgraph) {
    put(writer, "{\"nodes\":%s,\"tensors\":%s,\"present\":[", subgraph->nodes.text,
        subgraph->tensors.text);
    for (size_t i = 0; i < subgraph->tensor_count; i++) {
        const TfLiteTensor *tensor = &context->tensors[i];
        const bool has_data = is_stored(tensor) && tensor->data;
        put_comma(writer);
        put(writer, "{\"address\":%" PRIuPTR ",\"size\":%zu,\"shape\":", (uintptr_t)tensor->data,
            has_data ? tensor->bytes : 0);
        put_numbers(writer, tensor->dims);
        put(writer, ",\"signature\":");
        put_numbers(writer, tensor->dims_signature);
        put(writer, "}");
    }
    put(writer, "]");
}
