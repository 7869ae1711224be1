/* One of a file's programs, loaded apart from the model's own to be measured on made-up inputs. */
#include <nnhal/half.h>

#include "api/api.h"

enum { LEAST_RUNS = 3, BLOCK_NS = 30000000 };

static void let_go(void *user) {
    Contender *contender = user;
    if (--contender->references)
        return;
    if (contender->instance)
        instance_free(contender->instance);
    if (contender->loaded)
        model_free(contender->loaded);
    for (uint32_t i = 0; i < contender->model->input_count; i++)
        free(contender->inputs[i]);
    nnhal_model_release(contender->model);
    free(contender);
}

/* Measuring stores nothing, and has no other program to fall back on. */
static const Host measuring = {.disposed = let_go};

nnhal_status contender_new(nnhal_model *model, Alternative *alternative, Contender **made) {
    Contender *contender = *made =
        calloc(1, sizeof *contender + model->input_count * sizeof *contender->inputs);
    if (!contender)
        return refuse_memory();
    contender->references = 1;
    contender->model = model;
    contender->best_ns = INT64_MAX;
    model->references++;
    TRY(load_alternatives(model, &measuring, &alternative, 1, &contender->loaded));
    contender->instance = instance_new(contender->loaded, NULL, 0);
    return contender->instance ? NNHAL_OK : refuse_memory();
}

static void forget_run(Contender *contender) {
    if (contender->run)
        call_release(contender->run);
    contender->run = NULL;
}

void contender_release(Contender *contender) {
    if (!contender)
        return;
    forget_run(contender);
    let_go(contender);
}

static void draw_element(const nnhal_port *port, InputKind kind, uint32_t random, char *element) {
    const double unit = (random >> 8) / (double)(1 << 24);
    const double real = kind == INPUTS_VARIED ? 2 * unit - 1 : 0.1 + 0.8 * unit;
    const size_t size = nnhal_dtype_size(port->dtype);
    const bool is_data =
        port->quantization || (kind == INPUTS_VARIED && size == 1 && port->dtype != NNHAL_BOOL);
    /* Other integers are indices or masks, and nearly all of those may be 0 or 1. */
    const uint64_t whole = is_data                 ? random >> 16
                           : kind == INPUTS_VARIED ? unit < 0.75
                                                   : kind == INPUTS_ONES;
    if (port->dtype == NNHAL_FLOAT16)
        *(uint16_t *)element = nnhal_to_half(real);
    else if (port->dtype == NNHAL_BFLOAT16)
        *(uint16_t *)element = nnhal_to_bfloat16(real);
    else if (port->dtype == NNHAL_FLOAT32)
        *(float *)element = (float)real;
    else if (port->dtype == NNHAL_FLOAT64)
        *(double *)element = real;
    else
        memcpy(element, &whole, size); /* little-endian, as programs are */
}

nnhal_status contender_draw(Contender *contender, InputKind kind, uint32_t seed) {
    const nnhal_model *model = contender->model;
    forget_run(contender);
    for (uint32_t i = 0; i < model->input_count; i++) {
        const nnhal_port *port = &model->ports[i];
        const int64_t size =
            byte_size(&model->alternatives[0].program, port->dtype, port->rank, port->sample_shape);
        if (!contender->inputs[i] && size >= 0 && (uint64_t)size < SIZE_MAX)
            contender->inputs[i] = malloc(size + 1);
        if (!contender->inputs[i])
            return refuse_memory();
        for (int64_t at = 0; at < size; at += nnhal_dtype_size(port->dtype))
            draw_element(port, kind, seed = seed * 1664525 + 1013904223,
                         (char *)contender->inputs[i] + at);
    }
    return NNHAL_OK;
}

static nnhal_status run(Contender *contender, CallOptions options) {
    forget_run(contender);
    if (!(contender->run = call_new(contender->instance, CALL_RUN, contender)))
        return refuse_memory();
    contender->references++;
    return perform_sample(contender->model, contender->run, contender->inputs, options);
}

nnhal_status contender_run(Contender *contender, int64_t deadline_ns) {
    return run(contender, (CallOptions){.deadline_ns = deadline_ns});
}

/* Noise only ever adds time. On made-up inputs, a loop may end only at the deadline. */
nnhal_status contender_time(Contender *contender, int64_t end_ns) {
    const int64_t start_ns = os_now();
    for (int runs = 0; runs < LEAST_RUNS || os_now() - start_ns < BLOCK_NS; runs++) {
        const int64_t before_ns = os_now();
        const nnhal_status status =
            run(contender, (CallOptions){.deadline_ns = end_ns, .in_place = true});
        const int64_t taken_ns = os_now() - before_ns;
        if (status == NNHAL_DEADLINE_EXCEEDED)
            break;
        if (status == NNHAL_INVALID_ARGUMENT && contender->best_ns != INT64_MAX) {
            /* A state such as a key-value cache is full. */
            TRY(perform_unbound(contender->instance, CALL_RESET_STATE));
            continue;
        }
        TRY(status);
        contender->best_ns = taken_ns < contender->best_ns ? taken_ns : contender->best_ns;
    }
    return NNHAL_OK;
}
