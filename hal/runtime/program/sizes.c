#include "program/sizes.h"

/* Exporters write "to the end" as the largest int64, and sizes are then added to it. */
#ifdef __SIZEOF_INT128__
typedef __int128 Wide;
#else
typedef int64_t Wide;
#endif

/* Enough for the deepest size that a model may have. */
enum { STACK_SIZE = 128 };

static const Wide widest = (((Wide)1 << (8 * sizeof(Wide) - 2)) - 1) * 2 + 1;

static Wide add(Wide a, Wide b) {
    Wide sum;
    return __builtin_add_overflow(a, b, &sum) ? (a < 0 ? -widest : widest) : sum;
}

static Wide multiply(Wide a, Wide b) {
    Wide product;
    return __builtin_mul_overflow(a, b, &product) ? ((a < 0) != (b < 0) ? -widest : widest)
                                                  : product;
}

static Wide floor_divide(Wide a, Wide b) {
    if (b == 0 || b == -1)
        return multiply(a, b);
    const Wide quotient = a / b;
    return quotient - (quotient * b != a && (a < 0) != (b < 0));
}

static Wide apply(uint32_t kind, const Wide *x) {
    switch (kind) {
    case TERM_ADD:
        return add(x[0], x[1]);
    case TERM_MULTIPLY:
        return multiply(x[0], x[1]);
    case TERM_FLOOR_DIVIDE:
        return floor_divide(x[0], x[1]);
    case TERM_MIN:
        return x[0] < x[1] ? x[0] : x[1];
    case TERM_MAX:
        return x[0] > x[1] ? x[0] : x[1];
    case TERM_BROADCAST:
        return x[0] == 1 ? x[1] : x[0];
    default:
        return x[0] < 0 ? x[1] : x[2];
    }
}

static int64_t narrow(Wide value) {
    return value > INT64_MAX ? INT64_MAX : value < INT64_MIN ? INT64_MIN : (int64_t)value;
}

bool evaluate_terms(const Program *program, Span terms, Sizes sizes, int64_t *result) {
    Wide stack[STACK_SIZE];
    int depth = 0;
    for (uint32_t i = 0; i < terms.count; i++) {
        const TermRecord *term = &program->terms[terms.first + i];
        depth -= term->kind <= TERM_SYMBOL ? 0 : term->kind == TERM_IF_NEGATIVE ? 3 : 2;
        if (depth < 0 || depth == STACK_SIZE)
            return false;
        if (term->kind == TERM_NUMBER)
            stack[depth] = term->value;
        else if (term->kind != TERM_SYMBOL)
            stack[depth] = apply(term->kind, &stack[depth]);
        else if (!sizes.known || sizes.known[term->value])
            stack[depth] = sizes.values[term->value];
        else
            return false;
        depth++;
    }
    if (depth != 1)
        return false;
    *result = narrow(stack[0]);
    return true;
}

bool evaluate_shape(const Program *program, uint32_t tensor, Sizes sizes, int64_t *shape) {
    const Span dims = program->tensors[tensor].shape;
    bool all = true;
    for (uint32_t axis = 0; axis < dims.count; axis++)
        if (!evaluate(program, dims.first + axis, sizes, &shape[axis])) {
            shape[axis] = -1;
            all = false;
        }
    return all;
}

int64_t byte_size(const Program *program, nnhal_dtype dtype, uint32_t rank, const int64_t *shape) {
    int64_t bytes = (int64_t)nnhal_dtype_size(dtype);
    bool empty = false;
    for (uint32_t axis = 0; axis < rank; axis++) {
        if (shape[axis] == 0)
            empty = true;
        else if (shape[axis] < 0 || __builtin_mul_overflow(bytes, shape[axis], &bytes) ||
                 bytes > program->header->tensor_limit)
            return -1;
    }
    return empty ? 0 : bytes;
}

static bool holds(const Program *program, Span zeros, Sizes sizes) {
    for (uint32_t i = 0; i < zeros.count; i++) {
        int64_t value;
        if (evaluate(program, zeros.first + i, sizes, &value) && value == 0)
            return true;
    }
    return false;
}

const ConstraintRecord *broken_constraint(const Program *program, Span constraints, Sizes sizes) {
    for (uint32_t i = 0; i < constraints.count; i++)
        if (!holds(program, program->constraints[constraints.first + i].zeros, sizes))
            return &program->constraints[constraints.first + i];
    return NULL;
}

bool solve(const Program *program, const SolutionRecord *solution, Sizes sizes, int64_t size,
           int64_t *result) {
    int64_t factor, rest;
    if (!evaluate(program, solution->factor, sizes, &factor) ||
        !evaluate(program, solution->rest, sizes, &rest))
        return false;
    *result = narrow(floor_divide(add(size, multiply(rest, -1)), factor));
    return true;
}
