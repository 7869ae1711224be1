/* Elementwise functions of floats. They take many registers, so each OP is a build of its own. */

/* `a` is the operator's attribute, if it has one. */
T function_of(T x, T y, T a) {
#if OP == OP_SIGMOID || OP == OP_SILU || OP == OP_GELU
    return activated(OP, x, a, 0);
#elif OP == OP_ELU
    return x < 0 ? a * expm1(x) : x;
#elif OP == OP_SOFTPLUS
    return (x > 0 ? x : 0) + log1p(exp(-fabs(x)));
#elif OP == OP_RSQRT
    return 1 / sqrt(x);
#elif OP == OP_REM
    return fmod(x, y);
#elif OP == OP_POW
    return pow(x, y);
#elif OP == OP_ATAN2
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
