/* LSTM and GRU. One product gives the input's part of the gates for all steps. */
#include <math.h>

#include "operators/checks.h"
#include "operators/families.h"
#include "operators/gemm.h"
#include "operators/iterator.h"
#include "threading/run_control.h"

enum { X, WEIGHTS, RECURRENT, BIAS };
enum { LSTM_HIDDEN = 4, LSTM_CELL = 5, GRU_RECURRENT_BIAS = 4, GRU_HIDDEN = 5 };

typedef struct Recurrent {
    int64_t steps, batch, units, width; /* `width` is that of all gates together */
    bool reverse, reset_after;
    double cell_clip;
    GemmPlan input_gemm, recurrent_gemm, candidate; /* the last is for a GRU that resets before */
    int64_t kept; /* the offset in scratch of a GRU's recurrent terms */
} Recurrent;

static nnhal_status check_recurrent(Check *check, int64_t gates, uint32_t first_state) {
    const Node *node = check->node;
    Tensor *const *inputs = node->inputs;
    Recurrent *r = node->state;
    TRY(read_bool(check, "reverse", &r->reverse));
    TRY(require_same_dtype(check, 0));
    REQUIRE(inputs[X]->rank == 3 && inputs[RECURRENT]->rank == 2,
            "the input must have rank 3, and the recurrent weights rank 2");
    r->steps = inputs[X]->shape[0];
    r->batch = inputs[X]->shape[1];
    r->units = inputs[RECURRENT]->shape[1];
    r->width = gates * r->units;
    const int64_t sequence[] = {r->steps, r->batch, r->units}, *state = sequence + 1;
    TRY(require_shape(check, inputs[WEIGHTS], 2, (int64_t[]){r->width, last_size(inputs[X])},
                      "weights"));
    TRY(require_shape(check, inputs[RECURRENT], 2, (int64_t[]){r->width, r->units},
                      "the recurrent weights"));
    for (uint32_t i = BIAS; i < first_state; i++)
        TRY(require_shape(check, inputs[i], 1, &r->width, "bias"));
    for (uint32_t i = first_state; i < node->input_count; i++) {
        TRY(require_shape(check, inputs[i], 2, state, "each state"));
        TRY(require_output(check, 1 + i - first_state, inputs[X]->dtype, 2, state));
    }
    return require_result(check, 3, sequence);
}

static nnhal_status check_lstm(Check *check) {
    Recurrent *r = check->node->state;
    TRY(read_float(check, "cell_clip", &r->cell_clip));
    REQUIRE(r->cell_clip > 0, "cell_clip=%g is not positive", r->cell_clip);
    r->reset_after = true;
    return check_recurrent(check, 4, LSTM_HIDDEN);
}

static nnhal_status check_gru(Check *check) {
    TRY(read_bool(check, "reset_after", &((Recurrent *)check->node->state)->reset_after));
    return check_recurrent(check, 3, GRU_HIDDEN);
}

static nnhal_status plan_recurrent(Node *node, Context *context, nnhal_error *error) {
    Recurrent *r = node->state;
    const int64_t columns = r->reset_after ? r->width : 2 * r->units;
    reserve_scratch(node, times(r->steps * r->batch, r->width * FLOAT_BYTES));
    r->kept = reserve_scratch(node, r->batch * r->width * FLOAT_BYTES);
    r->input_gemm = (GemmPlan){transposed_weights(1, r->width, last_size(node->inputs[X])),
                               .batches = 1, .rows = r->steps * r->batch};
    r->recurrent_gemm =
        (GemmPlan){transposed_weights(1, columns, r->units), .batches = 1, .rows = r->batch};
    TRY(plan_gemm(&r->input_gemm, node, node->inputs[WEIGHTS], context, error));
    TRY(plan_gemm(&r->recurrent_gemm, node, node->inputs[RECURRENT], context, error));
    if (r->reset_after)
        return NNHAL_OK;
    r->candidate =
        (GemmPlan){transposed_weights(1, r->units, r->units), .batches = 1, .rows = r->batch};
    r->candidate.rhs.start = columns * r->units;
    return plan_gemm(&r->candidate, node, node->inputs[RECURRENT], context, error);
}

/* gates = a * weights + bias + addend, where `gates` has rows of all gates. */
static void project(const Call *call, const GemmPlan *gemm_plan, int weights, const float *a,
                    float *gates, const float *bias, const float *addend) {
    const Gemm whole = {.segments = 1,
                        .a = a,
                        .a_stride = gemm_plan->rhs.shape.depth,
                        .b.data = input(call, weights),
                        .c = gates,
                        .c_stride = ((const Recurrent *)call->node->state)->width,
                        .bias = bias,
                        .addend = addend};
    run_gemm(call, gemm_plan, &whole, NULL);
}

static void apply(const Call *call, Function function, float *out, const float *x, int64_t count) {
    call->kernels->activate(&(Activation){.function = function}, out, x, 1, count, 0);
}

