/* The cheap elementwise operators. Memory bounds them, so the operator is an argument. */

#ifdef REAL

T unary_result(int op, T x, T a, T b) {
    switch (op) {
    case OP_NEG:
        return -x;
    case OP_ABS:
        return fabs(x);
    case OP_FLOOR:
        return floor(x);
    case OP_CEIL:
        return ceil(x);
    case OP_ROUND:
        return rint(x);
    case OP_TRUNC:
        return trunc(x);
    case OP_SQRT:
        return sqrt(x);
    default:
        return piecewise(op, x, a, b);
    }
}

T binary_result(int op, T x, T y, volatile global int *fault, int node) {
    switch (op) {
    case OP_SUB:
        return x - y;
    case OP_DIV:
        return x / y;
    case OP_PRELU:
        return x < 0 ? x * y : x;
    default:
        return combine(op, x, y);
    }
}

#else

T negated(T x) { return (T)(0 - (Wrapping)x); }

T unary_result(int op, T x, T a, T b) { return op == OP_NEG || x < 0 ? negated(x) : x; }

/* A negative exponent rounds the power toward zero. */
T power(T x, T y) {
#ifdef SIGNED
    if (y < 0) {
        return x == 1 || x == -1 ? (y & 1 ? x : 1) : 0;
    }
#endif
    Wrapping result = 1, square = x;
    for (; y; y >>= 1, square *= square) {
        result *= y & 1 ? square : 1;
    }
    return (T)result;
}

T quotient(T x, T y, volatile global int *fault, int node) {
    if (y == 0) {
        report(fault, node, 0);
        return 0;
    }
#ifdef SIGNED
    /* The least integer over -1 overflows. */
    if (y == -1) {
        return negated(x);
    }
#endif
    return x / y;
}

T binary_result(int op, T x, T y, volatile global int *fault, int node) {
    switch (op) {
    case OP_SUB:
        return (T)((Wrapping)x - (Wrapping)y);
    case OP_DIV:
        return quotient(x, y, fault, node);
    case OP_REM:
        return (T)((Wrapping)x - (Wrapping)quotient(x, y, fault, node) * (Wrapping)y);
    case OP_POW:
        return power(x, y);
    case OP_BITWISE_AND:
        return x & y;
    case OP_BITWISE_OR:
        return x | y;
    case OP_BITWISE_XOR:
        return x ^ y;
    case OP_SHIFT_LEFT:
        return (ulong)y < BITS ? (T)((Wrapping)x << y) : 0;
    case OP_SHIFT_RIGHT:
        return (ulong)y < BITS ? x >> y : x < 0 ? -1 : 0;
    default:
        return combine(op, x, y);
    }
}

#endif

kernel void unary(int count, int op, T a, T b, global const T *x, global T *result) {
    int i = get_global_id(0);
    if (i < count) {
        result[i] = unary_result(op, x[i], a, b);
    }
}

kernel void binary(int count, int op, constant int4 *walk, global const T *x, global const T *y,
                   global T *result, volatile global int *fault, int node) {
    int i = get_global_id(0);
    if (i < count) {
        int3 at = locate(walk, i);
        result[i] = binary_result(op, x[at.x], y[at.y], fault, node);
    }
}

kernel void compare(int count, int op, constant int4 *walk, global const T *x, global const T *y,
                    global uchar *result) {
    int i = get_global_id(0);
    if (i < count) {
        int3 at = locate(walk, i);
        T a = x[at.x], b = y[at.y];
        result[i] = op == OP_EQUAL       ? a == b
                    : op == OP_LESS      ? a < b
                    : op == OP_LESS_EQUAL ? a <= b
                                         : a != b;
    }
}
