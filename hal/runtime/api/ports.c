/* Describes a model's inputs, outputs and states. */
#include <inttypes.h>

#include "api/api.h"

static bool describe_port(nnhal_model *model, const PortRecord *record, nnhal_port *port) {
    const Program *program = &model->alternatives[0].program;
    const TensorRecord *tensor = &program->tensors[record->tensor];
    const uint32_t rank = tensor->shape.count;
    int64_t *sizes = model_allocate(model, 4 * rank, sizeof *sizes);
    nnhal_quantization *quantization =
        tensor->quantized ? model_allocate(model, 1, sizeof *quantization) : NULL;
    if (!sizes || (tensor->quantized && !quantization))
        return false;
    for (uint32_t axis = 0; axis < rank; axis++) {
        const DimRecord *dim = &program->dims[tensor->shape.first + axis];
        sizes[axis] = dim->terms.count ? -1 : dim->value;
    }
    for (uint32_t i = 0; i < record->bounds.count; i++)
        sizes[rank + i] = program->dims[record->bounds.first + i].value;
    if (quantization)
        *quantization = (nnhal_quantization){
            sizeof *quantization, tensor->quantized_axis, tensor->scales.count,
            program->scales + tensor->scales.first, program->zero_points + tensor->scales.first};
    *port = (nnhal_port){.dtype = tensor->dtype,
                         .name = program->text + record->name,
                         .type = program->text + record->type,
                         .rank = rank,
                         .shape = sizes,
                         .min_shape = sizes + rank,
                         .max_shape = sizes + 2 * rank,
                         .sample_shape = sizes + 3 * rank,
                         .quantization = quantization};
    return true;
}

/* A program has no text for its type, and its shape has no symbols. */
static bool describe_state(nnhal_model *model, const StateRecord *state, nnhal_port *port) {
    enum { MOST_DIGITS = 24 };
    if (!describe_port(model, &(PortRecord){.tensor = state->initial, .name = state->name}, port))
        return false;
    port->min_shape = port->max_shape = port->sample_shape = port->shape;
    char *text = model_allocate(model, port->rank + 1, MOST_DIGITS);
    if (!(port->type = text))
        return false;
    text += sprintf(text, "%s[", dtype_name(port->dtype));
    for (uint32_t axis = 0; axis < port->rank; axis++)
        text += sprintf(text, "%s%" PRId64, axis ? ", " : "", port->shape[axis]);
    *text = ']';
    return true;
}

nnhal_status describe_ports(nnhal_model *model) {
    const Program *program = &model->alternatives[0].program;
    const size_t inputs = model->input_count = program->header->inputs.count;
    const size_t arguments = inputs + (model->output_count = program->header->outputs.count);
    const size_t total = arguments + (model->state_count = count_of(program, TABLE_STATES));
    nnhal_port *ports = model->ports = model_allocate(model, total, sizeof *ports);
    bool described = ports;
    for (size_t i = 0; described && i < total; i++)
        described = i < inputs ? describe_port(model, input_port(program, i), &ports[i])
                    : i < arguments
                        ? describe_port(model, output_port(program, i - inputs), &ports[i])
                        : describe_state(model, &program->states[i - arguments], &ports[i]);
    return described ? NNHAL_OK : refuse_memory();
}

const nnhal_port *state_ports(const nnhal_model *model) {
    return model->ports + model->input_count + model->output_count;
}

nnhal_status nnhal_model_port_counts(const nnhal_model *model, uint32_t *inputs,
                                     uint32_t *outputs) {
    REQUIRE(model && inputs && outputs, "an argument is NULL");
    *inputs = model->input_count;
    *outputs = model->output_count;
    return NNHAL_OK;
}

nnhal_status nnhal_model_get_input(const nnhal_model *model, uint32_t index, nnhal_port *port) {
    REQUIRE(model, "the model is NULL");
    REQUIRE(index < model->input_count, "the model has no input with that index");
    return fill_struct(port, &model->ports[index], sizeof *port);
}

nnhal_status nnhal_model_get_output(const nnhal_model *model, uint32_t index, nnhal_port *port) {
    REQUIRE(model, "the model is NULL");
    REQUIRE(index < model->output_count, "the model has no output with that index");
    return fill_struct(port, &model->ports[model->input_count + index], sizeof *port);
}

static nnhal_status find_port(const nnhal_port *ports, uint32_t count, const char *role,
                              const char *name, uint32_t *index) {
    for (uint32_t i = 0; i < count; i++)
        if (!strcmp(ports[i].name, name)) {
            *index = i;
            return NNHAL_OK;
        }
    refuse(NNHAL_INVALID_ARGUMENT, "unknown %s '%s': the model has%s", role, name,
           count ? "" : " none");
    for (uint32_t i = 0; i < count; i++)
        refuse_more("%s '%s'", i ? "," : "", ports[i].name);
    return NNHAL_INVALID_ARGUMENT;
}

nnhal_status nnhal_model_find_input(const nnhal_model *model, const char *name, uint32_t *index) {
    REQUIRE(model && name && index, "an argument is NULL");
    return find_port(model->ports, model->input_count, "input", name, index);
}

nnhal_status nnhal_model_find_output(const nnhal_model *model, const char *name, uint32_t *index) {
    REQUIRE(model && name && index, "an argument is NULL");
    return find_port(model->ports + model->input_count, model->output_count, "output", name, index);
}

nnhal_status nnhal_model_state_count(const nnhal_model *model, uint32_t *count) {
    REQUIRE(model && count, "an argument is NULL");
    *count = model->state_count;
    return NNHAL_OK;
}

nnhal_status nnhal_model_get_state(const nnhal_model *model, uint32_t index, nnhal_port *port) {
    REQUIRE(model, "the model is NULL");
    REQUIRE(index < model->state_count, "the model has no state with that index");
    return fill_struct(port, &state_ports(model)[index], sizeof *port);
}

nnhal_status nnhal_model_find_state(const nnhal_model *model, const char *name, uint32_t *index) {
    REQUIRE(model && name && index, "an argument is NULL");
    return find_port(state_ports(model), model->state_count, "state", name, index);
}
