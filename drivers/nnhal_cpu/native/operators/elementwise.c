#include "loops/loops.h"
#include "operators/broadcasting.h"
#include "operators/families.h"

/* Cycles for 16 elements. */
enum { VECTOR = 4, PLAIN = 12, LIBRARY = 300 };

typedef struct Variants {
    Loop *const *loops;
    int64_t cost; /* of those */
    /* For float32, in their place: */
    size_t kernel;
    Function function;
    const char *a, *b; /* the function's attributes */
} Variants;

static nnhal_status choose_loop(Check *check, nnhal_dtype result) {
    Node *node = check->node;
    const Variants *variants = node->op->detail;
    Elementwise *elementwise = node->state;
    const nnhal_dtype dtype = node->inputs[0]->dtype;
    TRY(require_same_dtype(check, 0));
    TRY(check_elementwise(check, result));
    double a = 0, b = 0;
    if (variants->a)
        TRY(read_float(check, variants->a, &a));
    if (variants->b)
        TRY(read_float(check, variants->b, &b));
    REQUIRE(variants->function != FUNCTION_CLAMP || a <= b, "low=%g is not at most high=%g", a, b);
    if (dtype == NNHAL_FLOAT32 && (variants->kernel || variants->function)) {
        elementwise->kernel = variants->kernel;
        elementwise->cost = VECTOR;
        node->activation = (Activation){variants->function, (float)a, (float)b};
        return NNHAL_OK;
    }
    elementwise->loop = variants->loops ? variants->loops[dtype] : NULL;
    elementwise->cost = variants->cost;
    SUPPORT_ONLY(elementwise->loop, "no kernel for %s", dtype_name(dtype));
    return NNHAL_OK;
}

static nnhal_status check_function(Check *check) {
    return choose_loop(check, check->node->inputs[0]->dtype);
}

static nnhal_status check_comparison(Check *check) { return choose_loop(check, NNHAL_BOOL); }

static nnhal_status check_gelu(Check *check) {
    bool approximate;
    TRY(read_bool(check, "approximate", &approximate));
    TRY(check_function(check));
    check->node->activation.function = approximate ? FUNCTION_GELU_TANH : FUNCTION_GELU;
    return NNHAL_OK;
}

static nnhal_status check_power(Check *check) {
    TRY(check_function(check));
    const Tensor *exponent = check->node->inputs[1];
    if (exponent->dtype != NNHAL_FLOAT32 || !exponent->constant_id || exponent->count != 1)
        return NNHAL_OK;
    const float power = *(const float *)exponent->constant;
    if (power == 2 || power == 3) {
        Elementwise *elementwise = check->node->state;
        elementwise->loop = (power == 2 ? square_loops : cube_loops)[NNHAL_FLOAT32];
        elementwise->operands = 1;
        elementwise->cost = PLAIN;
    }
    return NNHAL_OK;
}

static nnhal_status check_select(Check *check) {
    Elementwise *elementwise = check->node->state;
    const nnhal_dtype dtype = check->node->inputs[1]->dtype;
    TRY(require_same_dtype(check, 1));
    elementwise->loop = select_loops[dtype_size(dtype)];
    elementwise->cost = PLAIN;
    return check_elementwise(check, dtype);
}

static nnhal_status check_cast(Check *check) {
    Elementwise *elementwise = check->node->state;
    const nnhal_dtype from = check->node->inputs[0]->dtype;
    int64_t to;
    TRY(read_int(check, "dtype", 1, DTYPE_END - 1, &to));
    elementwise->loop = cast_loops[from][to];
    elementwise->cost = PLAIN;
    if (from == NNHAL_FLOAT16 && to == NNHAL_FLOAT32)
        elementwise->kernel = offsetof(Kernels, float16_to_float32);
    if (from == NNHAL_FLOAT32 && to == NNHAL_FLOAT16)
        elementwise->kernel = offsetof(Kernels, float32_to_float16);
    if (from == NNHAL_FLOAT32 && (to == NNHAL_INT8 || to == NNHAL_UINT8))
        elementwise->kernel = offsetof(Kernels, cast_to_8);
    if (from == NNHAL_FLOAT32 && (to == NNHAL_INT32 || to == NNHAL_UINT32))
        elementwise->kernel = offsetof(Kernels, cast_to_32);
    return check_elementwise(check, (nnhal_dtype)to);
}

