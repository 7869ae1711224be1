/* LSTM and GRU. One product gives the input's part of the gates for all steps. */
#include <math.h>

#include "operators/checks.h"
#include "operators/families.h"
#include "operators/gemm.h"
#include "operators/iterator.h"
#include "threading/run_control.h"

enum { X, WEIGHTS, RECURRENT, BIAS };
enum { LSTM_HIDDEN = 4, LSTM_CELL = 5, GRU_RECURRENT_BIAS = 4, GRU_HIDDEN = 5 };

/* A step goes through blocks of units, each with all its gates, so that threads exchange nothing
 * but the hidden state. */
enum { BLOCK_UNITS = 64, BLOCK_ROWS = 24 };

/* Threads that share the samples exchange nothing at all, but each reads all the weights. That
 * takes so many rows for each, or weights that stay in a core's cache. They meet after so many
 * cycles. */
enum { LEAST_ROWS = 4, RESIDENT_WEIGHTS = 96 << 10, ROUND_CYCLES = 1 << 19 };

/* Recurrent weights. With several blocks of units, each gate's are a matrix of their own. */
typedef struct Feedback {
    GemmWeights rhs;
    int64_t first_gate;
    const float *packed;
    int64_t spare; /* the offset in scratch of weights that are packed in each run */
} Feedback;

