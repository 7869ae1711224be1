#pragma once

#include "operators/operator.h"

/* Sets the decisions that the node's plan is to reverse: from the context's choices, else from an
 * import's, or by timing the alternatives if the context may spend the time. */
void tune(Node *node, uint64_t operation, Context *context);
