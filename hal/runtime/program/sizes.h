/* Evaluates symbolic sizes. */
#pragma once

#include "program/reader.h"

/* The values of the symbols of a program or a graph. `known` is NULL if all have one. */
typedef struct Sizes {
    int64_t *values;
    bool *known;
} Sizes;

/* False if a symbol has no value. A result beyond 64 bits saturates. */
bool evaluate_terms(const Program *program, Span terms, Sizes sizes, int64_t *result);

static inline bool evaluate(const Program *program, uint32_t dim, Sizes sizes, int64_t *result) {
    const DimRecord *record = &program->dims[dim];
    *result = record->value;
    return !record->terms.count || evaluate_terms(program, record->terms, sizes, result);
}

/* Sizes that have no value come as -1. Gives whether all have one. */
bool evaluate_shape(const Program *program, uint32_t tensor, Sizes sizes, int64_t *shape);

/* -1 if a size is negative, or if the tensor would be past the limit with its empty axes at 1. */
int64_t byte_size(const Program *program, nnhal_dtype dtype, uint32_t rank, const int64_t *shape);

/* The first of `constraints` that `sizes` do not meet, or NULL. */
const ConstraintRecord *broken_constraint(const Program *program, Span constraints, Sizes sizes);

/* The value of the solution's symbol for an input's size. False in a malformed program. */
bool solve(const Program *program, const SolutionRecord *solution, Sizes sizes, int64_t size,
           int64_t *result);
