/* What every program starts with. A program is built for one element type:
 *
 *   T                 the type to compute in
 *   LEAST, GREATEST   its limits
 *   REAL, DOUBLE      for floats; for float64. Floats of 16 bits are computed with as float.
 *   SIGNED, BOOLEAN   for those kinds of integer
 *
 * Sizes are always arguments, so that a new shape needs no new build. Grids have one dimension and
 * are rounded up to whole work-groups. The host defines OP_<name> for each operator, and
 * TYPE_<name> for the element types that kernels tell apart as they run.
 */

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)

/* Integers wrap around, which C promises only for unsigned ones of at least int's width. */
#if defined(REAL)
#define Wrapping T
#elif BITS == 64
#define Wrapping ulong
#else
#define Wrapping uint
#endif

/* The offsets in up to three tensors of position `index` in a row-major walk.
 *
 * walk[0] holds the first offsets and, in w, the rank. Then come the axes, innermost first, with
 * their strides and, in w, their size. */
int3 locate(constant int4 *walk, int index) {
    int3 offsets = walk[0].xyz;
    int rank = walk[0].w;
    for (int axis = 1; axis < rank; axis++) {
        int rest = index / walk[axis].w;
        offsets += (index - rest * walk[axis].w) * walk[axis].xyz;
        index = rest;
    }
    return offsets + index * walk[rank].xyz;
}

/* Records the first fault of a run: the node's number plus one, and the value at fault. */
void report(volatile global int *fault, int node, long value) {
    if (atomic_cmpxchg(fault, 0, node + 1) == 0) {
        fault[2] = as_int2(value).x;
        fault[3] = as_int2(value).y;
    }
}

/* The operators that reductions and scatters repeat. Any other gives `y`. NaN propagates. */
T combine(int op, T x, T y) {
    switch (op) {
#ifdef BOOLEAN
    case OP_ADD:
        return x | y;
#else
    case OP_ADD:
        return (T)((Wrapping)x + (Wrapping)y);
#endif
    case OP_MUL:
        return (T)((Wrapping)x * (Wrapping)y);
    case OP_MAXIMUM:
        return x > y || x != x ? x : y;
    case OP_MINIMUM:
        return x < y || x != x ? x : y;
    default:
        return y;
    }
}

/* Kahan's summation: `excess` is what rounding has added to `total` so far. Without it, the error
 * of a running sum grows with its length, until small terms are lost altogether. */
#define ADD_COMPENSATED(Type, total, excess, x)                                                    \
    do {                                                                                           \
        Type term = (x) - (excess), next = (total) + term, error = (next - (total)) - term;        \
        (excess) = isfinite(error) ? error : (Type)0;                                              \
        (total) = next;                                                                            \
    } while (0)

/* A running `combine`. */
typedef struct {
    T total, excess;
} Running;

void include(Running *running, int op, T x) {
#ifdef REAL
    if (op == OP_ADD) {
        ADD_COMPENSATED(T, running->total, running->excess, x);
        return;
    }
#endif
    running->total = combine(op, running->total, x);
}
