#pragma once

#include "operators/broadcasting.h"
#include "operators/quantized/quant_params.h"

/* The state of the elementwise operators and of Quantize. */
typedef struct QuantizedElementwise {
    Elementwise elementwise; /* as the plain operator has it for float32 */
    Activation activation;
    Table table;
} QuantizedElementwise;

/* What a node becomes if it is a function of one tensor of bytes, its only input from then on. */
extern const Operator table_operator;

/* `planes` are the output and the inputs. */
void map_planes(const Node *node, const Kernels *floats, const QuantizedKernels *kernels,
                const Plane *planes, int64_t rows, int64_t columns);
