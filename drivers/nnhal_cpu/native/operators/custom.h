/* Custom operators, whose kernels come from their own packages. See nnhal/cpu_kernel.h. */
#pragma once

#include "operators/operator.h"

/* What check_node does for a built-in operator, once the node's tensors have passed. */
nnhal_status check_custom(Graph *graph, Check *check);