static void combine(Loop *loop, float *out, const float *a, const float *b, int64_t count) {
    loop(count, out, (const void *[]){a, b});
}

static void lstm_step(const Call *call, float *gates, const float *before, float *after) {
    const Recurrent *r = call->node->state;
    const Kernels *k = call->kernels;
    const int64_t n = r->units;
    const Activation clip = {FUNCTION_CLAMP, (float)-r->cell_clip, (float)r->cell_clip};
    project(call, &r->recurrent_gemm, RECURRENT, before, gates, NULL, gates);
    float *cell = output(call, 2);
    for (int64_t row = 0; row < r->batch; row++, gates += r->width, cell += n, after += n) {
        float *input_gate = gates, *forget_gate = input_gate + n, *candidate = forget_gate + n,
              *output_gate = candidate + n;
        apply(call, FUNCTION_SIGMOID, input_gate, input_gate, 2 * n);
        apply(call, FUNCTION_TANH, candidate, candidate, n);
        apply(call, FUNCTION_SIGMOID, output_gate, output_gate, n);
        combine(k->multiply, input_gate, input_gate, candidate, n);
        combine(k->multiply, forget_gate, forget_gate, cell, n);
        combine(k->add, cell, forget_gate, input_gate, n);
        if (isfinite(clip.b))
            k->activate(&clip, cell, cell, 1, n, 0);
        apply(call, FUNCTION_TANH, after, cell, n);
        combine(k->multiply, after, after, output_gate, n);
    }
}

static void gru_step(const Call *call, float *gates, const float *before, float *after) {
    const Recurrent *r = call->node->state;
    const Kernels *k = call->kernels;
    const int64_t n = r->units;
    const float *bias = input(call, GRU_RECURRENT_BIAS);
    float *kept = (float *)(call->scratch + r->kept);
    project(call, &r->recurrent_gemm, RECURRENT, before, kept, bias, NULL);
    for (int64_t row = 0; row < r->batch; row++) {
        float *reset = gates + row * r->width, *past = kept + row * r->width + 2 * n;
        combine(k->add, reset, reset, kept + row * r->width, 2 * n);
        apply(call, FUNCTION_SIGMOID, reset, reset, 2 * n);
        if (r->reset_after)
            combine(k->multiply, past, reset, past, n);
        else
            combine(k->multiply, after + row * n, reset, before + row * n, n);
    }
    if (!r->reset_after)
        project(call, &r->candidate, RECURRENT, after, kept + 2 * n, bias + 2 * n, NULL);
    for (int64_t row = 0; row < r->batch; row++, before += n, after += n) {
        float *update = gates + row * r->width + n, *candidate = update + n;
        combine(k->add, candidate, candidate, kept + row * r->width + 2 * n, n);
        apply(call, FUNCTION_TANH, candidate, candidate, n);
        for (int64_t i = 0; i < n; i++)
            after[i] = update[i] * before[i] + (1 - update[i]) * candidate[i];
    }
}

static nnhal_status run_recurrent(const Call *call) {
    const Recurrent *r = call->node->state;
    const bool lstm = call->node->number == NNHAL_OP_LSTM;
    const int64_t state = r->batch * r->units;
    float *gates = (float *)call->scratch;
    const float *hidden = input(call, lstm ? LSTM_HIDDEN : GRU_HIDDEN);
    project(call, &r->input_gemm, WEIGHTS, input(call, X), gates, input(call, BIAS), NULL);
    if (lstm)
        copy_strided(call, FLOAT_BYTES, 1, &state, output(call, 2), NULL, input(call, LSTM_CELL),
                     NULL);
    for (int64_t i = 0; i < r->steps; i++) {
        if (!yield_point(current_run_control()))
            return NNHAL_CANCELLED;
        const int64_t step = r->reverse ? r->steps - 1 - i : i;
        float *after = (float *)output(call, 0) + step * state;
        (lstm ? lstm_step : gru_step)(call, gates + step * r->batch * r->width, hidden, after);
        hidden = after;
    }
    copy_strided(call, FLOAT_BYTES, 1, &state, output(call, 1), NULL, hidden, NULL);
    return NNHAL_OK;
}

#define RECURRENT_LAYER(operator, results, checker)                                                \
    {operator,                                                                                     \
     6,                                                                                            \
     6,                                                                                            \
     results,                                                                                      \
     FLOATS,                                                                                       \
     HALVES | DOUBLES,                                                                             \
     .state_size = sizeof(Recurrent),                                                              \
     .check = checker,                                                                             \
     .plan = plan_recurrent,                                                                       \
     .run = run_recurrent}

const Operator recurrent_operators[] = {RECURRENT_LAYER(NNHAL_OP_LSTM, 3, check_lstm),
                                        RECURRENT_LAYER(NNHAL_OP_GRU, 2, check_gru),
                                        {0}};
