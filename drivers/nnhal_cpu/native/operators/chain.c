#include "operators/chain.h"

#include <string.h>

enum {
    /* What a chain may keep in a core's cache. */
    MOST_BYTES = 384 << 10,
    /* Rows on the border of two threads' shares are computed twice: at most one in so many. */
    LEAST_ROWS_PER_REPEAT = 8,
    BANDS_PER_THREAD = 7
};

static const Window *window_of(const Chain *chain, int member) {
    return chain->members[member]->bands->window;
}

static int64_t row_bytes(const Chain *chain, int member) {
    const Window *w = window_of(chain, member);
    return w->out_sizes[WIDTH] * w->out_channels *
           dtype_size(chain->members[member]->outputs[0]->dtype);
}

static int64_t rows_read(const Window *w, int64_t rows) {
    return times(rows - 1, w->strides[HEIGHT]) + (w->taps[HEIGHT] - 1) * w->dilations[HEIGHT] + 1;
}

/* A worker's scratch holds the range of rows in each buffer, the buffers, then a member's own. */
static int64_t plan_buffers(Chain *chain) {
    int64_t end = round_up(sizeof(Range[LONGEST_CHAIN]), CACHE_LINE);
    for (int64_t i = chain->count - 2, rows = chain->band; i >= 0; i--) {
        rows = rows_read(window_of(chain, i + 1), rows);
        chain->buffers[i] = end;
        end += round_up(times(rows, row_bytes(chain, i)), CACHE_LINE);
    }
    return chain->buffers[chain->count - 1] = end;
}

static bool repeats_little(const Chain *chain, int threads) {
    for (int64_t i = chain->count - 2, shared = 0; i >= 0; i--) {
        const Window *reader = window_of(chain, i + 1);
        shared = greater(0, rows_read(reader, shared));
        if (times(shared, (threads - 1) * LEAST_ROWS_PER_REPEAT) >
            reader->batch * reader->sizes[HEIGHT])
            return false;
    }
    return true;
}

bool plan_chain(Chain *chain, Node *const *members, int count, int threads) {
    if (count > LONGEST_CHAIN)
        return false;
    *chain = (Chain){.count = count, .band = 1};
    int64_t room = MOST_BYTES;
    for (int i = 0; i < count; i++) {
        if (members[i]->inputs[0]->rank != 4)
            return false;
        chain->members[i] = members[i];
        chain->worker_scratch = greater(chain->worker_scratch, members[i]->worker_scratch);
        /* Weights are read again for each band. */
        room -= members[i]->input_count > 1 ? 2 * tensor_bytes(members[i]->inputs[1]) : 0;
    }
    if (plan_buffers(chain) > room || !repeats_little(chain, threads))
        return false;
    const Window *last = window_of(chain, count - 1);
    const int64_t height = last->out_sizes[HEIGHT];
    const int64_t tallest = lesser(height, last->batch * height / (BANDS_PER_THREAD * threads));
    for (chain->band = greater(1, tallest); plan_buffers(chain) > room;)
        chain->band -= ceil_div(chain->band, 8);
    chain->worker_scratch += plan_buffers(chain);
    return true;
}

/* The rows of its input that a member reads, for rows of its output within one sample. */
static Range rows_needed(const Window *w, Range rows) {
    const int64_t height = w->sizes[HEIGHT], top = rows.begin / w->out_sizes[HEIGHT] * height;
    const int64_t first = window_start(w, HEIGHT, rows.begin % w->out_sizes[HEIGHT]);
    return (Range){top + clamped(first, 0, height),
                   top + clamped(first + rows_read(w, rows.end - rows.begin), 0, height)};
}

static void run_member(const Call *call, int member, Range rows, char *scratch);

/* Makes a member's buffer hold `wanted`. Rows that the previous band left there are kept. */
static void fill_buffer(const Call *call, int member, Range wanted, char *scratch) {
    const Chain *chain = call->node->state;
    const int64_t pitch = row_bytes(chain, member);
    Range *held = (Range *)scratch + member, missing = wanted;
    char *buffer = scratch + chain->buffers[member];
    if (held->begin <= wanted.begin && wanted.begin < held->end) {
        missing.begin = lesser(held->end, wanted.end);
        memmove(buffer, buffer + (wanted.begin - held->begin) * pitch,
                (missing.begin - wanted.begin) * pitch);
    }
    *held = wanted;
    if (missing.begin < missing.end)
        run_member(call, member, missing, scratch);
}

static void run_member(const Call *call, int member, Range rows, char *scratch) {
    const Chain *chain = call->node->state;
    if (member > 0)
        fill_buffer(call, member - 1, rows_needed(window_of(chain, member), rows), scratch);
    Call own = *call;
    own.node = chain->members[member];
    own.worker_scratch = scratch + chain->buffers[chain->count - 1];
    /* A member sees whole tensors, placed so that the rows it touches fall in the buffers. */
    for (int i = member > 0 ? member - 1 : 0; i <= member && i < chain->count - 1; i++)
        own.bases[chain->members[i]->outputs[0]->slot] =
            (uintptr_t)scratch + chain->buffers[i] -
            ((Range *)scratch)[i].begin * row_bytes(chain, i);
    own.node->bands->run(&own, rows);
}

static void run_bands(const void *argument, int64_t begin, int64_t end, int worker) {
    const Call *call = argument;
    const Chain *chain = call->node->state;
    const int64_t height = window_of(chain, chain->count - 1)->out_sizes[HEIGHT];
    const int64_t bands = ceil_div(height, chain->band);
    for (int64_t i = begin; i < end; i++)
        run_member(call, chain->count - 1, (Range){height * i / bands, height * (i + 1) / bands},
                   worker_scratch(call, worker));
}

/* At one vector of 16 multiplications in each. */
static int64_t total_cycles(const Chain *chain) {
    int64_t cycles = 0;
    for (int i = 0; i < chain->count; i++) {
        const Window *w = window_of(chain, i);
        const bool mixes = chain->members[i]->number == NNHAL_OP_CONV;
        const int64_t depth =
            times(w->taps[HEIGHT] * w->taps[WIDTH], mixes ? w->channels / w->groups : 1);
        cycles += times(out_pixels(w) * ceil_div(w->out_channels, 16), depth + 4);
    }
    return cycles;
}

static nnhal_status run_chain(const Call *call) {
    const Chain *chain = call->node->state;
    const Window *last = window_of(chain, chain->count - 1);
    for (int worker = 0; worker < call->threads; worker++)
        memset(worker_scratch(call, worker), 0, sizeof(Range[LONGEST_CHAIN]));
    const int64_t bands = last->batch * ceil_div(last->out_sizes[HEIGHT], chain->band);
    parallel_for(call->threads, bands, 1 + total_cycles(chain) / bands, run_bands, call);
    return NNHAL_OK;
}

const Operator chain_operator = {.run = run_chain};
