/* Lets a product or a convolution do what follows it as it stores: an activation, and an addition
 * before or after that, or a multiplication after it. */
#include <math.h>

#include "lowerings/lowerings.h"

/* As in `epilogue.cl`. */
enum { HAS_BIAS = 1, ADDS_BEFORE = 2, ADDS_AFTER = 4, MULTIPLIES_AFTER = 8 };

Epilogue ocl_epilogue(Plan *plan, nnhal_dtype dtype, Operand *bias) {
    return (Epilogue){
        integer(bias ? HAS_BIAS : 0), ocl_data(plan, bias),     buffer(NULL), integer(0),
        ocl_real(dtype, -INFINITY),   ocl_real(dtype, INFINITY)};
}

/* That of the step which computes `x`, if it can still grow. */
static Epilogue *open_epilogue(const Operand *x) {
    if (!x->producer || x->readers != 1 || !is_real(x->dtype))
        return NULL;
    return (Epilogue *)(x->producer->arguments + x->producer->argument_count) - 1;
}

static bool take_over(Node *node, const Operand *x) {
    node->outputs[0]->storage = x->storage;
    node->outputs[0]->producer = x->producer;
    return true;
}

bool ocl_fuse_activation(Node *node, double alpha, double beta) {
    static const nnhal_operator fusible[] = {
        NNHAL_OP_CLAMP,   NNHAL_OP_HARD_SIGMOID, NNHAL_OP_HARD_SWISH, NNHAL_OP_LEAKY_RELU,
        NNHAL_OP_SIGMOID, NNHAL_OP_SILU,         NNHAL_OP_GELU};
    const Operand *x = node->inputs[0];
    Epilogue *epilogue = open_epilogue(x);
    int place = 0;
    while (place < LENGTH(fusible) && fusible[place] != node->number)
        place++;
    if (place == LENGTH(fusible) || !epilogue || epilogue->activation.int32[0] ||
        epilogue->parts.int32[0] & (ADDS_AFTER | MULTIPLIES_AFTER))
        return false;
    epilogue->activation = integer(node->number);
    epilogue->alpha = ocl_real(x->dtype, alpha);
    epilogue->beta = ocl_real(x->dtype, beta);
    x->producer->activated = node->number != NNHAL_OP_CLAMP;
    return take_over(node, x);
}

bool ocl_fuse_binary(Node *node) {
    if (node->number != NNHAL_OP_ADD && node->number != NNHAL_OP_MUL)
        return false;
    for (int side = 0; side < 2; side++) {
        Operand *x = node->inputs[side], *other = node->inputs[!side];
        Epilogue *epilogue = open_epilogue(x);
        if (!epilogue || epilogue->other.storage || !has_shape(other, x->rank, x->shape))
            continue;
        epilogue->other = ocl_data(node->plan, other);
        epilogue->parts.int32[0] |= node->number == NNHAL_OP_MUL    ? MULTIPLIES_AFTER
                                    : epilogue->activation.int32[0] ? ADDS_AFTER
                                                                    : ADDS_BEFORE;
        /* The other tensor may be computed later than the product was. */
        ocl_move_to_end(node->plan, x->producer);
        return take_over(node, x);
    }
    return false;
}
