/* Conv, and the methods that compute it. */
#pragma once

#include "operators/chain.h"
#include "operators/gemm.h"

typedef struct Convolution {
    Window window;
    const struct Method *method;
    Bands bands;
    GemmPlan gemm_plan;
    const float *packed;              /* a method's own form of constant weights */
    int64_t segments;                 /* the runs of input that one output reads */
    bool merged;                      /* each is a whole row of the window, and not one tap */
    bool copies_input;                /* to the start of scratch, with its channels repeated */
    int64_t spare;                    /* the offset in scratch of what else a method needs */
    int64_t side, tiles, tile_blocks; /* for Winograd's method, like... */
    const float *gains;               /* ...these: see operators/winograd_guard.h */
    Groups groups;                    /* for sliding; of no depth if it is depthwise */
    int64_t group_blocks;
} Convolution;

typedef struct Method {
    bool (*is_applicable)(Node *node, const Context *context);
    nnhal_status (*plan)(Node *node, Context *context, nnhal_error *error);
    void (*run)(const Call *call);
} Method;

extern const Method depthwise_method, winograd_method, grouped_method, indirect_method;
