/* From a graph to a plan. */
#pragma once

#include "plan/plan.h"

/* `plan` has its limits and nothing else. Whatever the status, the caller releases its region. */
nnhal_status ocl_translate(Plan *plan, const nnhal_graph *graph, nnhal_error *error);

/* Translates each operation, so a claim cannot differ from what `prepare` does. */
nnhal_status ocl_answer_support(const Limits *limits, const nnhal_graph *graph,
                                nnhal_support *const *answers, nnhal_error *error);
