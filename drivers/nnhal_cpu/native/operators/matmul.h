/* Checks of the shapes of matrix products, which keep no state. */
#pragma once

#include "operators/checks.h"

nnhal_status check_linear(Check *check);
nnhal_status check_mat_mul(Check *check);