static bool has_zero(const uint8_t *bytes, int64_t count, int64_t size) {
    for (; count > 0; count--, bytes += size) {
        uint8_t any = 0;
        for (int64_t i = 0; i < size; i++)
            any |= bytes[i];
        if (!any)
            return true;
    }
    return false;
}

static nnhal_status run_division(const Call *call) {
    const Tensor *divisor = call->node->inputs[1];
    if (DTYPE_BIT(divisor->dtype) & INTEGERS &&
        has_zero(input(call, 1), divisor->count, dtype_size(divisor->dtype)))
        return fail(call->error, NNHAL_INVALID_ARGUMENT, "integer division by zero");
    return run_elementwise(call);
}

static Layout required_layout(const Node *node, uint32_t input) {
    const bool is_scanned =
        node->op->run == run_division && input == 1 && DTYPE_BIT(node->inputs[1]->dtype) & INTEGERS;
    return is_scanned ? LAYOUT_DENSE : LAYOUT_RUNS;
}

#define ENTRY(name, arity, types, checker, runner, State, planner, ...)                            \
    {NNHAL_OP_##name,                                                                              \
     arity,                                                                                        \
     arity,                                                                                        \
     1,                                                                                            \
     types,                                                                                        \
     .flags = FUSES_ACTIVATION,                                                                    \
     .state_size = sizeof(State),                                                                  \
     .detail = &(const Variants){__VA_ARGS__},                                                     \
     .check = checker,                                                                             \
     .plan = planner,                                                                              \
     .run = runner,                                                                                \
     .required_layout = required_layout}
#define ELEMENTWISE(name, arity, types, checker, runner, ...)                                      \
    ENTRY(name, arity, types, checker, runner, Elementwise, NULL, __VA_ARGS__)
#define CHAINED(name, types, ...)                                                                  \
    ENTRY(name, 2, types, check_function, run_elementwise, ImageElementwise,                       \
          plan_image_elementwise, __VA_ARGS__)
#define UNARY(name, types, ...)                                                                    \
    ELEMENTWISE(name, 1, types, check_function, run_elementwise, __VA_ARGS__)
#define BINARY(name, types, ...)                                                                   \
    ELEMENTWISE(name, 2, types, check_function, run_elementwise, __VA_ARGS__)
#define DIVISION(name, ...) ELEMENTWISE(name, 2, NUMBERS, check_function, run_division, __VA_ARGS__)
#define COMPARISON(name, table)                                                                    \
    ELEMENTWISE(name, 2, ALL_DTYPES, check_comparison, run_elementwise, .loops = table,            \
                .cost = PLAIN)
#define VECTORISED(name, ...) UNARY(name, FLOATS, .function = FUNCTION_##name, __VA_ARGS__)

#define CHEAP(name) .loops = name##_loops, .cost = PLAIN
#define COSTLY(name) .loops = name##_loops, .cost = LIBRARY
#define KERNEL(name) .kernel = offsetof(Kernels, name)

