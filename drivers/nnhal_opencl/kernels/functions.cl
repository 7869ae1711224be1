/* Elementwise functions of floats. They take many registers, so each OP is a build of its own. */

/* In a form that cannot overflow. */
T sigmoid(T x) {
    T small = exp(-fabs(x));
    return (x < 0 ? small : 1) / (1 + small);
}

#ifdef DOUBLE
#define LITERAL(digits) digits
#else
#define LITERAL(digits) digits##f
#endif

/* `a` is the operator's attribute, if it has one. */
T function_of(T x, T y, T a) {
#if OP == OP_Sigmoid
    return sigmoid(x);
#elif OP == OP_Silu
    return x * sigmoid(x);
#elif OP == OP_Gelu
    if (a != 0) {
        return x * sigmoid(LITERAL(1.5957691216057308) * (x + LITERAL(0.044715) * x * x * x));
    }
    return x / 2 * (1 + erf(x * LITERAL(0.7071067811865476)));
#elif OP == OP_Elu
    return x < 0 ? a * expm1(x) : x;
#elif OP == OP_Softplus
    return (x > 0 ? x : 0) + log1p(exp(-fabs(x)));
#elif OP == OP_Rsqrt
    return 1 / sqrt(x);
#elif OP == OP_Rem
    return fmod(x, y);
#elif OP == OP_Pow
    return pow(x, y);
#elif OP == OP_Atan2
    return atan2(x, y);
#else
    return BUILT_IN(x);
#endif
}

kernel void function(int count, T a, constant int4 *walk, global const T *x, global const T *y,
                     global T *result) {
    int i = get_global_id(0);
    if (i < count) {
        int3 at = locate(walk, i);
        result[i] = function_of(x[at.x], y[at.y], a);
    }
}