typedef struct Recurrent {
    int64_t steps, batch, units, width; /* `width` is that of all gates together */
    bool reverse, reset_after;
    double cell_clip;
    GemmPlan input_gemm;
    Feedback gates, candidate; /* the latter is for a GRU that resets before */
    int64_t fed, reset; /* the offsets in scratch of one step's terms, and of a reset state */
    int64_t row_blocks, unit_blocks, shares, cycles;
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

static nnhal_status plan_feedback(Feedback *f, int64_t first_gate, int64_t gates, Node *node,
                                  Context *context, nnhal_error *error) {
    const Recurrent *r = node->state;
    const int64_t matrices = r->unit_blocks > 1 ? gates : 1;
    f->first_gate = first_gate;
    f->rhs = transposed_weights(matrices, gates / matrices * r->units, r->units);
    f->rhs.start = first_gate * r->units * r->units;
    TRY(cache_gemm_weights(context, &f->rhs, node->inputs[RECURRENT], &f->packed, error));
    if (!f->packed)
        f->spare = reserve_scratch(node, matrices * packed_matrix_size(context->kernels, &f->rhs) *
                                             FLOAT_BYTES);
    node->worker_scratch =
        greater(node->worker_scratch, bf16_bytes(context->kernels, &f->rhs, BLOCK_ROWS));
    return NNHAL_OK;
}

static nnhal_status plan_recurrent(Node *node, Context *context, nnhal_error *error) {
    Recurrent *r = node->state;
    const int64_t gates = node->number == NNHAL_OP_LSTM ? 4 : 3;
    reserve_scratch(node, times(r->steps * r->batch, r->width * FLOAT_BYTES));
    r->fed = reserve_scratch(node, r->batch * r->width * FLOAT_BYTES);
    r->reset = reserve_scratch(node, r->batch * r->units * FLOAT_BYTES);
    const int64_t threads = context->threads;
    const bool by_rows =
        r->batch >= threads * (times(r->width, r->units) <= RESIDENT_WEIGHTS ? 1 : LEAST_ROWS);
    r->row_blocks = round_up(ceil_div(r->batch, BLOCK_ROWS), by_rows ? threads : 1);
    r->unit_blocks = ceil_div(r->units, BLOCK_UNITS);
    r->shares = by_rows ? 1 : lesser(r->unit_blocks, threads);
    /* One row waits for its weights as long as it would take to multiply two more. */
    r->cycles = times((r->batch + 2 * r->row_blocks) * ceil_div(r->width, context->kernels->lanes),
                      r->units / 2 + 12);
    /* The input's terms are then computed sample by sample, by the thread that reads them. */
    const int64_t samples = by_rows && threads > 1 && r->steps >= BLOCK_ROWS ? r->batch : 1;
    r->input_gemm = (GemmPlan){transposed_weights(1, r->width, last_size(node->inputs[X])),
                               .batches = samples, .rows = r->steps * r->batch / samples};
    TRY(plan_gemm(&r->input_gemm, node, node->inputs[WEIGHTS], context, error));
    TRY(plan_feedback(&r->gates, 0, r->reset_after ? gates : 2, node, context, error));
    return r->reset_after ? NNHAL_OK : plan_feedback(&r->candidate, 2, 1, node, context, error);
}

/* One pass over the units. A GRU that resets before its product takes two for a step. */
typedef struct Pass {
    const Call *call;
    const Feedback *feedback;
    const float *source; /* what the weights multiply */
    Cells cells;         /* of the whole layer */
    bool descending;     /* every other pass starts with the weights that are still in the cache */
} Pass;

static void feed_back(const Pass *pass, const Cells *cells, int64_t row, int64_t unit, int worker) {
    const Call *call = pass->call;
    const Feedback *f = pass->feedback;
    const float *packed = f->packed ? f->packed : (const float *)(call->scratch + f->spare);
    const float *bias = call->node->number == NNHAL_OP_GRU ? input(call, GRU_RECURRENT_BIAS) : NULL;
    const int64_t matrices = f->rhs.groups, size = packed_matrix_size(call->kernels, &f->rhs);
    Gemm gemm = {cells->rows,
                 1,
                 pass->source + row * cells->units,
                 cells->units,
                 .b = f->rhs.shape,
                 .c_stride = cells->width};
    if (cells->count < cells->units)
        gemm.b.columns = cells->count;
    if (f->rhs.in_bf16)
        convert_lhs_to_bf16(call->kernels, &gemm, worker_scratch(call, worker), false);
    for (int64_t i = 0; i < matrices; i++) {
        const int64_t matrix = pass->descending ? matrices - 1 - i : i;
        const int64_t column = (f->first_gate + matrix) * cells->units;
        /* The input's terms may lie in another core's cache. They arrive during the product. */
        for (int64_t j = 0; j < cells->rows; j++)
            prefetch_span((uintptr_t)(cells->driven + j * cells->width + column),
                          gemm.b.columns * FLOAT_BYTES);
        gemm.packed = packed + matrix * size + unit * gemm.b.depth;
        gemm.c = (float *)cells->fed + column;
        gemm.bias = offset_optional(bias, column + unit);
        call->kernels->gemm(&gemm);
    }
}

static void reset_state(const Kernels *kernels, const Cells *cells, float *out) {
    for (int64_t row = 0; row < cells->rows; row++, out += cells->units) {
        const int64_t first = row * cells->width, count = cells->count;
        kernels->add(count, out, (const void *[]){cells->driven + first, cells->fed + first});
        kernels->activate(&(Activation){.function = FUNCTION_SIGMOID}, out, out, 1, count, 0);
        kernels->multiply(count, out, (const void *[]){out, cells->before + row * cells->units});
    }
}

static void advance_block(const Pass *pass, int64_t row, int64_t rows, int64_t unit, int worker) {
    const Call *call = pass->call;
    const Recurrent *r = call->node->state;
    const int64_t at = row * r->units + unit, first = row * r->width + unit;
    Cells cells = pass->cells;
    cells.rows = rows;
    cells.count = lesser(BLOCK_UNITS, r->units - unit);
    cells.driven += first;
    cells.fed += first;
    cells.before += at;
    cells.after += at;
    feed_back(pass, &cells, row, unit, worker);
    if (call->node->number == NNHAL_OP_LSTM)
        call->kernels->lstm_cells(&cells, (float *)output(call, 2) + at, (float)r->cell_clip);
    else if (r->reset_after || pass->feedback == &r->candidate)
        call->kernels->gru_cells(&cells, r->reset_after);
    else
        reset_state(call->kernels, &cells, (float *)(call->scratch + r->reset) + at);
}

/* Steps in the order in which they run, or parts of them. */
typedef struct Round {
    const Call *call;
    int64_t first, count;
    bool gates, candidate;
} Round;

/* The hidden state after so many steps. */
static float *hidden_after(const Call *call, int64_t count) {
    const Recurrent *r = call->node->state;
    if (count == 0)
        return (float *)input(call, call->node->number == NNHAL_OP_LSTM ? LSTM_HIDDEN : GRU_HIDDEN);
    return (float *)output(call, 0) +
           (r->reverse ? r->steps - count : count - 1) * r->batch * r->units;
}

static void advance_share(const Pass *pass, int64_t item, int worker) {
    const Recurrent *r = pass->call->node->state;
    const int64_t share = item / r->row_blocks, down = item % r->row_blocks;
    const int64_t row = r->batch * down / r->row_blocks;
    const int64_t rows = r->batch * (down + 1) / r->row_blocks - row;
    const int64_t low = r->unit_blocks * share / r->shares;
    const int64_t high = r->unit_blocks * (share + 1) / r->shares;
    for (int64_t block = low; block < high; block++)
        advance_block(pass, row, rows,
                      (pass->descending ? low + high - 1 - block : block) * BLOCK_UNITS, worker);
}

static void advance_shares(const void *argument, int64_t begin, int64_t end, int worker) {
    const Round *round = argument;
    const Call *call = round->call;
    const Recurrent *r = call->node->state;
    const float *reset = (const float *)(call->scratch + r->reset);
    for (int64_t item = begin; item < end; item++) {
        for (int64_t i = round->first; i < round->first + round->count; i++) {
            const int64_t step = r->reverse ? r->steps - 1 - i : i;
            const Cells cells = {.units = r->units,
                                 .width = r->width,
                                 .driven =
                                     (const float *)call->scratch + step * r->batch * r->width,
                                 .fed = (const float *)(call->scratch + r->fed),
                                 .before = hidden_after(call, i),
                                 .after = hidden_after(call, i + 1)};
            if (round->gates)
                advance_share(&(Pass){call, &r->gates, cells.before, cells, i % 2}, item, worker);
            if (round->candidate)
                advance_share(&(Pass){call, &r->candidate, reset, cells, i % 2}, item, worker);
        }
    }
}

static void advance(const Round *round) {
    const Recurrent *r = round->call->node->state;
    const int64_t items = r->row_blocks * r->shares;
    parallel_for(round->call->threads, items, 1 + round->count * r->cycles / items, advance_shares,
                 round);
}

static void pack_if_variable(const Call *call, const Feedback *f) {
    if (f->rhs.groups && !f->packed)
        pack_gemm_weights(call->context, &f->rhs, input(call, RECURRENT),
                          (float *)(call->scratch + f->spare));
}

static void locate_sample(const Call *call, const Piece *piece, Gemm *gemm) {
    gemm->a = offset_optional(gemm->a, piece->batch * gemm->b.depth);
    gemm->c += piece->batch * ((const Recurrent *)call->node->state)->width;
}

static nnhal_status run_recurrent(const Call *call) {
    const Recurrent *r = call->node->state;
    const bool lstm = call->node->number == NNHAL_OP_LSTM;
    const int64_t state = r->batch * r->units;
    float *driven = (float *)call->scratch;
    run_gemm(call, &r->input_gemm,
             &(Gemm){.segments = 1,
                     .a = input(call, X),
                     .a_stride = r->input_gemm.batches * r->input_gemm.rhs.shape.depth,
                     .b.data = input(call, WEIGHTS),
                     .c = driven,
                     .c_stride = r->input_gemm.batches * r->width,
                     .bias = input(call, BIAS)},
             locate_sample);
    pack_if_variable(call, &r->gates);
    pack_if_variable(call, &r->candidate);
    if (lstm)
        copy_strided(call, FLOAT_BYTES, 1, &state, output(call, 2), NULL, input(call, LSTM_CELL),
                     NULL);
    const bool apart = r->shares > 1;
    const int64_t most = apart ? 1 : ceil_div(ROUND_CYCLES * r->row_blocks, r->cycles);
    for (int64_t i = 0; i < r->steps; i += most) {
        if (!yield_point(current_run_control()))
            return NNHAL_CANCELLED;
        advance(&(Round){call, i, lesser(most, r->steps - i), true, !r->reset_after && !apart});
        if (!r->reset_after && apart)
            advance(&(Round){call, i, 1, false, true});
    }
    copy_strided(call, FLOAT_BYTES, 1, &state, output(call, 1), NULL, hidden_after(call, r->steps),
                 NULL);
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