const Operator elementwise_operators[] = {
    CHAINED(ADD, NUMBERS, CHEAP(add), KERNEL(add)),
    BINARY(SUB, NUMBERS, CHEAP(sub), KERNEL(subtract)),
    CHAINED(MUL, NUMBERS, CHEAP(mul), KERNEL(multiply)),
    BINARY(MAXIMUM, NUMBERS, CHEAP(maximum), KERNEL(maximum)),
    BINARY(MINIMUM, NUMBERS, CHEAP(minimum), KERNEL(minimum)),
    CHAINED(PRELU, FLOATS, KERNEL(prelu)),
    BINARY(ATAN2, FLOATS, COSTLY(atan2)),
    BINARY(HYPOT, FLOATS, KERNEL(hypotenuse)),
    ELEMENTWISE(POW, 2, NUMBERS, check_power, run_elementwise, COSTLY(pow)),
    DIVISION(DIV, COSTLY(div), KERNEL(divide)),
    DIVISION(REM, COSTLY(rem)),
    DIVISION(FLOOR_DIV, COSTLY(floor_div)),
    DIVISION(MOD, COSTLY(mod)),

    UNARY(NEG, NUMBERS, CHEAP(neg), .function = FUNCTION_NEG),
    UNARY(ABS, NUMBERS, CHEAP(abs), .function = FUNCTION_ABS),
    UNARY(SIGN, NUMBERS, CHEAP(sign), KERNEL(sign)),
    UNARY(FLOOR, FLOATS, CHEAP(floor), KERNEL(round_downward)),
    UNARY(CEIL, FLOATS, CHEAP(ceil), KERNEL(round_upward)),
    UNARY(ROUND, FLOATS, CHEAP(round), KERNEL(round_to_even)),
    UNARY(TRUNC, FLOATS, CHEAP(trunc), KERNEL(round_to_zero)),

    VECTORISED(EXP, COSTLY(exp)),
    VECTORISED(EXPM1, COSTLY(expm1)),
    VECTORISED(LOG, COSTLY(log)),
    VECTORISED(LOG1P, COSTLY(log1p)),
    VECTORISED(SQRT, COSTLY(sqrt)),
    VECTORISED(RSQRT, COSTLY(rsqrt)),
    VECTORISED(TANH, COSTLY(tanh)),
    VECTORISED(ERF, COSTLY(erf)),
    UNARY(SIN, FLOATS, COSTLY(sin)),
    UNARY(COS, FLOATS, COSTLY(cos)),
    UNARY(TAN, FLOATS, COSTLY(tan)),
    UNARY(ASIN, FLOATS, COSTLY(asin)),
    UNARY(ACOS, FLOATS, COSTLY(acos)),
    UNARY(ATAN, FLOATS, COSTLY(atan)),
    UNARY(SINH, FLOATS, COSTLY(sinh)),
    UNARY(COSH, FLOATS, COSTLY(cosh)),
    UNARY(ASINH, FLOATS, COSTLY(asinh)),
    UNARY(ACOSH, FLOATS, COSTLY(acosh)),
    UNARY(ATANH, FLOATS, COSTLY(atanh)),

    VECTORISED(CLAMP, .a = "low", .b = "high"),
    VECTORISED(HARD_SIGMOID, .a = "alpha", .b = "beta"),
    VECTORISED(LEAKY_RELU, .a = "alpha"),
    VECTORISED(ELU, .a = "alpha"),
    VECTORISED(SIGMOID, ),
    VECTORISED(SILU, ),
    VECTORISED(HARD_SWISH, ),
    VECTORISED(SOFTPLUS, ),
    ELEMENTWISE(GELU, 1, FLOATS, check_gelu, run_elementwise, .function = FUNCTION_GELU),

    COMPARISON(EQUAL, equal_loops),
    COMPARISON(NOT_EQUAL, not_equal_loops),
    COMPARISON(LESS, less_loops),
    COMPARISON(LESS_EQUAL, less_equal_loops),
    BINARY(BITWISE_AND, BOOLS | INTEGERS, CHEAP(and)),
    BINARY(BITWISE_OR, BOOLS | INTEGERS, CHEAP(or)),
    BINARY(BITWISE_XOR, BOOLS | INTEGERS, CHEAP(xor)),
    UNARY(BITWISE_NOT, BOOLS | INTEGERS, CHEAP(not)),
    BINARY(SHIFT_LEFT, INTEGERS, CHEAP(shift_left)),
    BINARY(SHIFT_RIGHT, INTEGERS, CHEAP(shift_right)),
    ELEMENTWISE(SELECT, 3, BOOLS, check_select, run_elementwise, 0),
    ELEMENTWISE(CAST, 1, ALL_DTYPES, check_cast, run_elementwise, 0),
    {0}};
