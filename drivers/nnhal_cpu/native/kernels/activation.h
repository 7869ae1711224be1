/* The float32 functions that have vector kernels. Any of them can be fused into an epilogue. */
#pragma once

typedef enum Function {
    FUNCTION_NONE,
    FUNCTION_CLAMP,
    FUNCTION_SIGMOID,
    FUNCTION_SILU,
    FUNCTION_GELU,
    FUNCTION_GELU_TANH,
    FUNCTION_HARD_SIGMOID,
    FUNCTION_HARD_SWISH,
    FUNCTION_LEAKY_RELU,
    FUNCTION_ELU,
    FUNCTION_SOFTPLUS,
    FUNCTION_NEG,
    FUNCTION_ABS,
    FUNCTION_SQRT,
    FUNCTION_RSQRT,
    FUNCTION_EXP,
    FUNCTION_EXPM1,
    FUNCTION_LOG,
    FUNCTION_LOG1P,
    FUNCTION_TANH,
    FUNCTION_ERF,
    FUNCTION_END
} Function;

/* `a` and `b` are the operator's attributes: low and high, or alpha and beta. */
typedef struct Activation {
    Function function;
    float a, b;
} Activation;
