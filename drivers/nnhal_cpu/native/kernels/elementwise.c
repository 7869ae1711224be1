#include "kernels/declarations.h"
#include "simd/functions.h"

#define BINARY(name, expression)                                                                   \
    void KERNEL(name)(int64_t count, void *out, const void *const *in) {                           \
        const float *xs = in[0], *ys = in[1];                                                      \
        EACH_VECTOR(count, Vec x = v_load_part(xs + i, n), y = v_load_part(ys + i, n);             \
                    v_store_part((float *)out + i, expression, n));                                \
    }

INLINE Vec unless_negative(Vec x, Vec otherwise) {
    return v_select(v_less(x, v_zero()), otherwise, x);
}

/* A NaN comes through as `large` or `small`, and an infinity overrides it. */
INLINE Vec v_hypot(Vec x, Vec y) {
    const Vec large = v_max(x, y), small = v_min(y, x), endless = v_set(__builtin_inff());
    const Vec ratio = v_select(v_equal(large, v_zero()), small, small / large);
    const Vec length = large * v_sqrt(v_fma(ratio, ratio, v_set(1)));
    return v_select(v_equal(x, endless), x, v_select(v_equal(y, endless), y, length));
}

BINARY(add, x + y)
BINARY(subtract, x - y)
BINARY(multiply, (x * y))
BINARY(divide, x / y)
BINARY(maximum, v_maximum(x, y))
BINARY(minimum, v_minimum(x, y))
BINARY(prelu, unless_negative(x, (x * y)))
BINARY(hypotenuse, v_hypot(v_abs(x), v_abs(y)))

void KERNEL(fill)(float *out, const float *value, int64_t count) {
    const Vec x = v_set(*value);
    EACH_VECTOR(count, v_store_part(out + i, x, n));
}

#define EACH_FUNCTION(X)                                                                           \
    X(CLAMP, v_clamp(x, a, b))                                                                     \
    X(SIGMOID, v_sigmoid(x))                                                                       \
    X(SILU, v_silu(x))                                                                             \
    X(GELU, v_gelu(x))                                                                             \
    X(GELU_TANH, v_gelu_tanh(x))                                                                   \
    X(HARD_SIGMOID, v_clamp(v_fma(x, a, b), v_zero(), v_set(1)))                                   \
    X(HARD_SWISH, v_clamp(x + 3, v_zero(), v_set(6)) * (1.0f / 6) * x)                             \
    X(LEAKY_RELU, unless_negative(x, (x * a)))                                                     \
    X(ELU, unless_negative(x, v_expm1(x) * a))                                                     \
    X(SOFTPLUS, v_max(v_zero(), x) + v_log1p(v_exp(-v_abs(x))))                                    \
    X(NEG, -x)                                                                                     \
    X(ABS, v_abs(x))                                                                               \
    X(SQRT, v_sqrt(x))                                                                             \
    X(RSQRT, 1 / v_sqrt(x))                                                                        \
    X(EXP, v_exp(x))                                                                               \
    X(EXPM1, v_expm1(x))                                                                           \
    X(LOG, v_log(x))                                                                               \
    X(LOG1P, v_log1p(x))                                                                           \
    X(TANH, v_tanh(x))                                                                             \
    X(ERF, v_erf(x))

/* `count` vectors of `n` elements, `step` apart. */
#define DEFINE(name, expression)                                                                   \
    INLINE Vec function_##name(Vec x, Vec a, Vec b) {                                              \
        (void)a, (void)b;                                                                          \
        return expression;                                                                         \
    }                                                                                              \
    static void apply_##name(const Activation *activation, float *out, const float *xs,            \
                             int64_t count, int64_t step, int n) {                                 \
        const Vec a = v_set(activation->a), b = v_set(activation->b);                              \
        for (; n == LANES && count >= INTERLEAVED; count -= INTERLEAVED) {                         \
            Vec y[INTERLEAVED];                                                                    \
            UNROLL for (int i = 0; i < INTERLEAVED; i++, xs += step) y[i] =                        \
                function_##name(v_load(xs), a, b);                                                 \
            UNROLL for (int i = 0; i < INTERLEAVED; i++, out += step) v_store(out, y[i]);          \
        }                                                                                          \
        for (; count > 0; count--, xs += step, out += step)                                        \
            v_store_part(out, function_##name(v_load_part(xs, n), a, b), n);                       \
    }
EACH_FUNCTION(DEFINE)

void KERNEL(activate)(const Activation *activation, float *out, const float *x, int64_t rows,
                      int64_t columns, int64_t stride) {
#define ENTRY(name, expression) [FUNCTION_##name] = apply_##name,
    static __typeof__(apply_CLAMP) *const functions[FUNCTION_END] = {EACH_FUNCTION(ENTRY)};
    __typeof__(apply_CLAMP) *const apply = functions[activation->function];
    if (activation->function == FUNCTION_NONE)
        return;
    if (stride == columns) {
        columns *= rows;
        rows = 1;
    }
    if (rows >= INTERLEAVED && columns < INTERLEAVED * LANES) {
        EACH_VECTOR(columns, apply(activation, out + i, x + i, rows, stride, n));
        return;
    }
    const int64_t whole = columns / LANES * LANES;
    for (int64_t row = 0; row < rows; row++)
        apply(activation, out + row * stride, x + row * stride, whole / LANES, LANES, LANES);
    if (whole < columns)
        apply(activation, out + whole, x + whole, rows, stride, (int)(columns - whole));
}
