/* Consecutive operators on images that run together, one band of rows at a time, so that the
 * tensors between them exist only as a few rows in one core's cache. */
#pragma once

#include "operators/windows.h"

/* What a node's plan offers, if it needs no shared scratch and can compute any rows alone. */
typedef struct Bands {
    const Window *window;
    /* Runs as worker 0. Rows are counted through the whole batch. */
    void (*run)(const Call *call, Range rows);
} Bands;

enum { LONGEST_CHAIN = 6 };

typedef struct Chain {
    int count;
    const Node *members[LONGEST_CHAIN];
    int64_t band;                   /* in rows of the last member */
    int64_t buffers[LONGEST_CHAIN]; /* where in a worker's scratch each one's rows are kept */
    int64_t worker_scratch;
} Chain;

/* Whether these nodes gain from running as a chain. If so, `chain` is the state for that. */
bool plan_chain(Chain *chain, Node *const *members, int count, int threads);

extern const Operator chain_operator;
