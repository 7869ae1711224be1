/* The activations that run by themselves or in an epilogue. `a` and `b` are their attributes. */

#ifdef REAL

#ifdef DOUBLE
#define LITERAL(digits) digits
#else
#define LITERAL(digits) digits##f
#endif

/* Unlike clamp, keeps NaN. */
T limited(T x, T low, T high) { return x < low ? low : x > high ? high : x; }

T piecewise(int op, T x, T a, T b) {
    switch (op) {
    case OP_HARD_SIGMOID:
        return limited(a * x + b, 0, 1);
    case OP_HARD_SWISH:
        return x * (limited(x + 3, 0, 6) / 6);
    case OP_LEAKY_RELU:
        return x < 0 ? a * x : x;
    default:
        return limited(x, a, b);
    }
}

/* In a form that cannot overflow. */
T sigmoid(T x) {
    T small = exp(-fabs(x));
    return (x < 0 ? small : 1) / (1 + small);
}

T activated(int op, T x, T a, T b) {
    if (op == OP_GELU && a == 0) {
        return x / 2 * (1 + erf(x * LITERAL(0.7071067811865476)));
    }
    if (op != OP_GELU && op != OP_SILU && op != OP_SIGMOID) {
        return piecewise(op, x, a, b);
    }
    T inner = op == OP_GELU ? LITERAL(1.5957691216057308) * (x + LITERAL(0.044715) * x * x * x) : x;
    return (op == OP_SIGMOID ? 1 : x) * sigmoid(inner);
}

#endif
