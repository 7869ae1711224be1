#include "operators/convolution.h"

#include "operators/families.h"

static nnhal_status check_convolution(Check *check) {
    return check_convolution_window(check, &((Convolution *)check->node->state)->window, false);
}

static nnhal_status plan_convolution(Node *node, Context *context, nnhal_error *error) {
    /* The first that applies is the fastest. The last always applies. */
    static const Method *const methods[] = {&depthwise_method, &winograd_method, &grouped_method,
                                            &indirect_method};
    const Method *const *method = methods;
    read_pitches(&((Convolution *)node->state)->window, node);
    while ((*method)->is_applicable && !(*method)->is_applicable(node, context))
        method++;
    ((Convolution *)node->state)->method = *method;
    return (*method)->plan(node, context, error);
}

static nnhal_status run_convolution(const Call *call) {
    ((const Convolution *)call->node->state)->method->run(call);
    return NNHAL_OK;
}

const Operator convolution_operators[] = {
    {NNHAL_OP_CONV, 2, 3, 1, FLOATS, HALVES | DOUBLES,
     FUSES_RESIDUAL | FUSES_ACTIVATION | TUNED | WRITES_PITCHED, sizeof(Convolution),
     .check = check_convolution, .plan = plan_convolution, .run = run_convolution,
     .required_layout = pitched_input},
    {0}};
